"""`export --int8`, on synthetic weights and samples."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from minicaffe.cli import main
from minicaffe.errors import DataError
from minicaffe.export.int8 import balanced
from minicaffe.inference.agreement import Comparison
from minicaffe.inference.kinds import Output
from minicaffe.inference.quantise import quantise
from minicaffe.net.model import Model
from minicaffe.schema import pb
from tests.export import nets
from tests.export.nets import BODY, CLASSIFIER, DETECTOR, HEAD, noise

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

SHAPE = (2, 3, 12, 12)
X = 5 * noise(40, 3, 12, 12) + 10 * noise(40, 3, 1, 1, seed=1)
MODEL = Model("deploy.prototxt", "deploy.caffemodel")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_figure_is_that_of_the_file_on_held_out_samples(folder):
    net, _ = nets.save(folder, SHAPE, BODY + HEAD)
    result = quantise(MODEL, np.concatenate([X, X[:9]]), "out.onnx")
    held, used = ([int(n[6:-1]) for n in names] for names in (result.held_out, result.calibrated))
    assert sorted(held + used) == list(range(40)) and len(held) == 20
    found = nets.run_onnx(onnx.load("out.onnx"))(data=X[held])["fc8"]
    expected = net.forward(data=X[held])["fc8"]
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected - expected.mean(0))
    shares = {each.measure: each.share for each in result.agreements}
    top = np.mean(found.argmax(1) == expected.argmax(1))
    assert shares == pytest.approx({"values": 1 - error, "top class": top}, abs=1e-4)
    assert 0 < error < 0.1
    assert result.int8.bytes == Path("out.onnx").stat().st_size


def test_pairs_of_products_fit_in_16_bits(folder):
    nets.save(folder, SHAPE, CLASSIFIER)
    tensors = quantise(MODEL, X, "out.onnx").model.graph.initializer
    weights = [x for x in map(onnx.numpy_helper.to_array, tensors) if x.dtype == np.int8]
    assert 2**14 < 2 * 255 * max(int(abs(x).max()) for x in weights) < 2**15


def test_a_kernels_rounding_errors_cancel():
    weights = noise(5, 4, 3, 3)
    errors = (balanced(weights) - weights) * 64 / abs(weights).max((1, 2, 3), keepdims=True)
    assert 0.4 < abs(errors).max() < 1 and abs(errors.sum((2, 3))).max() <= 0.501
    assert not balanced(0 * weights).any()


@pytest.mark.parametrize(
    ("layers", "measure", "dynamic"),
    [(CLASSIFIER, "top class", False), (DETECTOR, "boxes", True), (BODY, "values", True)],
)
def test_each_kind_of_output_has_its_measure(folder, layers, measure, dynamic):
    nets.save(folder, SHAPE, layers)
    first = quantise(MODEL, X / 4, "out.onnx", dynamic=dynamic).agreements[0]
    assert first.measure == measure and first.share > 0.85


def test_pictures_from_the_command_line(folder, capsys):
    _, model = nets.save(folder, SHAPE, CLASSIFIER)
    (folder / "photos").mkdir()
    for index, planes in enumerate(X):
        pixels = (128 + 4 * planes).clip(0, 255).astype(np.uint8).transpose(1, 2, 0)
        Image.fromarray(pixels).save(f"photos/{index}.png")
    command = ["export", *model, "--data", "photos", "--mean", "128", "--std", "4", "-o", "m.onnx"]
    assert main(command) == 1
    assert "add --int8" in capsys.readouterr().err
    assert main([*command, "--int8"]) == 0
    said = capsys.readouterr().out
    assert all(words in said for words in ("size", "ms", "on 20 others", "top class"))
    assert main([*command, "--int8"]) == 1
    assert "--overwrite" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("samples", "message"),
    [([], "add --data"), (X[:9], "found 9"), (X[[0, 1] * 9], "found 2"), (X * np.inf, "infinite")],
)
def test_unfit_samples(folder, samples, message):
    nets.save(folder, SHAPE, CLASSIFIER)
    with pytest.raises(DataError, match=message):
        quantise(MODEL, samples, "out.onnx")


def test_a_ruined_model_is_not_written(folder, capsys):
    """One input dwarfs those that count, which then round to 0."""
    product = 'layer { name: "y" type: "InnerProduct" bottom: "data" top: "y" '
    net, model = nets.save(folder, (1, 4), product + "inner_product_param { num_output: 1 } }")
    net.params["y"][0].data[:, 0] = 0
    net.save("deploy.caffemodel")
    np.save("x.npy", noise(30, 4) * [1e5, 1, 1, 1])
    command = ["export", *model, "--int8", "--data", "x.npy", "-o", "m.onnx"]
    assert main(command) == 1
    assert not Path("m.onnx").exists()
    advice = capsys.readouterr().err.split()[-2:]
    assert advice[0] == "--min-agreement" and main([*command, *advice]) == 0


def test_a_first_layer_that_int8_ruins_stays_float(folder):
    net, _ = nets.save(folder, SHAPE, BODY + HEAD)
    net.params["conv1"][0].data[:, 0] = 0
    net.save("deploy.caffemodel")
    result = quantise(MODEL, X * np.array([1e4, 1, 1])[:, None, None], "out.onnx")
    assert result.left_float == 1 and result.agreements[0].share > 0.9


def judged(kind, expected, found):
    expected, found = np.array(expected, np.float32), np.array(found, np.float32)
    comparison = Comparison(Output("y", expected.shape, pb.LayerParameter(type=kind), []), False)
    comparison.add(expected, found)
    return comparison.agreements()[0][1:3]


def test_what_all_samples_share_does_not_count():
    assert judged("InnerProduct", [[1000], [1002]], [[1001], [1001]]) == ("values", 0)
    mask = np.zeros((1, 2, 10, 10))
    mask[0, 1, 0, :4] = 1
    assert judged("Softmax", mask, mask * (np.arange(10) < 1)) == ("top class", 0.25)
    assert judged("Sigmoid", [[1, 1, *[0] * 9]], [[1, *[0] * 10]]) == ("labels", 0.5)


def test_boxes_match_in_any_order():
    a, b, other = [0, 1, 0.9, 0, 0, 1, 1], [0, 1, 0.8, 2, 2, 3, 3], [0, 2, 0.8, 2, 2, 3, 3]
    assert judged("DetectionOutput", [[[a, b]]], [[[b, a]]]) == ("boxes", 1)
    assert judged("DetectionOutput", [[[a, b]]], [[[a, other]]]) == ("boxes", 0.5)
    assert judged("DetectionOutput", [[[a]]], [[[[0, *[-1] * 6]]]]) == ("boxes", 0)
