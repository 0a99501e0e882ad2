"""Which fork's layer a type name means, where forks share the name.

A dialect names a fork. The evidence is weighed in this order: a layer's own fields, the dialect
that the user gave, what else the net holds, and the weights. The answer goes into the layer's
`dialect` field, where the registry and the layer find it. No answer means BVLC's or SSD's layer.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product

from minicaffe.errors import MinicaffeError, NetError, suggest
from minicaffe.layers.detection.prior_box import box_sizes
from minicaffe.net.positions import SAME_POSITIONS, derived_offsets
from minicaffe.schema import pb

READINGS = {
    "Crop": ("bvlc", "opencv", "rcf", "fcn", "hed"),
    "SigmoidCrossEntropyLoss": ("bvlc", "hed", "rcf"),
    "ImageLabelmapData": ("hed", "rcf"),
    "Normalize": ("ssd", "opencv", "face", "person-search"),
    "PriorBox": ("ssd", "faceboxes", "textboxes"),
    "DetectionOutput": ("ssd", "opencv", "refinedet", "textboxes++", "yolo"),
    "Proposal": ("pvanet", "opencv"),
    "BatchNorm": ("bvlc", "nvcaffe", "nvcaffe15"),
    "Warp": ("pwcnet", "liteflownet"),
    "L1Loss": ("nvcaffe", "flownet"),
    "Embed": ("bvlc", "bottom-up"),
}
"""The dialects that settle each type."""
DIALECTS = sorted({dialect for each in READINGS.values() for dialect in each})

# Types that only one fork has, which so vouch for the rest of their net.
_SIGNS = {
    "fcn": ("MultiStageMeanfield", "Unpooling"),
    "rcf": ("AutoCrop",),
    "ssd": ("PriorBox", "DetectionOutput", "MultiBoxLoss", "AnnotatedData"),
    "face": ("Flip", "Insanity", "LabelSpecificAdd", "CosinAddm"),
    "person-search": ("LabeledMatching", "UnlabeledMatching"),
    "liteflownet": ("Grid",),
    "flownet": ("Correlation", "FlowWarp", "Warp"),
}

_default = ""


def _check(dialect: str, known: Sequence[str], subject: str = "") -> None:
    if dialect and dialect not in known:
        raise NetError(
            f'{subject}there is no dialect "{dialect}"{suggest(dialect, known)}; choose from '
            f"{', '.join(known) or 'none'}"
        )


@contextmanager
def default_dialect(dialect: str | None, unless_set: bool = False) -> Iterator[None]:
    """Meanwhile, read in a dialect every net that is not given another."""
    global _default
    _check(dialect or "", DIALECTS)
    before = _default
    if dialect and not (unless_set and before):
        _default = dialect
    try:
        yield
    finally:
        _default = before


def settle(definition: pb.NetParameter, dialect: str | None = None) -> None:
    """Mark the layers of all phases, before any edit takes evidence away."""
    _check(dialect := dialect or definition.dialect or _default, DIALECTS)
    layers = list(definition.layer)
    signs = _signs(layers)
    _share_void_label(layers)
    for spec in layers:
        readings = READINGS.get(spec.type, ())
        _check(spec.dialect, readings, f'layer "{spec.name}" ({spec.type}): ')
        if spec.dialect or not readings:
            continue
        if (found := _by_fields(spec)) is None:
            by_wiring = _BY_WIRING[spec.type](spec, layers) if spec.type in _BY_WIRING else ""
            inferred = by_wiring or next((sign for sign in signs if sign in readings), "")
            found = dialect if dialect in readings else inferred
            if spec.type == "Crop" and found in ("bvlc", "opencv", "rcf"):
                spec.crop_param.SetInParent()  # which says the same to real Caffe
                continue
            is_usual = found in ("bvlc", "ssd") and inferred in ("", found)
            if is_usual and spec.type != "Normalize":  # No mark, so that the fork still reads it.
                continue
        if found:
            spec.dialect = found


def _signs(layers: list[pb.LayerParameter]) -> list[str]:
    types = {spec.type for spec in layers}
    signs = [fork for fork, own in _SIGNS.items() if types.intersection(own)]
    has_crop_param = any(spec.HasField("crop_param") for spec in layers)
    if "ImageLabelmapData" in types:  # HED's fork is older than crop_param.
        signs.append("rcf" if has_crop_param else "hed")
    if any(s.HasField("normalize_param") or s.inner_product_param.normalize for s in layers):
        signs.insert(0, "face")
    return [*(sign for sign in signs if sign != "fcn"), "bvlc"] if has_crop_param else signs


def _share_void_label(layers: list[pb.LayerParameter]) -> None:
    """SegNet's Accuracy never checks its labels, so its nets tell only the loss which is void."""
    if any(spec.type == "DenseImageData" for spec in layers):
        losses = [spec for spec in layers if spec.loss_param.HasField("ignore_label")]
        for spec, loss in product(layers, losses):
            is_open = spec.type == "Accuracy" and not spec.accuracy_param.HasField("ignore_label")
            if is_open and spec.bottom[1:] == loss.bottom[1:]:
                spec.accuracy_param.ignore_label = loss.loss_param.ignore_label


def _by_fields(spec: pb.LayerParameter) -> str | None:
    """The reading that the layer's own text allows alone, or None if it allows several."""
    if spec.type == "Crop" and spec.HasField("crop_param"):
        return ""
    if spec.type == "Normalize" and spec.HasField("normalize_param"):
        return "face"
    if spec.type == "Normalize" and (spec.HasField("norm_param") or spec.param):
        return ""
    if spec.type == "PriorBox" and spec.prior_box_param.HasField("denser_prior_boxes"):
        return ""
    if spec.type == "DetectionOutput":
        settings = spec.detection_output_param
        if settings.biases:
            return "yolo"
        if settings.HasField("use_polygon"):
            return "textboxes++"
        if settings.HasField("objectness_score") or len(spec.bottom) == 5:
            return "refinedet"
    return None


def _batch_norm(spec: pb.LayerParameter, layers: list[pb.LayerParameter]) -> str:
    """NVCaffe's fillers or `scale_bias` add a gain and a shift. They come first in version 0.15,
    which shows in the `param` blocks, since statistics are never learned."""
    settings = spec.batch_norm_param
    fillers = settings.HasField("scale_filler") or settings.HasField("bias_filler")
    if settings.HasField("filler") or not (fillers or settings.scale_bias):  # `filler` is Intel's
        return ""
    if len(spec.param) in (2, 4) or (spec.param and spec.param[0].lr_mult):
        return "nvcaffe15"
    return "nvcaffe" if fillers else ""


def _writer(blob: str, layers: list[pb.LayerParameter]) -> pb.LayerParameter:
    """The layer that makes a blob, or a blank one."""
    made = (spec for spec in layers if blob in spec.top and blob not in spec.bottom)
    return next(made, pb.LayerParameter())


def _sources(blob: str, layers: list[pb.LayerParameter], through: tuple[str, ...]) -> list[str]:
    """The blobs whose values reach one by way of these types alone, in order."""
    spec = _writer(blob, layers)
    if spec.type not in through:
        return [blob]
    earlier = layers[: layers.index(spec)]
    return [source for bottom in spec.bottom for source in _sources(bottom, earlier, through)]


def _predictions(reader: pb.LayerParameter, layers: list[pb.LayerParameter]) -> dict[str, int]:
    """For each PriorBox's top, the offsets that a DetectionOutput or MultiBoxLoss gets a cell."""
    if reader.type not in ("DetectionOutput", "MultiBoxLoss") or len(reader.bottom) < 3:
        return {}
    blocks = reader.detection_output_param, reader.multibox_loss_param
    if not all(block.share_location for block in blocks):
        return {}
    heads = _sources(reader.bottom[0], layers, ("Concat", "Flatten", "Permute", "Reshape"))
    priors = _sources(reader.bottom[2], layers, ("Concat",))
    widths = [_writer(head, layers).convolution_param.num_output for head in heads]
    return dict(zip(priors, widths, strict=True)) if len(priors) == len(widths) else {}


def _boxes_a_cell(spec: pb.LayerParameter) -> int:
    """By SSD's rule. Settings that it cannot take are left for the layer to explain."""
    settings = spec.prior_box_param
    try:
        count = len(box_sizes(settings))
    except MinicaffeError:
        return 0
    return count * max(len(settings.offset_w), 1) * (1 + settings.denser_prior_boxes)


def _prior_box(spec: pb.LayerParameter, layers: list[pb.LayerParameter]) -> str:
    """The fork whose number of priors fits the predictions. All of a net's are of one fork."""
    for reader in layers:
        found = _predictions(reader, layers)
        if not spec.top or spec.top[0] not in found:
            continue
        polygons = reader.detection_output_param.use_polygon
        pairs = [(_writer(top, layers), n // (12 if polygons else 4)) for top, n in found.items()]
        if all(boxes == 2 * _boxes_a_cell(each) > 0 for each, boxes in pairs):
            return "textboxes"
        if any(boxes == 21 != _boxes_a_cell(each) == 3 for each, boxes in pairs):
            return "faceboxes"
    return ""


def _detection_output(spec: pb.LayerParameter, layers: list[pb.LayerParameter]) -> str:
    """TextBoxes++ predicts 12 offsets for a prior."""
    found = _predictions(spec, layers).items()
    counts = [(n, _boxes_a_cell(_writer(top, layers))) for top, n in found]
    return "textboxes++" if counts and all(n == 12 * boxes > 0 for n, boxes in counts) else ""


def _embed(spec: pb.LayerParameter, layers: list[pb.LayerParameter]) -> str:
    """BVLC's embedding of an ArgMax has three axes, and could not be joined to plain features."""
    if not (spec.bottom and spec.top) or _writer(spec.bottom[0], layers).type != "ArgMax":
        return ""
    joins = [each for each in layers if each.type == "Concat" and spec.top[0] in each.bottom]
    blobs = [s for join in joins for b in join.bottom for s in _sources(b, layers, SAME_POSITIONS)]
    writers = [_writer(blob, layers) for blob in blobs]
    is_flat = any(w.type == "InnerProduct" and w.inner_product_param.axis == 1 for w in writers)
    return "bottom-up" if is_flat else ""


_BY_WIRING: dict[str, Callable[[pb.LayerParameter, list[pb.LayerParameter]], str]] = {
    "BatchNorm": _batch_norm,
    "PriorBox": _prior_box,
    "DetectionOutput": _detection_output,
    "Embed": _embed,
}


def two_readings(subject: str, first: tuple[str, str], second: tuple[str, str]) -> NetError:
    """The error for a layer that the evidence leaves open. A reading is a dialect and a meaning."""
    choices = "".join(f"\n  --dialect {name}: {meaning}" for name, meaning in (first, second))
    return NetError(
        f"{subject} has two readings that give different numbers. Choose that of the Caffe that "
        f'the model was trained with (in Python, dialect="{first[0]}" or "{second[0]}"):{choices}'
    )


def place_crops(layers: list[pb.LayerParameter]) -> None:
    """Write in the offsets of the Crops that derive them, among the layers of one state."""
    for index, spec in enumerate(layers):
        derives = spec.type == "AutoCrop" or spec.dialect in ("fcn", "hed")
        is_bare = spec.type in ("Crop", "AutoCrop") and not spec.HasField("crop_param")
        if not is_bare or len(spec.bottom) != 2 or (spec.dialect and not derives):
            continue
        try:
            offsets = derived_offsets(layers[:index], spec)
        except NetError as error:
            if derives:
                raise NetError(f'layer "{spec.name}" derives its offset: {error}') from None
            continue  # Only BVLC's layer can run it.
        if not derives and any(offsets):
            where = " and ".join(map(str, dict.fromkeys(offsets)))
            raise two_readings(
                f'layer "{spec.name}", a Crop without crop_param,',
                ("bvlc", "BVLC Caffe and OpenCV crop at offset 0"),
                ("fcn", f"the forks of FCN, HED and U-Net line the bottoms up, at offset {where}"),
            )
        if derives:
            spec.crop_param.offset.extend(offsets)
