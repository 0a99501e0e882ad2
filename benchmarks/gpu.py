"""On a CUDA machine: check the GPU against the CPU, then time steps beside PyTorch.

python -m benchmarks.gpu [--features train.h5 val.h5]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import torch

import minicaffe
from benchmarks import head, models, torch_peer
from benchmarks.race import ROOT, Result, Table
from minicaffe.layers import Context
from minicaffe.ops.torch import TorchOps
from minicaffe.runtime import Device

BATCHES = {"LeNet": 64, "CIFAR-10-quick": 100, "CaffeNet": 256, "GoogLeNet": 128}
BATCHES |= {"ResNet-50": 64, "MobileNet": 64}


def check(device, features):
    """Every layer and solver against the CPU path, and fc8voc's mAP on both."""
    tests = [sys.executable, "-m", "pytest", "-q", "tests/layers", "tests/gpu", "-k", "torch"]
    subprocess.run(tests, cwd=ROOT, env={**os.environ, "MINICAFFE_TEST_DEVICE": device}, check=True)
    train = [sys.executable, "-m", "minicaffe", "train", "models/fc8voc.prototxt"]
    if features:
        train += ["--data", features[0].resolve(), "--test-data", features[1].resolve()]
    for name, flags in (("CPU", []), ("GPU", ["-gpu", str(torch.device(device).index or 0)])):
        with tempfile.TemporaryDirectory() as folder:
            done = subprocess.run(
                train + flags, cwd=folder, capture_output=True, text=True, check=True
            )
        print(name, *[line for line in done.stdout.splitlines() if "mAP" in line])


def timed(steps, ops, seconds):
    """`steps(n)` makes n steps. The median of five turns."""

    def turn(count):
        ops.synchronize()
        start = time.perf_counter()
        steps(count)
        ops.synchronize()
        return (time.perf_counter() - start) / count

    turn(8)  # compiles, and records
    count = max(int(seconds / turn(2)), 1)
    return Result(median(turn(count) for _ in range(5)), 0)


def race(job, ops, seconds):
    solver = minicaffe.get_solver(job["solver"], context=Context(device=Device(ops)))
    for name in set(solver.net.inputs) - {"label"}:
        blob = solver.net.blobs[name]
        blob.data = np.random.default_rng(0).standard_normal(blob.shape, np.float32)
    results = {"minicaffe": timed(solver.step, ops, seconds)}
    del solver

    def keep_best(peer, step):
        result = timed(lambda count: [step() for _ in range(count)], ops, seconds)
        results[peer] = min(result, results.get(peer, result))

    for channels_last in (False, True):
        step, inputs = torch_peer.stepper(job["net"], channels_last, ops.device)
        keep_best("eager PyTorch", lambda: step(*inputs))  # noqa: B023
        if ops.cuda:
            keep_best("PyTorch as a graph", ops.capture(lambda: step(*inputs)))  # noqa: B023
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "nets", nargs="*", default=list(BATCHES), help="NAME[:BATCH] or FILE[:BATCH]"
    )
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--features", nargs=2, type=Path, help="real training and test features")
    parser.add_argument("--no-check", action="store_true")
    parser.add_argument("--tf32", action="store_true")
    parser.add_argument("--seconds", type=float, default=0.5, help="length of a turn")
    args = parser.parse_args()
    ops = TorchOps(args.device)
    if not args.no_check:
        check(args.device, args.features)
    minicaffe.set_tf32(args.tf32)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = args.tf32
    name = torch.cuda.get_device_name(ops.device) if ops.cuda else "CPU tensors"
    table = Table(f"Training step on {name}", ["minicaffe", "eager PyTorch", "PyTorch as a graph"])
    with tempfile.TemporaryDirectory() as folder:
        job, _ = head.write(*head.synthetic(4096, 20), 256, Path(folder))
        table.add("fc8voc (256)", race(job, ops, args.seconds))
        for spec in args.nets:
            name, definition, batch = models.lookup(spec)
            batch = BATCHES.get(spec, batch)
            job = models.write_step(definition, batch, Path(folder))
            table.add(f"{name} ({batch})", race(job, ops, args.seconds))


if __name__ == "__main__":
    main()
