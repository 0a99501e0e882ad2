"""A convolution's weights, in the forms in which the kernels read them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from minicaffe.ops.array import HostArray
from minicaffe.ops.cpu.conv.winograd_matrices import matrices, transform
from minicaffe.ops.cpu.jit.code import run_now
from minicaffe.ops.cpu.jit.kernel import Body, Kernel, Words
from minicaffe.ops.cpu.jit.partition import ceil_div, share, threads_for
from minicaffe.ops.cpu.jit.simd import (
    N,
    Pointer,
    Value,
    Variable,
    context,
    load_columns,
    loop,
    when,
)
from minicaffe.ops.cpu.jit.target import lanes_of
from minicaffe.ops.cpu.matmul.tile import WIDTH
from minicaffe.ops.formula import where
from minicaffe.ops.storage import Storage
from minicaffe.ops.view import View

_EVEN_FROM = 8  # vectors of filters, from which two threads should get as many panels each


@dataclass
class Panels(Words[N]):
    """Each group's filters are cut into panels. A panel is [tap][channel][filter]."""

    groups: N
    channels: N  # of one group, like the next three
    filters: N
    vectors: N
    panels: N

    def place(self: "Panels[Value]", panel: Value) -> tuple[Value, Value, Value, Value]:
        """A panel's group, its first filter in that, its width, and the vectors before it."""
        group = panel // self.panels
        first, last = share(panel % self.panels, self.panels, self.vectors)
        return group, first * context.lanes, last - first, group * self.vectors + first


@dataclass
class _Job(Words[N]):
    parts: N
    taps: N


def _pack(
    task: Value, _: Pointer, w: Pointer, out: Pointer, p: Panels[Value], job: _Job[Value]
) -> None:
    lanes, depth = context.lanes, p.channels * job.taps
    for panel in loop(*share(task, job.parts, p.groups * p.panels)):
        group, first, width, before = p.place(panel)
        for v in loop(width):
            source = w + (group * p.filters + first + v * lanes) * depth
            target = out + (before * depth + v) * lanes
            channel, tap = Variable(task * 0), Variable(task * 0)
            for i in loop(0, depth, lanes):
                rows = p.filters - first - v * lanes
                for j, column in enumerate(load_columns(source + i, depth, rows, depth - i, 128)):
                    with when(i + j < depth):
                        row = tap.get() * p.channels + channel.get()
                        target.store(row * width * lanes, column)
                    is_last = tap.get() + 1 == job.taps
                    tap.set(where(is_last, 0, tap.get() + 1))
                    channel.set(where(is_last, channel.get() + 1, channel.get()))


def _to_points(
    task: Value,
    _: Pointer,
    w: Pointer,
    out: Pointer,
    p: Panels[Value],
    job: _Job[Value],
    *,
    kernel: int,
    tile: int,
) -> None:
    g, lanes = matrices(kernel, tile)[1], context.lanes
    for panel in loop(*share(task, job.parts, p.groups * p.panels)):
        width, before = p.place(panel)[-2:]
        step, start = p.channels * width * lanes, before * p.channels * lanes
        for i in loop(0, step, lanes):
            source, target = w + start * kernel**2 + i, out + start * len(g) ** 2 + i
            transform(g, source, (kernel * step, step), target, (len(g) * step, step))


class Filters:
    """Weights (K, C/groups, kh, kw), copied into panels. Other forms are made when first needed."""

    def __init__(self, weights: HostArray, groups: int) -> None:
        self.shape, self.dtype = weights.shape, weights.dtype
        count, channels, *kernel = self.shape
        self.taps, self.is_depthwise = prod(kernel), groups == count > 1 == channels
        vectors = ceil_div(count // groups, lanes_of(self.dtype))
        panels = ceil_div(vectors, WIDTH)
        panels += panels % 2 * (vectors >= _EVEN_FROM)
        self.layout = Panels(groups, channels, count // groups, vectors, panels)
        self._by_tile: dict[int, View] = {}
        if self.is_depthwise:  # [tap][channel]
            self.packed = View.of(weights.reshape(count, -1).T)
        else:
            (given := Storage(self.dtype, weights.size)).bind(np.ascontiguousarray(weights))
            self.packed = self._made(*self._making(_pack, self.taps), View(given, self.shape))

    def _making(self, body: Body, taps: int, **constants: int) -> tuple[Kernel, int]:
        p = self.layout
        size = p.groups * p.vectors * p.channels * taps * lanes_of(self.dtype)
        job = _Job(parts := threads_for(size), self.taps)
        return Kernel(body, self.dtype, parts, p, job, scratch=0, **constants), size

    def _made(self, kernel: Kernel, size: int, source: View) -> View:
        run_now(kernel, self.dtype, source, result := View(Storage(self.dtype, size), (size,)))
        return result

    def to_points(self, tile: int) -> tuple[Kernel, int]:
        """The kernel that turns `packed` into Winograd's form, and the size of that. Its panels
        are [point][channel][filter]."""
        kernel = self.shape[2]
        return self._making(_to_points, (kernel + tile - 1) ** 2, kernel=kernel, tile=tile)

    def at_points(self, tile: int) -> View:
        """That form, which is then kept."""
        if tile not in self._by_tile:
            self._by_tile[tile] = self._made(*self.to_points(tile), self.packed)
        return self._by_tile[tile]

    def _each_panel(self) -> Iterator[HostArray]:
        """As (taps, channels, its filters and their padding)."""
        p, flat = self.layout, self.packed.read().reshape(self.layout.groups, -1)
        step = flat.shape[1] // p.vectors
        for group, panel in np.ndindex(p.groups, p.panels):
            start, stop = (edge * p.vectors // p.panels * step for edge in (panel, panel + 1))
            yield flat[group, start:stop].reshape(self.taps, p.channels, -1)

    @cached_property
    def in_pairs(self) -> View:
        """As bfloat16, with two neighbouring channels in each element."""
        panels = []
        for panel in self._each_panel():
            bits = panel.view(np.uint32)
            nearest = np.where(np.isnan(panel), 0x7FC0, (bits + (bits >> 16 & 1) + 0x7FFF) >> 16)
            panels.append((nearest[:, ::2] | nearest[:, 1::2] << 16).astype(np.uint32).ravel())
        return View.of(np.concatenate(panels).view(np.float32))

    def unpacked(self) -> HostArray:
        """The weights as they were given."""
        if self.is_depthwise:
            return self.packed.read().T.reshape(self.shape)
        p = self.layout
        joined = np.concatenate(list(self._each_panel()), axis=2)
        own = joined.reshape(self.taps, p.channels, p.groups, -1)[..., : p.filters]
        return own.transpose(2, 3, 1, 0).reshape(self.shape)
