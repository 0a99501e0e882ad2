"""Which layers a module runs, between which inputs and outputs."""

from collections.abc import Collection, Sequence
from copy import deepcopy

from minicaffe.errors import NetError
from minicaffe.net import Net
from minicaffe.net.definition import in_state, is_included, loss_weights
from minicaffe.net.rewrite import inference_part, input_names
from minicaffe.net.roles import is_loss_or_metric, takes_samples
from minicaffe.schema import pb


def gate(name: str, side: str) -> str:
    """The blob on the caller's side of an "input" or "output"."""
    return f"{name} ({side})"


def _copy(bottom: str, top: str, name: str) -> pb.LayerParameter:
    return pb.LayerParameter(name=name, type="Power", bottom=[bottom], top=[top])


def _without_data(net: Net) -> pb.NetParameter:
    """The net's definition with Input layers for its data layers. Those and its losses belong to
    both phases, so that the phase changes what is computed but not what goes in and out."""
    whole = deepcopy(net.definition)
    sources, others = [], []
    for spec in whole.layer:
        is_active = is_included(spec, whole.state)
        spec.ClearField("blobs")
        if takes_samples(spec):
            if is_active and spec.top:
                sources.append(pb.LayerParameter(name=spec.name, type="Input", top=spec.top))
                for name in spec.top:
                    sources[-1].input_param.shape.add(dim=net.blobs[name].shape)
        elif not is_loss_or_metric(spec):
            others.append(spec)
        elif is_active:
            del spec.include[:], spec.exclude[:]
            spec.top[:] = list(spec.top) or [spec.name]
            others.append(spec)
    del whole.layer[:]
    whole.layer.extend(sources + others)
    return whole


def _last_blobs(definition: pb.NetParameter) -> list[str]:
    unread: list[str] = []
    for spec in inference_part(definition).layer:
        unread = [name for name in unread if name not in spec.bottom]
        unread += [] if takes_samples(spec) else spec.top
    if not unread:
        raise NetError("the net computes nothing but losses; name the blobs to return in outputs=")
    return unread


class Wiring:
    """What goes into a module and comes out, and the layers in between.

    Attributes:
        definition: the whole net, needing no data set.
        inputs, outputs: blob names, in the order of the module's arguments and results.
        loss_weights: the weight that the definition gives each top that has one.
    """

    def __init__(self, net: Net, outputs: Sequence[str]) -> None:
        self.definition = _without_data(net)
        self.outputs = list(outputs) or _last_blobs(self.definition)
        self.inputs = input_names(inference_part(self.definition, self.outputs), self.outputs)
        self.shapes = {name: net.blobs[name].shape for name in self.inputs}
        self.loss_weights = {
            name: weight
            for spec in in_state(self.definition)
            for name, weight in zip(spec.top, loss_weights(spec), strict=True)
            if weight
        }

    def part(self, phase: int, differentiated: Collection[str]) -> pb.NetParameter:
        """The layers that lead to the outputs in a phase, between gates.

        A gate is a copy. An output's has the only loss weight, and an input's asks to propagate
        down, so the net's own backward plan finds the layers between them, and its Splits add an
        output's gradient to those from later layers.
        """
        whole = deepcopy(self.definition)
        whole.state.phase = phase
        part = inference_part(whole, self.outputs)
        if lacking := set(input_names(part, self.outputs)).difference(self.inputs):
            raise NetError(f"the layers of that phase also read {sorted(lacking)}")
        specs = []
        for name, shape in self.shapes.items():
            top = gate(name, "input") if name in differentiated else name
            specs.append(pb.LayerParameter(name=top, type="Input", top=[top]))
            specs[-1].input_param.shape.add(dim=shape)
            if name in differentiated:
                specs.append(_copy(top, name, top))
                specs[-1].propagate_down.append(True)
        specs += [spec for spec in part.layer if not takes_samples(spec)]
        for spec in specs:
            spec.loss_weight[:] = [0] * len(spec.top)
        for name in dict.fromkeys(self.outputs):
            # At once, since a later layer may work in place on a blob that shares its data.
            writer = max(index for index, spec in enumerate(specs) if name in spec.top)
            specs.insert(writer + 1, _copy(name, gate(name, "output"), gate(name, "output")))
            specs[writer + 1].loss_weight.append(1)
        return pb.NetParameter(name=part.name, layer=specs)
