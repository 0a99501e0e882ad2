"""Keeping the data that backward needs, where an in-place layer would overwrite it."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from minicaffe.errors import NetError
from minicaffe.layers.base import OpsLayer, Reads
from minicaffe.net.step import SavedCopy, Step
from minicaffe.ops.storage import Storage


class _Need(NamedTuple):
    """That a step's backward reads one of its bottoms or tops."""

    step: Step
    kind: Reads
    position: int

    def save(self) -> None:
        step, is_top = self.step, self.kind is Reads.TOP
        shown = step.backward_top if is_top else step.backward_bottom
        if not isinstance(shown[self.position], SavedCopy):
            shown[self.position] = copy = SavedCopy(shown[self.position])
            (step.saved_after if is_top else step.saved_before).append(copy)


def plan_saved_copies(steps: list[Step]) -> None:
    """Caffe computes such gradients from the wrong values, as after Sigmoid and Dropout."""
    needs: dict[Storage, list[_Need]] = defaultdict(list)

    def note(step: Step, kind: Reads) -> None:
        reads = step.layer.backward_reads
        if not isinstance(reads, Reads):
            raise step.blamed(
                NetError(f"backward_reads is {reads!r}; give minicaffe.layers.Reads flags")
            )
        if step.runs_backward and kind in reads:
            for index, blob in enumerate(step.top if kind is Reads.TOP else step.inputs):
                need, is_label = _Need(step, kind, index), index in step.layer.no_gradient_bottoms
                if Reads.SAVED in reads and (kind is Reads.TOP or not is_label):
                    need.save()
                else:
                    needs[blob.data_storage].append(need)

    for step in steps:
        note(step, Reads.BOTTOM)
        intact = step.layer.leaves_intact if isinstance(step.layer, OpsLayer) else Reads.NOTHING
        for index in step.in_place:
            waiting = needs[step.top[index].data_storage]
            for need in waiting:
                if need.kind not in intact:
                    need.save()
            waiting[:] = [need for need in waiting if need.kind in intact]
        note(step, Reads.SIGN)
        note(step, Reads.TOP)


def share_saved_copies(steps: list[Step]) -> None:
    """Where a step saves its top and the next saves that as its bottom, keep the numbers once.

    This is BatchNorm and then Scale in place. Fusion then drops one of the two stores.
    """
    for first, second in pairwise(steps):
        for top in first.saved_after if first.traced and second.traced else ():
            for bottom in second.saved_before:
                if bottom.original is top.original:
                    bottom.share_data(top)


def stop_sharing(steps: list[Step], index: int) -> None:
    """Before a pass starts or stops at a step, after which the two copies may differ."""
    if 0 < index < len(steps):
        shared = [top.data_storage for top in steps[index - 1].saved_after]
        for bottom in steps[index].saved_before:
            if bottom.data_storage in shared:
                own = SavedCopy(bottom)
                if bottom.data_storage.is_allocated:
                    own.data = bottom.read()
                bottom.share_data(own)
