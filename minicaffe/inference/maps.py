"""Reading a net's output map as a mask or an image, at the size of the sample's picture."""

import numpy as np

from minicaffe.inference.framing import Frame
from minicaffe.inference.kinds import Output
from minicaffe.inference.preprocessing import Preprocessor
from minicaffe.inference.results import Prediction, Readings, Result, probabilities
from minicaffe.inference.samples import Sample
from minicaffe.ops import Shape


def _resized(plane: np.ndarray, size: Shape, smooth: bool = True) -> np.ndarray:
    from PIL import Image

    if plane.shape == size:
        return plane
    method = Image.Resampling.BILINEAR if smooth else Image.Resampling.NEAREST
    return np.asarray(
        Image.fromarray(np.ascontiguousarray(plane)).resize((size[1], size[0]), method)
    )


class MaskReader:
    """Gives each pixel its best class. A lone channel is class 1 where it passes the threshold."""

    def __init__(
        self,
        output: Output,
        frame: Frame,
        names: list[str],
        top: int | None,
        threshold: float | None,
    ) -> None:
        self._output, self._frame, self._names, self._top = output, frame, names, top
        self._threshold = output.threshold if threshold is None else threshold

    def read(self, batch: list[Sample], blob: np.ndarray) -> Readings:
        return map(self._read, batch, blob)

    def _read(self, sample: Sample, planes: np.ndarray) -> tuple[Prediction, np.ndarray]:
        """The classes by their share of the pixels, and each pixel's class (H, W)."""
        planes = self._frame.crop(planes, sample.arrays)
        mask = self._classes(planes, sample.size or planes.shape[1:])
        shares = np.bincount(mask.ravel()) / mask.size
        present = (-shares).argsort(kind="stable")[: np.count_nonzero(shares)].tolist()
        names = dict(enumerate(self._names))
        found = [Result(i, names.get(i, str(i)), float(shares[i])) for i in present[: self._top]]
        return Prediction(sample.name, found, "mask", size=mask.shape), mask

    def _classes(self, planes: np.ndarray, size: Shape) -> np.ndarray:
        if self._output.writer.type == "ArgMax":
            return _resized(planes[0], size, smooth=False).clip(0).astype(np.int32)
        if len(planes) == 1:
            scores = _resized(probabilities(planes, self._output.link)[0], size)
            return (scores > self._threshold).astype(np.int32)
        # One class at a time, since all of them at a photograph's size could take gigabytes.
        mask, best = np.zeros(size, np.int32), np.full(size, -np.inf, np.float32)
        for index, plane in enumerate(planes):
            scores = _resized(plane, size)
            mask[scores > best] = index
            np.maximum(best, scores, out=best)
        return mask


class ImageReader:
    """Undoes the preprocessing. Probabilities run from black to white instead."""

    def __init__(self, output: Output, frame: Frame, preprocessor: Preprocessor) -> None:
        self._output, self._frame, self._preprocessor = output, frame, preprocessor

    def read(self, batch: list[Sample], blob: np.ndarray) -> Readings:
        return map(self._read, batch, blob)

    def _read(self, sample: Sample, planes: np.ndarray) -> tuple[Prediction, np.ndarray]:
        """The image's size, and its pixels (H, W, C) in BGR order."""
        planes, link = self._frame.crop(planes, sample.arrays), self._output.link
        if link or self._output.writer.type in ("Sigmoid", "Softmax"):
            planes = 255 * probabilities(planes, link)
        else:
            planes = self._preprocessor.undo(planes)
        size = self._frame.enlarged(sample.size) if sample.size else planes.shape[1:]
        ordered = planes[::-1] if self._preprocessor.rgb else planes
        pixels = np.stack([_resized(plane, size) for plane in ordered], axis=-1)
        prediction = Prediction(sample.name, [], "image", size=size)
        return prediction, pixels.round().clip(0, 255).astype(np.uint8)
