"""Giving OpenCV 5 its Caffe functions back."""

from collections.abc import Callable
from functools import wraps
from types import ModuleType

from minicaffe.pycaffe.opencv import custom, models
from minicaffe.pycaffe.opencv.net import OpenCVNet
from minicaffe.pycaffe.opencv.reading import Source, caffe_sources, readNetFromCaffe

_MODELS = (
    models.Model,
    models.ClassificationModel,
    models.DetectionModel,
    models.KeypointsModel,
    models.SegmentationModel,
)


def restore_caffe(cv2: ModuleType) -> None:
    """Let `cv2.dnn` read Caffe models. Other formats still go to OpenCV, and an OpenCV that can
    read Caffe's is left alone."""
    dnn = getattr(cv2, "dnn", None)
    if dnn is None or hasattr(dnn, "readNetFromCaffe"):
        return
    dnn.readNetFromCaffe = readNetFromCaffe
    dnn.readNet = _either_reader(dnn.readNet)
    vars(dnn).setdefault("DNN_BACKEND_HALIDE", 1)  # OpenCV 4's samples list it among their options.
    for ours in _MODELS:
        either = _either_model(ours, getattr(dnn, ours.__name__))
        vars(dnn)[ours.__name__] = vars(cv2)[f"dnn_{ours.__name__}"] = either
    for function in (custom.dnn_registerLayer, custom.dnn_unregisterLayer):
        vars(cv2)[function.__name__] = _both(function, getattr(cv2, function.__name__))


def _sources(args: tuple[object, ...], named: dict[str, object]) -> tuple[Source, Source] | None:
    """Arguments that make no sense to us are for OpenCV to take or refuse."""
    try:
        return caffe_sources(*args, **named)  # type: ignore[arg-type]
    except TypeError:
        return None


def _either_reader(theirs: Callable[..., object]) -> Callable[..., object]:
    @wraps(theirs)
    def readNet(*args: object, **named: object) -> object:
        found = _sources(args, named)
        return readNetFromCaffe(*found) if found else theirs(*args, **named)

    return readNet


def _either_model(ours: type, theirs: type) -> type:
    """A class that gives a model of ours for Caffe, and otherwise one of OpenCV's own class:
    freeing an instance of a Python subclass of that corrupts memory."""

    class Chooser(type):
        def __call__(cls, *args: object, **named: object) -> object:
            if cls is not either:
                return super().__call__(*args, **named)
            has_our_net = any(isinstance(each, OpenCVNet) for each in (*args, *named.values()))
            return (ours if has_our_net or _sources(args, named) else theirs)(*args, **named)

        def __instancecheck__(cls, instance: object) -> bool:
            is_either = cls is either and isinstance(instance, (ours, theirs))
            return is_either or super().__instancecheck__(instance)

    either: type = Chooser(theirs.__name__, (theirs,), {"__module__": theirs.__module__})
    return either


def _both(ours: Callable[..., None], theirs: Callable[..., None]) -> Callable[..., None]:
    @wraps(theirs)
    def call(*args: object, **named: object) -> None:
        theirs(*args, **named)
        ours(*args, *(named[key] for key in ("type", "class") if key in named))

    return call
