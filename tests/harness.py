"""The checks that every layer gets. A test module lists cases, and the harness does the rest:

    CASES = [Case("leaky", 'type: "ReLU" relu_param { negative_slope: 0.1 }', {"x": (2, 3, 4)})]
    test_layer = layer_tests(CASES)

Each check's name ends the test's id, so `-k gradient` selects one:

    gradient   finite differences in float64; bottom diffs are overwritten, parameter diffs added to
    recording  values and gradients against real Caffe's, in recordings/<module>.npz beside the
               module. `python -m tests.record tests/layers/test_x.py` writes that file.
    formula    the tops against `expected`, in place of a recording
    in_place   the same numbers with the first top named like the first bottom, or a refusal if
               the two differ in shape
    program    the same numbers from a program, run many times, as with `fused=False`
    torch      the same numbers on the PyTorch provider, on MINICAFFE_TEST_DEVICE (default "cpu")
    onnx       the export builds and verifies, in the TEST phase and for layers with a mapping

A module may also define `draw(rng) -> Case`, with `rng` a NumPy Generator. test_random.py calls it
for random settings and compares those with a live Caffe.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import pytest

from minicaffe.compare import recorder
from minicaffe.compare.measure import measure
from minicaffe.compare.runners import MinicaffeRunner, Name
from minicaffe.compare.seeding import drawn, param_recipes
from minicaffe.errors import NetError
from minicaffe.layers.base import TEST, TRAIN, Layer
from minicaffe.ops.cpu import CpuOps

__all__ = ["TEST", "TRAIN", "Case", "labels", "layer_tests", "uniform"]

SEED = 1701
PASSES = 8
STEP = 1e-6  # of finite differences
MARGIN = 0.02  # kept between a drawn input and a kink


def uniform(shape, low, high, seed=0):
    """An input within a range, for layers such as Log."""
    return np.random.RandomState(seed).uniform(low, high, shape).astype(np.float32)


def labels(shape, classes, seed=0):
    """Class indices. Like every integer array, they are given no gradient."""
    return np.random.RandomState(seed).randint(0, classes, shape)


@dataclass
class Case:
    """A layer and its inputs.

    layer:       the fields of one layer, without name, bottoms and tops. It is called "layer",
                 reads the inputs in order, and writes "y", or "y0", "y1" and so on. Or a whole
                 net less its inputs: `layer { ... } layer { ... }`.
    inputs:      for each name an array, or a shape for normal values, which have no ties.
    tops:        how many, or their names.
    params:      arrays for the layer's blobs, with None for "seeded", which is the default; or
                 {layer name: such a list}; or "fillers" to leave them at their fillers.
    expected:    `f(*inputs, *params)` on float64 arrays, giving the top or a tuple of tops. It
                 replaces the recording, where Caffe 1.0 lacks the layer or is wrong.
    equivalent:  what Caffe records instead of `layer`, written the same way. Tops, input diffs and
                 the parameters of layers with the same name are compared.
    no_gradient: inputs without one, besides integer arrays and the layer's `no_gradient_bottoms`.
    backward:    False for a layer with no backward at all.
    kinks:       values that drawn inputs stay away from.
    skip:        {check: why it does not apply}. "caffe_backward" records only the forward pass.
    """

    id: str
    layer: str
    inputs: dict
    tops: int | list = 1
    phase: int = TEST
    params: list | dict | str = field(default_factory=list)
    expected: Callable | None = None
    equivalent: str | None = None
    no_gradient: tuple = ()
    backward: bool = True
    kinks: tuple = (0,)
    skip: dict = field(default_factory=dict)

    @property
    def top_names(self):
        if isinstance(self.tops, int):
            return ["y"] if self.tops == 1 else [f"y{index}" for index in range(self.tops)]
        return list(self.tops)

    @cached_property
    def arrays(self):
        arrays = {}
        for name, given in self.inputs.items():
            if isinstance(given, tuple):
                given = recorder.draw(drawn(name, SEED, "normal", 0, 1), given)
                for kink in self.kinks:
                    given = np.where(abs(given - kink) < MARGIN, given + 2 * MARGIN, given)
            arrays[name] = np.array(given, np.float32)
        return arrays

    def text(self, layer):
        lines = ["force_backward: true"] * self.backward
        for name, array in self.arrays.items():
            dims = " ".join(f"dim: {size}" for size in array.shape)
            shape = f"input_param {{ shape {{ {dims} }} }}"
            lines.append(f'layer {{ name: "{name} in" type: "Input" top: "{name}" {shape} }}')
        if not is_net(layer):
            wiring = [f'bottom: "{name}"' for name in self.inputs]
            wiring += [f'top: "{name}"' for name in self.top_names]
            layer = f'layer {{ name: "layer" {" ".join(wiring)} {layer} }}'
        return "\n".join([*lines, layer])

    @cached_property
    def plan(self):
        """The net, only to be looked at."""
        return MinicaffeRunner(CpuOps()).Net(self.text(self.layer), self.phase)

    @cached_property
    def job(self):
        net, given = self.plan, self.params
        params = {} if isinstance(given, str) else param_recipes(net, SEED)
        for name, arrays in (given if isinstance(given, dict) else {"layer": given}).items():
            for index, array in enumerate(() if isinstance(arrays, str) else arrays):
                recipes = params.setdefault(name, [None] * len(arrays))
                recipes[index] = recipes[index] if array is None else np.array(array, np.float32)
        tops = [name for name in self.top_names if not net.blob_loss_weights[name]]
        return {
            "net": self.text(self.layer),
            "phase": "TRAIN" if self.phase == TRAIN else "TEST",
            "seed": SEED,
            "inputs": self.arrays,
            "params": params,
            "state": sorted({each.step.name for each in net.learnables if not each.lr_mult}),
            "backward": self.backward,
            "diffs": {name: drawn(f"top {i}", SEED, "normal", 0, 1) for i, name in enumerate(tops)},
        }

    @property
    def caffe_job(self):
        backward = self.backward and "caffe_backward" not in self.skip
        return {**self.job, "net": self.text(self.equivalent or self.layer), "backward": backward}

    @cached_property
    def varying(self):
        """The inputs that have a gradient."""
        fixed = set(self.no_gradient)
        fixed.update(
            name
            for name, given in self.inputs.items()
            if not isinstance(given, tuple) and np.asarray(given).dtype.kind != "f"
        )
        for step in self.plan.steps:
            bottoms = enumerate(step.bottom)
            fixed.update(blob.name for i, blob in bottoms if i in step.layer.no_gradient_bottoms)
        return [name for name in self.inputs if name not in fixed]

    def judged(self, results):
        """The results that count: tops, the gradients there are, and running statistics."""
        wanted = {"blob": self.top_names, "diff": self.varying}
        return {
            name: np.array(values)
            for name, values in results
            if name.name in wanted.get(name.kind, self.plan.params)
        }

    def run(self, ops=None, fused=True):
        return self.judged(MinicaffeRunner(ops or CpuOps(), fused).results(self.job))


def is_net(text):
    return bool(re.match(r"\s*layer\s*\{", text))


def assert_close(ours, theirs):
    """Every array of `theirs` is matched to float32 rounding."""
    assert theirs
    for name, values in theirs.items():
        row = measure(name, ours[name], np.asarray(values))
        assert row.shape == row.caffe_shape, name
        assert row.finite, f"{name} is not finite:\n{ours[name]}\n{values}"
        assert row.relative <= 2e-5 or row.absolute <= 1e-6, (
            f"{name} is off by {row.relative:.2g}:\n{ours[name]}\nexpected\n{values}"
        )


def check_gradient(case):
    def forward(nudge=None):
        net = recorder.build(
            MinicaffeRunner(CpuOps(np.float64)), case.job
        )  # new, as layers may keep state
        blobs = [net.blobs[name] for name in case.varying]
        blobs += [each.blob for each in net.learnables if each.lr_mult]
        if nudge:
            blobs[nudge[0]].data += nudge[1]
        net.forward()
        return net, blobs

    def objective(*nudge):
        net, _ = forward(nudge)
        return sum((net.blobs[name].data * diff).sum() for name, diff in diffs.items())

    random = np.random.RandomState(SEED)
    net, blobs = forward()
    assert blobs, "nothing has a gradient: say backward=False"
    diffs = {name: random.normal(size=net.blobs[name].shape) for name in case.top_names}
    for blob in blobs:
        blob.diff = 3
    for name, diff in diffs.items():
        net.blobs[name].diff = diff
    net.run_backward()
    for index, blob in enumerate(blobs):
        direction = random.normal(size=blob.shape)
        terms = (blob.diff - 3 * (index >= len(case.varying))) * direction
        slope = objective(index, STEP * direction) - objective(index, -STEP * direction)
        allowed = 1e-5 * np.linalg.norm(terms) + 1e-7
        assert terms.sum() == pytest.approx(slope / (2 * STEP), abs=allowed), blob.name


def check_formula(case):
    net = recorder.build(MinicaffeRunner(CpuOps()), case.job)
    params = [blob.data for blobs in net.params.values() for blob in blobs]
    tops = case.expected(*[array.astype(np.float64) for array in (*case.arrays.values(), *params)])
    tops = zip(case.top_names, tops if isinstance(tops, tuple) else [tops], strict=True)
    assert_close(case.run(), {Name("blob", name): values for name, values in tops})


def check_in_place(case):
    plain, bottom, top = case.run(), next(iter(case.inputs)), case.top_names[0]
    try:
        results = replace(case, tops=[bottom, *case.top_names[1:]]).run()
    except NetError as error:
        assert plain[Name("blob", top)].shape != case.arrays[bottom].shape, error
        assert "in place" in str(error)
        return
    results[Name("blob", top)] = results[Name("blob", bottom)].reshape(
        plain[Name("blob", top)].shape
    )
    assert_close(results, plain)


def check_program(case):
    """Inputs and weights are nudged between passes, and the random stream goes on."""

    def results(fused):
        net = recorder.build(MinicaffeRunner(CpuOps(), fused), case.job)
        moving = [net.blobs[name] for name in case.varying] + [p.blob for p in net.learnables]
        for turn in range(PASSES):
            for blob in moving:
                blob.data *= 0.99
            net.forward()
            if case.backward:
                for name in case.top_names:
                    net.blobs[name].diff = turn
                net.run_backward()
        stretches = net.passes.get("forward", 0, len(net.steps)).stretches
        assert bool(stretches) == (fused and any(step.traced for step in net.steps))
        assert all(stretch.program.runs >= PASSES - 1 for stretch in stretches)
        blobs = enumerate([*net.blobs.values(), *moving])
        return {Name(k, b.name, i): getattr(b, k) for i, b in blobs for k in ("data", "diff")}

    assert_close(results(fused=True), results(fused=False))


def check_torch(case):
    pytest.importorskip("torch")
    from minicaffe.ops.torch import TorchOps

    assert_close(case.run(TorchOps(os.environ.get("MINICAFFE_TEST_DEVICE", "cpu"))), case.run())


def check_onnx(case):
    pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    from minicaffe.export import to_onnx

    net = recorder.build(MinicaffeRunner(CpuOps()), case.job)
    if any(type(each).to_onnx is Layer.to_onnx and each.type != "Input" for each in net.layers):
        pytest.skip("the layer has no ONNX form")
    to_onnx(net, inputs=case.arrays)  # It raises if ONNX Runtime gives other numbers.


def fingerprint(case):
    """Changes with anything Caffe is given, but not with the last bits of a computed input."""

    def rounded(array):
        return [array.shape, [f"{value:.3g}" for value in array.flat]]

    text = json.dumps(case.caffe_job, default=rounded, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def recording_path(module):
    return Path(module).parent / "recordings" / f"{Path(module).stem}.npz"


@cache
def read_recordings(module):
    """{case id: (fingerprint, results)}. The file holds an index, and all the values in a row."""
    if not recording_path(module).exists():
        return {}
    with np.load(recording_path(module)) as file:
        index, values = json.loads(file["index"].tobytes()), file["values"]
    recordings, start = {}, 0
    for case_id, (stamp, entries) in index.items():
        recordings[case_id] = stamp, (results := {})
        for name, shape in entries:
            results[Name(*name)] = values[start : (start := start + int(np.prod(shape)))].reshape(
                shape
            )
    return recordings


def check_recording(case, module):
    stamp, results = read_recordings(module).get(case.id, (None, None))
    assert stamp == fingerprint(case), (
        f"the recording is missing or stale; run python -m tests.record {os.path.relpath(module)}"
    )
    assert_close(case.run(), results)


CHECKS = {
    "gradient": (check_gradient, lambda case: case.backward),
    "recording": (check_recording, lambda case: case.equivalent or not case.expected),
    "formula": (check_formula, lambda case: case.expected),
    "in_place": (check_in_place, lambda case: case.inputs and case.tops and not is_net(case.layer)),
    "program": (check_program, lambda case: True),
    "torch": (check_torch, lambda case: True),
    "onnx": (check_onnx, lambda case: case.phase == TEST),
}


def checks_of(case):
    assert set(case.skip) <= {*CHECKS, "caffe_backward"} and all(case.skip.values()), case.id
    return [name for name, (_, fits) in CHECKS.items() if fits(case) and name not in case.skip]


def layer_tests(cases):
    """A test of every check that applies to each case."""
    assert len({case.id for case in cases}) == len(cases), "two cases have one id"
    pairs = [pytest.param(c, name, id=f"{c.id}-{name}") for c in cases for name in checks_of(c)]

    @pytest.mark.parametrize(("case", "check"), pairs)
    def test(case, check, request):
        if check == "recording":
            check_recording(case, request.path)
        else:
            CHECKS[check][0](case)

    return test
