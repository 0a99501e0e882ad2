"""Taking a large batch through the first layers a few images at a time, which stay in cache."""

from collections.abc import Collection
from itertools import takewhile
from math import prod

from minicaffe.ops import Op, Operand
from minicaffe.ops.cpu import Filters
from minicaffe.ops.storage import Storage
from minicaffe.ops.view import View
from minicaffe.system import get_num_threads

# These were tuned on two cores with AVX-512.
_CACHED = 2**20  # elements of one result that the last-level cache can keep for the next layer
_MOST_WEIGHTS = 4  # for each of an image's results, beyond which reading them again costs too much
_BY_IMAGE = ("map", "max_pool", "sum_pool", "lrn")


def _has_images(view: View, images: int) -> bool:
    """Whether each index of its first axis stays within its own equal part of the storage."""
    if view.shape[:1] != (images,) or view.strides[0] * images != view.storage.count:
        return False
    reach = sum(
        (n - 1) * stride for n, stride in zip(view.shape[1:], view.strides[1:], strict=True)
    )
    return view.offset + reach < view.strides[0]


def in_small_batches(
    ops: list[Op], images: int, constants: Collection[Storage], passing: set[Storage]
) -> list[Op]:
    """The same work in another order. Storages that it makes are added to `passing`."""

    def is_shared(view: View, op: Op) -> bool:
        """Whether it is the same for every image."""
        if op.name != "map":
            return len(view.shape) < 4
        is_repeated = len(view.shape) < len(op.writes()[0].shape) or view.shape[:1] in ((), (1,))
        return view.storage in constants and (is_repeated or not view.strides[0])

    def goes_by_image(op: Op) -> bool:
        if op.totals or not (op.name in _BY_IMAGE or op.name.startswith("packed_")):
            return False
        rank = len(op.writes()[0].shape)
        return all(
            is_shared(v, op) or (len(v.shape) == rank and _has_images(v, images))
            for v in op.views()
        )

    def has_few_weights(op: Op) -> bool:
        weights = prod(op.settings[0].shape) if isinstance(op.settings[0], Filters) else 0
        return weights * images <= _MOST_WEIGHTS * op.writes()[0].size

    def is_large(op: Op) -> bool:
        return op.name == "packed_convolve" and op.writes()[0].size > 1.5 * _CACHED

    first = list(takewhile(lambda op: goes_by_image(op) and has_few_weights(op), ops))
    stop = max((index + 1 for index, op in enumerate(first) if is_large(op)), default=0)
    while 0 < stop < len(first) and first[stop].name != "packed_convolve":
        stop += 1  # so that pooling shrinks what is then kept for the whole batch
    first, rest, threads = ops[:stop], ops[stop:], get_num_threads()
    largest = max((op.writes()[0].size for op in first), default=1)
    step = max(_CACHED * images // largest // threads, 1) * threads
    if not first or step >= images:
        return ops
    inner = passing - {view.storage for op in rest for view in op.views()}

    def part(op: Op, start: int, own: dict[Storage, Storage]) -> Op:
        def cut(view: Operand | None) -> Operand | None:
            if type(view) is not View:
                return view
            if is_shared(view, op):
                return (
                    view[: min(step, images - start)]
                    if op.name == "map" and view.strides[:1] == (0,) and view.shape[0] == images
                    else view
                )
            piece = view[start : start + step]
            if view.storage not in inner:
                return piece
            if view.storage not in own:
                own[view.storage] = Storage(view.storage.dtype, len(piece) * view.strides[0])
            return View(own[view.storage], piece.shape, view.offset, view.strides)

        return op.on(cut)

    parts = []
    for start in range(0, images, step):
        own: dict[Storage, Storage] = {}
        parts += [part(op, start, own) for op in first]
        passing.update(own.values())
    return parts + rest
