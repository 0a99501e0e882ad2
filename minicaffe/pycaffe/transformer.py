"""`caffe.io.Transformer`: from an image to what a net's input expects, and back."""

from collections.abc import Mapping, Sequence

import numpy as np

from minicaffe.data.resize import resize_image
from minicaffe.errors import format_shape


class Transformer:
    """Preprocessing settings for each input of a net.

    `inputs` maps a blob's name to its shape, (N, C, H, W). `preprocess` takes these steps in
    order, skipping those not set: resize, transpose, channel swap, raw scale, mean, input scale.
    """

    def __init__(self, inputs: Mapping[str, Sequence[int]]) -> None:
        self.inputs = inputs
        self.transpose: dict[str, Sequence[int]] = {}
        self.channel_swap: dict[str, Sequence[int]] = {}
        self.raw_scale: dict[str, float] = {}
        self.mean: dict[str, np.ndarray] = {}
        self.input_scale: dict[str, float] = {}

    def _sample_shape(self, name: str) -> tuple[int, ...]:
        if name not in self.inputs:
            raise ValueError(f'the Transformer has no input "{name}", only {list(self.inputs)}')
        return tuple(self.inputs[name])[1:]

    def preprocess(self, in_: str, data: np.ndarray) -> np.ndarray:
        """Turn an (H, W, K) image into a new float32 array for the input `in_`."""
        size = self._sample_shape(in_)[1:]
        image = np.array(data, np.float32)
        if image.shape[:2] != size:
            image = resize_image(image, size)
        if (order := self.transpose.get(in_)) is not None:
            image = image.transpose(order)
        if (order := self.channel_swap.get(in_)) is not None:
            image = image[list(order)]
        if (scale := self.raw_scale.get(in_)) is not None:
            image *= scale
        if (mean := self.mean.get(in_)) is not None:
            image -= mean
        if (scale := self.input_scale.get(in_)) is not None:
            image *= scale
        return image

    def deprocess(self, in_: str, data: np.ndarray) -> np.ndarray:
        """Undo `preprocess`, all but the resize."""
        self._sample_shape(in_)
        image = np.array(data).squeeze()
        if image.ndim == 2 and any(in_ in s for s in (self.transpose, self.channel_swap)):
            image = image[None]
        if (scale := self.input_scale.get(in_)) is not None:
            image /= scale
        if (mean := self.mean.get(in_)) is not None:
            image += mean[0] if mean.ndim > image.ndim else mean
        if (scale := self.raw_scale.get(in_)) is not None:
            image /= scale
        if (order := self.channel_swap.get(in_)) is not None:
            image = image[np.argsort(order)]
        if (order := self.transpose.get(in_)) is not None:
            image = image.transpose(np.argsort(order))
        return image

    def set_transpose(self, in_: str, order: Sequence[int]) -> None:
        """Reorder the axes: (2, 0, 1) makes (C, H, W) of (H, W, C)."""
        axes = len(self._sample_shape(in_))
        if len(order) != axes:
            raise ValueError(f'a sample of "{in_}" has {axes} axes, but the order is {order}')
        self.transpose[in_] = order

    def set_channel_swap(self, in_: str, order: Sequence[int]) -> None:
        """Reorder the channels, after the transpose: (2, 1, 0) makes BGR of RGB."""
        channels = self._sample_shape(in_)[0]
        if len(order) != channels:
            raise ValueError(f'"{in_}" has {channels} channels, but the order is {order}')
        self.channel_swap[in_] = order

    def set_raw_scale(self, in_: str, scale: float) -> None:
        """Multiply before the mean is subtracted: 255 for most nets, after `load_image`."""
        self._sample_shape(in_)
        self.raw_scale[in_] = scale

    def set_input_scale(self, in_: str, scale: float) -> None:
        """Multiply after the mean is subtracted."""
        self._sample_shape(in_)
        self.input_scale[in_] = scale

    def set_mean(self, in_: str, mean: np.ndarray) -> None:
        """Subtract a value for each channel, or a (C, H, W) image, which is resized to fit."""
        shape, mean = self._sample_shape(in_), np.asarray(mean)
        planes = {1: mean.reshape(-1, 1, 1), 2: mean[None]}.get(mean.ndim, mean)
        fits = planes.ndim == 3 and len(planes) in ((shape[0], 1) if mean.ndim > 1 else shape[:1])
        if not fits:
            raise ValueError(
                f'the mean has shape {format_shape(mean.shape)}, but a sample of "{in_}" is '
                f"{format_shape(shape)}; give one value for each channel, or a (C, H, W) image"
            )
        if mean.ndim == 1:
            mean = planes
        elif planes.shape[1:] != shape[1:]:
            mean = resize_image(planes.transpose(1, 2, 0).astype(float), shape[1:])
            mean = mean.transpose(2, 0, 1)
        self.mean[in_] = mean
