import numpy as np
import pytest

import minicaffe
from minicaffe.cli import main
from minicaffe.errors import ExportError
from minicaffe.layers.activation.relu import ReLU
from minicaffe.layers.vision.pooling import Pooling
from tests.export import nets
from tests.export.nets import BODY, CLASSIFIER, build, dims, noise, run_onnx

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
from minicaffe.export import to_onnx, write_onnx  # noqa: E402

SHAPE = (2, 3, 10, 12)


def test_a_classifier_has_a_free_batch():
    net = build(SHAPE, CLASSIFIER)
    model = to_onnx(net)
    assert dims(model.graph.input) == {"data": ["batch", 3, 10, 12]}
    assert dims(model.graph.output) == {"prob": ["batch", 10]}
    x = noise(5, 3, 10, 12)
    np.testing.assert_allclose(run_onnx(model)(data=x)["prob"], net.forward(data=x)["prob"], 1e-4)


def test_sizes_are_free_where_the_net_allows():
    net = build(SHAPE, CLASSIFIER)
    model = to_onnx(net, outputs=["pool1"])
    assert dims(model.graph.input) == {"data": ["batch", 3, "height", "width"]}
    assert dims(model.graph.output) == {"pool1": ["batch", 4, None, None]}
    assert dims(to_onnx(net, dynamic=False).graph.input) == {"data": list(SHAPE)}


def test_inputs_that_must_match_share_their_axes():
    net = minicaffe.Net("""
        layer { type: "Input" top: "a" top: "b" input_param { shape { dim: [1, 2, 3, 4] } } }
        layer { type: "Eltwise" bottom: "a" bottom: "b" top: "sum" }""")
    shape = ["batch", 2, "height", "width"]
    assert dims(to_onnx(net).graph.input) == {"a": shape, "b": shape}


def test_the_net_is_left_as_it_was():
    norm = """layer { name: "bn" type: "BatchNorm" bottom: "pool1" top: "bn"
                      batch_norm_param { use_global_stats: false } }"""
    net = build(SHAPE, BODY + norm)
    net.forward(data=noise(*SHAPE))
    blobs = [*net.blobs.values(), *net.params["conv1"], *net.params["bn"]]
    before = [blob.data.copy() for blob in blobs]
    to_onnx(net)
    net.freeze("onnxruntime").forward(data=noise(3, 3, 9, 9))
    for blob, array in zip(blobs, before, strict=True):
        np.testing.assert_array_equal(blob.data, array)


def test_an_input_changed_in_place():
    net = build(SHAPE, 'layer { type: "ReLU" bottom: "data" top: "data" }')
    x = noise(*SHAPE)
    np.testing.assert_array_equal(run_onnx(to_onnx(net))(data=x)["data_out"], x.clip(0))
    np.testing.assert_array_equal(net.freeze("onnxruntime").forward(data=x)["data"], x.clip(0))


def test_outputs_that_are_one_value():
    net = build(SHAPE, 'layer { type: "Split" bottom: "data" top: "a" top: "b" }')
    assert list(run_onnx(to_onnx(net))(data=noise(*SHAPE))) == ["a", "b"]


def test_batch_norm_and_scale_become_one_operator():
    layers = """layer { name: "same" type: "BatchNorm" bottom: "data" top: "y" }
                layer { name: "same" type: "Scale" bottom: "y" top: "y" }
                layer { name: "same" type: "Scale" bottom: "y" top: "y" }"""
    net, x = build(SHAPE, layers), noise(*SHAPE)
    model = to_onnx(net)
    assert [node.op_type for node in model.graph.node] == ["BatchNormalization"]
    np.testing.assert_allclose(run_onnx(model)(data=x)["y"], net.forward(data=x)["y"], atol=1e-5)


def test_shared_weights_are_stored_once():
    layer = """layer {{ type: "InnerProduct" bottom: "data" top: "{}" param {{ name: "w" }}
                        inner_product_param {{ num_output: 3 bias_term: false }} }}"""
    assert len(to_onnx(build((1, 4), layer.format("a") + layer.format("b"))).graph.initializer) == 1


@pytest.mark.parametrize("phase", [minicaffe.TRAIN, minicaffe.TEST])
def test_a_training_net_exports_its_inference_part(phase):
    source = """layer { name: "data" type: "MemoryData" top: "data" top: "label"
                        memory_data_param { batch_size: 2 channels: 3 height: 10 width: 12 } }"""
    model = to_onnx(nets.seeded(minicaffe.Net(source + BODY + nets.HEAD + nets.JUDGES, phase)))
    assert (list(dims(model.graph.input)), list(dims(model.graph.output))) == (["data"], ["fc8"])
    x = noise(*SHAPE)
    expected = build(SHAPE, CLASSIFIER).forward(["fc8"], data=x)["fc8"]
    np.testing.assert_allclose(run_onnx(model)(data=x)["fc8"], expected, atol=1e-5)


def test_dropout_that_samples_in_test_goes_on_sampling():
    layer = """layer { type: "Dropout" bottom: "data" top: "y"
                       dropout_param { dropout_ratio: 0.75 sample_weights_test: true } }"""
    y = run_onnx(to_onnx(build((1, 9999), layer)))(data=np.ones((9, 9999), "f"))["y"]
    assert set(y.flat) == {0, 4}
    assert abs(y.mean() - 1) < 0.05  # 8 standard deviations


def test_a_wrong_mapping_is_named_and_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(ReLU, "to_onnx", lambda self, graph, x, *_: [graph.node("Abs", *x)])
    with pytest.raises(ExportError, match='first at blob "conv1" of layer "relu1"'):
        write_onnx(build(SHAPE, CLASSIFIER), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_mapping_that_holds_at_one_size_must_say_so(monkeypatch):
    def to_constant_shape(self, graph, inputs, bottom, top):
        if honest:
            graph.fix_size()
        return [graph.reshape(original(self, graph, inputs, bottom, top)[0], -1, top[0].shape[1:])]

    original, honest = Pooling.to_onnx, False
    monkeypatch.setattr(Pooling, "to_onnx", to_constant_shape)
    with pytest.raises(ExportError):
        to_onnx(build(SHAPE, BODY))
    honest = True
    assert dims(to_onnx(build(SHAPE, BODY)).graph.input) == {"data": ["batch", *SHAPE[1:]]}


@pytest.mark.parametrize(("error", "passes"), [(1e-6, True), (1e-2, False)])
def test_only_rounding_may_flip_a_decision(monkeypatch, error, passes):
    monkeypatch.setattr(ReLU, "to_onnx", lambda _, graph, x, *__: [graph.node("Add", *x, error)])
    layers = """layer { type: "ReLU" bottom: "data" top: "y" }
                layer { type: "Threshold" bottom: "y" top: "z" threshold_param { threshold: 1 } }"""
    net, inputs = build((1, 4), layers), {"data": np.ones((1, 4), "f")}
    if passes:
        assert run_onnx(to_onnx(net, inputs))(**inputs)["z"].all()
        assert not net.forward(**inputs)["z"].any()
    else:
        with pytest.raises(ExportError, match='blob "y"'):
            to_onnx(net, inputs)


def test_detections():
    net, x = build((1, 3, 16, 16), nets.DETECTOR), noise(3, 3, 20, 28)
    model = to_onnx(net)
    assert dims(model.graph.output) == {"boxes": [1, 1, None, 7]}
    found, expected = run_onnx(model)(data=x)["boxes"], net.forward(data=x)["boxes"]
    assert set(expected[0, 0, :, 0]) == {0, 1, 2}
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_command(tmp_path, capsys):
    _, model = nets.save(tmp_path, SHAPE, CLASSIFIER)
    path = tmp_path / "new" / "model.onnx"
    assert main(["export", *model, "-o", str(path)]) == 0
    assert "batch x 3 x 10 x 12" in capsys.readouterr().out
    first = path.read_bytes()
    again = ["export", *model, "-o", str(path), "--blobs=pool1", "--shape=1,3,9,9", "--static"]
    assert main(again) == 1
    assert "--overwrite" in capsys.readouterr().err and path.read_bytes() == first
    assert main([*again, "--overwrite"]) == 0
    assert dims(onnx.load(path).graph.output) == {"pool1": [1, 4, 3, 3]}


def test_the_command_needs_no_data_set(tmp_path, capsys):
    _, (_, *weights) = nets.save(tmp_path, SHAPE, CLASSIFIER)
    source = """layer { name: "data" type: "Data" top: "data" top: "label"
        transform_param { scale: 0.5 } data_param { source: "gone" batch_size: 4 } }"""
    (tmp_path / "train.prototxt").write_text(source + BODY + nets.HEAD + nets.JUDGES)
    command = ["export", str(tmp_path / "train.prototxt"), *weights, "-o", str(tmp_path / "m.onnx")]
    assert main(command) == 1
    assert "--shape data=" in capsys.readouterr().err
    assert main([*command, "--shape", "1x3x10x12"]) == 0
    assert "transform_param (scale)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (CLASSIFIER, "need trained weights"),
        ('layer { name: "py" type: "Python" bottom: "data" top: "y" }', '"py" (Python)'),
    ],
)
def test_the_command_refuses(tmp_path, capsys, layers, message):
    (tmp_path / "net.prototxt").write_text(nets.deploy_text(SHAPE, layers))
    assert main(["export", str(tmp_path / "net.prototxt"), "-o", str(tmp_path / "m.onnx")]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "m.onnx").exists()
