"""The passes over a program leave every array as the plain list of operations would."""

import numpy as np
import pytest

from minicaffe.ops.cpu import CpuOps
from minicaffe.ops.formula import identity, multiply, rectified
from minicaffe.program import Tracer
from minicaffe.program.program import Program
from minicaffe.program.run import OPTIMISATIONS


def blend(a, b):
    return a * 0.5 - b, a + b


def positive(x):
    return x > 0


def submit_random_ops(ops, rng, matrices, rows):
    def matrix():
        whole = matrices[rng.integers(len(matrices))]
        return (
            whole[: (12, 12, 12, 12, 6)[rng.integers(5)]][-6:] if rng.random() < 0.3 else whole[:6]
        )

    for _ in range(12):
        a, b, out, row = matrix(), matrix(), matrix(), rows[rng.integers(len(rows))]
        kind = rng.integers(9)
        if kind == 0:
            ops.fill((out, row)[rng.integers(2)])
        elif kind == 1:
            ops.map(blend, a, row, out=out, sums=rows[row is rows[0]])
        elif kind == 2:
            ops.map(identity, a, peaks=row)
        elif kind == 3:
            ops.map((rectified, positive)[rng.integers(2)], out, out=out)
        elif kind == 4:
            ops.copy(a.reshape(-1), out.reshape(-1))
        elif kind == 5 and not out.overlaps(a):
            ops.copy(a.T, out)
        elif kind == 6 and not (out.overlaps(a) or out.overlaps(b)):
            ops.fill(out)
            ops.matmul(a, b, out, accumulate=True)
        else:
            ops.map(multiply, a, b, out=out)


def run(seed, optimisations):
    rng, tracer = np.random.default_rng(seed), Tracer(CpuOps(np.float64))
    matrices = [tracer.asarray(rng.uniform(-1, 1, (12, 6))) for _ in range(2)]
    rows = [tracer.asarray(rng.uniform(-1, 1, 6)) for _ in range(2)]
    with tracer.trace() as (ops, keys):
        submit_random_ops(tracer, rng, matrices, rows)
    for optimise in optimisations:
        ops = optimise(ops)
    Program(ops, keys, tracer.provider).run()
    return len(ops), np.concatenate([view.read().ravel() for view in matrices + rows])


def test_random_lists_of_operations():
    saved = 0
    for seed in range(25):
        (plain_length, expected), (length, found) = run(seed, []), run(seed, OPTIMISATIONS)
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-12)
        saved += plain_length - length
    assert saved > 50


@pytest.mark.parametrize("stop", ["check", "host"])
def test_a_dropped_fill_is_made_up_for_if_the_program_stops_first(stop):
    tracer = Tracer(CpuOps())
    a, total, fault = (tracer.asarray(np.ones(shape)) for shape in ((2, 2), (2, 2), (1,)))
    with tracer.trace() as (ops, keys):
        tracer.fill(total)
        tracer.check(fault, ZeroDivisionError) if stop == "check" else tracer.host(lambda: 1 / 0)
        tracer.matmul(a, a, total, accumulate=True)
    for optimise in OPTIMISATIONS:
        ops = optimise(ops)
    assert [op.name for op in ops] == [stop, "matmul"]
    with pytest.raises(ZeroDivisionError):
        Program(ops, keys, tracer.provider).run()
    assert not total.read().any()
