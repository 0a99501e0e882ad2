"""Bring old definitions up to today's form, in place."""

import logging
from collections.abc import Iterable

from google.protobuf.message import Message

from minicaffe.errors import FormatError
from minicaffe.schema import pb
from minicaffe.schema.compiled import descriptor_of, is_repeated

log = logging.getLogger(__name__)

# Old type names are today's in capitals with underscores, except for these.
_TYPES = {
    "NONE": "",
    "ABSVAL": "AbsVal",
    "ARGMAX": "ArgMax",
    "BN": "BN",
    "BNLL": "BNLL",
    "CONV": "Convolution",
    "HDF5_DATA": "HDF5Data",
    "HDF5_OUTPUT": "HDF5Output",
    "IM2COL": "Im2col",
    "IMAGES": "ImageData",
    "INNERPRODUCT": "InnerProduct",
    "LRN": "LRN",
    "MVN": "MVN",
    "POOL": "Pooling",
    "PRELU": "PReLU",
    "RELU": "ReLU",
    "RELU6": "ReLU6",
    "SOFTMAX_LOSS": "SoftmaxWithLoss",
    "TANH": "TanH",
}
# The block that takes each type's settings.
_BLOCKS = {
    "Concat": "concat_param",
    "Convolution": "convolution_param",
    "Data": "data_param",
    "Dropout": "dropout_param",
    "HDF5Data": "hdf5_data_param",
    "ImageData": "image_data_param",
    "InfogainLoss": "infogain_loss_param",
    "InnerProduct": "inner_product_param",
    "LRN": "lrn_param",
    "Pooling": "pooling_param",
    "WindowData": "window_data_param",
}
_V0_FIELDS = {
    "batchsize": "batch_size",
    "biasterm": "bias_term",
    "cropsize": "crop_size",
    "kernelsize": "kernel_size",
    "meanfile": "mean_file",
    "shuffle_images": "shuffle",
}
_TRANSFORM_FIELDS = ("scale", "mean_file", "crop_size", "mirror")
# Lists with one entry per blob, and the ParamSpec field that each entry becomes.
_PER_BLOB = {
    "param": "name",
    "blob_share_mode": "share_mode",
    "blobs_lr": "lr_mult",
    "weight_decay": "decay_mult",
}
_SOLVER_TYPES = ("SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam")


def upgrade_net(net: pb.NetParameter, where: str) -> None:
    if net.layers and net.layer:
        raise FormatError(
            f'{where} mixes "layer" and the older "layers" (first at "{net.layers[0].name}"). '
            "Write every layer the same way."
        )
    for old in _fold_padding(net.layers, where):
        _upgrade_layer(old, net.layer.add(), where)
    net.ClearField("layers")
    _upgrade_inputs(net, where)
    for layer in net.layer:
        _upgrade_dilation(layer, where)
        if layer.type == "BatchNorm" and len(layer.param) == 3:
            for spec in layer.param:
                spec.lr_mult = spec.decay_mult = 0


def _upgrade_dilation(layer: pb.LayerParameter, where: str) -> None:
    """DeepLab says `hole`, and both it and TSN have a field for each axis."""
    block = layer.convolution_param
    for names in (("hole",), ("hole_h", "hole_w"), ("dilation_h", "dilation_w")):
        if any(map(block.HasField, names)):
            if block.dilation:
                raise FormatError(f'{where}: layer "{layer.name}" gives its dilation twice.')
            block.dilation.extend(getattr(block, name) or 1 for name in names)
            for name in names:
                block.ClearField(name)


def upgrade_solver(solver: pb.SolverParameter, where: str) -> None:
    if solver.HasField("solver_type"):
        name = _SOLVER_TYPES[solver.solver_type]
        if solver.HasField("type") and solver.type != name:
            raise FormatError(
                f'{where} gives type "{solver.type}" and the older solver_type {name.upper()}. '
                "Remove one."
            )
        solver.type = name
        solver.ClearField("solver_type")
    inline = [getattr(solver, f) for f in ("net_param", "train_net_param") if solver.HasField(f)]
    for net in (*inline, *solver.test_net_param):
        upgrade_net(net, where)


def _fold_padding(layers: Iterable[pb.V1LayerParameter], where: str) -> list[pb.V1LayerParameter]:
    """Drop V0 padding layers, handing their pad to the convolution or pooling that follows."""
    kept = []
    padded: dict[str, pb.V1LayerParameter] = {}  # by the name of the top
    for old in layers:
        for source in [padded[name] for name in old.bottom if name in padded]:
            single = len(old.bottom) == len(source.bottom) == len(source.top) == 1
            if old.layer.type not in ("conv", "pool") or not single:
                raise FormatError(
                    f'{where}: padding layer "{source.layer.name}" must have one bottom and one '
                    f'top, and feed a "conv" or "pool" layer. It feeds "{old.layer.name}".'
                )
            old.layer.pad = source.layer.pad
            old.bottom[0] = source.bottom[0]
        if old.layer.type == "padding":
            padded.update(dict.fromkeys(old.top, old))
        else:
            kept.append(old)
            for name in old.top:
                padded.pop(name, None)
    return kept


def _upgrade_layer(old: pb.V1LayerParameter, layer: pb.LayerParameter, where: str) -> None:
    for field, value in old.ListFields():
        if field.name == "type":
            layer.type = modern_type(pb.V1LayerParameter.LayerType.Name(value))
        elif field.name in _PER_BLOB:
            _put_per_blob(layer, field.name, value)
        elif field.name not in ("layer", "newer"):
            _put(layer, field.name, value)
    layer.MergeFrom(old.newer)
    if old.newer.type:
        layer.type = modern_type(old.newer.type)
    if layer.type == "Crop" and not layer.HasField("crop_param"):
        layer.dialect = "fcn"  # BVLC's Crop is younger than this format.
    if old.HasField("layer"):
        _upgrade_v0(old.layer, layer, where)
    elif layer.type in ("Data", "ImageData", "WindowData"):
        block = getattr(layer, _BLOCKS[layer.type])
        for name in filter(block.HasField, _TRANSFORM_FIELDS):
            setattr(layer.transform_param, name, getattr(block, name))
            block.ClearField(name)


def _upgrade_v0(old: pb.V0LayerParameter, layer: pb.LayerParameter, where: str) -> None:
    """Sort a V0 layer's flat settings into blocks."""
    layer.type = modern_type(old.type.upper())
    block = getattr(layer, _BLOCKS[layer.type]) if layer.type in _BLOCKS else None
    for field, value in old.ListFields():
        name = _V0_FIELDS.get(field.name, field.name.removeprefix("det_"))
        if name in _PER_BLOB:
            _put_per_blob(layer, name, value)
        elif name in ("name", "blobs", "hdf5_output_param"):
            _put(layer, name, value)
        elif name in _TRANSFORM_FIELDS:
            _put(layer.transform_param, name, value)
        elif block is not None and name in block.DESCRIPTOR.fields_by_name:
            if isinstance(value, int) and value < 0:  # V0's image sizes are signed.
                raise FormatError(f'{where}: layer "{old.name}" has a negative {name} ({value}).')
            _put(block, name, value)
        elif name != "type":
            log.warning('%s: layer "%s" has no use for %s.', where, old.name, field.name)


def modern_type(name: str) -> str:
    """Today's name for a type of the old formats."""
    return _TYPES.get(name, name.title().replace("_", ""))


def _put_per_blob(layer: pb.LayerParameter, name: str, entries: Iterable[object]) -> None:
    for index, entry in enumerate(entries):
        spec = layer.param[index] if index < len(layer.param) else layer.param.add()
        setattr(spec, _PER_BLOB[name], entry)


def _put(message: Message, name: str, value: object) -> None:
    """Store an old field's value under `name`, whatever kind of field that is today."""
    field = descriptor_of(message).fields_by_name[name]
    if is_repeated(field):
        getattr(message, name).extend([value] if isinstance(value, int) else value)
    elif field.message_type is not None:
        getattr(message, name).CopyFrom(value)
        getattr(message, name).SetInParent()
    else:
        setattr(message, name, value)


def _upgrade_inputs(net: pb.NetParameter, where: str) -> None:
    """Turn the net's `input` fields into a first layer. Inputs without shapes are dropped."""
    if net.input and (net.input_shape or net.input_dim):
        field, each = ("input_shape", 1) if net.input_shape else ("input_dim", 4)
        wanted, found = each * len(net.input), len(getattr(net, field))
        counts = f"{where}: expected {wanted} {field} values ({each} for each input), found {found}"
        if found < wanted:
            raise FormatError(f"{counts}. Give each input one input_shape {{ dim: ... }}.")
        if found > wanted:
            log.warning("%s. The rest are ignored, as in Caffe.", counts)
        layer = pb.LayerParameter(name="input", type="Input", top=net.input)
        for start in range(0, wanted, each):
            dims = net.input_shape[start].dim if each == 1 else net.input_dim[start : start + 4]
            layer.input_param.shape.add(dim=dims)
        net.layer.insert(0, layer)
    for field in ("input", "input_shape", "input_dim"):
        net.ClearField(field)
