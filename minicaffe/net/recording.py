"""Asking steps what they would compute."""

from collections.abc import Sequence

from minicaffe.net.step import Step
from minicaffe.ops import Op
from minicaffe.program import Tracer


def record(tracer: Tracer, steps: Sequence[Step]) -> list[Op]:
    """The operations of these steps' forward passes, which are not run."""
    calls = [step.forward_call() for step in steps]
    for step in steps:
        step.reshape()
    with tracer.trace() as (ops, _):
        for call, step in zip(calls, steps, strict=True):
            tracer.blame = step.blamed
            call.run()
    return ops
