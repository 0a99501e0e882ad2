"""The trained layers below a head, made to take what Caffe's ImageData layer serves."""

from copy import deepcopy
from pathlib import Path

import numpy as np

from minicaffe import files, schema
from minicaffe.data.lists import ImageList
from minicaffe.errors import DataError, NetError, format_shape, suggest
from minicaffe.inference.preprocessing import Preprocessing, Preprocessor
from minicaffe.layers.base import TEST
from minicaffe.net.model import Model
from minicaffe.net.rewrite import input_names, with_inputs
from minicaffe.net.roles import takes_samples
from minicaffe.net.survey import sample_shapes
from minicaffe.recipes.head import Head, rounded
from minicaffe.schema import pb
from minicaffe.schema.blobs import legacy_blob

_SMALLEST = 1e-3  # the size that is assumed of weights that are all 0


class Trunk:
    """Built for batches of `batch_size`, with the model's weights.

    Attributes:
        layers: its layers after the input, with their multipliers.
        depth: how many of them are Convolution or InnerProduct.
        frozen: how many of the first of them learn nothing.
    """

    def __init__(self, model: Model, head: Head, options: Preprocessing, batch_size: int) -> None:
        part, self._head = head.trunk, head
        inputs = input_names(part, [head.features])
        if len(inputs) != 1:
            raise NetError(f"finetune needs a net with one input, for pictures; found {inputs}")
        self._top = inputs[0]
        self._source = next(spec for spec in part.layer if self._top in spec.top)
        self._steps = steps = self._preprocessor(model, options)
        shape = (batch_size, steps.channels, *steps.size)
        part = with_inputs(part, {self._top: shape}, [head.features])
        for spec in part.layer:
            for field in ("blobs", "loss_weight", "propagate_down", "phase"):
                spec.ClearField(field)
            for param in spec.param:  # The layer then says which blobs are statistics.
                for field in ("lr_mult", "decay_mult"):
                    param.ClearField(field)
        self.layers = [deepcopy(spec) for spec in part.layer if not takes_samples(spec)]
        self.depth = sum(spec.type in ("Convolution", "InnerProduct") for spec in self.layers)
        self._net, self.frozen = model.build_trained(part), 0
        self._weights = {
            name: [blob.read() for blob in blobs] for name, blobs in self._net.params.items()
        }
        self._set_multipliers()

    def _preprocessor(self, model: Model, options: Preprocessing) -> Preprocessor:
        shape = sample_shapes(self._head.trunk, model.path).get(self._top, ())
        folder = model.path.parent if model.path else None
        steps = Preprocessor(options, self._source, shape, folder)
        if not shape:  # Its data is missing, and the first weights tell the channels.
            first = next((s.name for s in self._head.trunk.layer if s.type == "Convolution"), "")
            for layer in (each for w in model.weight_files for each in schema.read_weights(w)):
                if layer.name == first and layer.blobs:
                    steps.channels = layer.blobs[0].data.shape[1]
        if steps.channels not in (1, 3) or len(shape) not in (0, 4):
            found = format_shape(shape or [steps.channels])
            raise NetError(f'finetune needs an input of 1 or 3 channels; "{self._top}" is {found}')
        if not steps.size:
            raise DataError("finetune needs one size for all the pictures, such as --size 224")
        if steps.resized != steps.size and steps.size[0] != steps.size[1]:
            raise DataError(
                f"Caffe crops only squares, and the input is {format_shape(steps.size)}; give "
                f"--resize {steps.size[0]},{steps.size[1]}, or a square --size."
            )
        return steps

    def _set_multipliers(self) -> None:
        """Adam's steps have about the size of their rate, so each blob's is in proportion to its
        values. BatchNorm keeps its statistics, which small batches would estimate badly."""
        built = {step.name: step.layer_param.param for step in self._net.steps}
        for spec in self.layers:
            for slot, values in enumerate(self._weights.get(spec.name, ())):
                param = spec.param[slot] if slot < len(spec.param) else spec.param.add()
                fixed = any(not each.lr_mult for each in built[spec.name][slot : slot + 1])
                size = float(np.linalg.norm(values)) / values.size**0.5
                param.lr_mult = 0 if fixed else rounded(max(size, _SMALLEST))
                if fixed or values.ndim < 2:
                    param.decay_mult = 0
            if spec.type == "BatchNorm":
                spec.batch_norm_param.use_global_stats = True
            elif spec.type == "BN":
                spec.phase = TEST

    def features(self, pictures: ImageList) -> np.ndarray:
        """What the head reads, for a batch of the first pictures."""
        steps, net = self._steps, self._net
        rows = [row % len(pictures) for row in range(net.blobs[self._top].shape[0])]
        images = [steps.image(pictures.read(row, steps.channels == 3)) for row in rows]
        net.set_inputs({self._top: np.concatenate(images)})
        net.run_forward()
        return net.blobs[self._head.features].read()

    def freeze(self, name: str | None) -> None:
        """Up to that layer and those in place on its top, or else all. They run as in a test."""
        names, self.frozen = [spec.name for spec in self.layers], len(self.layers)
        if name is not None:
            if name not in names:
                raise NetError(
                    f'There is no layer "{name}" below the head{suggest(name, names)}. '
                    "--head-only freezes them all."
                )
            tops = set(self.layers[names.index(name)].top)
            self.frozen = 1 + max(at for at, s in enumerate(self.layers) if tops & set(s.top))
        for spec in self.layers[: self.frozen]:
            for param in spec.param:
                param.lr_mult = param.decay_mult = 0
            if spec.type == "Dropout" or spec.pooling_param.pool == spec.pooling_param.STOCHASTIC:
                spec.phase = TEST

    def reader(self, mean_file: Path, label: str) -> pb.LayerParameter:
        """An ImageData layer without a source. `take_bgr` supplies what it cannot do."""
        steps = self._steps
        name = self._source.name
        spec = pb.LayerParameter(name=name, type="ImageData", top=[self._top, label])
        reading, transform = spec.image_data_param, spec.transform_param
        reading.new_height, reading.new_width = steps.resized
        if steps.channels == 1:
            reading.is_color = False
        if steps.antialias:
            reading.antialias = True
        if steps.resized != steps.size:
            transform.crop_size = steps.size[0]
        if (scale := float(steps.gain[0])) != 1:
            transform.scale = scale
        if (mean := self._mean())[0].size > 1:
            transform.mean_file = str(mean_file)
        elif mean.any():
            transform.mean_value.extend(mean.reshape(-1).tolist())
        return spec

    def _mean(self) -> np.ndarray:
        mean = self._steps.mean[::-1] if self._steps.rgb else self._steps.mean
        fits = mean.shape[1:] == self._steps.resized
        return mean if fits else mean.mean(axis=(1, 2), keepdims=True)

    def take_bgr(self) -> None:
        """Move the order of the channels, and the differences between their scales, into the
        convolutions that read the input; or else into a frozen one that is put before them."""
        steps = self._steps
        mixing = np.eye(steps.channels, dtype=np.float32)
        mixing = (mixing[::-1] if steps.rgb else mixing) * (steps.gain / steps.gain[0])[:, None]
        if not steps.gain[0] or np.array_equal(mixing, np.eye(steps.channels)):
            return
        readers = [spec for spec in self.layers if self._top in spec.bottom]
        if readers and all(map(_is_plain_convolution, readers)):
            for spec in readers:
                blobs = self._weights[spec.name]
                blobs[0] = np.einsum("oi...,ij->oj...", blobs[0], mixing, order="C")
            return
        name = self._head.unused("channels")
        for names in (side for spec in self.layers for side in (spec.bottom, spec.top)):
            names[:] = [name if blob == self._top else blob for blob in names]
        if self._head.features == self._top:
            self._head.features = name
        spec = pb.LayerParameter(name=name, type="Convolution", bottom=[self._top], top=[name])
        spec.param.add(lr_mult=0, decay_mult=0)
        settings = pb.ConvolutionParameter(num_output=3, kernel_size=[1], bias_term=False)
        spec.convolution_param.CopyFrom(settings)
        self.layers.insert(0, spec)
        self._weights[name] = [mixing[..., None, None]]
        self.frozen += bool(self.frozen)

    def save(self, weights_file: Path, mean_file: Path) -> None:
        """The starting weights, and the mean image if there is one."""
        data = [self._weights.get(spec.name, []) for spec in self.layers]
        schema.write_weights(weights_file, pb.NetParameter(layer=self.layers), data, None)
        if (mean := self._mean())[0].size > 1:
            with files.atomic_path(mean_file) as temporary:
                temporary.write_bytes(legacy_blob(mean[None]).SerializeToString())


def _is_plain_convolution(spec: pb.LayerParameter) -> bool:
    alone = len(spec.bottom) == 1 and not any(param.name for param in spec.param)
    return alone and spec.type == "Convolution" and spec.convolution_param.group == 1
