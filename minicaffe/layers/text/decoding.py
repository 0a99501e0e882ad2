"""Greedy decoding of CTC scores: CTCGreedyDecoder and LabelsequenceAccuracy."""

import numpy as np

from minicaffe.errors import NumericError
from minicaffe.layers.base import Blobs, Context, Layer, OpsLayer, Reads, Role
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.layers.text import sequences
from minicaffe.schema import pb


class _Greedy(OpsLayer):
    """Takes each step's first best class, merges repeats, and drops blanks, on the host."""

    backward_reads = Reads.NOTHING
    no_gradient_bottoms = (0, 1)
    param_blocks = ("ctc_decoder_param",)
    settings: pb.CTCDecoderParameter | pb.LabelsequenceAccuracyParameter
    is_time_major = True

    def options(self, classes: int) -> tuple[str, int, bool]:
        """The name of the blank's field, the blank, and whether repeats are merged."""
        settings = self.layer_param.ctc_decoder_param
        blank = settings.blank_index if settings.blank_index >= 0 else classes - 1
        return "blank_index", blank, settings.ctc_merge_repeated

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self.sizes = sequences.score_axes(bottom[0], "T×N×C" if self.is_time_major else "N×T×C")
        field, self.blank, self.merges = self.options(self.sizes[2])
        sequences.check_blank(self.blank, field, bottom[0])
        for labels in bottom[1:]:
            sequences.row_length(labels, self.sizes[self.is_time_major])

    def decoded(self, scores: np.ndarray) -> np.ndarray:
        best = scores.reshape(self.sizes).argmax(axis=2)
        best = best.T if self.is_time_major else best
        kept = best != self.blank
        if self.merges:
            kept[:, 1:] &= best[:, 1:] != best[:, :-1]
        return sequences.packed(best, kept)

    def write(self, *arrays: np.ndarray) -> None:
        """Fill the top, which is the last array, from the bottoms."""
        raise NotImplementedError

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self.ops.host(self.write, *(blob.value for blob in bottom), out=top[0].value)


class CTCGreedyDecoder(_Greedy):
    """The labels that scores (T, N, C) spell, as (N, T, 1, 1), padded with −1.

    The blank is `blank_index` (0), or C − 1 if that is negative. Repeats are merged if
    `ctc_merge_repeated` (true).
    """

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        top[0].reshape(self.sizes[1], self.sizes[0], 1, 1)

    def write(self, *arrays: np.ndarray) -> None:
        scores, out = arrays
        out[..., 0, 0] = self.decoded(scores)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        scores = graph.reshape(inputs[0], 0, 0, -1)
        best = graph.node("Transpose", graph.node("ArgMax", scores, axis=2, keepdims=0))
        is_last = self.layer_param.ctc_decoder_param.blank_index < 0
        blank = graph.node("Sub", graph.shape(scores, 2, 3), 1) if is_last else self.blank
        dropped = graph.node("Equal", best, blank)
        if self.merges:
            earlier = graph.slice(graph.node("Pad", best, [0, 1, 0, 0], -1), 1, 0, -1)
            dropped = graph.node("Or", dropped, graph.node("Equal", best, earlier))
        # Sorting the steps, with the dropped ones moved back by T, brings the others to the front.
        steps = graph.shape(best, 1, 2)
        delay = graph.node("Mul", graph.cast(dropped, np.int64), steps)
        keys = graph.cast(graph.node("Add", graph.count_up(best, 1), delay))
        _, order = graph.multi(2, "TopK", keys, steps, axis=1, largest=0)
        labels = graph.node("Where", dropped, float(sequences.NONE), graph.cast(best))
        return [graph.reshape(graph.node("GatherElements", labels, order, axis=1), 0, 0, 1, 1)]


class _Scored(_Greedy):
    """Compares the decoded rows with labels (N, L), which blanks pad, or a negative one ends."""

    role = Role.METRIC
    bottom_count = (2, 2)

    def errors(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Each sequence's edit distance, over the longer of the two lengths."""
        from minicaffe.layers.text.ctc_kernels import edit_shares

        if not np.isfinite(scores).all():
            raise NumericError(
                "the scores are not finite; look for such values in the data, or lower the "
                "learning rate"
            )
        rows = labels.reshape(len(labels), -1)
        kept = sequences.before_first(rows < 0) & (rows != self.blank)
        wanted = sequences.checked(rows, kept, self.sizes[2], self.blank).astype(np.int64)
        shares = np.empty(len(rows))
        edit_shares(np.ascontiguousarray(self.decoded(scores)), wanted, shares)
        return shares


class CTCDecoderAccuracy(_Scored):
    """CTCGreedyDecoder with labels. The top is (1, 2, 1, 1): one less the mean of edit distance
    over the longer length, and the share of exact matches."""

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        top[0].reshape(1, 2, 1, 1)

    def write(self, *arrays: np.ndarray) -> None:
        scores, labels, out = arrays
        errors = self.errors(scores, labels)
        out[0, :, 0, 0] = 1 - errors.mean(), (errors == 0).mean()


@register_layer("CTCGreedyDecoder")
def _decoder(layer_param: pb.LayerParameter, context: Context) -> Layer:
    kind = CTCDecoderAccuracy if len(layer_param.bottom) > 1 else CTCGreedyDecoder
    return kind(layer_param, context)


@register_layer("LabelsequenceAccuracy")
class LabelsequenceAccuracy(_Scored):
    """The share of scores (N, T, C) that spell exactly their labels. The blank is `blank_label`."""

    param_blocks = ("labelsequence_accuracy_param",)
    settings: pb.LabelsequenceAccuracyParameter
    is_time_major = False

    def options(self, classes: int) -> tuple[str, int, bool]:
        return "blank_label", self.settings.blank_label, True

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        top[0].reshape()

    def write(self, *arrays: np.ndarray) -> None:
        scores, labels, out = arrays
        out[...] = (self.errors(scores, labels) == 0).mean()
