"""Running a job against a recording, and finding the layer where the two sides part."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from minicaffe.blob import Blob
from minicaffe.compare import recorder
from minicaffe.compare.measure import TOLERANCE, Row, measure, measure_all
from minicaffe.compare.runners import Job, MinicaffeRunner, Name, Recording
from minicaffe.net.dialects import default_dialect

# Two decoders' pixels differ by more than the first, and other images or crops by more than this.
_ROUNDING, _OTHER_IMAGES = 1e-6, 0.2


@dataclass
class Difference:
    """The first array past the tolerance, and the layer that made it if that is known."""

    row: Row
    layer: str | None
    type: str | None


@dataclass
class Report:
    """`rows` are in the order computed. `first` is None if they are all within `tolerance`."""

    rows: list[Row]
    tolerance: float
    first: Difference | None
    unaligned: float | None
    """If the effect of kinks was taken out of the rows, the worst relative error before that."""
    decoding: Difference | None = None
    """The decoded images, if they differ slightly and nothing differs before them."""

    @property
    def worst(self) -> Row:
        return max(self.rows, key=lambda row: row.relative)


@default_dialect("bvlc", unless_set=True)
def compare(job: Job, recording: Recording, tolerance: float = TOLERANCE) -> Report:
    """Run a job as users run a net, fused, and measure it against what Caffe recorded."""
    plain: Job = {**job, "trace": {}, "kinks": []}
    rows = measure_all(MinicaffeRunner().results(plain), recording)
    unaligned = None
    over = [row for row in rows if row.relative > tolerance]
    if over and all(row.name.kind != "blob" for row in over):
        again = measure_all(_without_kinks(plain, recording, tolerance), recording)
        if sum(row.relative > tolerance for row in again) < len(over):
            rows, unaligned = again, max(row.relative for row in over)
    layers, makers = job["layers"], _makers(job)

    def order(row: Row) -> tuple[int, int, int]:
        kind, step = row.name.kind, row.name.step
        index = makers.get((kind, row.name.name), len(layers))
        if kind in ("diff", "param_diff", "update"):
            return step, 1, -index
        return step, 2 * (kind == "param" and step > 0), index

    rows.sort(key=order)
    row = next((row for row in rows if row.relative > tolerance), None)
    if row is None:
        return Report(rows, tolerance, None, unaligned)
    index = makers.get((row.name.kind, row.name.name))
    if index is not None and job.get("trace"):
        direction = "backward" if row.name.kind in ("diff", "param_diff") else "forward"
        index = _first_in_place(job, recording, tolerance, direction, index)
    layer, kind = (None, None) if index is None else layers[index][:2]
    first = Difference(row, layer, kind)
    return Report(rows, tolerance, first, unaligned, _decoding(job, recording, row))


def _decoding(job: Job, recording: Recording, first: Row) -> Difference | None:
    """A solver's table has no blobs, so its images are read again, up to the step that differs."""
    decoded = job.get("decoded", [])
    rows = [first] if first.name.kind == "blob" and first.name.name in decoded else []
    if decoded and first.name.step:
        again = MinicaffeRunner().results({**job, "kinks": decoded, "steps": first.name.step})
        rows = [
            measure(n, x, recording[n]) for n, x in again if n.kind == "kink" and n in recording
        ]
    row = next((row for row in rows if row.relative > _ROUNDING), None)
    if row is None or row.relative > _OTHER_IMAGES:
        return None
    return Difference(row, *job["layers"][_makers(job)["blob", row.name.name]][:2])


def _without_kinks(
    job: Job, recording: Recording, tolerance: float
) -> Iterator[tuple[Name, np.ndarray]]:
    """Our results, had every near-tie and near-zero fallen as it did in Caffe.

    Among a million values, one lies within rounding of a ReLU's kink, and that alone can change
    the gradients before it by a percent. So one run goes on from Caffe's value of each blob that
    matches. It cannot be fused; what it changes is therefore added to a fused run, whose own
    faults stay visible.
    """
    built = recorder.build(MinicaffeRunner(fused=False), job)
    net = built.net if job.get("solver") else built
    makers = _makers(job)

    def finished(index: int) -> Iterator[tuple[Blob, np.ndarray]]:
        """The blobs that this layer is the last to write, with Caffe's values."""
        kind, step = ("blob", 0) if built is net else ("kink", built.iter + 1)
        for blob in net.steps[index].top:
            name = Name(kind, blob.name, 0, step)
            if makers.get(("blob", blob.name)) == index and name in recording:
                yield blob, recording[name]

    def align_signs(index: int) -> None:
        # In place, PReLU keeps its own copy of the input, whose signs Caffe's output tells.
        step = net.steps[index]
        for blob, theirs in finished(index) if step.type == "PReLU" and step.in_place else ():
            x, slopes = blob.data, step.layer.blobs[0].data.reshape(step.layer.lined_up)
            if x.shape == theirs.shape:
                np.copyto(x, theirs, where=(slopes > 0) & (abs(x) < tolerance * x.std()))

    def align(index: int) -> None:
        for blob, theirs in finished(index):
            if measure(Name("blob", blob.name), blob.read(), theirs).relative <= tolerance:
                blob.data = theirs

    net.before_forward(align_signs)
    net.after_forward(align)
    runs = (
        MinicaffeRunner().results(job),
        MinicaffeRunner(fused=False).results(job),
        recorder.results(built, job),
    )
    for (name, fused), (_, unfused), (_, aligned) in zip(*runs, strict=True):
        yield name, fused if name.kind == "blob" else np.asarray(aligned + (fused - unfused))


def _makers(job: Job) -> dict[tuple[str, str], int]:
    """For each kind of array and name, the position of the layer that writes it last."""
    makers: dict[tuple[str, str], int] = {}
    for index, (name, _, bottoms, tops) in enumerate(job["layers"]):
        makers.update({(kind, name): index for kind in ("param", "param_diff", "update")})
        makers.update({("blob", top): index for top in tops})
        for bottom in bottoms:
            makers.setdefault(("diff", bottom), index)
    return makers


def _first_in_place(
    job: Job, recording: Recording, tolerance: float, direction: str, suspect: int
) -> int:
    """The suspect, unless a layer that runs before it wrote a wrong blob, since overwritten."""
    names = [layer[0] for layer in job["layers"]]
    for name, values in MinicaffeRunner().results(job):
        traced = name.kind == direction and name in recording
        if traced and measure(name, values, recording[name]).relative > tolerance:
            return (min if direction == "forward" else max)(suspect, names.index(name.name))
    return suspect


def label(name: Name) -> str:
    """An array's name for people: a blob's, or a layer's with the position of its blob."""
    return name.name if name.kind in ("blob", "diff", "loss") else f"{name.name}[{name.position}]"
