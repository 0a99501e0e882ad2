"""Python layers: the classes of this module stand for a user's."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from minicaffe import Layer, Net
from minicaffe.errors import NetError
from minicaffe.layers import TEST, TRAIN, Context
from tests.harness import Case, layer_tests
from tests.layers.small_nets import build, layer

MODULE = "tests.layers.test_python"


class Gain(Layer):
    """y = param_str·w·x, with one learned w."""

    def setup(self, bottom, top):
        self.blobs.add_blob(1)
        self.factor = float(self.param_str)

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].data.shape)

    def forward(self, bottom, top):
        self.x = bottom[0].data.copy()
        top[0].data[...] = self.factor * self.blobs[0].data * self.x

    def backward(self, top, propagate_down, bottom):
        self.blobs[0].diff[...] += self.factor * (top[0].diff * self.x).sum()
        bottom[0].diff[...] = self.factor * self.blobs[0].data * top[0].diff


class OwnInit(Gain):
    def __init__(self):
        self.made = True


class OwnInitWithArgument(Gain):
    def __init__(self, param):
        super().__init__(param)
        self.made = True


class Cautious(Gain):
    in_place = False


class Growing(Layer):
    """Shapes its top in forward, as region proposal layers do."""

    def setup(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        top[0].reshape(top[0].count + 1)
        top[0].data[...] = -1


class Failing(Layer):
    def forward(self, bottom, top):
        raise KeyError("mine")


class NotALayer:
    def __init__(self, *args):
        raise AssertionError("it must not be called")


def settings(name, module=MODULE):
    return f'python_param {{ module: "{module}" layer: "{name}" param_str: "3" }}'


def python(name, module=MODULE):
    return f'type: "Python" {settings(name, module)}'


CASES = [Case("gain", python("Gain"), {"x": (2, 3)}, expected=lambda x, w: 3 * w * x)]
test_layer = layer_tests(CASES)


@pytest.mark.parametrize("name", ["Gain", "OwnInit", "OwnInitWithArgument"])
def test_the_net_holds_the_users_own_instance(name):
    net = build(python(name), phase=TRAIN, x=(2,))
    instance = net.layers[-1]
    assert type(instance).__name__ == name
    assert (instance.type, instance.phase, instance.param_str) == ("Python", TRAIN, "3")
    assert instance.param_str_ == "3"
    assert getattr(instance, "made", False) == (name != "Gain")
    assert net.params["layer"][0].shape == (1,)


@pytest.mark.parametrize(("name", "same"), [("Gain", True), ("Cautious", False)])
def test_in_place_it_gets_one_blob_unless_its_class_objects(name, same):
    step = build(python(name), tops=["x"], x=(2,)).steps[-1]
    assert (step.inputs[0] is step.top[0]) == same


def test_later_layers_follow_a_top_shaped_in_forward():
    net = build(layer("Python", "", "h", settings("Growing")) + layer("AbsVal", "h", "y"))
    assert_array_equal(net.forward()["y"], np.ones(2))
    assert_array_equal(net.forward()["y"], np.ones(3))


def test_the_users_exceptions_pass_through(tmp_path, monkeypatch):
    with pytest.raises(KeyError, match="mine"):
        build(python("Failing"), x=(2,)).forward()
    (tmp_path / "needs_more.py").write_text("import absent_dependency")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ModuleNotFoundError, match="absent_dependency"):
        build(python("Any", "needs_more"), x=(2,))


@pytest.mark.parametrize(
    ("name", "module", "message"),
    [
        ("Gain", "absent_package.layers", "was not found; add its folder to PYTHONPATH"),
        ("Gian", MODULE, 'no class "Gian".*did you mean "Gain"'),
        ("NotALayer", MODULE, "subclass of caffe.Layer"),
        ("settings", MODULE, "subclass of caffe.Layer"),
        ("Gain", ".layers", "must name a module"),
        ("Gain", "absent_package.__main__", "must name a module"),
        ("", MODULE, "needs a module"),
    ],
)
def test_refusals(name, module, message):
    with pytest.raises(NetError, match=f'layer "layer".*{message}'):
        build(python(name, module), x=(2,))


def test_the_models_folder_is_not_searched(tmp_path):
    (tmp_path / "beside_the_model.py").write_text("raise AssertionError")
    (tmp_path / "net.prototxt").write_text(
        layer("Python", "", "y", settings("A", "beside_the_model"))
    )
    with pytest.raises(NetError, match="was not found"):
        Net(tmp_path / "net.prototxt", TEST)
    assert str(tmp_path) not in sys.path


def test_a_dry_net_imports_nothing_and_guesses():
    case = Case("", python("Any", "absent_module"), {"x": (2, 3)})
    net = Net(case.text(case.layer), TEST, context=Context(dry=True))
    assert net.blobs["y"].shape == (2, 3)
    assert net.layers[-1].shapes_are_guessed
    with pytest.raises(NetError, match="cannot run"):
        net.forward()


def test_a_module_may_import_caffe(tmp_path):
    (tmp_path / "old.py").write_text("import caffe\nclass Idle(caffe.Layer): pass")
    text = layer("Python", "", "y", settings("Idle", "old"))
    script = f"import minicaffe; print(type(minicaffe.Net({text!r}, 1).layers[0]).__name__)"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.strip() == "Idle"
