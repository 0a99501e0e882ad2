"""`predict` and `extract`, on synthetic pictures and arrays."""

import json

import h5py
import numpy as np
import pytest
from PIL import Image

import minicaffe
from minicaffe.cli import main
from minicaffe.data.resize import resize
from minicaffe.schema import array_to_blob
from tests.export import nets
from tests.export.nets import CLASSIFIER, noise

SHAPE = (2, 3, 10, 10)
PIXELS = np.random.default_rng(0).integers(0, 256, (5, 14, 14, 3), np.uint8)  # BGR
NAMES = [f"images/é {index}.png" for index in range(5)]
MEAN = 100 + 20 * noise(3, 14, 14)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "images").mkdir()
    for name, pixels in zip(NAMES, PIXELS, strict=True):
        Image.fromarray(pixels[..., ::-1]).save(name)
    (tmp_path / "list.txt").write_text("".join(f"{n} {i}\n" for i, n in enumerate(NAMES)), "utf-8")
    (tmp_path / "mean.binaryproto").write_bytes(array_to_blob(MEAN[None]).SerializeToString())
    return tmp_path


@pytest.fixture
def classifier(folder):
    return nets.save(folder, SHAPE, CLASSIFIER)


def planes(side):
    return np.stack([resize(image, side, side) for image in PIXELS]).transpose(0, 3, 1, 2)


def smooth_planes():
    images = [Image.fromarray(image).resize((10, 10), Image.BILINEAR) for image in PIXELS]
    return np.stack(images).transpose(0, 3, 1, 2)


def extracted(*words):
    assert main(["extract", *words, "-o", "out.h5", "--overwrite"]) == 0
    with h5py.File("out.h5") as file:
        return {name: array[()] for name, array in file.items()}


def predicted(capsys, *words):
    assert main(["predict", *words, "--json"]) == 0
    return [entry["results"] for entry in json.loads(capsys.readouterr().out)]


def column(results, key):
    return [[entry[key] for entry in found] for found in results]


def channels(*values):
    return np.reshape(values, (3, 1, 1))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", lambda: planes(10)),
        ("--mean 1,2,3 --scale 0.5", lambda: (planes(10) - channels(1, 2, 3)) / 2),
        ("--channels RGB --std 1,2,4", lambda: planes(10)[:, ::-1] / channels(1, 2, 4)),
        ("--resize 12", lambda: planes(12)[..., 1:11, 1:11]),
        ("--antialias", smooth_planes),
        ("--size own", lambda: planes(14)),
        ("--size 7x7 --batch-size 3", lambda: planes(7)),
        ("--mean mean.binaryproto", lambda: (planes(14) - MEAN)[..., 2:12, 2:12]),
        ("--mean mean.binaryproto --size 7", lambda: planes(7) - channels(*MEAN.mean((1, 2)))),
    ],
)
def test_preprocessing(folder, flags, expected):
    _, (model, *_) = nets.save(folder, SHAPE, CLASSIFIER)
    found = extracted(model, "--blobs", "data", *flags.split(), "images")
    np.testing.assert_allclose(found["data"], expected(), atol=1e-4)


def test_extract_from_a_list(classifier):
    net, model = classifier
    found = extracted(*model, "--blobs", "conv1,fc7", "list.txt")
    expected = net.forward(["conv1", "fc7"], data=planes(10))
    for name in ("conv1", "fc7"):
        np.testing.assert_allclose(found[name], expected[name], atol=1e-3)
    assert found["label"].tolist() == [0, 1, 2, 3, 4]
    assert [name.decode() for name in found["file"]] == NAMES


@pytest.mark.parametrize("words", [[], ["-phase", "TRAIN"], ["--batch-size", "4"], ["list.txt"]])
def test_extract_follows_the_data_layer_and_takes_each_record_once(folder, classifier, words):
    net, (_, *weights) = classifier
    source = """layer { name: "data" type: "ImageData" top: "data" top: "label"
        transform_param { crop_size: 10 mirror: true mean_value: 9 scale: 0.01 }
        image_data_param { source: "list.txt" batch_size: 2 shuffle: true rand_skip: 4
                           new_height: 12 new_width: 12 } }"""
    (folder / "train.prototxt").write_text(source + nets.BODY + nets.HEAD + nets.JUDGES)
    found = extracted("train.prototxt", *weights, "--blobs", "fc7", *words)
    expected = net.forward(["fc7"], data=(planes(12)[..., 1:11, 1:11] - 9.0) * 0.01)["fc7"]
    np.testing.assert_allclose(found["fc7"], expected, atol=1e-5)
    assert found["label"].tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("source", ["rows.npz", "rows.txt"])
def test_extract_from_arrays(folder, classifier, source):
    net, model = classifier
    x, labels = noise(5, 3, 10, 10), noise(5, 20)
    np.savez("rows.npz", data=x.reshape(5, -1), label=labels)
    (folder / "rows.txt").write_text("rows.npz\n")
    found = extracted(*model, "--blobs", "prob", "--data", source)
    np.testing.assert_allclose(found["prob"], net.forward(data=x)["prob"], atol=1e-6)
    np.testing.assert_array_equal(found["label"], labels)


def test_extract_from_a_database(folder):
    assert main(["convert", "images", "list.txt", "db"]) == 0
    source = 'type: "Data" top: "data" top: "label" data_param { source: "db" batch_size: 3 }'
    (folder / "net.prototxt").write_text(f"layer {{ {source} }}")
    found = extracted("net.prototxt", "--blobs", "data,label")
    np.testing.assert_array_equal(found["data"], planes(14))
    assert found["label"].tolist() == [0, 1, 2, 3, 4]


def test_a_batch_that_the_definition_spells_out(folder):
    layer = """layer { type: "Reshape" bottom: "data" top: "y"
                       reshape_param { shape { dim: [2, -1] } } }"""
    _, (model, *_) = nets.save(folder, SHAPE, layer)
    found = extracted(model, "--blobs", "y", "images")["y"]
    np.testing.assert_array_equal(found, planes(10).reshape(5, -1))


def test_extract_keeps_an_earlier_file(folder, classifier, capsys):
    command = ["extract", *classifier[1], "--blobs", "fc7", "list.txt", "-o", "out.h5"]
    (folder / "out.h5").write_text("earlier")
    assert main(command) == 1
    assert "--overwrite" in capsys.readouterr().err
    (folder / NAMES[4]).write_text("not a picture")
    assert main([*command, "--overwrite"]) == 1
    assert "line 5" in capsys.readouterr().err
    assert [path.read_text() for path in folder.glob("*out.h5*")] == ["earlier"]


def test_top_classes(folder, classifier, capsys):
    net, model = classifier
    prob = net.forward(data=planes(10) / 100)["prob"]
    (folder / "labels.txt").write_bytes(
        "\ufeff".encode() + b"\r\n".join(b"c%d" % i for i in range(10))
    )
    words = [*model, NAMES[0], "--std", "100", "--labels", "labels.txt", *NAMES[1:]]
    results = predicted(capsys, *words)
    assert column(results, "label") == [[f"c{i}" for i in row[:5]] for row in (-prob).argsort()]
    np.testing.assert_allclose(column(results, "score"), -np.sort(-prob)[:, :5], atol=1e-6)
    assert main(["predict", "-model", *words, "--top", "1"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].split() == [*NAMES[0].split(), f"c{prob[0].argmax()}", f"{prob[0].max():.4f}"]
    assert len(lines) == 6


def test_one_array_without_a_batch_axis(classifier, capsys):
    net, model = classifier
    np.save("x.npy", x := noise(3, 10, 10))
    expected = net.forward(data=x[None])["prob"].argmax()
    assert column(predicted(capsys, *model, "x.npy", "--top=1"), "class") == [[expected]]


def test_a_second_net_with_a_multi_label_loss(folder, classifier, capsys):
    net, model = classifier
    layer = """layer { name: "svm" type: "InnerProduct" bottom: "fc7" top: "svm"
                       inner_product_param { num_output: 20 } }"""
    head = nets.build((1, 6), layer.replace('"fc7"', '"data"'))
    head.save("head.caffemodel")
    source = 'layer { type: "HDF5Data" top: "fc7" top: "label" }'
    loss = 'layer { type: "HingeLossMultiLabel" bottom: "svm" bottom: "label" top: "loss" }'
    (folder / "head.prototxt").write_text(source + layer + loss)
    words = [*model, "--then", "head.prototxt", "-weights", "head.caffemodel", "--labels", "voc"]
    results = predicted(capsys, *words, "images")
    scores = head.forward(data=net.forward(["fc7"], data=planes(10))["fc7"])["svm"]
    assert list(map(sorted, column(results, "class"))) == [list(*(s > 0).nonzero()) for s in scores]


def test_boxes_are_in_the_pictures_pixels(folder, capsys):
    net, model = nets.save(folder, (2, 3, 16, 16), nets.DETECTOR)
    results = predicted(capsys, *model, "--mean", "128", "--std", "64", "images")
    rows = net.forward(data=(planes(16) - 128.0) / 64)["boxes"][0, 0]
    rows = rows[rows[:, 2] > 0.5]
    assert len(rows) > 5
    for index, boxes in enumerate(column(results, "box")):
        own = rows[rows[:, 0] == index]
        np.testing.assert_allclose(boxes, own[(-own[:, 2]).argsort(), 3:] * 14, atol=1e-3)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("predict MODEL images", "need trained weights"),
        ("extract MODEL images --blobs fc7 -o out.h5", "need trained weights"),
        ("predict MODEL WEIGHTS", "name the images"),
        ("predict MODEL WEIGHTS gone.jpg", "gone.jpg"),
        ("predict MODEL WEIGHTS images --labels voc", "names 20 classes, and the net has 10"),
        ("predict MODEL WEIGHTS images --mean 1,2", "mean has 2 values"),
        ("predict MODEL WEIGHTS images --std 0", "--std"),
        ("predict MODEL WEIGHTS images --resize 5", "cannot crop"),
        ("predict MODEL WEIGHTS images --blob conv1", "not a score for each class"),
        ("predict MODEL WEIGHTS nan.npy", "NaN or infinite"),
        ("extract MODEL WEIGHTS images --blobs cnv1 -o out.h5", 'did you mean "conv1"'),
        ("extract MODEL WEIGHTS --blobs fc7 -o out.h5", "--data FILE"),
        ("extract MODEL WEIGHTS images list.txt --blobs fc7 -o out.h5", "have labels"),
    ],
)
def test_mistakes(folder, classifier, capsys, words, message):
    words = words.replace("MODEL", "deploy.prototxt").replace(
        "WEIGHTS", "-weights=deploy.caffemodel"
    )
    np.save("nan.npy", np.full(SHAPE, np.nan))
    assert main(words.split()) == 1
    assert message in capsys.readouterr().err
    assert not list(folder.glob("*out.h5*"))


def test_predict_from_python(folder, classifier):
    net, (model, _, weights) = classifier
    prob = net.forward(data=(planes(10) - channels(1, 2, 3)) / 100)["prob"]
    options = {"weights": weights, "labels": list("abcdefghij"), "top": 2}
    options["preprocessing"] = minicaffe.Preprocessing(mean=(1, 2, 3), std=100)
    text, seen = (folder / model).read_text(), []
    for source, inputs in [(model, "images"), (text, iter(NAMES)), (model, planes(10))]:
        found = minicaffe.predict(source, inputs, **options, progress=lambda *at: seen.append(at))
        assert [p.results[0].label for p in found] == ["abcdefghij"[i] for i in prob.argmax(1)]
        scores = [[result.score for result in p.results] for p in found]
        np.testing.assert_allclose(scores, -np.sort(-prob)[:, :2], atol=1e-6)
    assert seen == [(0, 5), (2, 5), (4, 5), (5, 5)] * 3
    [one] = minicaffe.predict(model, folder / NAMES[0], **options)
    assert (one.input, one.kind) == (str(folder / NAMES[0]), "classes")


def test_extract_from_python(classifier):
    net, (model, _, weights) = classifier
    found = minicaffe.extract(model, "list.txt", blobs="fc7", weights=[weights])
    expected = net.forward(["fc7"], data=planes(10))["fc7"]
    np.testing.assert_allclose(found.blobs["fc7"], expected, atol=1e-3)
    assert (found.labels["label"].tolist(), found.names) == ([0, 1, 2, 3, 4], NAMES)


@pytest.mark.parametrize("transform", ['mean_file: "mean.binaryproto"', "mean_value: [1, 2, 3]"])
def test_files_are_transformed_as_the_data_layer_does_it(transform):
    source = f"""layer {{ name: "in" type: "ImageData" top: "data" top: "label"
        transform_param {{ crop_size: 9 scale: 0.3 {transform} }}
        image_data_param {{ source: "list.txt" batch_size: 2 new_height: 14 new_width: 14 }} }}"""
    by_layer = minicaffe.extract(source, blobs="data").blobs["data"]
    by_files = minicaffe.extract(source, "images", blobs="data").blobs["data"]
    np.testing.assert_array_equal(by_files, by_layer)
    both = source.replace(transform, 'mean_file: "mean.binaryproto" mean_value: 1')
    with pytest.raises(minicaffe.MinicaffeError, match="both mean_file and mean_value"):
        minicaffe.extract(both, "images", blobs="data")


@pytest.mark.parametrize("mean", [MEAN, "mean.npy"])
def test_a_mean_image_as_an_array(classifier, mean):
    np.save("mean.npy", MEAN)
    options = minicaffe.Preprocessing(mean=mean)
    found = minicaffe.extract(classifier[1][0], "images", blobs="data", preprocessing=options)
    np.testing.assert_array_equal(found.blobs["data"], (planes(14) - MEAN)[..., 2:12, 2:12])


def test_a_layer_that_the_weights_need_not_hold_keeps_its_filler(folder, classifier):
    up = """layer { name: "up" type: "Deconvolution" bottom: "conv1" top: "up" param { lr_mult: 0 }
        convolution_param { num_output: 4 group: 4 kernel_size: 2 stride: 2 bias_term: false
                            weight_filler { type: "bilinear" } } }"""
    text = nets.deploy_text(SHAPE, nets.BODY + up)
    assert minicaffe.extract(text, "images", blobs="up", weights=classifier[1][2]).blobs["up"].any()


@pytest.mark.parametrize(
    ("inputs", "preprocessing", "message"),
    [
        ([], {}, "name the images"),
        (np.array(["cat.jpg"]), {}, "real numbers"),
        ("images", {"channels": "RBG"}, "bgr"),
        ("images", {"size": (3, 10, 10)}, "a height and a width"),
        ("images", {"mean": np.zeros((2, 3, 4, 4))}, "not one image"),
        ("images", {"scale": np.inf}, "finite"),
        (["images", "small.png"], {"size": "own"}, "one array holds one shape"),
    ],
)
def test_mistakes_in_python(classifier, inputs, preprocessing, message):
    Image.new("RGB", (12, 12)).save("small.png")
    options = minicaffe.Preprocessing(**preprocessing)
    with pytest.raises(minicaffe.MinicaffeError, match=message):
        minicaffe.extract(classifier[1][0], inputs, blobs="data", preprocessing=options)
