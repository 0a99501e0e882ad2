"""The CTC loss, under its two names: WarpCTCLoss and CtcLoss."""

import logging

import numpy as np

from minicaffe.errors import DataError
from minicaffe.layers.activation.softmax import Exponentials
from minicaffe.layers.base import Blobs, Reads, describe, require
from minicaffe.layers.loss.base import Loss
from minicaffe.layers.registry import register_layer
from minicaffe.layers.text import sequences
from minicaffe.ops.formula import Term, Terms, exp, log, not_finite
from minicaffe.schema import pb

logger = logging.getLogger(__name__)


def _exponential(x: Term, peak: Term) -> Terms:
    value = exp(x - peak)
    return value, value, not_finite(x)


def _log_probability(x: Term, peak: Term, total: Term) -> Term:
    return x - peak - log(total)


def _probability_gradient(value: Term, total: Term, counts: Term, weight: Term) -> Term:
    return value * (counts * weight / total)


def _share_gradient(share: Term, weight: Term) -> Term:
    return -share * weight


class _Ctc(Loss):
    """A sequence costs −log of the probability of all the paths that give its labels, once repeats
    are merged and blanks removed. Scores are (T, N, C), before the softmax. Labels are (N, L), and
    any that equals the blank is padding.

    As in the forks, the top is the mean cost, but the gradient is that of the sum. A sequence with
    too few steps for its labels is left out of both, with one warning.

    Only the scores of the blank and the labels go to the host.
    """

    backward_reads = Reads.NOTHING
    param_blocks = ("ctc_loss_param",)
    settings: pb.CTCLossParameter
    fields: tuple[str, ...]
    """The settings that this type reads. The first is the blank."""

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        for field, value in self.settings.ListFields():
            require(
                field.name in self.fields or value == field.default_value,
                f"{self.type} does not implement {field.name}; remove it. It reads "
                + ", ".join(self.fields),
            )
        self.blank: int = getattr(self.settings, self.fields[0])
        self.no_gradient_bottoms = tuple(range(1, len(bottom)))
        self.exponentials, self.chosen, self.index = (self.scratch_blob() for _ in range(3))
        self.warned: set[str] = set()

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        steps, samples, classes = self.sizes = sequences.score_axes(bottom[0], "T×N×C")
        sequences.check_blank(self.blank, self.fields[0], bottom[0])
        columns = 1 + self.label_length(bottom)
        self.divisor = self.valid
        self.softmax = Exponentials(self.ops, (steps * samples, classes, 1))
        self.exponentials.reshape(*self.softmax.shape)
        self.chosen.reshape(steps * samples, columns, 1)
        self.index.reshape(steps * samples, columns)
        self.symbols, self.lengths = self.ops.zeros((samples, columns)), self.ops.zeros((samples,))
        self.shares = self.ops.zeros(self.chosen.shape)
        self.counts = self.ops.zeros((steps * samples, 1, 1))  # 1 for a step with a gradient

    def label_length(self, bottom: Blobs) -> int:
        """Check the shapes of the bottoms after the first, and return L."""
        return sequences.row_length(bottom[1], self.sizes[1])

    def targets(self, *given: np.ndarray) -> tuple[np.ndarray, np.ndarray | int]:
        """From the bottoms after the first, the labels and each sequence's number of steps."""
        steps, samples, classes = self.sizes
        rows = given[0].reshape(samples, -1)
        labels = sequences.checked(rows, rows != self.blank, classes, self.blank)
        return labels, self.settings.time_step or steps

    def _read(self, *arrays: np.ndarray) -> None:
        *given, symbols, lengths = arrays
        symbols[:, 0] = self.blank
        symbols[:, 1:], lengths[:] = self.targets(*given)

    def _align(self, log_p: np.ndarray, symbols: np.ndarray, *rest: np.ndarray) -> None:
        from minicaffe.layers.text.ctc_kernels import align

        (lengths, shares, counts, total, valid), (steps, samples, _) = rest, self.sizes
        shape, costs = (steps, samples, -1), np.empty(samples)
        align(log_p.reshape(shape), symbols[:, 1:].copy(), lengths, costs, shares.reshape(shape))
        fits = costs != np.inf
        total[...], valid[...] = costs[fits].sum(), fits.sum()
        counts.reshape(steps, samples)[:] = fits & (np.arange(steps)[:, None] < lengths)
        if not fits.all() and not self.warned:
            self.warned.add("short")
            first = fits.argmin()
            logger.warning(
                'Layer "%s" leaves out sequences with too few steps, such as one of %d steps for '
                "%d labels. Each label needs a step, and so does the blank between equal labels.",
                *(self.layer_param.name, lengths[first], (symbols[first, 1:] >= 0).sum()),
            )

    def measure(self, bottom: Blobs, top: Blobs) -> None:
        ops, softmax, chosen = self.ops, self.softmax, self.chosen.value
        x, index = bottom[0].value.reshape(softmax.shape), self.index.value
        ops.host(self._read, *(blob.value for blob in bottom[1:]), out=(self.symbols, self.lengths))
        softmax.begin(x)
        sums = (softmax.total, self.faults)
        ops.map(_exponential, x, softmax.peak, out=self.exponentials.value, sums=sums)
        ops.copy(self.symbols, index.reshape(-1, *self.symbols.shape))
        ops.gather(x, index, chosen)
        ops.map(_log_probability, chosen, softmax.peak, softmax.total, out=chosen)
        results = (self.shares, self.counts, self.total, self.valid)
        ops.host(self._align, chosen, self.symbols, self.lengths, out=results)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            ops, dx = self.ops, bottom[0].grad.reshape(self.softmax.shape)
            operands = (self.exponentials.value, self.softmax.total, self.counts, top[0].grad)
            ops.map(_probability_gradient, *operands, out=dx)
            ops.map(_share_gradient, self.shares, top[0].grad, out=self.chosen.grad)
            ops.scatter(self.chosen.grad, self.index.value, dx)


@register_layer("CtcLoss")
class CtcLoss(_Ctc):
    """crnn.caffe's CTC loss. The blank is `blank_label` (0).

    Only the first `time_step` steps count, by default all. `alphabet_size`, if given, must be C.
    """

    fields = ("blank_label", "alphabet_size", "time_step")

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        settings, (steps, _, classes) = self.settings, self.sizes
        require(
            settings.alphabet_size in (0, classes) and settings.time_step <= steps,
            f"time_step is {settings.time_step} and alphabet_size {settings.alphabet_size}, but "
            f"the scores are {describe(bottom[0])}; set them to {steps} and {classes}",
        )


def _checked_lengths(lengths: np.ndarray, most: int, kind: str) -> np.ndarray:
    lengths = lengths.reshape(-1)
    for sample in np.flatnonzero(~np.isin(lengths, np.arange(most + 1)))[:1]:
        raise DataError(
            f"the {kind} length of sequence {sample} is {lengths[sample]:g}; it must be a whole "
            f"number in 0..{most}"
        )
    return lengths


@register_layer("WarpCTCLoss")
class WarpCTCLoss(_Ctc):
    """caffe_ocr's CTC loss. The blank is `blank_index` (0). The scores are followed by one of:

    - labels (N, L), padded with the blank;
    - flags (T, N), whose first 0 after step 0 ends a sequence, and labels (L, N), ended by a
      negative one. If the blank is 0, label i stands for class i + 1;
    - the numbers of steps (N,), the numbers of labels (N,), and labels (L, N).
    """

    bottom_count = (2, 4)
    fields = ("blank_index",)

    def label_length(self, bottom: Blobs) -> int:
        if len(bottom) == 2:
            return super().label_length(bottom)
        (steps, samples, _), (*extents, labels) = self.sizes, bottom[1:]
        if len(bottom) == 3:
            flags, wanted = extents[0], f"flags of {steps}×{samples}"
            fits = flags.shape[:2] == (steps, samples) and flags.count == steps * samples
        else:
            wanted = f"{samples} input lengths, {samples} label lengths"
            fits = all(blob.count == samples for blob in extents)
        require(
            fits and labels.shape[1:2] == (samples,) and labels.count == labels.shape[0] * samples,
            f"after the scores, expected {wanted} and labels of L×{samples}; found "
            + ", ".join(map(describe, bottom[1:])),
        )
        return labels.shape[0]

    def targets(self, *given: np.ndarray) -> tuple[np.ndarray, np.ndarray | int]:
        if len(given) == 1:
            return super().targets(*given)
        steps, samples, classes = self.sizes
        rows = given[-1].reshape(-1, samples).T
        if len(given) == 2:
            restarts = given[0].reshape(steps, samples).T[:, 1:] == 0
            lengths = 1 + sequences.before_first(restarts).sum(axis=1)
            kept, shift = sequences.before_first(rows < 0), int(self.blank == 0)
        else:
            lengths = _checked_lengths(given[0], steps, "input")
            counts = _checked_lengths(given[1], rows.shape[1], "label")
            kept, shift = np.arange(rows.shape[1]) < counts[:, None], 0
        return sequences.checked(rows, kept, classes, self.blank, shift), lengths
