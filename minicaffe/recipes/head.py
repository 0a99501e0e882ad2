"""Taking a classifier's head off, and making a new one."""

from collections.abc import Iterable
from itertools import count
from math import prod

import numpy as np

from minicaffe.errors import NetError, format_shape
from minicaffe.layers.base import TEST, Role
from minicaffe.net.definition import in_state
from minicaffe.net.rewrite import inference_part
from minicaffe.net.roles import is_loss_or_metric, role_in_net
from minicaffe.schema import pb

_SCORE_STEP = 1.0  # about the most that one update moves a score through the head's weights
_BIAS_STEP = 0.01


class Head:
    """The last InnerProduct or Convolution before a net's main loss, or before its end.

    Attributes:
        trunk: the layers that lead to it, which leaves out any side heads.
        features: the name of the blob that it reads.
    """

    def __init__(self, definition: pb.NetParameter) -> None:
        specs = list(inference_part(definition, _scores(definition)).layer)
        learned = [at for at, s in enumerate(specs) if s.type in ("InnerProduct", "Convolution")]
        if not learned or any(len(spec.bottom) != 1 for spec in specs[learned[-1] :]):
            raise NetError(
                "finetune needs a classifier, whose scores come from one InnerProduct or "
                f'Convolution, and this net ends in "{specs[-1].name}" ({specs[-1].type}). For '
                "other nets, edit the prototxt and use: minicaffe train NET -weights FILE"
            )
        self._old, *after = specs[learned[-1] :]
        self._pooling = next((spec for spec in after if spec.type == "Pooling"), None)
        self._taken = _names(definition.layer)
        self.features: str = self._old.bottom[0]
        before = pb.NetParameter(name=definition.name, layer=specs[: learned[-1]])
        has_layers = any(spec.bottom for spec in before.layer)
        self.trunk = inference_part(before, [self.features]) if has_layers else before

    def unused(self, name: str) -> str:
        """A name like this one that no layer or blob of the old net has."""
        choices = (f"{name}{number if number > 1 else ''}" for number in count(1))
        return next(choice for choice in choices if choice not in self._taken)

    def layers(
        self, classes: int, features: np.ndarray, rate: float, label: str
    ) -> list[pb.LayerParameter]:
        """A new head with its loss and accuracy, for a base_lr of `rate` and features like these.

        Adam moves each weight by about its rate, and so a score by up to the rate times the sum of
        the features' sizes. The weights start at 0, which sends the trunk no random gradient.
        """
        name = self.unused(f"{self._old.name}_new")
        head = pb.LayerParameter(name=name, type=self._old.type, bottom=[self.features], top=[name])
        settings: pb.InnerProductParameter | pb.ConvolutionParameter = head.inner_product_param
        layers, width = [head], features[0].size
        if head.type == "Convolution":
            settings, width = head.convolution_param, features.shape[1] * self._window(features)
            settings.CopyFrom(self._old.convolution_param)
            for field in ("group", "bias_term", "engine"):
                settings.ClearField(field)
            # A ReLU before the pooling is left out: scores of 0 would get no gradient through it.
            pool = self.unused(f"{name}_pool")
            layers.append(pb.LayerParameter(name=pool, type="Pooling", bottom=[name], top=[pool]))
            method = self._pooling.pooling_param.pool if self._pooling else pb.PoolingParameter.AVE
            layers[1].pooling_param.MergeFrom(pb.PoolingParameter(pool=method, global_pooling=True))
        settings.num_output = classes
        for filler in (settings.weight_filler, settings.bias_filler):
            filler.CopyFrom(pb.FillerParameter(type="constant", value=0))
        size = width * float(np.abs(features).mean())
        if not 0 < size < np.inf:
            raise NetError(
                f'The features "{self.features}" have a mean size of {size / width:g}, so nothing '
                "can be learnt. Give the --mean, --scale and --std that the net was trained with."
            )
        head.param.add(lr_mult=rounded(_SCORE_STEP / size / rate))
        head.param.add(lr_mult=rounded(_BIAS_STEP / rate), decay_mult=0)
        judged = [layers[-1].top[0], label]
        for title, kind in (("loss", "SoftmaxWithLoss"), ("accuracy", "Accuracy")):
            title = self.unused(title) if title in _names(self.trunk.layer) else title
            layers.append(pb.LayerParameter(name=title, type=kind, bottom=judged, top=[title]))
        layers[-1].include.add(phase=TEST)
        return layers

    def _window(self, features: np.ndarray) -> int:
        """The positions that a convolutional head sees at once."""
        old = self._old.convolution_param
        kernel = [*old.kernel_size, *old.kernel_size][:2] or [old.kernel_h, old.kernel_w]
        if not self._pooling and prod(features.shape[2:]) > prod(kernel):
            raise NetError(
                f'"{self._old.name}" scores each position of a {format_shape(features.shape[2:])} '
                "map, and finetune gives a picture one class. Put a global Pooling layer after it."
            )
        return prod(kernel)


def rounded(value: float) -> float:
    """To two digits, for a file that people read."""
    return float(f"{value:.2g}")


def _scores(definition: pb.NetParameter) -> list[str]:
    """The blob that the heaviest loss judges, the last of equals; or else the last one made."""
    specs = in_state(definition)[::-1]
    if losses := [spec for spec in specs if role_in_net(spec) is Role.LOSS and spec.bottom]:
        return max(losses, key=lambda spec: next(iter(spec.loss_weight), 1)).bottom[:1]
    return [spec.top[0] for spec in specs if spec.top and not is_loss_or_metric(spec)][:1]


def _names(specs: Iterable[pb.LayerParameter]) -> set[str]:
    return {name for spec in specs for name in (spec.name, *spec.top)}
