"""A pass or a step that can compute no gradient says why."""

import sys

import numpy as np
import pytest

import minicaffe
from tests.solver.support import DATA, HEAD, loss, write_job
from tests.solver.test_commands import INPUT

DEPLOY = 'input: "x" input_shape { dim: 1 dim: 6 }\n' + HEAD
PYTHON_LOSS = """layer { name: "mine" type: "Python" bottom: "fc" top: "cost" %s
  python_param { module: "own" layer: "HalfSquare" } }"""


class HalfSquare(minicaffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        top[0].data[0] = (bottom[0].data ** 2).sum() / 2

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = top[0].diff[0] * bottom[0].data


def from_a_blob(net):
    net.blobs["fc"].diff[...] = 1
    return net.backward(start="fc")


@pytest.mark.parametrize(
    ("text", "backward"),
    [
        (DEPLOY, lambda net: net.backward(fc=np.ones((1, 3)))),
        (DEPLOY, from_a_blob),
        (DEPLOY, lambda net: net.forward_backward_all(x=np.ones((2, 6)), fc=np.ones((2, 3)))[1]),
        (INPUT + HEAD + loss(), lambda net: net.backward(loss=2)),
        (INPUT + HEAD + loss(), lambda net: net.backward(diffs=["x"])),
    ],
)
@pytest.mark.parametrize("forced", [False, True])
def test_backward_names_force_backward_once_and_that_helps(caplog, text, backward, forced):
    net = minicaffe.Net("force_backward: true " * forced + text)
    for _ in range(2):
        net.forward()
        assert backward(net)["x"].any() == forced
    assert caplog.text.count("force_backward: true") == (not forced)


def test_an_ordinary_backward_is_quiet(caplog):
    net = minicaffe.Net(INPUT + HEAD + loss())
    net.forward()
    assert net.backward(diffs=["fc", "label"])["fc"].any()
    assert "force_backward" not in caplog.text


def test_a_solver_without_a_loss_names_loss_weight_and_that_helps(command, caplog, monkeypatch):
    monkeypatch.setitem(sys.modules, "own", sys.modules[__name__])
    monkeypatch.setitem(sys.modules, "caffe", minicaffe)
    write_job(DATA + HEAD + PYTHON_LOSS % "")
    command.refuses(naming=["net.prototxt", '"mine"', "loss_weight: 1"])
    solver = minicaffe.get_solver("solver.prototxt")
    for _ in range(2):
        solver.step(1)
    assert caplog.text.count("loss_weight: 1") == 1
    write_job(DATA + HEAD + PYTHON_LOSS % "loss_weight: 1")
    solver = minicaffe.get_solver("solver.prototxt")
    solver.step(1)
    assert solver.net.params["fc"][0].diff.any() and caplog.text.count("loss_weight: 1") == 1
