"""Layer types by name."""

from collections.abc import Callable
from typing import TypeVar, cast

from minicaffe.errors import suggest
from minicaffe.layers.base import Context, Layer, Role
from minicaffe.schema import pb

Factory = Callable[[pb.LayerParameter, Context], Layer]
F = TypeVar("F", bound=Factory)

_factories: dict[str, Factory] = {}

_FORK_TRAINING = {
    "SSD": ("AnnotatedData", "MultiBoxLoss", "DetectionEvaluate"),
    "SegNet": ("DenseImageData",),
    "HED": ("ImageLabelmapData",),
    "Temporal Segment Networks": ("VideoData",),
    "PSPNet": ("ImageSegData", "SegAccuracy"),
    "R-FCN": ("BoxAnnotatorOHEM", "SoftmaxWithLossOHEM", "SmoothL1LossOHEM"),
    "caffe-face": ("CenterLoss",),
    "SphereFace": ("MarginInnerProduct",),
}


def register_layer(*names: str) -> Callable[[F], F]:
    """Make a Layer subclass available to prototxts under one or more type names.

    A function `(layer_param, context) -> Layer` that chooses the class works too.
    """

    def register(factory: F) -> F:
        _factories.update(dict.fromkeys(names, factory))
        return factory

    return register


def layer_type_list() -> list[str]:
    """Every type name that a prototxt may use."""
    return sorted(_factories)


def type_problem(name: str) -> str | None:
    """Why a type cannot be used, or None if it can."""
    if name in _factories:
        return None
    for fork, names in _FORK_TRAINING.items():
        if name in names:
            return (
                f'layer type "{name}" belongs to the training pipeline of the {fork} fork, '
                "which is not supported; the model's deploy file does not need it"
            )
    return f'unknown layer type "{name}"{suggest(name, _factories)}'


def create_layer(layer_param: pb.LayerParameter, context: Context) -> Layer:
    return _factories[layer_param.type](layer_param, context)


def role_of(name: str) -> Role:
    """A type's role. That of a Python layer, or of a type that we lack, is COMPUTE."""
    factory = _factories.get(name)
    is_class = isinstance(factory, type) and issubclass(factory, Layer)
    return cast(type[Layer], factory).role if is_class else Role.COMPUTE
