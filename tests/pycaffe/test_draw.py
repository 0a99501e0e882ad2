import re
import shutil
from xml.etree import ElementTree

import pytest

import minicaffe.pycaffe as caffe
from minicaffe.cli import main
from minicaffe.schema import read_net

needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
NET = """
layer { name: "train" type: "Input" top: "x" include { phase: TRAIN }
        input_param { shape { dim: 8 dim: 3 dim: 9 dim: 9 } } }
layer { name: "test" type: "Input" top: "x" exclude { phase: TRAIN }
        input_param { shape { dim: 1 dim: 3 dim: 9 dim: 9 } } }
layer { name: "conv" type: "Convolution" bottom: "x" top: "y" param { lr_mult: 0.5 }
        convolution_param { num_output: 4 kernel_h: 3 kernel_w: 1 stride: 2 } }
layer { name: "relu" type: "ReLU" bottom: "y" top: "y" }
"""


def arrows(dot):
    names = dict(re.findall(r'^  (\w+) \[label="(\w+)', dot, re.MULTILINE))
    return [f"{names[a]}>{names[b]}" for a, b in re.findall(r"(\w+) -> (\w+)", dot)]


def test_arrows_follow_phases_and_in_place_layers():
    assert sorted(arrows(caffe.draw.to_dot(NET))) == [
        *("conv>relu", "relu>y", "test>conv", "train>conv")
    ]
    dot = caffe.draw.to_dot(NET, phase=caffe.TEST, display_lrm=True)
    assert arrows(dot) == ["test>conv", "conv>relu", "relu>y"]
    assert r"4 outputs\nkernel 3x1, stride 2\nlr_mult 0.5" in dot


@needs_graphviz
@pytest.mark.parametrize("name", ['a"]; x [URL="y', "<b>&amp;</b>", "\\N\\", "{a|b}: é", "node"])
def test_names_stay_text(name):
    net = read_net(NET)
    net.name = net.layer[2].name = net.layer[3].top[0] = name
    svg = ElementTree.fromstring(caffe.draw.draw_net(net, "LR", "svg"))
    assert [text.text for text in svg.findall(".//{*}text")].count(name) == 3


@needs_graphviz
def test_pictures(tmp_path):
    caffe.draw.draw_net_to_file(read_net(NET.replace("relu", r"a\001\nb")), tmp_path / "n.PNG")
    assert (tmp_path / "n.PNG").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(RuntimeError, match=r"cannot draw a \.prototxt"):
        caffe.draw.draw_net_to_file(NET, tmp_path / "n.prototxt")


def test_pydot_graph():
    pytest.importorskip("pydot")
    assert len(caffe.draw.get_pydot_graph(read_net(NET), "TB").get_edges()) == 4


def test_the_command_adds_shapes_and_writes_dot_without_graphviz(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    (tmp_path / "net.prototxt").write_text(NET)
    assert main(["draw", "net.prototxt", "net.dot", "--phase", "test"]) == 0
    assert "1x4x4x5" in (tmp_path / "net.dot").read_text()
    assert main(["draw", "net.prototxt", "-o", "net.svg"]) == 1
    assert "install graphviz" in capsys.readouterr().err and not (tmp_path / "net.svg").exists()
    (tmp_path / "net.prototxt").write_text(NET.replace('"ReLU"', '"Unheard"'))
    assert main(["draw", "net.prototxt", "-o", "net.dot"]) == 0
    assert "Unheard" in (tmp_path / "net.dot").read_text()


def test_merging_keeps_a_layer_apart_if_another_reads_the_blob_first(tmp_path):
    wiring = [("TanH", "x", "a"), ("BatchNorm", "a", "a"), ("Scale", "a", "a"), ("Exp", "a", "b")]
    layers = [
        f'layer {{ name: "{kind}" type: "{kind}" bottom: "{bottom}" top: "{top}" }}'
        for kind, bottom, top in [*wiring, ("ReLU", "a", "a")]
    ]
    net, dot = tmp_path / "net.prototxt", tmp_path / "net.dot"
    net.write_text('input: "x" input_shape { dim: [1, 2] }' + "".join(layers))
    assert main(["draw", str(net), "--merge", "-o", str(dot)]) == 0
    assert "+ BatchNorm + Scale" in dot.read_text()
    assert re.findall(r"layer(\d) -> layer(\d)", dot.read_text()) == [
        ("0", "1"),
        ("1", "4"),
        ("1", "5"),
    ]
    assert "+" not in caffe.draw.to_dot(net)
