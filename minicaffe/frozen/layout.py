"""Keeping images with channels last between the operations that prefer them so.

Such an image lies in a *twin* of its blob's storage. It is copied from one to the other only when
an operation needs the form that it is not in.
"""

from collections.abc import Collection, Mapping
from math import prod
from typing import cast

from minicaffe.ops import Op, Operand, Shape, Window
from minicaffe.ops.broadcast import Axis, merged_axes
from minicaffe.ops.cpu import Filters, lanes_of
from minicaffe.ops.formula import identity
from minicaffe.ops.storage import Storage
from minicaffe.ops.view import View

_LEAST_CHANNELS = 8  # With fewer, a formula's vectors are fuller along the pixels.
_LEAST_TURNED = 16  # channels, with fewer of which a convolution reads planes as they lie
_CACHE_WAY = 256  # Pixels a multiple of this apart would crowd into few sets of the cache.


def _is_copy(op: Op) -> bool:
    return (
        op.name == "map"
        and op.settings[0] is identity
        and type(op.inputs[0]) is View
        and not op.totals
    )


def _is_image(shape: Shape) -> bool:
    """Whether its two forms differ."""
    return len(shape) == 4 and shape[1] > 1 and shape[2] * shape[3] > 1


def _channels_last(storage: Storage, shape: Shape, pitch: int, offset: int = 0) -> View:
    return View(storage, shape, offset, (shape[2] * shape[3] * pitch, 1, shape[3] * pitch, pitch))


def _homes(
    ops: list[Op], shapes: Mapping[Storage, Shape], kept: Collection[Storage]
) -> dict[Storage, tuple[Storage, int, Op]]:
    """For images that can be made right in a concatenation: that, their first channel, and the
    copy that is then not needed."""
    last_use, last_write = dict[Storage, int](), dict[Storage, int]()
    parts: list[tuple[int, Storage, Storage, int]] = []
    changed: dict[Storage, int] = {}  # when something other than a part is first written there
    for index, op in enumerate(ops):
        if (channel := _channel_in_whole(op, shapes)) is not None:
            parts.append((index, op.reads()[0].storage, op.writes()[0].storage, channel))
        for view in op.writes():
            last_write[view.storage] = index
            if channel is None:
                changed.setdefault(view.storage, index)
        last_use.update((view.storage, index) for view in op.views())
    last_use.update(dict.fromkeys(kept, len(ops)))
    homes = {}
    for index, part, whole, channel in parts:
        is_safe = last_write.get(part, 0) < index and last_use[part] < changed.get(
            whole, len(ops) + 1
        )
        if is_safe and part not in homes:
            homes[part] = whole, channel, ops[index]
            last_use[whole] = max(last_use[whole], last_use[part])
    return homes


def _channel_in_whole(op: Op, shapes: Mapping[Storage, Shape]) -> int | None:
    """Where a copy puts a whole image among the channels of a larger one, if it does."""
    if not _is_copy(op):
        return None
    x, out = op.views()
    part, whole = shapes.get(x.storage, ()), shapes.get(out.storage, ())
    if not (
        part and whole and part[0] == whole[0] and part[2:] == whole[2:] and part[1] < whole[1]
    ):
        return None
    rows, (channel, rest) = (part[0], prod(part[1:])), divmod(out.offset, prod(part[2:]))
    fits = x.shape == out.shape == rows and x.is_contiguous and out.strides == (prod(whole[1:]), 1)
    return channel if fits and not rest else None


def _split(axes: list[Axis], k: int, edge: int) -> list[Axis] | None:
    """Cut the axes along which array k crosses a multiple of `edge`."""
    result = []
    for length, strides in axes:
        if 0 < strides[k] < edge < length * strides[k]:
            inner = edge // strides[k]
            if edge % strides[k] or length % inner:
                return None
            result.append((length // inner, tuple([stride * inner for stride in strides])))
            length = inner
        result.append((length, strides))
    return result


def _in_twin(view: View, axes: list[Axis], k: int, twin: View) -> View | None:
    """The same elements in the twin, given the axes of all of a map's arrays."""
    _, channels, height, width = twin.shape
    pixels, (image, _, _, pitch) = height * width, twin.strides

    def digits(distance: int) -> tuple[int, int, int]:
        return distance // (channels * pixels), distance // pixels % channels, distance % pixels

    def moved(distance: int) -> int:
        n, c, p = digits(distance)
        return n * image + c + p * pitch

    spans = [digits(view.offset)] + [[d * (n - 1) for d in digits(s[k])] for n, s in axes]
    if sum(span[1] for span in spans) >= channels or sum(span[2] for span in spans) >= pixels:
        return None
    lengths, strides = zip(*[(n, moved(s[k])) for n, s in axes] or [(1, 0)], strict=True)
    return View(twin.storage, lengths, twin.offset + moved(view.offset), strides)


class Layout:
    """Rewrites operations in order, into `ops`. `shapes` has those of the blobs that are images."""

    def __init__(
        self, ops: list[Op], shapes: Mapping[Storage, Shape], kept: Collection[Storage]
    ) -> None:
        self.ops: list[Op] = []
        self.twins: set[Storage] = set()
        self._shapes = {storage: shape for storage, shape in shapes.items() if _is_image(shape)}
        self._homes = _homes(ops, self._shapes, kept)
        self._twins: dict[tuple[Storage, Shape], View] = {}
        self._turned: dict[Storage, View] = {}  # the twins that are up to date
        self._stale: set[Storage] = set()  # the storages that are not
        self._written: set[Storage] = set()
        for op in ops:
            add = {"packed_convolve": self._convolve, "map": self._map}.get(op.name, self._slide)
            if not add(op):
                self._plainly(op)
            self._written.update(view.storage for view in op.writes())
        for storage in kept:
            self._in_planes(storage)

    def _twin(self, storage: Storage, shape: Shape) -> View:
        if (storage, shape) not in self._twins:
            if storage in self._homes and shape == self._shapes[storage]:
                whole, channel, _ = self._homes[storage]
                twin = self._twin(whole, self._shapes[whole])[:, channel : channel + shape[1]]
            else:
                lanes, pitch = lanes_of(storage.dtype), shape[1]
                pitch += lanes if pitch % _CACHE_WAY == 0 else -pitch % lanes * (pitch > lanes // 2)
                own = Storage(storage.dtype, prod(shape) // shape[1] * pitch)
                twin = _channels_last(own, shape, pitch)
                self.twins.add(own)
            self._twins[storage, shape] = twin
        return self._twins[storage, shape]

    def _copy(self, x: View, out: View) -> None:
        self.ops.append(Op("map", (x,), (out,), (), (identity, 0)))

    def _in_planes(self, storage: Storage) -> None:
        if storage in self._stale:
            self._stale.remove(storage)
            self._copy(twin := self._turned[storage], View(storage, twin.shape))

    def _to_read(self, storage: Storage, shape: Shape) -> View:
        """All of a storage as an image with channels last."""
        if storage in self._turned and self._turned[storage].shape == shape:
            return self._turned[storage]
        self._in_planes(storage)
        if not _is_image(shape):
            return _channels_last(storage, shape, shape[1])
        self._turned[storage] = twin = self._twin(storage, shape)
        self._copy(View(storage, shape), twin)
        return twin

    def _to_write(self, storage: Storage, shape: Shape) -> View:
        if not _is_image(shape):
            self._turned.pop(storage, None)
            self._stale.discard(storage)
            return _channels_last(storage, shape, shape[1])
        self._turned[storage] = twin = self._twin(storage, shape)
        self._stale.add(storage)
        return twin

    def _plainly(self, op: Op) -> None:
        for view in op.views():
            self._in_planes(view.storage)
        for view in op.writes():
            self._turned.pop(view.storage, None)
        self.ops.append(op)

    def _convolve(self, op: Op) -> bool:
        def turned(view: View) -> View:
            return self._to_read(view.storage, view.shape)

        x, *rest = cast("tuple[View, ...]", op.inputs)
        filters, y = cast(Filters, op.settings[0]), op.writes()[0]
        is_narrow = x.shape[1] < _LEAST_TURNED and not filters.is_depthwise
        x = x if is_narrow and x.storage not in self._stale else turned(x)
        rest = [turned(each) if type(each) is View and each.shape[1:] else each for each in rest]
        y = self._to_write(y.storage, y.shape)
        self.ops.append(Op(op.name, (x, *rest), (y,), (), op.settings, op.blame))
        return True

    def _slide(self, op: Op) -> bool:
        """Pooling and LRN follow the form that their input is in."""
        if op.name not in ("max_pool", "sum_pool", "lrn") or len(op.writes()) > 1:
            return False
        x, y, window = op.reads()[0], op.writes()[0], op.settings[0]
        if x.storage not in self._stale or x.shape != self._turned[x.storage].shape:
            return False
        if len(y.shape) != 4 or y.size != y.storage.count or x.storage is y.storage:
            return False
        name = f"packed_{op.name}"
        if isinstance(window, Window):
            axes = zip(x.shape[2:], y.shape[2:], window.stride, window.pad, strict=True)
            if any((count - 1) * stride - pad >= size for size, count, stride, pad in axes):
                return False
            if op.name == "sum_pool" and window.kernel == x.shape[2:] and y.shape[2:] == (1, 1):
                name = name if any(window.pad) else op.name  # which is a plain sum on any strides
        inputs = self._turned[x.storage], *op.inputs[1:]
        self.ops.append(Op(name, inputs, (self._to_write(y.storage, y.shape),), (), op.settings))
        return True

    def _map(self, op: Op) -> bool:
        views = op.views()
        like = next((self._turned[v.storage].shape for v in views if v.storage in self._stale), ())
        if not like or op.totals:
            return False
        part, out = views[0].storage, views[-1].storage
        is_part = part in self._homes and self._homes[part][2] is op
        if is_part and (out not in self._written or out in self._stale):
            self._to_read(part, self._shapes[part])
            self._to_write(out, self._shapes[out])
            return True
        is_copy = _is_copy(op)
        if like[1] < _LEAST_CHANNELS and not is_copy:
            return False
        wanted: dict[Storage, Shape] = {}
        for view in views:
            storage, is_read = view.storage, view in op.inputs
            shape = self._shapes.get(storage, ())
            if storage in self._stale:
                wanted[storage] = self._turned[storage].shape
            # What a storage holds already would have to be turned, which a copy can do by itself.
            elif not (is_copy and (is_read or storage in self._written)) and (
                shape[2:] == like[2:] or shape[:2] == like[:2]
            ):
                wanted[storage] = shape
        rewritten = self._rewritten(op, wanted)
        if rewritten is None or not (is_copy or _has_vectors(rewritten)):
            return False
        for view in op.views():
            is_partial = view.size < view.storage.count and view.storage in self._written
            if view.storage in wanted and (view in op.inputs or is_partial):
                self._to_read(view.storage, wanted[view.storage])
        for view in op.writes():
            if view.storage in wanted:
                self._to_write(view.storage, wanted[view.storage])
            else:
                self._turned.pop(view.storage, None)
        self.ops.append(rewritten)
        return True

    def _rewritten(self, op: Op, wanted: Mapping[Storage, Shape]) -> Op | None:
        """A map on the twins of the `wanted` storages, if strides can describe that."""
        views = op.views()
        axes: list[Axis] | None = merged_axes([(view.shape, view.strides) for view in views])
        for k, view in enumerate(views):
            shape = wanted.get(view.storage, ())
            for edge in (prod(shape[1:]), prod(shape[2:])) if shape else ():
                axes = axes and _split(axes, k, edge)
        if not axes:
            return None
        lengths, found = tuple([length for length, _ in axes]), list[Operand]()
        for k, view in enumerate(views):
            moved: View | None = View(
                view.storage, lengths, view.offset, tuple([s[k] for _, s in axes])
            )
            if view.storage in wanted:
                moved = _in_twin(view, axes, k, self._twin(view.storage, wanted[view.storage]))
            if moved is None:
                return None
            found.append(moved)
        rest = iter(found)
        return op.on(lambda each: next(rest) if type(each) is View else each)


def _has_vectors(op: Op) -> bool:
    """Whether there is a long enough axis along which every array is contiguous or repeats."""
    views = op.views()
    along = zip(views[0].shape, *[view.strides for view in views], strict=True)
    return any(length >= _LEAST_CHANNELS and max(strides) == 1 for length, *strides in along)
