"""Count the kernel launches and bytes of a step on a GPU, beside PyTorch's. It needs no GPU.

python -m benchmarks.launches [NAME[:BATCH] ...] [--forward] [--detail]

Both run on meta tensors, which have shapes and no numbers. docs/gpu.md says what is counted.
"""

import argparse
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import minicaffe
from benchmarks import head, models, torch_peer
from benchmarks.gpu import BATCHES
from minicaffe.layers import Context
from minicaffe.ops.torch import TorchOps
from minicaffe.ops.torch.primitives import Primitives
from minicaffe.runtime import Device

_FREE = ("empty", "new_empty", "empty_like", "_unsafe_view", "lift_fresh")
_OVERWRITING = ("copy_", "fill_", "zero_")
_SHAPE_ONLY = {"avg_pool2d_backward": 1, "max_pool2d_with_indices_backward": 1}


def size(*things):
    """The bytes of all the tensors among them. A broadcast axis counts once."""
    tensors = [each for each in tree_leaves(things) if isinstance(each, torch.Tensor)]
    return sum(
        torch.Size(n for n, step in zip(t.shape, t.stride(), strict=True) if step).numel()
        * t.element_size()
        for t in tensors
    )


class Count(TorchDispatchMode):
    """Each call that computes is a launch, which reads its inputs and writes its results once."""

    def __init__(self):
        super().__init__()
        self.launches, self.bytes = Counter(), Counter()
        self.graphs = 0

    def add(self, name, *tensors):
        self.launches[name] += 1
        self.bytes[name] += size(tensors)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result, name = function(*args, **kwargs), function.overloadpacket.__name__
        if name == "convolution":  # cuDNN's bias is a second pass.
            self.add(name, args[:2], result)
            if args[2] is not None:
                self.add("bias", args[2], result, result)
        elif name == "convolution_backward":  # a launch for each gradient
            dy, x, w = args[:3]
            for wanted, other, gradient in zip(args[-1], (w, x, None), result, strict=True):
                if wanted:
                    self.add(name, dy, other, gradient)
        elif not (function.is_view or name in _FREE):
            unread = 0 if name in _OVERWRITING or kwargs.get("beta") == 0 else _SHAPE_ONLY.get(name)
            self.add(name, [each for i, each in enumerate(args) if i != unread], result)
        return result


class CountedOps(TorchOps):
    """Runs as it would with Triton, whose kernels are counted in place of being launched."""

    def __init__(self):
        super().__init__("meta")
        self.count = Count()
        self.kernels.primitives = Primitives(
            lambda _, x, out, *totals: self.count.add("map", x, out, totals, totals),
            lambda *arrays: self.count.add("max_pool", arrays),
            lambda x, index, out: self.count.add("gather", index, out, out),
            lambda x, index, out, adds: self.count.add("scatter", x, index, [x] * (1 + adds)),
        )

    def compile(self, ops):
        executable = super().compile(ops)
        run = executable.run

        def counted():
            self.count.graphs += 1
            run()

        executable.run = counted
        return executable

    def upload(self, host, out):
        pass

    def download(self, array, host):
        host[...] = 0


def ours(job):
    ops = CountedOps()
    context = Context(device=Device(ops))
    if job["work"] == "step":
        solver = minicaffe.get_solver(job["solver"], context=context)
        step = partial(solver.step, 1)
    else:
        step = minicaffe.Net(job["net"], minicaffe.TEST, context=context).forward
    step()
    ops.count = Count()
    with ops.count:
        step()
    return ops.count


def pytorch(job):
    training = job["work"] == "step"
    with torch.device("meta"):
        model = torch_peer.Model(job["net"], minicaffe.TRAIN if training else minicaffe.TEST)
    for index, part in enumerate(model.parts):
        if training and isinstance(part, torch.nn.Dropout):  # which is one kernel only on a GPU
            model.parts[index] = torch_peer.Apply(lambda x: torch.native_dropout(x, 0.5, True)[0])
    inputs = model.example("meta")
    with Count() as count, torch.set_grad_enabled(training):
        first = model(*inputs)[0]
        if training:
            first.backward()
            # Fused SGD reads weights, gradients and momentum, and writes two of them.
            count.add("fused SGD", [list(model.parameters())] * 5)
    return count


def show(name, job, detail):
    counts = ours(job), pytorch(job)
    cells = [f"{count.launches.total():,}" for count in counts]
    cells += [f"{count.bytes.total() / 1e6:,.0f}" for count in counts]
    print("|", " | ".join([name, *cells, str(counts[0].graphs)]), "|", flush=True)
    for count in counts if detail else ():
        parts = [
            f"{k} {n} ({count.bytes[k] / 1e6:.0f} MB)" for k, n in count.launches.most_common()
        ]
        print("   ", ", ".join(parts))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nets", nargs="*", help="NAME[:BATCH] or FILE[:BATCH]")
    parser.add_argument("--forward", action="store_true", help="count inference at batch 1")
    parser.add_argument("--detail", action="store_true", help="list the launches by kind")
    args = parser.parse_args()
    print("| Net (batch) | Launches | PyTorch's | MB moved | PyTorch's | Graphs |")
    print("| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if not (args.nets or args.forward):
            show("fc8voc (256)", head.write(*head.synthetic(4096, 20), 256, folder)[0], args.detail)
        for spec in args.nets or BATCHES:
            name, definition, batch = models.lookup(spec)
            if args.forward:
                batch, job = 1, {"work": "forward", "net": models.deploy(definition, 1)}
            else:
                batch = BATCHES.get(spec, batch)
                job = models.write_step(definition, batch, folder)
            show(f"{name} ({batch})", job, args.detail)


if __name__ == "__main__":
    main()
