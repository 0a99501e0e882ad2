"""MultiStageMeanfield, the dense conditional random field of CRF-RNN."""

from math import inf

import numpy as np

from minicaffe import files
from minicaffe.data.lists import is_number
from minicaffe.layers.activation.softmax import Exponentials
from minicaffe.layers.base import Blobs, OpsLayer, Reads, describe, require
from minicaffe.layers.registry import register_layer
from minicaffe.layers.vision.lattice import Lattice
from minicaffe.ops import Array
from minicaffe.ops.formula import Term, add, subtract
from minicaffe.schema import pb

_MOST_ITERATIONS = 1000


def _negated(x: Term) -> Term:
    return -x


class _Filters:
    """Fs and Fb for each image of a batch. They take (N, C, H·W), and give (2, N, C, H·W)."""

    def __init__(self, settings: pb.MultiStageMeanfieldParameter) -> None:
        self._settings = settings
        self._kind: object = None
        self._bilateral: list[Lattice] = []

    def follow(self, images: np.ndarray) -> None:
        settings, kind = self._settings, (images.shape[2:], images.dtype)
        places = np.indices(images.shape[2:], np.float32)[::-1].reshape(2, -1)
        self._bilateral = []
        with np.errstate(over="ignore"):  # A Lattice refuses what is not finite.
            if kind != self._kind:
                self._spatial = Lattice(places / settings.theta_gamma, images.dtype)
                self._kind = kind
            for image in images:
                colours = image.reshape(3, -1).astype(np.float32) / settings.theta_beta
                features = np.concatenate([places / settings.theta_alpha, colours])
                self._bilateral.append(Lattice(features, images.dtype))

    def forward(self, x: np.ndarray, out: np.ndarray) -> None:
        for n, bilateral in enumerate(self._bilateral):
            self._spatial.filter(x[n], out[0, n])
            bilateral.filter(x[n], out[1, n])

    def backward(self, dy: np.ndarray, out: np.ndarray) -> None:
        is_ready = len(self._bilateral) == len(dy) and self._spatial.pixels == dy.shape[2]
        require(is_ready, "run forward on bottoms of this shape before backward")
        for n, bilateral in enumerate(self._bilateral):
            self._spatial.filter_grad(dy[n], out[0, n])
            bilateral.filter_grad(dy[n], out[1, n])


@register_layer("MultiStageMeanfield")
class MultiStageMeanfield(OpsLayer):
    """Repeats y = U − M·(S·Fs(Q) + B·Fb(Q)) `num_iterations` times, where Q = softmax(y).

    The bottoms are U and the first y, both (N, C, H, W), and images (N, 3, H, W). Fs and Fb are a
    `Lattice`'s Gaussian means: Fs over positions/`theta_gamma`, and Fb over positions/`theta_alpha`
    and colours/`theta_beta`. The blobs S, B and M are (1, 1, C, C), and mix the channels.

    M starts as minus the identity. S starts diagonal, from the file spatial.par, or else from
    `spatial_filter_weights_str`, or else from `spatial_filter_weight`; likewise B, as "bilateral".
    As in the fork, `threshold` and the `forced_` weights have no effect.
    """

    bottom_count = (3, 3)
    no_gradient_bottoms = (2,)
    backward_reads = Reads.NOTHING
    param_blocks = ("multi_stage_meanfield_param",)
    settings: pb.MultiStageMeanfieldParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings, classes = self.settings, self._measure(bottom)[1]
        for name in ("theta_alpha", "theta_beta", "theta_gamma"):
            require(0 < getattr(settings, name) < inf, f"{name} must be finite and above 0")
        require(
            1 <= settings.num_iterations <= _MOST_ITERATIONS,
            f"num_iterations is {settings.num_iterations}; it must be 1 to {_MOST_ITERATIONS}",
        )
        for kind in ("spatial", "bilateral", None):
            blob = self.blobs.add_blob(1, 1, classes, classes)
            if not self.context.dry:
                np.fill_diagonal(blob.data[0, 0], self._diagonal(kind, classes) if kind else -1)
        self.filters = _Filters(settings)
        self.beliefs = [self.scratch_blob() for _ in range(settings.num_iterations)]
        self.filtered, self.work = self.scratch_blob(), self.scratch_blob()

    def _diagonal(self, kind: str, classes: int) -> list[float]:
        origin = f"{kind}_filter_weights_str"
        if (path := self.resolve_path(f"{kind}.par")).exists():
            origin, text = f'"{path}"', files.read_text(path, "filter weights")
        elif not (text := getattr(self.settings, origin)):
            return [getattr(self.settings, f"{kind}_filter_weight")] * classes
        words = text.split()[:classes]
        require(
            len(words) == classes and all(map(is_number, words)),
            f"expected {origin} to hold a number for each of {classes} classes, set off by spaces, "
            f"and found {text.strip()[:100]!a}",
        )
        return list(map(float, words))

    def _measure(self, bottom: Blobs) -> tuple[int, int, int]:
        unary, start, images = bottom
        shape = unary.shape
        require(
            len(shape) == 4 and unary.count, f"expected N×C×H×W scores, found {describe(unary)}"
        )
        require(start.shape == shape, f"{describe(unary)} and {describe(start)} differ in shape")
        require(
            images.shape == (shape[0], 3, *shape[2:]),
            f"expected three-channel images of the number and size of {describe(unary)}, found "
            f"{describe(images)}",
        )
        return unary.around(1)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self.shape, classes = self._measure(bottom), self.blobs[0].shape[-1]
        require(
            self.shape[1] == classes,
            f"its blobs are for {classes} classes, and the scores are {describe(bottom[0])}",
        )
        top[0].reshape(*bottom[0].shape)
        for blob in (*self.beliefs, self.work):
            blob.reshape(*self.shape)
        self.filtered.reshape(2, *self.shape)
        self.softmax = Exponentials(self.ops, self.shape)
        self.mixes, self.d_mixes = self.ops.zeros((2, 2, classes, classes))
        self.negated, self.d_negated = self.ops.zeros((2, classes, classes))

    def _matrices(self, arrays: list[Array]) -> list[Array]:
        return [array.reshape(self.negated.shape) for array in arrays]

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        """The matrices are first multiplied into the two `mixes` −M·S and −M·B."""
        ops, filtered = self.ops, self.filtered.value
        unary, scores, y = (blob.value.reshape(self.shape) for blob in (*bottom[:2], top[0]))
        *gains, compatibility = self._matrices([blob.value for blob in self.blobs])
        ops.map(_negated, compatibility, out=self.negated)
        for gain, mix in zip(gains, self.mixes, strict=True):
            ops.matmul(self.negated, gain, mix)
        ops.host(self.filters.follow, bottom[2].value)
        for blob in self.beliefs:
            q = (blob if self.runs_backward else self.work).value
            self.softmax.forward(scores, q)
            ops.host(self.filters.forward, q, out=filtered)
            ops.copy(unary, y)
            for k, n in np.ndindex(2, self.shape[0]):
                ops.matmul(self.mixes[k], filtered[k, n], y[n], accumulate=True)
            scores = y

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        """A filter acts on pixels and a mix on channels, so the two commute. Filtering dy first
        thus serves the gradients of both Q and the mixes, and only Q has to be kept."""
        ops, filtered, dq = self.ops, self.filtered.value, self.work.value
        dy = top[0].grad.reshape(self.shape)
        ops.fill(self.d_mixes)
        if propagate_down[0]:
            ops.fill(bottom[0].grad)
        for blob in reversed(self.beliefs):
            if propagate_down[0]:
                d_unary = bottom[0].grad.reshape(self.shape)
                ops.map(add, d_unary, dy, out=d_unary)
            ops.host(self.filters.backward, dy, out=filtered)
            for k, n in np.ndindex(2, self.shape[0]):
                ops.matmul(filtered[k, n], blob.value[n].T, self.d_mixes[k], accumulate=True)
                ops.matmul(self.mixes[k].T, filtered[k, n], dq[n], accumulate=k > 0)
            dy = self.work.grad
            self.softmax.backward(dq, blob.value, dy)
        if propagate_down[1]:
            ops.copy(dy, bottom[1].grad.reshape(self.shape))
        self._blob_gradients()

    def _blob_gradients(self) -> None:
        ops, wanted = self.ops, self.param_propagate_down
        gains = self._matrices([blob.value for blob in self.blobs[:2]])
        diffs = self._matrices([blob.grad for blob in self.blobs])
        for k in range(2):
            if wanted[k]:
                ops.matmul(self.negated.T, self.d_mixes[k], diffs[k], accumulate=True)
            ops.matmul(self.d_mixes[k], gains[k].T, self.d_negated, accumulate=k > 0)
        if wanted[2]:
            ops.map(subtract, diffs[2], self.d_negated, out=diffs[2])
