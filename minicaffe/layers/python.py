"""The Python layer: a user's own subclass of Layer."""

import inspect

from minicaffe.errors import NetError, suggest
from minicaffe.layers.base import Blobs, Context, Layer, Reads, require
from minicaffe.layers.plugins import import_layers
from minicaffe.layers.registry import register_layer
from minicaffe.schema import pb

# Caffe hands a Python layer its blobs as they are, in place or not, and keeps nothing for it.
_CAFFE_HABITS = {"in_place": True, "backward_reads": Reads.NOTHING}


class _NamedPhase(int):
    """In the Caffe of Faster R-CNN, `str(self.phase)` is "TRAIN" or "TEST", and not a number."""

    def __str__(self) -> str:
        return pb.Phase.Name(pb.Phase.ValueType(self))


class StandIn(Layer):
    """Takes a Python layer's place when only shapes are wanted, so that no code is imported.

    Its tops have the first bottom's shape. Without bottoms they are an image and labels.
    """

    in_place = True
    shapes_are_guessed = True

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        for index, blob in enumerate(top):
            if blob not in bottom:
                blob.reshape(*(bottom[0].shape if bottom else (1,) if index else (1, 3, 224, 224)))

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        raise NetError("the net was built for its shapes alone, and cannot run")


def _is_layer(found: object) -> bool:
    return isinstance(found, type) and issubclass(found, Layer) and found is not Layer


def _find_class(module_name: str, name: str) -> type[Layer]:
    require(module_name and name, "python_param needs a module, and a class in it as layer")
    advice = "add its folder to PYTHONPATH. A model's own folder is never searched"
    module = import_layers(module_name, advice)
    if not hasattr(module, name):
        known = [key for key, found in vars(module).items() if _is_layer(found)]
        raise NetError(f'module "{module_name}" has no class "{name}"{suggest(name, known)}')
    found = getattr(module, name)
    require(_is_layer(found), f"{module_name}.{name} must be a subclass of caffe.Layer to be run")
    return found


def _is_for_faster_rcnn(cls: type[Layer]) -> bool:
    methods = inspect.getmembers(cls, inspect.isfunction)
    return any("param_str_" in method.__code__.co_names for _, method in methods)


@register_layer("Python")
def python_layer(layer_param: pb.LayerParameter, context: Context) -> Layer:
    """An instance of the class `python_param.layer` from the module `python_param.module`."""
    if context.dry:
        return StandIn(layer_param, context)
    cls = _find_class(layer_param.python_param.module, layer_param.python_param.layer)
    # Caffe passes the constructor one argument, which a class's own __init__ may not expect.
    takes_argument = len(inspect.signature(cls.__init__).parameters) > 1
    layer = cls(layer_param) if takes_argument else cls()
    Layer.__init__(layer, layer_param, context)
    vars(layer)["param_str_"] = layer.param_str  # its name in the Caffe of Faster R-CNN
    if _is_for_faster_rcnn(cls):
        layer.phase = _NamedPhase(layer.phase)
    for name, value in _CAFFE_HABITS.items():
        if not any(name in vars(owner) for owner in (layer, *cls.__mro__) if owner is not Layer):
            setattr(layer, name, value)
    return layer
