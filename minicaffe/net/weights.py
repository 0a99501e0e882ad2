"""Moving weights between nets and files. Layers are matched by name alone, as in Caffe."""

import logging
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Protocol, TypeVar

import numpy as np

from minicaffe import schema
from minicaffe.blob import Blob
from minicaffe.errors import WeightsError, format_shape
from minicaffe.files import PathLike
from minicaffe.fillers import is_fixed
from minicaffe.layers.base import Context, Layer, Parameters, describe
from minicaffe.net.build import Learnable
from minicaffe.net.by_name import ByName
from minicaffe.net.step import Step
from minicaffe.net.stored_forms import fit_blob_count, in_own_order, may_change
from minicaffe.ops.cpu import CpuOps
from minicaffe.schema import StoredBlob, StoredLayer, pb
from minicaffe.schema.weights import Arrays, StoredNames, read_stored_names

logger = logging.getLogger(__name__)

# The forks that have these types disagree on the axes of size 1 in their blobs.
_LOOSELY_SHAPED = ("BN", "Normalize", "Convolution3D")
_WEIGHT_AXES = {
    "Convolution": ", as outputs x input channels x kernel",
    "InnerProduct": ", as outputs x inputs",
}
_RENAME = "To start this layer afresh, give it another name in the net."
_PASS_WEIGHTS = (
    "Pass the weights that belong to this net with -weights; layers are matched by name."
)


class _Named(Protocol):
    @property
    def name(self) -> str: ...


Named = TypeVar("Named", bound=_Named)


class Weighted(Protocol):
    """As much of a Net as its weights concern."""

    name: str
    context: Context
    class_names: list[str]
    columns: str
    steps: list[Step]
    layers: list[Layer]
    params: ByName[Parameters]
    learnables: list[Learnable]
    untrained: set[int]


def load(net: Weighted, path: PathLike, *, resuming: bool = False, quiet: bool = False) -> None:
    """Copy a file's weights into the layers of the same name. A failed load changes nothing.

    `resuming` says that the file is a snapshot of this very net: every layer must be in it, and
    layers with one name are told apart by their order. `quiet` logs nothing. In a net that is only
    for `serving`, products read their weights where the file was read to, until they are written.
    """
    where = f'"{path}"'
    everything = schema.read_weights(path)
    wanted, unused = assign(net, everything, where, resuming)
    if {layer.name for layer in everything if layer.blobs}.issuperset(wanted) or not _lacking(net):
        _adopt_names(net, names_for_layers(path, wanted), where)
    if quiet:
        return
    if left := _lacking(net):
        logger.warning(
            "%s leaves these layers at their fillers: %s.%s", where, _listed(left), _spare(unused)
        )
    elif unused:
        logger.info("Loaded %s.%s", where, _spare(unused))


def assign(
    net: Weighted, everything: list[StoredLayer], where: str, resuming: bool = False
) -> tuple[list[str], list[str]]:
    """Give a net stored layers. Return the net's layers that have blobs, and the spare ones."""
    with _reshaped(net, {layer.name: len(layer.blobs) for layer in everything}):
        copies, wanted, unused = _match(net, everything, where, resuming)
    in_products = {b for s in net.steps if s.type in _WEIGHT_AXES for b in s.layer.blobs}
    for blob, source in copies:
        values = source.data.reshape(blob.shape)
        if net.context.serving and blob.count > 2**12 and blob in in_products:
            blob.bind(values)
        elif blob.count > 2**20 and values.flags.c_contiguous and values.dtype == blob.data.dtype:
            # On all threads, since touching new memory is slow.
            CpuOps(values.dtype).copy(values, blob.data)
        else:
            blob.data = values
        if source.diff is not None:
            blob.diff = source.diff.reshape(blob.shape)
    _mark_trained(net, [blob for blob, _ in copies])
    return wanted, unused


def _match(
    net: Weighted, everything: list[StoredLayer], where: str, resuming: bool
) -> tuple[list[tuple[Blob, StoredBlob]], list[str], list[str]]:
    """Each blob with its values, the net's layers that have blobs, and the file's spare ones."""
    stored = _by_name(layer for layer in everything if layer.blobs)
    wanted = _by_name(step for step in net.steps if step.layer.blobs)
    blobless = {layer.name for layer in everything} - stored.keys()
    for step in net.steps:  # A name with blobs on one side only is a mismatch, not a gap.
        if step.name in blobless and step.layer.blobs:
            _check_count(step, 0, where)
        elif step.name in stored and step.name not in wanted:
            _check_count(step, len(stored[step.name][0].blobs), where)

    copies: list[tuple[Blob, StoredBlob]] = []
    for name, steps in wanted.items():
        for step, layer in _pair(steps, stored.get(name, []), where, resuming):
            copies += _fit(net, step, in_own_order(step, layer), where)
    unused = [name for name in stored if name not in wanted]
    if wanted and not copies:
        raise WeightsError(
            f"{where} matches no layer of the net. Layers left without weights: {_listed(wanted)}."
            f"{_spare(unused) or ' The file holds no weights.'} Weights are matched by layer name; "
            "check that this file belongs to this net."
        )
    if resuming and (absent := [name for name in wanted if name not in stored]):
        raise WeightsError(
            f"{where} has no weights for {_listed(absent)}, so it is cut short or a snapshot of "
            "another net. To fine-tune from it, use -weights."
        )
    return copies, list(wanted), unused


def _spare(unused: list[str]) -> str:
    return f" Layers in the file that the net does not use: {_listed(unused)}." if unused else ""


@contextmanager
def _reshaped(net: Weighted, counts: Mapping[str, int]) -> Iterator[None]:
    """Let layers take on the number of blobs stored for them, unless an error follows."""
    before = [len(layer.blobs) for layer in net.layers]
    with ExitStack() as undo:
        for step in filter(may_change, net.steps):
            undo.callback(_restore, step.layer, dict(vars(step.layer)), list(step.layer.blobs))
            fit_blob_count(step, counts.get(step.name))
        yield
        undo.pop_all()
    if changed := [s for s, n in zip(net.steps, before, strict=True) if len(s.layer.blobs) != n]:
        for step in changed:
            step.accept_parameters()
        net.params.clear()
        net.params.update((step.name, step.layer.blobs) for step in net.steps if step.layer.blobs)


def _restore(layer: Layer, attributes: dict[str, object], blobs: list[Blob]) -> None:
    vars(layer).clear()
    vars(layer).update(attributes)
    layer.blobs[:] = blobs


def names_for_layers(path: PathLike, layers: Collection[str]) -> StoredNames:
    """A file's names as far as they hold for a net with these layers: the classes belong to the
    file's last layer, and the columns to its first."""
    found = read_stored_names(path)
    first, last = (found.layers[end] in layers if found.layers else False for end in (0, -1))
    return StoredNames(found.classes if last else (), found.columns if first else "")


def _adopt_names(net: Weighted, names: StoredNames, where: str) -> None:
    if names.classes and net.class_names and net.class_names != list(names.classes):
        logger.warning(
            "%s was trained on the classes %s, and the net's are %s.",
            *(where, _listed(names.classes, 5), _listed(net.class_names, 5)),
        )
    net.class_names = net.class_names or list(names.classes)
    net.columns = net.columns or names.columns


def share(net: Weighted, other: Weighted) -> None:
    """Make `net` use the storage of `other`'s weights, in the layers of the same name."""
    counts = {step.name: len(step.layer.blobs) for step in other.steps}
    with _reshaped(
        net, {step.name: counts.get(step.name, len(step.layer.blobs)) for step in net.steps}
    ):
        _share(net, other)


def _share(net: Weighted, other: Weighted) -> None:
    where = "the net it shares with"
    sources = _by_name(step for step in other.steps if step.layer.blobs)
    wanted = _by_name(step for step in net.steps if step.layer.blobs)
    owners = {}  # by the storage that each replaces, so that blobs shared within `net` stay shared
    for name, steps in wanted.items():
        matches = sources.get(name, [])
        if matches and len(matches) != len(steps):
            if not (_all_shared(steps) and _all_shared(matches)):
                raise _repeated_name(name, "one of the two nets")
            steps, matches = steps[:1], matches[:1]
        for step, source in zip(steps, matches, strict=False):
            _check_count(step, len(source.layer.blobs), where)
            for slot, owner in enumerate(source.layer.blobs):
                _check_shape(step, slot, owner.shape, False, where)
                owners[step.layer.blobs[slot].data_storage] = owner

    repeat = owners and all(memory is owner.data_storage for memory, owner in owners.items())
    left = []
    for step in net.steps:
        if any(blob.data_storage not in owners for blob in step.layer.blobs):
            left.append(step.name)
        for blob in step.layer.blobs:
            blob.share_data(owners.get(blob.data_storage, blob))
    _mark_trained(net, _trained_blobs(other))
    if not left and wanted.keys() == sources.keys():
        net.class_names = net.class_names or other.class_names
    if not repeat and (left := sorted(set(left).intersection(_lacking(net)))):
        logger.warning(
            "These layers are not in %s and keep their fillers: %s.", where, _listed(left)
        )


def save(net: Weighted, path: PathLike, diffs: bool = False) -> None:
    """Write a caffemodel with every layer's settings and blobs."""
    schema.write_weights(path, *_contents(net, diffs))


def save_hdf5(net: Weighted, path: PathLike, diffs: bool = False) -> None:
    schema.write_weights_hdf5(path, *_contents(net, diffs))


def require_trained(net: Weighted, advice: str = _PASS_WEIGHTS) -> None:
    """Refuse a net in which a layer that needs trained weights has been given none."""
    if left := _lacking(net):
        raise WeightsError(
            f"These layers need trained weights and have none: {_listed(left)}. {advice}"
        )


def _contents(net: Weighted, diffs: bool) -> tuple[pb.NetParameter, Arrays, Arrays | None]:
    definition = pb.NetParameter(name=net.name, layer=[step.layer_param for step in net.steps])
    definition.class_name.extend(net.class_names)
    if net.columns:
        definition.columns = net.columns
    data = [[blob.read() for blob in layer.blobs] for layer in net.layers]
    if not diffs:
        return definition, data, None
    return definition, data, [[blob.diff for blob in layer.blobs] for layer in net.layers]


def _by_name(items: Iterable[Named]) -> dict[str, list[Named]]:
    groups = defaultdict(list)
    for item in items:
        groups[item.name].append(item)
    return dict(groups)


def _listed(names: Iterable[str], most: int = 50) -> str:
    quoted = [f'"{name}"' for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if quoted[most:] else "")


def _pair(
    steps: list[Step], layers: list[StoredLayer], where: str, in_order: bool
) -> Iterable[tuple[Step, StoredLayer]]:
    """Match the net's layers of one name with the file's. Caffe gives them all to the first."""
    if in_order and len(steps) == len(layers):
        return zip(steps, layers, strict=True)
    if layers and not _all_shared(steps):
        raise _repeated_name(steps[0].name, "the net")
    if not all(_same_values(layers[0], layer) for layer in layers[1:]):
        raise _repeated_name(steps[0].name, where)
    return zip(steps[:1], layers, strict=False)


def _all_shared(steps: list[Step]) -> bool:
    return len({tuple(blob.data_storage for blob in step.layer.blobs) for step in steps}) == 1


def _same_values(first: StoredLayer, second: StoredLayer) -> bool:
    return len(first.blobs) == len(second.blobs) and all(
        np.array_equal(a.data, b.data) for a, b in zip(first.blobs, second.blobs, strict=True)
    )


def _repeated_name(name: str, where: str) -> WeightsError:
    return WeightsError(
        f'The layer name "{name}" is repeated in {where} and those layers\' parameters are not '
        "shared, so weights cannot be matched by name. Give each layer a name of its own; "
        "those that you rename will need training again."
    )


def _fit(
    net: Weighted, step: Step, layer: StoredLayer, where: str
) -> Iterator[tuple[Blob, StoredBlob]]:
    blobs = step.layer.blobs
    slots = range(len(layer.blobs)) if layer.slots is None else layer.slots
    if list(slots) != list(range(len(blobs))):
        # An HDF5 file may leave out the blobs that an earlier layer owns.
        owned = {learnable.blob for learnable in net.learnables}
        missing = [blob for slot, blob in enumerate(blobs) if slot not in slots]
        if layer.slots is None or max(slots) >= len(blobs) or owned.intersection(missing):
            raise _wrong_count(step, len(layer.blobs), where)
    for slot, source in zip(slots, layer.blobs, strict=True):
        _check_shape(step, slot, source.data.shape, source.legacy, where)
        yield blobs[slot], source


def _check_count(step: Step, found: int, where: str) -> None:
    if found != len(step.layer.blobs):
        raise _wrong_count(step, found, where)


def _wrong_count(step: Step, found: int, where: str) -> WeightsError:
    return WeightsError(
        f'Layer "{step.name}" ({step.type}) has {len(step.layer.blobs)} blob(s) in the net and '
        f"{found} in {where}. Check its type and bias_term. {_RENAME}"
    )


def _check_shape(step: Step, slot: int, found: Sequence[int], legacy: bool, where: str) -> None:
    shape = step.layer.blobs[slot].shape
    if found == ((1,) * (len(found) - len(shape)) + shape if legacy else shape):
        return
    if step.type in _LOOSELY_SHAPED and _squeezed(found) == _squeezed(shape):
        return
    axes, advice = "", _RENAME
    if len(found) == len(shape) > 1 and not step.layer_param.inner_product_param.transpose:
        axes = _WEIGHT_AXES.get(step.type, "")
        if axes and found[1] != shape[1]:
            bottom = describe(step.bottom[0])
            advice = f"The file was trained on other input than {bottom}; check the input's shape. "
            advice += _RENAME
        elif axes and found[1:] == shape[1:] and not legacy:
            block = "convolution_param" if step.type == "Convolution" else "inner_product_param"
            flag = shlex.quote(f"{step.name}.{block}.num_output={found[0]}")
            advice = f"{_RENAME} To use the file's outputs, add: --set {flag}"
    raise WeightsError(
        f'Blob {slot} of layer "{step.name}" ({step.type}) has shape {format_shape(shape)} in the '
        f"net and {format_shape(found)} in {where}{axes}. {advice}"
    )


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


def _trained_blobs(net: Weighted) -> list[Blob]:
    layers = [layer for index, layer in enumerate(net.layers) if index not in net.untrained]
    return [blob for layer in layers for blob in layer.blobs]


def _mark_trained(net: Weighted, blobs: list[Blob]) -> None:
    """Note that these blobs hold weights, in whichever layers share them."""
    filled = {blob.data_storage for blob in (*blobs, *_trained_blobs(net))}
    net.untrained.difference_update(
        index
        for index, layer in enumerate(net.layers)
        if all(blob.data_storage in filled for blob in layer.blobs)
    )


def _lacking(net: Weighted) -> list[str]:
    """The names of the layers that need trained weights and are still at their fillers."""
    steps = [net.steps[index] for index in sorted(net.untrained)]
    return [step.name for step in steps if not _fixed_by_design(step)]


def _fixed_by_design(step: Step) -> bool:
    """Whether a layer is frozen at values that its definition spells out, as a bilinear
    Deconvolution is. Layers that are frozen for fine-tuning do not count: their fillers are
    random, absent, or the ones that every such layer starts from."""
    specs = step.layer_param.param
    if len(specs) < len(step.layer.blobs) or any(spec.lr_mult for spec in specs):
        return False
    fillers = {
        field.name: filler
        for block, settings in step.layer_param.ListFields()
        if block.name.endswith("_param") and block.name != "bn_param"
        for field, filler in settings.ListFields()
        if field.message_type is pb.FillerParameter.DESCRIPTOR
    }
    if not all(map(is_fixed, fillers.values())):
        return False
    shift = fillers.pop("bias_filler", pb.FillerParameter()).value
    if step.type == "Scale":
        return bool(shift) or any(filler.value not in (0, 1) for filler in fillers.values())
    return any(filler.type == "bilinear" or filler.value for filler in fillers.values())
