"""Timing one job on several peers, in turns, so that drift in the machine hits all alike."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

import minicaffe

ROOT = Path(__file__).parent.parent


class Result(NamedTuple):
    seconds: float
    peak: int


def options(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--caffe",
        default=os.environ.get("MINICAFFE_REAL_CAFFE"),
        help="a Python that imports real pycaffe (default: MINICAFFE_REAL_CAFFE)",
    )
    parser.add_argument("--seconds", type=float, default=0.4, help="length of a turn")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each peer gets")
    parser.add_argument("--without", nargs="*", default=[], help="peers to leave out")
    return parser


def _variants(peer, args):
    """(interpreter, environment, job settings) for each way of running a peer."""
    if peer == "caffe":
        counts = {1, minicaffe.get_num_threads()} if args.caffe else ()
        return [(args.caffe, {"OPENBLAS_NUM_THREADS": str(n)}, {}) for n in counts]
    if peer == "pytorch":
        return [(sys.executable, {}, {"channels_last": last}) for last in (False, True)]
    return [(sys.executable, {}, {})]


class _Worker:
    def __init__(self, python, environment):
        self.alone = environment.get("OPENBLAS_NUM_THREADS") == "1"
        self.errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [python, "-m", "benchmarks.worker"],
            cwd=ROOT,
            env={**os.environ, "GLOG_minloglevel": "2", **environment},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors,
            text=True,
        )

    def turn(self, job, seconds):
        print(json.dumps([job, seconds]), file=self.process.stdin, flush=True)
        if answer := self.process.stdout.readline():
            time.sleep(0.01 if self.alone else 0.15)  # let its threads stop spinning
            return Result(*json.loads(answer))
        self.process.wait()
        self.errors.seek(0)
        status, said = self.process.returncode, self.errors.read()[-400:]
        print(f"{job['peer']} ended with status {status}: {said}", file=sys.stderr)
        return None


def race(job, peers, args, kept=None, **overrides):
    """Each peer's result in its best variant. `overrides` changes the job for a named peer.

    Processes are new, unless `kept` is a dict in which they last from one race to the next.
    """
    workers, entries = {} if kept is None else kept, []
    for peer in [peer for peer in peers if peer not in args.without]:
        for key, (python, environment, settings) in enumerate(_variants(peer, args)):
            if (peer, key) not in workers or workers[peer, key].process.poll():
                workers[peer, key] = _Worker(python, environment)
            own = {**job, "peer": peer, **settings, **overrides.get(peer, {})}
            if workers[peer, key].turn(own, args.seconds / 2):  # warming up
                entries.append((workers[peer, key], own, []))
    for _ in range(args.rounds):
        for worker, own, results in entries:
            results.append(worker.turn(own, args.seconds))
    best = {}
    for worker, own, results in entries:
        if kept is None:
            worker.process.communicate()
        result = Result(median(r.seconds for r in results), results[-1].peak)
        best[own["peer"]] = min(result, best.get(own["peer"], result))
    return best


def milliseconds(seconds):
    return f"{seconds * 1e3:,.0f}" if seconds >= 0.1 else f"{seconds * 1e3:.3g}"


class Table:
    """Prints Markdown as results arrive: our time, then each peer's time and its ratio to ours."""

    def __init__(self, title, peers, extra=()):
        self.peers, self.ratios = peers, {peer: [] for peer in peers[1:]}
        self.columns = 1 + len(peers) + len(extra)
        print()
        self._print([f"{title}, ms", *peers, *extra])
        self._print(["---"] * self.columns)

    def _print(self, cells):
        print("| " + " | ".join([*cells, *[""] * (self.columns - len(cells))]) + " |", flush=True)

    def add(self, name, results, *extra):
        ours = results[self.peers[0]].seconds
        cells = [name, milliseconds(ours)]
        for peer, ratios in self.ratios.items():
            if peer in results:
                ratios.append(results[peer].seconds / ours)
                cells.append(f"{milliseconds(results[peer].seconds)} ({ratios[-1]:.2f}×)")
            else:
                cells.append("")
        self._print([*cells, *extra])

    def finish(self):
        means = [f"{geometric_mean(r):.2f}×" if r else "" for r in self.ratios.values()]
        self._print(["Geometric mean", "", *means])
