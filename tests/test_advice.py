"""Messages name the cause, and doing what they say gives the right result."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import minicaffe
from minicaffe.errors import NetError, WeightsError
from tests.solver import support
from tests.solver.support import DATA, HEAD, loss, write_h5, write_job

command = support.command
pytestmark = pytest.mark.usefixtures("command")


def deploy(*shape, rule=""):
    dims = " ".join(f"dim: {n}" for n in shape)
    source = f'layer {{ name: "x" type: "Input" top: "x" input_param {{ shape {{ {dims} }} }} }}\n'
    return source + with_rule(HEAD, rule)


def with_rule(layer, rule):
    return layer.replace("layer {", f"layer {{ {rule}")


STAGED = 'include { stage: "serve" }'
USING_THE_NET = {
    "summary": [],
    "time": ["-iterations", "1"],
    "test": ["-weights", "w.caffemodel", "--data", "data.h5"],
    "predict": ["-weights", "w.caffemodel", "data.h5"],
    "extract": ["-weights", "w.caffemodel", "--blobs", "fc", "data.h5", "-o", "out.h5"],
    "export": ["-weights", "w.caffemodel", "-o", "out.onnx"],
    "draw": ["-phase", "TEST", "-o", "out.dot"],
}


@pytest.mark.parametrize("keeps_input", [False, True])
@pytest.mark.parametrize("name", USING_THE_NET)
def test_a_net_emptied_by_its_stages_names_them(command, capsys, name, keeps_input):
    if name in ("export", "draw"):
        pytest.importorskip({"export": "onnxruntime", "draw": "pydot"}[name])
    write_job(deploy(8, 6, rule=STAGED) if keeps_input else with_rule(deploy(8, 6), STAGED))
    minicaffe.Net(deploy(8, 6)).save("w.caffemodel")
    words = [name, "net.prototxt", *USING_THE_NET[name]]
    support.main(words)
    message = capsys.readouterr().err
    assert 'the stages "serve", and it was given none' in message
    assert "stages" not in command(*words, "-stage", "serve")


@pytest.mark.parametrize(
    ("rule", "named", "flags"),
    [
        (STAGED, 'stages "serve"', ["-stage", "serve"]),
        ("include { min_level: 2 }", "levels 2", ["-level", "2"]),
    ],
)
@pytest.mark.parametrize("ruled", ["all", "data", "loss"])
def test_training_names_the_rules_that_left_something_out(command, rule, named, flags, ruled):
    parts = {"data": DATA, "head": HEAD, "loss": loss()}
    write_job("".join(with_rule(v, rule * (ruled in (k, "all"))) for k, v in parts.items()))
    command.refuses(naming=[named, flags[0]])
    command.train(*flags)


PICTURES = np.random.RandomState(0).rand(2, 8, 10, 3).astype(np.float32)  # channels last


def test_channels_last_input_is_refused_though_it_has_the_right_count():
    net = minicaffe.Net(deploy(2, 3, 8, 10))
    with pytest.raises(NetError, match=r"NxCxHxW = 2x3x8x10.*transpose\(0, 3, 1, 2\)"):
        net.forward(x=PICTURES)
    with pytest.raises(NetError, match=r"NxCxHxW = 2x3x8x10.*transpose\(2, 0, 1\)"):
        net.forward(x=PICTURES[0])
    turned = PICTURES.transpose(0, 3, 1, 2)
    expected = turned.reshape(2, -1) @ net.params["fc"][0].data.T
    np.testing.assert_allclose(net.forward(x=turned)["fc"], expected, atol=1e-5)


def test_channels_last_arrays_are_named_on_every_way_in(command):
    Path("net.prototxt").write_text(deploy(2, 3, 8, 10))
    minicaffe.Net("net.prototxt").save("w.caffemodel")
    np.save("x.npy", PICTURES)
    advice = "transpose(0, 3, 1, 2)"
    command.refuses("predict", "net.prototxt", "-weights", "w.caffemodel", "x.npy", naming=[advice])
    with pytest.raises(NetError, match="height x width x channels"):
        minicaffe.readNetFromCaffe("net.prototxt", "w.caffemodel").setInput(PICTURES)
    sizes = "batch_size: 2 channels: 3 height: 8 width: 10"
    memory = f'layer {{ type: "MemoryData" top: "x" top: "y" memory_data_param {{ {sizes} }} }}'
    with pytest.raises(NetError, match="height x width x channels"):
        minicaffe.Net(memory).set_input_arrays(PICTURES, np.zeros(2))

    write_job()
    write_h5("data.h5", x=PICTURES, label=[0, 1])
    assert advice in command.train()
    write_h5("data.h5", x=PICTURES.transpose(0, 3, 1, 2), label=[0, 1])
    assert advice not in command.train()


def test_weights_for_another_input_size_blame_the_input():
    minicaffe.Net(deploy(1, 3, 8, 8)).save("w.caffemodel")
    with pytest.raises(WeightsError, match=r"as outputs x inputs.*NxCxHxW = 1x3x9x9"):
        minicaffe.Net(deploy(1, 3, 9, 9), weights="w.caffemodel")
    with pytest.raises(WeightsError, match=r"as outputs x inputs\. To start this layer afresh"):
        wider = deploy(1, 3, 8, 8).replace("num_output: 3", "num_output: 4")
        minicaffe.Net(wider, weights="w.caffemodel")


def test_a_name_outside_the_consoles_code_page_is_escaped():
    Path("net.prototxt").write_text(deploy(1, 6).replace('name: "fc"', 'name: "卷积"'), "utf-8")
    words = [sys.executable, "-m", "minicaffe", "summary", "net.prototxt"]
    environment = {**os.environ, "PYTHONIOENCODING": "cp1252"}
    assert rb"\u5377\u79ef" in subprocess.check_output(words, env=environment)
