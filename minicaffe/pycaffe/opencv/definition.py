"""A prototxt as OpenCV reads it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count

from minicaffe.errors import FormatError
from minicaffe.layers.base import TEST
from minicaffe.layers.detection.prior_box import box_sizes
from minicaffe.layers.registry import LAYER_TYPES
from minicaffe.net.definition import in_state, read_definition, set_state
from minicaffe.ops import Shape
from minicaffe.pycaffe.opencv import custom
from minicaffe.schema import NetSource, pb, source_path
from minicaffe.schema.text import Parser, decode_text

_RESHAPING = (
    "Concat", "Convolution", "Crop", "Deconvolution", "Flatten", "InnerProduct", "Interp",
    "Permute", "Pooling", "Reshape", "Slice",
)  # fmt: skip


def read_prototxt(source: NetSource) -> pb.NetParameter:
    """The layers of the TEST phase, each with a name of its own. Inputs may lack shapes."""
    definition = read_definition(source, dialect="opencv")
    if _lacks_inputs(definition) and (inputs := _shapeless_inputs(source)):
        definition.layer.insert(0, pb.LayerParameter(name="input", type="Input", top=inputs))
    set_state(definition, TEST)
    keep(definition, in_state(definition))
    taken = set[tuple[str, bool]]()  # OpenCV does not list Input layers, so they count apart.
    for spec in definition.layer:
        numbered = (f"{spec.name}_{n}" if n else spec.name for n in count())
        spec.name = next(name for name in numbered if (name, spec.type == "Input") not in taken)
        taken.add((spec.name, spec.type == "Input"))
    return definition


def keep(definition: pb.NetParameter, specs: list[pb.LayerParameter]) -> None:
    """Leave a definition with these layers alone."""
    kept = pb.NetParameter(layer=specs)
    definition.ClearField("layer")
    definition.layer.extend(kept.layer)


def _lacks_inputs(definition: pb.NetParameter) -> bool:
    made = {top for spec in definition.layer for top in spec.top if top not in spec.bottom}
    return any(not made.issuperset(spec.bottom) for spec in definition.layer)


def _shapeless_inputs(source: NetSource) -> list[str]:
    """The `input` fields, if they have no shapes. Caffe's upgrade drops those."""
    path, raw = source_path(source), pb.NetParameter()
    with suppress(FormatError):  # The file may be binary.
        text = decode_text(path.read_bytes()) if path else str(source)
        Parser(text, "", foreign=LAYER_TYPES.is_foreign).parse(raw)
    return [] if raw.input_shape or raw.input_dim else list(raw.input)


def declared_shapes(definition: pb.NetParameter) -> Iterator[tuple[str, Shape]]:
    """Each input with its shape, which is empty if the file gives none that could be run."""
    for spec in definition.layer:
        shapes = [tuple(shape.dim) for shape in spec.input_param.shape] or [()]
        for index, name in enumerate(spec.top if spec.type == "Input" else ()):
            shape = shapes[index % len(shapes)]
            yield name, shape if min(shape, default=0) > 0 else ()


def set_shapes(definition: pb.NetParameter, shapes: Mapping[str, Shape]) -> None:
    for spec in definition.layer:
        if spec.type == "Input":
            spec.input_param.ClearField("shape")
            for name in spec.top:
                spec.input_param.shape.add(dim=shapes[name])


def separate_tops(definition: pb.NetParameter) -> None:
    """Rename the tops that OpenCV lets a layer write in place, and Caffe does not: those whose
    bottom another layer has read, and those of a new shape."""
    current, read = dict[str, str](), set[str]()
    for spec in definition.layer:
        written = list(spec.bottom)
        spec.bottom[:] = [current.get(name, name) for name in written]
        is_registered = spec.python_param.module == custom.__name__
        for index, name in enumerate(spec.top):
            if name in written[index : index + 1]:
                if (
                    name in read
                    or written.count(name) > 1
                    or spec.type in _RESHAPING
                    or is_registered
                ):
                    current[name] = f"{name}/{spec.name}"
                spec.top[index] = current.get(name, name)
        read.update(written)
        read.difference_update(name for name in written if current.get(name, name) in spec.top)


def _use_opencv_priors(settings: pb.PriorBoxParameter) -> None:
    settings.clip = settings.clip or not settings.HasField("clip")
    if any(size % 1 for size in (*settings.min_size, *settings.max_size)):  # SSD truncates these
        settings.width[:], settings.height[:] = zip(*box_sizes(settings, float), strict=True)
        for field in ("min_size", "max_size", "aspect_ratio"):
            settings.ClearField(field)


def use_opencv_defaults(definition: pb.NetParameter) -> None:
    """Fill in the fields whose default in OpenCV is not that of Caffe or its SSD fork."""
    for layer in definition.layer:
        if layer.type == "PriorBox":
            _use_opencv_priors(layer.prior_box_param)
        if layer.type == "LRN":
            layer.lrn_param.ClearField("k")  # OpenCV does not read it.
            if not layer.lrn_param.HasField("alpha"):
                layer.lrn_param.alpha = 1e-4
        settings = layer.detection_output_param
        if layer.type == "DetectionOutput" and not settings.HasField("confidence_threshold"):
            settings.confidence_threshold = 0
