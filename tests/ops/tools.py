"""Drawing arrays and windows for kernels, and running one plan."""

import numpy as np

from minicaffe.ops import Window
from minicaffe.ops.cpu import CpuOps
from minicaffe.ops.cpu.jit.code import Code
from minicaffe.ops.cpu.provider import Argument

ops = CpuOps()
GUARD = 12345.0


class Arrays:
    """Makes float32 arrays fenced by guard values, to catch a kernel that writes outside."""

    def __init__(self, seed):
        self.rng, self.fences = np.random.default_rng(seed), []

    def __call__(self, *shape):
        flat = np.full(int(np.prod(shape)) + 128, GUARD, np.float32)
        flat[64:-64] = self.rng.standard_normal(len(flat) - 128)
        self.fences += [flat[:64], flat[-64:]]
        return flat[64:-64].reshape(shape)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def check(self, found, expected, tolerance=1e-5):
        assert np.linalg.norm(found - expected) <= tolerance * np.linalg.norm(expected)
        assert all((fence == GUARD).all() for fence in self.fences)


def draw_window(new, axes, kernels=(1, 2, 3, 5), dilations=(1, 1, 2)):
    kernel = tuple(new.pick(*kernels) for _ in range(axes))
    stride = tuple(new.pick(1, 1, 2, 3) for _ in range(axes))
    dilation = tuple(new.pick(*dilations) for _ in range(axes))
    return Window(kernel, stride, tuple(int(new.rng.integers(k)) for k in kernel), dilation)


def output_size(size, window, overhang=0):
    axes = zip(size, *window, strict=True)
    return tuple(
        max((n + 2 * p - d * (k - 1) - 1) // s, 0) + 1 + overhang for n, k, s, p, d in axes
    )


def run(plan, *arguments):
    """Run one plan, in place of the one that the shapes would choose."""
    code = Code(ops.workspace, ops.plans, ops.dtype)
    plan(code, *[Argument.view_of(a) if isinstance(a, np.ndarray) else a for a in arguments])
    code.finish()
    code.run()
