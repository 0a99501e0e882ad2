"""`caffe.Detector`: a net that classifies windows of images, as R-CNN does."""

import os
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import TypedDict

import numpy as np

from minicaffe.files import PathLike
from minicaffe.pycaffe import io
from minicaffe.pycaffe.classifier import ImageModel

Window = Sequence[float] | np.ndarray


class Detection(TypedDict):
    window: Window
    prediction: np.ndarray
    filename: PathLike


class Detector(ImageModel):
    """Warps each window to the net's input and classifies it.

    `context_pad` is the border, in input pixels, that shows a window's surroundings. The other
    arguments are the Transformer's settings.
    """

    def __init__(
        self,
        model_file: PathLike,
        pretrained_file: PathLike | None,
        mean: np.ndarray | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
        context_pad: int | None = None,
    ) -> None:
        super().__init__(
            model_file,
            pretrained_file,
            mean=mean,
            input_scale=input_scale,
            raw_scale=raw_scale,
            channel_swap=channel_swap,
        )
        self.configure_crop(context_pad)

    def configure_crop(self, context_pad: int | None) -> None:
        """Set the border. Where it leaves the image, it takes the colour of the mean."""
        shape = self.blobs[self.inputs[0]].shape[1:]
        if context_pad and 2 * context_pad >= min(shape[1:]):
            raise ValueError(f"a context_pad of {context_pad} leaves nothing of a {shape} input")
        self.context_pad = context_pad
        self.crop_dims = np.array([*shape[1:], shape[0]])
        self.crop_mean = self.transformer.deprocess(self.inputs[0], np.zeros(shape, np.float32))

    def detect_windows(
        self, images_windows: Iterable[tuple[PathLike, Iterable[Window]]]
    ) -> list[Detection]:
        """Classify (file name, windows) pairs. A window is (ymin, xmin, ymax, xmax).

        Returns a dict for each window, with the keys "filename", "window" and "prediction".
        """
        detections: list[Detection] = []
        for filename, given in images_windows:
            image, windows = io.load_image(filename), list(given)
            scores = self._scores(self.crop(image, window) for window in windows)
            detections += [
                {"window": window, "prediction": prediction, "filename": filename}
                for window, prediction in zip(windows, scores, strict=True)
            ]
        return detections

    def detect_selective_search(self, image_fnames: Iterable[PathLike]) -> list[Detection]:
        """Classify the windows that the package selective_search_ijcv_with_python proposes."""
        search = import_module("selective_search_ijcv_with_python")
        paths = [os.path.abspath(name) for name in image_fnames]
        windows = search.get_windows(paths, cmd="selective_search_rcnn")
        return self.detect_windows(zip(paths, windows, strict=True))

    def crop(self, im: np.ndarray, window: Window) -> np.ndarray:
        """Cut a window from an (H, W, K) image. With a border, warp it to the input's size."""
        corners = np.reshape(window, (2, 2))
        if not self.context_pad:
            return _cut(im, corners.clip(0))
        size = self.crop_dims[:2]
        half = (corners[1] - corners[0] + 1) / 2
        reach = half * (size / (size - 2 * self.context_pad))
        wanted = np.round([corners[0] + half - reach, corners[0] + half + reach])
        visible = wanted.clip(0, im.shape[:2])
        zoom = size / (wanted[1] - wanted[0] + 1)
        y, x = start = np.round((visible[0] - wanted[0]) * zoom).astype(int)
        extent = np.minimum(np.round((visible[1] - visible[0] + 1) * zoom), size - start)
        patch = io.resize_image(_cut(im, visible), extent.tolist())
        canvas = np.full(self.crop_dims, self.crop_mean, np.float32)
        canvas[y : y + patch.shape[0], x : x + patch.shape[1]] = patch
        return canvas


def _cut(image: np.ndarray, corners: np.ndarray) -> np.ndarray:
    (top, left), (bottom, right) = corners.astype(int)
    patch = image[top:bottom, left:right]
    if not patch.size:
        raise ValueError(
            f"the window {corners.ravel().tolist()} holds no pixel of an image of shape "
            f"{image.shape}; a window is (ymin, xmin, ymax, xmax)"
        )
    return patch
