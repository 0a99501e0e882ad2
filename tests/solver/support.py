"""A tiny training job on disk, and ways to run the command on it."""

import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from minicaffe.cli import main
from minicaffe.layers.base import Context
from minicaffe.ops.cpu import CpuOps
from minicaffe.random import Random
from minicaffe.runtime import Device
from minicaffe.schema import read_weights

ROWS = 50
DATA = """layer { name: "data" type: "HDF5Data" top: "x" top: "label"
  hdf5_data_param { source: "list.txt" batch_size: 8 } }
"""
HEAD = """layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc"
  inner_product_param { num_output: 3 weight_filler { type: "gaussian" std: 0.1 } } }
"""
DROPOUT = 'layer { name: "drop" type: "Dropout" bottom: "x" top: "x" }\n'
POLICY = 'lr_policy: "fixed"'


def loss(kind="SoftmaxWithLoss", extra=""):
    wiring = 'bottom: "fc" bottom: "label" top: "loss"'
    return f'layer {{ name: "loss" type: "{kind}" {wiring} {extra} }}\n'


NET = DATA + HEAD + loss()
RANDOM_NET = DATA.replace("batch_size", "shuffle: true batch_size") + DROPOUT + HEAD + loss()


def arrays(rows=ROWS, width=6):
    label = np.arange(rows, dtype=np.float32) % 3
    x = np.random.RandomState(0).randn(rows, width).astype(np.float32)
    x[np.arange(rows), label.astype(int)] += 2
    return {"x": x, "label": label}


def write_h5(path, **contents):
    with h5py.File(path, "w") as file:
        file.update(contents)


def write_job(net=NET, settings="", policy=POLICY, **changed):
    """Write net.prototxt, solver.prototxt and their data into the working directory."""
    write_h5("data.h5", **{**arrays(), **changed})
    Path("list.txt").write_text("data.h5\n")
    Path("net.prototxt").write_text(net, "utf-8")
    Path("solver.prototxt").write_text(
        f'net: "net.prototxt" base_lr: 0.05 max_iter: 20 snapshot_prefix: "run" random_seed: 7\n'
        f"{policy}\n{settings}\n"
    )


def weights(path):
    """Every stored value, as one vector."""
    return np.concatenate([b.data.ravel() for layer in read_weights(path) for b in layer.blobs])


def learned(solver):
    return np.concatenate([each.blob.read().ravel() for each in solver.net.learnables])


def provider(name):
    if name == "cpu":
        return CpuOps()
    pytest.importorskip("torch")
    from minicaffe.ops.torch import TorchOps

    return TorchOps("cpu")


def context(name="cpu"):
    return Context(device=Device(provider(name)), stream=Random())


on_each_provider = pytest.mark.parametrize("ops", ["cpu", "torch"])


class Command:
    """Runs the command line in this process."""

    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, *words, status=0):
        self.capsys.readouterr()
        found = main([str(word) for word in words])
        self.out, self.err = self.capsys.readouterr()
        assert found == status, self.err
        return self.out + self.err

    def train(self, *words):
        return self("train", "solver.prototxt", *words)

    def refuses(self, *words, naming):
        """The command fails with one message that has all of `naming`, and saves no weights."""
        before = set(Path().rglob("*.caffemodel"))
        self(*(words or ("train", "solver.prototxt")), status=1)
        _, message = self.err.split("minicaffe: error: ")
        assert [word for word in naming if word not in message] == [], message
        assert set(Path().rglob("*.caffemodel")) == before


def start(*words, before=""):
    """Start the command in a process of its own, after some Python statements."""
    program = f"import sys\nfrom minicaffe.cli import main\n{before}\nsys.exit(main())"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen([sys.executable, "-c", program, *map(str, words)], text=True, **pipes)


def read_until(process, text):
    for line in process.stdout:
        if text in line:
            return line
    raise AssertionError(f"the command ended without printing {text!r}")


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """The command line, in an empty working directory."""
    monkeypatch.chdir(tmp_path)
    return Command(capsys)
