"""`TorchNet`: the `torch.nn.Module` that `to_torch` returns."""

from collections.abc import Callable, Sequence

import torch

from minicaffe.errors import NetError
from minicaffe.net import TEST, TRAIN, Net
from minicaffe.pytorch.runner import Runner, Tensors
from minicaffe.pytorch.weights import Weight


class _InNetsMemory(torch.nn.Module):
    def _apply(
        self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True
    ) -> "_InNetsMemory":
        """Behind `to`, `double`, `cuda` and the like, which would part the tensors from the net."""
        for tensor in (*self.parameters(), *self.buffers())[:1]:
            probe = fn(tensor.new_empty(1))
            if (probe.dtype, probe.device) != (tensor.dtype, tensor.device) or probe.is_shared():
                raise NetError(
                    f"The module's weights are the net's own, so they stay {tensor.dtype} in this "
                    "process's memory on the CPU. For a model that can be converted or moved, "
                    "export the net to ONNX (docs/pytorch.md)."
                )
        return self


class Weights(_InNetsMemory):
    """One layer's parameters and buffers. The layer itself runs inside the net."""

    def extra_repr(self) -> str:
        tensors = (*self.named_parameters(), *self.named_buffers())
        return ", ".join(f"{name}={tuple(tensor.shape)}" for name, tensor in tensors)


class TorchNet(_InNetsMemory):
    """A net's layers as one differentiable function. It starts in the mode of the net's phase.

    Attributes:
        inputs, outputs: the blobs that a call takes and returns, in order.
        loss_weights: the prototxt's weight for each of its losses.
    """

    def __init__(self, net: Net, outputs: Sequence[str] = ()) -> None:
        super().__init__()
        self._runner = runner = Runner(net, outputs)
        self.inputs, self.outputs = tuple(runner.wiring.inputs), tuple(runner.wiring.outputs)
        self.loss_weights = dict(runner.wiring.loss_weights)
        self._homes: dict[Weight, Weights] = {}
        for layer, row in runner.by_layer.items():
            if own := [each for each in dict.fromkeys(row) if each.layer == layer]:
                self._add_layer(layer[0], own)
        self.train(net.phase == TRAIN)

    def _add_layer(self, name: str, weights: list[Weight]) -> None:
        name, home = name.replace(".", "_"), Weights()
        while not name or hasattr(self, name):
            name += "_"
        self.add_module(name, home)
        for weight in weights:
            is_learned = isinstance(weight.tensor, torch.nn.Parameter)
            register = home.register_parameter if is_learned else home.register_buffer
            register(weight.name, weight.tensor)
            self._homes[weight] = home

    @property
    def net(self) -> Net:
        """The net whose weights these are."""
        self._check_weights()
        self._runner.join()
        return self._runner.net

    def extra_repr(self) -> str:
        return f"({', '.join(self.inputs)}) -> ({', '.join(self.outputs)})"

    def param_groups(self, lr: float, weight_decay: float = 0.0) -> list[dict[str, object]]:
        """Groups for an optimiser, with `lr_mult` and `decay_mult` applied.

        A parameter with `lr_mult: 0` is left out, or has the plain rate if it has been unfrozen.
        """
        groups: dict[tuple[float, float], list[torch.Tensor]] = {}
        for each in self._runner.weights:
            if lr_mult := each.lr_mult or float(each.tensor.requires_grad):
                groups.setdefault((lr_mult, each.decay_mult), []).append(each.tensor)
        return [
            {"params": tensors, "lr": lr * lr_mult, "weight_decay": weight_decay * decay_mult}
            for (lr_mult, decay_mult), tensors in groups.items()
        ]

    def forward(self, /, *inputs: torch.Tensor, **named: torch.Tensor) -> torch.Tensor | Tensors:
        """Take the inputs in order or by name, and return the output, or a tuple of several."""
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self._forward)(inputs, named)
        return self._forward(inputs, named)

    def _forward(self, inputs: Tensors, named: dict[str, torch.Tensor]) -> torch.Tensor | Tensors:
        if torch.jit.is_tracing():
            raise NetError("PyTorch cannot trace Caffe's layers; use `minicaffe export` for ONNX")
        self._check_weights()
        results = self._runner.run(TRAIN if self.training else TEST, self._ordered(inputs, named))
        return results if len(results) > 1 else results[0]

    def _ordered(self, inputs: Tensors, named: dict[str, torch.Tensor]) -> list[torch.Tensor]:
        rest = self.inputs[len(inputs) :]
        if len(inputs) > len(self.inputs) or named.keys() != set(rest):
            raise NetError(
                f"The module computes {list(self.outputs)} from {list(self.inputs)}, and was given "
                f"{len(inputs)} input(s) in order and {list(named) or 'none'} by name. To compute "
                "other blobs, such as a loss from its labels, name them in to_torch's outputs=."
            )
        tensors = list(map(torch.as_tensor, (*inputs, *[named[name] for name in rest])))
        for name, tensor in zip(self.inputs, tensors, strict=True):
            if not tensor.is_cpu:
                raise NetError(f'input "{name}" is on {tensor.device}; give its .cpu()')
        return tensors

    def _check_weights(self) -> None:
        for weight, home in self._homes.items():
            if getattr(home, weight.name, None) is not weight.tensor:
                raise NetError(
                    f'The {weight.name} of layer "{weight.layer[0]}" has been replaced by a tensor '
                    "that is not the net's. Make the module anew, and set its numbers in place: "
                    "with copy_, or load_state_dict without assign=True. For torch.func, "
                    "torch.export or parametrizations, go through ONNX (docs/pytorch.md)."
                )
