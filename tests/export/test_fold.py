"""Folding BatchNorm and its like into a caffemodel or an ONNX model, on synthetic weights."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import minicaffe
from minicaffe.cli import main
from minicaffe.errors import ExportError
from minicaffe.export import fold, to_onnx
from minicaffe.export.from_files import export_folded
from minicaffe.net.model import Model
from minicaffe.schema import read_net
from tests.export import nets

SHAPE = (4, 4, 4, 4)  # Every axis could be taken for the channels.
X = nets.noise(*SHAPE, seed=5)
C, D, P, N, S = "Convolution", "Deconvolution", "InnerProduct", "BatchNorm", "Scale"
SHARED = 'param { name: "w" }'


def layer(kind, bottoms, top, settings="", name=None):
    reads = " ".join(f'bottom: "{each}"' for each in bottoms.split())
    return (
        f'layer {{ name: "{name or kind + top}" type: "{kind}" {reads} top: "{top}" {settings} }}'
    )


def conv(top="a", more="", kind=C, outer="", name=None):
    settings = f"{outer} convolution_param {{ num_output: 4 kernel_size: 3 pad: 1 {more} }}"
    return layer(kind, "data", top, settings, name)


def product(more=""):
    return layer(P, "data", "a", f"inner_product_param {{ num_output: 4 {more} }}")


def norm(bottom="a", middle=None, top=None, more=""):
    middle = middle or bottom
    gain = layer(S, middle, top or middle, "scale_param { bias_term: true }")
    return layer(N, bottom, middle, more) + gain


BVLC = {
    "in place": (conv() + norm(), [C]),
    "no bias": (conv(more="bias_term: false") + norm("a", "b", "c"), [C]),
    "groups": (conv(more="group: 2") + norm(), [C]),
    "deconvolution": (conv(kind=D) + norm(), [D]),
    "grouped deconvolution": (conv(more="group: 2 bias_term: false", kind=D) + norm(), [D]),
    "inner product": (product("bias_term: false") + norm(), [P]),
    "transposed": (product("transpose: true") + norm(), [P]),
    "product on another axis": (product("axis: 3") + norm(), [P, S]),
    "its own axis": (product("axis: 3") + layer(S, "a", "a", "scale_param { axis: 3 }"), [P]),
    "shared": (conv(outer=SHARED) + norm() + conv("b", outer=SHARED), [C, C]),
    "shared twice": (conv(outer=SHARED) + norm() + conv("b", outer=SHARED) + norm("b"), [C, C]),
    "second reader": (conv() + norm("a", "b") + layer("ReLU", "a", "c"), [C, S, "ReLU"]),
    "reader between": (conv() + norm("a", "b", "c") + layer("ReLU", "b", "d"), [C, S, "ReLU"]),
    "batch statistics": (
        conv() + norm(more="batch_norm_param { use_global_stats: false }"),
        [C, N, S],
    ),
    "two bottoms": (conv() + layer(S, "a data", "b", "scale_param { axis: 0 }"), [C, S]),
    "rows": (conv() + layer(S, "a", "a", "scale_param { axis: 2 }"), [C, S]),
    "samples": (conv() + layer(S, "a", "a", "scale_param { axis: 0 }"), [C, S]),
    "scalar": (conv() + layer(S, "a", "a", "scale_param { num_axes: 0 }"), [C]),
    "bias and power": (
        conv()
        + layer("Bias", "a", "b")
        + layer("Power", "b", "c", "power_param { scale: -2 shift: 3 }"),
        [C],
    ),
    "square": (conv() + layer("Power", "a", "a", "power_param { power: 2 }"), [C, "Power"]),
    "no product": (norm("data", "a"), [S]),
    "after a ReLU": (conv() + layer("ReLU", "a", "a") + norm(), [C, "ReLU", S]),
}
FORKS = {
    "nvcaffe": (conv() + layer(N, "a", "b", "batch_norm_param { scale_bias: true }"), [C]),
    "nvcaffe15": (conv() + layer(N, "a", "b", 'dialect: "nvcaffe15"'), [C]),
    "segnet": (conv() + layer("BN", "a", "a", "bn_param { bn_mode: INFERENCE }"), [C]),
    "pspnet": (conv() + layer("BN", "a", "a", "bn_param { frozen: true }"), [C]),
    "pspnet alone": (layer("BN", "data", "a", "bn_param { frozen: true }"), [S]),
    "namesakes": (
        conv(more="bias_term: false", outer=SHARED, name="c")
        + norm()
        + conv("b", "bias_term: false", outer=SHARED, name="c"),
        [C, C],
    ),
}
CASES = BVLC | FORKS


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(layers):
    net = nets.build(SHAPE, layers)
    for each in net.layers:
        if each.type == "BN":
            each.blobs[-1].data = abs(each.blobs[-1].data) + 0.5
    Path("net.prototxt").write_text(nets.deploy_text(SHAPE, layers))
    net.save("net.caffemodel")
    return minicaffe.Net("net.prototxt", weights="net.caffemodel")


def export(*words):
    return main(["export", "net.prototxt", "-weights", "net.caffemodel", *words])


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=1e-5 * abs(values).max())


def check(net, types, blobs=()):
    assert export("-o", "out.caffemodel", *(f"--blobs={name}" for name in blobs)) == 0
    assert [spec.type for spec in read_net("out.prototxt").layer] == ["Input", *types]
    folded = minicaffe.Net("out.prototxt", weights="out.caffemodel")
    assert_same(folded.forward(blobs, data=X), net.forward(blobs, data=X))


@pytest.mark.parametrize("case", CASES)
def test_what_folds(case):
    check(saved(CASES[case][0]), CASES[case][1])


def test_real_caffe_runs_the_files(real_caffe):
    cases, expected = [*CASES], []
    for index, case in enumerate(cases):
        net = saved(CASES[case][0])
        export_folded(Model("net.prototxt", "net.caffemodel", labels="voc"), f"{index}.caffemodel")
        expected.append(net.forward(data=X))
    np.save("x.npy", X)
    script = f"""import caffe, numpy
for i in map(str, range({len(cases)})):
    net = caffe.Net(i + ".prototxt", i + ".caffemodel", caffe.TEST)
    numpy.savez(i, **net.forward(data=numpy.load("x.npy")))
"""
    done = subprocess.run([real_caffe, "-c", script], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-1000:]
    for index, outputs in enumerate(expected):
        assert_same(dict(np.load(f"{index}.npz")), outputs)


def test_a_blob_that_is_asked_for_stays():
    check(saved(conv() + norm("a", "b", "c")), [C, S], ["a", "c"])


@pytest.mark.parametrize("index", [(N, 2), (S, 0)])
def test_zero_factors(index):
    net = saved(conv() + norm())
    net.params[index[0] + "a"][index[1]].data[...] = 0
    net.save("net.caffemodel")
    check(net, [C])


def test_a_large_mean_is_not_merged_into_a_shift():
    net = saved(layer(N, "data", "a"))
    net.params[N + "a"][0].data[...] = 1e5
    net.save("net.caffemodel")
    check(net, [N])


def test_the_check_spares_a_wrong_fold(monkeypatch, capsys):
    def spoil(runs):
        runs[0].blobs[1] += 0.01

    monkeypatch.setattr(fold, "_store_once", spoil)
    check(saved(conv() + norm() + conv("b") + norm("b")), [C, N, S, C])
    assert "left unfolded" in capsys.readouterr().err


def test_the_check_refuses_a_wrong_net(monkeypatch):
    saved(conv("b") + conv() + norm())
    monkeypatch.setattr(fold, "settled", lambda blob: blob.read() + 1)
    with pytest.raises(ExportError, match='disagrees at layer "Convolutionb"'):
        export_folded(Model("net.prototxt", "net.caffemodel"), "out.caffemodel")
    assert not list(Path().glob("*out*"))


def test_layers_that_are_random_or_python_pass_the_check(tmp_path, monkeypatch):
    (tmp_path / "jitter.py").write_text("""import caffe, numpy
class Jitter(caffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)
    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data + numpy.random.rand()
""")
    monkeypatch.syspath_prepend(tmp_path)
    masks = layer("Dropout", "a", "a", "dropout_param { sample_weights_test: true }")
    python = layer("Python", "a", "b", 'python_param { module: "jitter" layer: "Jitter" }')
    saved(conv() + norm() + masks + python)
    folded = export_folded(Model("net.prototxt", "net.caffemodel"), "out.caffemodel")
    assert [spec.type for spec in folded.definition.layer] == ["Input", C, "Dropout", "Python"]


def test_no_input_or_other_file_is_overwritten(capsys):
    saved(conv() + norm())
    Path("net.caffemodel").rename("weights.caffemodel")
    Path("other.prototxt").write_text("mine")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    command = ["export", "net.prototxt", "-weights", "weights.caffemodel", "-o"]
    for name in ("net.caffemodel", "weights.caffemodel"):
        assert main([*command, name, "--overwrite"]) == 1
        assert "is the input" in capsys.readouterr().err
    assert main([*command, "other.caffemodel"]) == 1
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    assert main([*command, "other.caffemodel", "--overwrite"]) == 0


def test_a_training_net_keeps_its_preprocessing():
    saved(conv() + norm())
    source = """layer { name: "data" type: "Data" top: "data" top: "label"
        transform_param { scale: 0.5 mirror: true } data_param { source: "gone" batch_size: 2 } }"""
    Path("net.prototxt").write_text(
        source + conv() + norm() + layer("SoftmaxWithLoss", "a label", "loss")
    )
    assert export("-o", "out.caffemodel", "--shape", "1,4,4,4") == 0
    first, second = read_net("out.prototxt").layer
    assert (first.type, first.transform_param.scale, second.type) == ("Input", 0.5, C)


@pytest.mark.parametrize("case", [name for name, (_, types) in CASES.items() if len(types) == 1])
def test_onnx_is_folded(case):
    pytest.importorskip("onnxruntime")
    layers, [kind] = CASES[case]
    net = saved(layers)
    model = to_onnx(net)
    operators = [node.op_type for node in model.graph.node]
    assert operators.count("BatchNormalization") == (kind == S)
    assert {"Mul", "Add", "Sub"}.isdisjoint(operators)
    assert_same(nets.run_onnx(model)(data=X), net.forward(data=X))
