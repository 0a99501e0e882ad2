"""OpenCV's model classes, which take a picture and do the work before and after the net."""

from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from minicaffe import files
from minicaffe.errors import MissingExtraError, NetError, format_shape
from minicaffe.pycaffe.opencv.errors import raises_cv2_error
from minicaffe.pycaffe.opencv.net import Arrays, OpenCVNet
from minicaffe.pycaffe.opencv.reading import readNet

M = TypeVar("M", bound="Model")
Scalar = float | Sequence[float]


def _opencv() -> ModuleType:
    try:
        return import_module("cv2")
    except ImportError as error:
        raise MissingExtraError(
            f"OpenCV prepares the pictures for its model classes ({error}). "
            "Run: pip install opencv-python-headless"
        ) from error


class Model:
    """`cv2.dnn.Model`, from the files that `readNet` takes or from the net that it returns."""

    @raises_cv2_error
    def __init__(
        self,
        model: files.PathLike | OpenCVNet | None = None,
        config: files.PathLike = "",
        *,
        network: OpenCVNet | None = None,
    ) -> None:
        source = network or model
        self._net = source if isinstance(source, OpenCVNet) else readNet(source, config)
        self._outputs = self._net.getUnconnectedOutLayersNames()
        self._takes_size = self._net.getLayer(0).outputNameToIndex("im_info") != -1
        shape = self._net.declared_shape()
        self.setInputParams(size=shape[:1:-1] if len(shape) == 4 else (0, 0))

    def setInputParams(
        self,
        scale: Scalar = 1.0,
        size: Sequence[int] = (0, 0),
        mean: Scalar = 0,
        swapRB: bool = False,
        crop: bool = False,
    ) -> None:
        self._scale, self._size, self._mean = scale, tuple(size), mean
        self._swap, self._crop = swapRB, crop

    def setInputSize(
        self: M, width: int | Sequence[int] = 0, height: int = 0, *, size: Sequence[int] = ()
    ) -> M:
        """A width and a height, apart or as a pair."""
        self._size = tuple(size) or tuple(np.append(width, height)[:2].tolist())
        return self

    def setInputMean(self: M, mean: Scalar) -> M:
        self._mean = mean
        return self

    def setInputScale(self: M, scale: Scalar) -> M:
        self._scale = scale
        return self

    def setInputCrop(self: M, crop: bool) -> M:
        self._crop = crop
        return self

    def setInputSwapRB(self: M, swapRB: bool) -> M:
        self._swap = swapRB
        return self

    def setOutputNames(self: M, outNames: Sequence[str]) -> M:
        self._outputs = tuple(outNames)
        return self

    def setPreferableBackend(self: M, backendId: int) -> M:
        """Accepted and ignored, as by the net."""
        return self

    def setPreferableTarget(self: M, targetId: int) -> M:
        """Accepted and ignored, as by the net."""
        return self

    def enableWinograd(self: M, useWinograd: bool) -> M:
        """Accepted and ignored, as by the net."""
        return self

    @raises_cv2_error
    def predict(self, frame: ArrayLike, outs: Arrays | None = None) -> Arrays:
        """The net's outputs for a picture."""
        if min(self._size) <= 0:
            raise NetError("the prototxt gives no input size; call setInputSize(width, height)")
        blob = _opencv().dnn.blobFromImage(frame, 1, self._size, self._mean, self._swap, self._crop)
        scales = np.ravel(self._scale).astype(np.float32)
        blob *= scales[: blob.shape[1], None, None] if scales[1:].any() else scales[0]
        self._net.setInput(blob)
        if self._takes_size:  # Faster R-CNN and R-FCN; the scale is OpenCV's constant.
            self._net.setInput([[*self._size[::-1], 1.6]], "im_info")
        return self._net.forward(self._outputs)

    def _only_output(self, frame: ArrayLike, *axes: int) -> np.ndarray:
        if len(self._outputs) != 1:
            raise NetError(f"expected one output, found {self._outputs}; call setOutputNames")
        [output] = self.predict(frame)
        if axes and output.ndim not in axes:
            raise NetError(
                f'expected a map for each class, and "{self._outputs[0]}" is '
                f"{format_shape(output.shape)}; choose another layer with setOutputNames"
            )
        return output


class ClassificationModel(Model):
    _softmax = False

    def setEnableSoftmaxPostProcessing(self, enable: bool) -> "ClassificationModel":
        self._softmax = bool(enable)
        return self

    def getEnableSoftmaxPostProcessing(self) -> bool:
        return self._softmax

    @raises_cv2_error
    def classify(self, frame: ArrayLike) -> tuple[int, float]:
        """The best class and its score."""
        scores = self._only_output(frame).ravel()
        best = scores.max()
        return int(scores.argmax()), float(
            1 / np.exp(scores - best).sum() if self._softmax else best
        )


class SegmentationModel(Model):
    @raises_cv2_error
    def segment(self, frame: ArrayLike, mask: np.ndarray | None = None) -> np.ndarray:
        """Each pixel's best class, at the size of the net's output."""
        classes = self._only_output(frame, 4)[0].argmax(0).astype(np.uint8)
        if mask is None or (mask.shape, mask.dtype) != (classes.shape, classes.dtype):
            return classes
        mask[...] = classes
        return mask


class KeypointsModel(Model):
    @raises_cv2_error
    def estimate(self, frame: ArrayLike, thresh: float = 0.5) -> np.ndarray:
        """The (x, y) of each map's peak in the picture, or -1s. The last map is the background."""
        output = self._only_output(frame, 3, 4)[0]
        if output.ndim == 2:  # The net gives the points themselves.
            return output[:, :2]
        maps, size = output[:-1].reshape(len(output) - 1, -1), output.shape[1:]
        peaks = np.stack(np.unravel_index(maps.argmax(1), size), 1)
        points = peaks * np.divide(np.shape(frame)[:2], size)
        return np.where(maps.max(1, keepdims=True) > thresh, points[:, ::-1], -1).astype(np.float32)


class DetectionModel(Model):
    _across_classes = False

    def setNmsAcrossClasses(self, value: bool) -> "DetectionModel":
        """Only kept: as in OpenCV, a DetectionOutput does its own suppression."""
        self._across_classes = bool(value)
        return self

    def getNmsAcrossClasses(self) -> bool:
        return self._across_classes

    @raises_cv2_error
    def detect(
        self, frame: ArrayLike, confThreshold: float = 0.5, nmsThreshold: float = 0.0
    ) -> tuple[np.ndarray | tuple[()], ...]:
        """The classes, scores and boxes (left, top, width, height) in pixels, or empty tuples."""
        last = self._net.getLayer(len(self._net.getLayerNames()))
        if last.type != "DetectionOutput":
            raise NetError(
                f'detect needs a net that ends in a DetectionOutput, and "{last.name}" is a '
                f"{last.type}; call predict for its outputs"
            )
        rows = np.concatenate([output.reshape(-1, 7) for output in self.predict(frame)])
        rows = rows[rows[:, 2] >= np.float32(confThreshold)]
        if not len(rows):
            return (), (), ()
        size = np.array(self._size if self._takes_size else np.shape(frame)[1::-1], np.int32)
        return rows[:, 1].astype(np.int32), rows[:, 2].copy(), _boxes(rows[:, 3:], size)


def _boxes(corners: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Corners count as fractions of the picture if, as pixels, they leave a side under 3."""
    whole = corners.astype(np.int32)
    is_relative = (whole[:, 2:] - whole[:, :2] < 2).any(1, keepdims=True)
    scaled = (corners * np.tile(size, 2).astype(np.float32)).astype(np.int32)
    low, high = np.hsplit(np.where(is_relative, scaled, whole), 2)
    start = low.clip(0, size - 1)
    return np.hstack([start, (high - low + 1).clip(1, size - start)])
