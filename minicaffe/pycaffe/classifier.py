"""`caffe.Classifier`: a net that takes whole images."""

from collections.abc import Iterable, Sequence

import numpy as np

from minicaffe.errors import NetError
from minicaffe.files import PathLike
from minicaffe.net import TEST, Net
from minicaffe.pycaffe import io


class ImageModel(Net):
    """A deploy net, with a `transformer` that prepares (H, W, K) images for its first input."""

    def __init__(
        self, model_file: PathLike, pretrained_file: PathLike | None, **preprocessing: object
    ) -> None:
        super().__init__(model_file, TEST, weights=pretrained_file)
        if not self.inputs:
            raise NetError(f"{model_file} has no Input layer; use the model's deploy file")
        name = self.inputs[0]
        self.transformer = io.Transformer({name: self.blobs[name].shape})
        self.transformer.set_transpose(name, (2, 0, 1))
        for step, value in preprocessing.items():
            if value is not None:
                getattr(self.transformer, f"set_{step}")(name, value)

    def _scores(self, images: Iterable[np.ndarray]) -> np.ndarray:
        name = self.inputs[0]
        batch = np.array([self.transformer.preprocess(name, image) for image in images])
        if not len(batch):
            return np.empty((0, *self.blobs[self.outputs[0]].shape[1:]), np.float32)
        return self.forward_all(None, **{name: batch})[self.outputs[0]]


class Classifier(ImageModel):
    """Resizes images to `image_dims`, crops them to the net's input, and classifies them.

    The other arguments are the Transformer's settings.
    """

    def __init__(
        self,
        model_file: PathLike,
        pretrained_file: PathLike | None,
        image_dims: Sequence[int] | None = None,
        mean: np.ndarray | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
    ) -> None:
        super().__init__(
            model_file,
            pretrained_file,
            mean=mean,
            input_scale=input_scale,
            raw_scale=raw_scale,
            channel_swap=channel_swap,
        )
        self.crop_dims = np.array(self.blobs[self.inputs[0]].shape[2:])
        self.image_dims = (
            self.crop_dims if image_dims is None or not len(image_dims) else image_dims
        )

    def predict(self, inputs: Iterable[np.ndarray], oversample: bool = True) -> np.ndarray:
        """The first output for each image: the mean over ten crops, or else of the centre."""
        images = (io.resize_image(image, self.image_dims) for image in inputs)
        if not oversample:
            return self._scores(map(self._centre, images))
        crops = (crop for image in images for crop in io.oversample([image], self.crop_dims))
        scores = self._scores(crops)
        return scores.reshape(-1, 10, np.prod(scores.shape[1:], dtype=int)).mean(axis=1)

    def _centre(self, image: np.ndarray) -> np.ndarray:
        down, across = io.room_around(image, self.crop_dims)
        return image[down // 2 :, across // 2 :][: self.crop_dims[0], : self.crop_dims[1]]
