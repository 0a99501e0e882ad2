"""The face forks' Normalize, which has no gain."""

from minicaffe.layers.base import Blobs, OpsLayer, Reads, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Operand
from minicaffe.ops.formula import Term, sqrt, where
from minicaffe.schema import pb

_EPS = 1e-6


def _quotient(x: Term, norm: Term) -> Term:
    return x / norm


def _along(dy: Term, x: Term, norm: Term) -> Term:
    return dy * (x / norm)


class _L2:
    size = staticmethod(lambda x: x * x)
    norm = staticmethod(lambda total: sqrt(total + _EPS))

    @staticmethod
    def gradient(dy: Term, x: Term, norm: Term, along: Term, dnorm: Term) -> Term:
        return dy / norm + (x / norm) * (dnorm - along / norm)


class _L1:
    size = staticmethod(lambda x: abs(x))
    norm = staticmethod(lambda total: total + _EPS)

    @staticmethod
    def gradient(dy: Term, x: Term, norm: Term, along: Term, dnorm: Term) -> Term:
        return dy / norm + where(x > 0, 1, where(x < 0, -1, 0)) * (dnorm - along / norm)


@register_layer("Normalize", dialects=["face"])
class FaceNormalize(OpsLayer):
    """y = x/n over the channels at each pixel, with n = sqrt(Σx² + 1e-6) or Σ|x| + 1e-6.

    The top has four axes. A second top receives n as (N, 1, H, W), and its diff reaches the bottom
    only with `bp_norm`.
    """

    top_count = (1, 2)
    backward_reads = Reads.BOTTOM
    param_blocks = ("normalize_param",)
    settings: pb.FaceNormalizeParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        kind = self.settings.normalize_type
        require(kind in ("L1", "L2"), f'normalize_type is "{kind}"; choose "L2" or "L1"')
        require(
            not self.settings.fix_gradient,
            "fix_gradient acts in the fork's GPU code alone; remove it for the true gradient",
        )
        self.kind = _L2 if kind == "L2" else _L1
        self.norm = self.scratch_blob()

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        samples, _, pixels = self.around = bottom[0].around(1)
        shape = bottom[0].shape + (1,) * (4 - len(bottom[0].shape))
        self.norm.reshape(samples, 1, pixels)
        top[0].reshape(*shape)
        for blob in top[1:]:
            blob.reshape(samples, 1, *shape[2:])

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        ops, x, norm = self.ops, bottom[0].value.reshape(self.around), self.norm.value
        ops.fill(norm)
        ops.map(self.kind.size, x, sums=norm)
        ops.map(self.kind.norm, norm, out=norm)
        ops.map(_quotient, x, norm, out=top[0].value.reshape(self.around))
        for blob in top[1:]:
            ops.copy(norm, blob.value.reshape(norm.shape))

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if not propagate_down[0]:
            return
        ops, norm, along = self.ops, self.norm.value, self.norm.grad
        x, dy = bottom[0].value.reshape(self.around), top[0].grad.reshape(self.around)
        dnorm: Operand = 0.0
        if top[1:] and self.settings.bp_norm:
            dnorm = top[1].grad.reshape(norm.shape)
        ops.fill(along)
        ops.map(_along, dy, x, norm, sums=along)
        dx = bottom[0].grad.reshape(self.around)
        ops.map(self.kind.gradient, dy, x, norm, along, dnorm, out=dx)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        x, rank = inputs[0], len(bottom[0].shape)
        if rank < 4:
            x = graph.node("Unsqueeze", x, list(range(rank, 4)))
        total = graph.reduce("Sum", graph.formula(self.kind.size, x), [1])
        norm = graph.formula(self.kind.norm, total)
        return [graph.formula(_quotient, x, norm), norm][: len(top)]
