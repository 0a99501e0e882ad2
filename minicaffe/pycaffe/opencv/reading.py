"""`readNetFromCaffe` and `readNet`."""

import os
import tempfile
from pathlib import Path

import numpy as np

from minicaffe import files
from minicaffe.errors import NetError
from minicaffe.pycaffe.opencv.backing import Backing
from minicaffe.pycaffe.opencv.definition import read_prototxt
from minicaffe.pycaffe.opencv.errors import raises_cv2_error
from minicaffe.pycaffe.opencv.net import OpenCVNet
from minicaffe.schema import StoredLayer, read_weights, source_path
from minicaffe.schema.text import decode_text

Buffer = bytes | bytearray | memoryview | np.ndarray
Source = files.PathLike | Buffer | None


def _stored(weights: Source) -> tuple[list[StoredLayer], str]:
    """The layers of a weights file, and what errors call it."""
    if isinstance(weights, str | os.PathLike):
        return (read_weights(weights), f'"{weights}"') if weights else ([], "")
    if weights is None or not len(weights):
        return [], ""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "buffer")
        path.write_bytes(bytes(weights))
        return read_weights(path), "the buffer"


@raises_cv2_error
def readNetFromCaffe(
    prototxt: Source = None,
    caffeModel: Source = None,
    *,
    bufferProto: Buffer | None = None,
    bufferModel: Buffer | None = None,
) -> OpenCVNet:
    """Load a deploy prototxt and its weights, each from a path or from a buffer of bytes."""
    prototxt = bufferProto if prototxt is None else prototxt
    if prototxt is None or (isinstance(prototxt, str) and not prototxt):
        raise NetError("a Caffe model needs its prototxt; give that as well as the weights")
    if not isinstance(prototxt, str | os.PathLike):
        prototxt = decode_text(bytes(prototxt)) + "\n"
    definition = read_prototxt(prototxt)
    stored, where = _stored(bufferModel if caffeModel is None else caffeModel)
    return OpenCVNet(Backing(definition, source_path(prototxt), stored, where))


def _suffix(source: Source) -> str:
    return Path(source).suffix.lower() if isinstance(source, str | os.PathLike) else ""


def caffe_sources(
    model: Source = None,
    config: Source = None,
    framework: Source = None,
    engine: int | None = None,
    *,
    bufferModel: Buffer | None = None,
    bufferConfig: Buffer | None = None,
) -> tuple[Source, Source] | None:
    """The prototxt and the weights, if these arguments of `readNet` are for a Caffe model."""
    if bufferModel is not None:
        model, config, framework = bufferModel, bufferConfig, framework or model
    elif isinstance(config, Buffer):  # The form with buffers begins with the framework.
        model, config, framework = (
            config,
            framework if bufferConfig is None else bufferConfig,
            model,
        )
    if _suffix(model) == ".prototxt" or _suffix(config) == ".caffemodel":
        return model, config
    is_named = isinstance(framework, str) and framework.lower() == "caffe"
    if is_named or _suffix(model) == ".caffemodel" or _suffix(config) == ".prototxt":
        return config, model
    return None


@raises_cv2_error
def readNet(
    model: Source = None,
    config: Source = None,
    framework: Source = None,
    *,
    bufferModel: Buffer | None = None,
    bufferConfig: Buffer | None = None,
) -> OpenCVNet:
    """Load a .caffemodel and a .prototxt in either order, or `("caffe", weights, prototxt)` from
    buffers. For files with other endings, give the weights first and `framework="caffe"`."""
    found = caffe_sources(
        model, config, framework, bufferModel=bufferModel, bufferConfig=bufferConfig
    )
    if found is None:
        raise NetError(
            f"readNet expected a .caffemodel or a .prototxt, and was given {model!r:.200}. For a "
            'Caffe model, give the weights, the prototxt and "caffe"; else use cv2.dnn.readNet'
        )
    return readNetFromCaffe(*found)
