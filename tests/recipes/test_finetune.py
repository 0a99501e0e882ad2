"""`finetune`, on small synthetic pictures whose classes differ in colour."""

import json
import logging
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import minicaffe
from minicaffe import Preprocessing
from minicaffe.cli import main
from minicaffe.errors import MinicaffeError
from minicaffe.layers.data.image_data import ImageData
from minicaffe.recipes import feature_cache
from minicaffe.schema import read_net, read_solver, read_weights
from tests.export import nets

SHAPE = (1, 3, 12, 12)
CLASSES = ["blue sky", "green", "red"]
PLAIN = Preprocessing(mean=128)
TORCH_LIKE = Preprocessing(mean=[120, 110, 100], std=[40, 60, 80], channels="rgb", resize=14)
NORM = """
layer { name: "bn" type: "BatchNorm" bottom: "data" top: "data" }
layer { name: "scale" type: "Scale" bottom: "data" top: "data" scale_param { bias_term: true } }
"""
CONVOLUTIONAL = """
layer { name: "conv10" type: "Convolution" bottom: "pool1" top: "conv10"
        convolution_param { num_output: 10 kernel_size: 1 } }
layer { name: "relu10" type: "ReLU" bottom: "conv10" top: "conv10" }
"""
POOL = """layer { name: "pool10" type: "Pooling" bottom: "conv10" top: "pool10"
        pooling_param { pool: AVE global_pooling: true } }"""
SIDE_LOSS = """
layer { name: "side" type: "InnerProduct" bottom: "pool1" top: "side"
        inner_product_param { num_output: 10 } }
layer { name: "side_loss" type: "SoftmaxWithLoss" bottom: "side" bottom: "label" top: "side_loss"
        loss_weight: 0.3 }
"""
V1 = """input: "data" input_dim: 1 input_dim: 3 input_dim: 12 input_dim: 12
layers { name: "conv1" type: CONVOLUTION bottom: "data" top: "conv1" blobs_lr: 1 blobs_lr: 2
         convolution_param { num_output: 4 kernel_size: 3 } }
layers { name: "fc" type: INNER_PRODUCT bottom: "conv1" top: "fc"
         inner_product_param { num_output: 3 } }
"""


def write_photos(folder, each=10, seed=0, names=CLASSES):
    rng = np.random.default_rng(seed)
    for channel, name in zip((2, 1, 0), names, strict=True):
        (folder / name).mkdir(parents=True)
        for index in range(each):
            pixels = rng.integers(0, 140, (16, 18, 3), np.uint8)
            pixels[..., channel] += 110
            Image.fromarray(pixels).save(folder / name / f"{index}.png")


def write_net(text):
    Path("net.prototxt").write_text(text)
    nets.seeded(minicaffe.Net(text)).save("net.caffemodel")


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_photos(tmp_path / "photos")
    write_net(nets.deploy_text(SHAPE, nets.CLASSIFIER))


def run(output="run", data="photos", **options):
    options = {"weights": "net.caffemodel", "preprocessing": PLAIN, **options}
    return minicaffe.finetune("net.prototxt", data, output, **options)


def command(words=""):
    start = "finetune net.prototxt -weights net.caffemodel --mean 128 photos -o run"
    return main(shlex.split(f"{start} {words}"))


def weights_of(path):
    return {
        layer.name: [b.data for b in layer.blobs] for layer in read_weights(path) if layer.blobs
    }


def assert_same_weights(first, second):
    first, second = weights_of(first), weights_of(second)
    assert first.keys() == second.keys()
    for name, blobs in first.items():
        for ours, theirs in zip(blobs, second[name], strict=True):
            np.testing.assert_array_equal(ours, theirs)


def listed(path):
    return [line.rsplit(" ", 1) for line in Path(path).read_text().splitlines()]


def probabilities(folder, paths):
    found = minicaffe.predict(folder, paths)
    return np.array([[r.score for r in sorted(p.results, key=lambda r: r.index)] for p in found])


@pytest.mark.parametrize("scale", [1 / 256, 1, 100])
def test_it_learns_whatever_the_size_of_the_features(scale):
    done = run(preprocessing=Preprocessing(mean=128, scale=scale))
    assert done.evaluation.figure.value == 1
    assert Path("run/labels.txt").read_text().splitlines() == CLASSES
    train, held = listed("run/train.txt"), listed("run/val.txt")
    assert [label for _, label in held] == list("001122")
    assert len({name for name, _ in train + held}) == len(train + held) == 30
    assert "mirror" not in Path("run/train_val.prototxt").read_text()


@pytest.mark.parametrize(
    ("text", "head"),
    [
        (nets.deploy_text(SHAPE, nets.BODY + CONVOLUTIONAL + POOL), "conv10"),
        (nets.deploy_text(SHAPE, NORM + nets.BODY + nets.HEAD), "fc8"),
        (V1, "fc"),
    ],
    ids=["convolutional", "BatchNorm", "V1"],
)
def test_kinds_of_net(text, head):
    write_net(text)
    assert run().evaluation.figure.value == 1
    old, new = weights_of("net.caffemodel"), weights_of("run/best.caffemodel")
    assert new.keys() ^ old.keys() == {head, f"{head}_new"}
    for name in old.keys() - {head}:
        assert np.array_equal(old[name][0], new[name][0]) == (name == "bn")
    assert minicaffe.predict("run", "photos/red/0.png")[0].results[0].label == "red"


def test_a_training_net_with_a_side_loss_and_without_its_data():
    data = """layer { name: "data" type: "Data" top: "data" top: "label"
        transform_param { crop_size: 12 mean_value: 128 }
        data_param { source: "gone" batch_size: 2 }}"""
    Path("net.prototxt").write_text(data + nets.BODY + nets.HEAD + nets.JUDGES + SIDE_LOSS)
    assert run(preprocessing=None).evaluation.figure.value == 1
    assert list(weights_of("run/best.caffemodel")) == ["conv1", "fc7", "fc8_new"]
    assert read_net("run/deploy.prototxt").layer[0].transform_param.mean_value == [128]


@pytest.mark.parametrize("front", ["", NORM], ids=["folded", "own layer"])
@pytest.mark.parametrize("antialias", [False, True])
def test_the_new_net_sees_what_the_old_one_did(front, antialias):
    write_net(nets.deploy_text(SHAPE, front + nets.CLASSIFIER))
    mean = np.random.default_rng(0).uniform(50, 150, (3, 14, 14))
    steps = Preprocessing(mean=mean, std=[40, 60, 80], channels="rgb", antialias=antialias)
    done = run(preprocessing=steps, head_only=True, epochs=2)
    assert ("channels" in weights_of("run/best.caffemodel")) == bool(front)
    old = minicaffe.extract(
        "net.prototxt", "photos/red", blobs=["fc7"], weights="net.caffemodel", preprocessing=steps
    )
    new = minicaffe.extract("run", "photos/red", blobs=["fc7"])
    np.testing.assert_allclose(new.blobs["fc7"], old.blobs["fc7"], atol=1e-5)
    paths, labels = zip(*listed("run/val.txt"), strict=True)
    chances = probabilities("run", paths)[range(6), list(map(int, labels))]
    assert -np.log(chances).mean() == pytest.approx(done.evaluation.loss, abs=1e-5)


@pytest.mark.parametrize("frozen", [{"freeze": "conv1"}, {"head_only": True}], ids=str)
def test_cached_features_give_the_plain_runs_weights(frozen, monkeypatch):
    batches, batch = [], ImageData.batch
    monkeypatch.setattr(ImageData, "batch", lambda self: batches.append(1) or batch(self))
    cached = run("cached", preprocessing=TORCH_LIKE, epochs=4, **frozen)
    assert (cached.cached, len(batches)) == (True, 3 + 1)
    monkeypatch.setattr(feature_cache, "memory_limit", lambda: 0)
    plain = run("plain", preprocessing=TORCH_LIKE, epochs=4, **frozen)
    assert (plain.cached, len(batches)) == (False, 4 + 4 * (3 + 1))
    assert_same_weights("cached/best.caffemodel", "plain/best.caffemodel")
    start, best = (weights_of(f"cached/{name}.caffemodel") for name in ("start", "best"))
    assert np.array_equal(start["conv1"][0], best["conv1"][0])
    assert np.array_equal(start["fc7"][0], best["fc7"][0]) == ("head_only" in frozen)


def test_mirrored_pictures_are_not_cached():
    assert not run(head_only=True, mirror=True, epochs=1).cached
    assert [s.transform_param.mirror for s in read_net("run/train_val.prototxt").layer[:2]] == [
        1,
        0,
    ]


def test_a_moved_folder_serves_every_command_though_another_run_takes_its_place():
    write_photos(Path("unseen"), 3, seed=1)
    mean = np.random.default_rng(0).uniform(50, 150, (3, 12, 12))
    done = run(preprocessing=Preprocessing(mean=mean), test_data="unseen", epochs=3)
    shutil.move("run", "moved")
    run(data="unseen", preprocessing=Preprocessing(mean=mean * 0, channels="rgb"), epochs=1)
    assert minicaffe.evaluate("moved", "unseen").as_json() == done.evaluation.as_json()
    paths, labels = zip(*listed("moved/test.txt"), strict=True)
    chances = probabilities("moved", paths)
    loss = -np.log(chances[range(9), list(map(int, labels))]).mean()
    assert loss == pytest.approx(done.evaluation.loss, abs=1e-5)
    again = minicaffe.train("moved", assignments=["snapshot=3"])
    assert again.evaluation.class_names == CLASSES
    assert_same_weights(f"moved/snapshot_iter_{done.iteration}.caffemodel", "moved/best.caffemodel")

    runtime = pytest.importorskip("onnxruntime")
    assert main(["export", "moved"]) == 0
    pixels = minicaffe.extract("moved", paths, blobs=["data"]).blobs["data"]
    exported = runtime.InferenceSession("moved/best.onnx").run(None, {"data": pixels})[0]
    np.testing.assert_allclose(exported, chances, atol=1e-5)


@pytest.mark.parametrize("names", [["1", "2", "3"], ["grade 0", "grade 1", "grade 2"]], ids=str)
def test_classes_that_are_named_by_numbers(names):
    write_photos(Path("numbered"), names=names)
    done = run(data="numbered", epochs=2)
    assert minicaffe.evaluate("run").as_json()["classes"] == done.as_json()["classes"]
    assert minicaffe.evaluate("run", "numbered").confusion.labelled.tolist() == [10, 10, 10]
    assert run("again", "run/train.txt", labels=CLASSES, epochs=1).evaluation.class_names == CLASSES


IN_CAFFE = """
import caffe, json
solver = caffe.get_solver("run/solver.prototxt")
solver.net.copy_from("run/start.caffemodel")
solver.solve()
test = solver.test_nets[0]
accuracy = float(test.forward()["accuracy"])
net = caffe.Net("run/deploy.prototxt", "run/best.caffemodel", caffe.TEST)
rows = [net.forward(data=image[None])["prob"][0].tolist() for image in test.blobs["data"].data]
print(json.dumps([accuracy, rows]))
"""


@pytest.mark.parametrize("front", ["", NORM], ids=["folded", "own layer"])
def test_real_caffe_trains_and_runs_the_folder(real_caffe, front):
    write_net(nets.deploy_text(SHAPE, front + nets.CLASSIFIER))
    done = run(preprocessing=TORCH_LIKE, freeze="bn" if front else None)
    accuracy, rows = json.loads(subprocess.check_output([real_caffe, "-c", IN_CAFFE]))
    assert accuracy == done.evaluation.figure.value == 1
    paths = [name for name, _ in listed("run/val.txt")]
    np.testing.assert_allclose(rows, probabilities("run", paths), atol=1e-5)


def test_the_command_says_which_pictures_it_scored(capsys):
    assert command("--epochs 2 --batch-size 4 --set weight_decay=0.5") == 0
    assert "of 6 held-out labels, which also chose the weights" in capsys.readouterr().out
    solver = read_solver("run/solver.prototxt")
    assert (solver.max_iter, solver.weight_decay) == (12, 0.5)
    assert "Iteration 12, Testing net" in Path("run/finetune.log").read_text()
    assert command() == 1
    assert "--overwrite" in capsys.readouterr().err
    write_photos(Path("unseen"), 3, seed=1)
    assert command("--epochs 2 --overwrite --test-data unseen --json") == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["data"], found["samples"]) == ("test", 9)


def test_the_advice_after_divergence_works(capsys):
    assert command("--set base_lr=3e38") == 1
    advice = capsys.readouterr().err.rpartition("at the end:")[2]
    assert command(f"--set base_lr=3e38 --json {advice}") == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] == 1


def test_a_net_that_learns_nothing_is_reported(caplog):
    with caplog.at_level(logging.WARNING):
        run(assignments=["base_lr=0"], epochs=1)
    assert "no better than" in caplog.text


def test_ctrl_c_leaves_the_best_weights_so_far():
    def interrupt(done, total):
        if done == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(progress=interrupt)
    assert minicaffe.evaluate("run").confusion.labelled.sum() == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"freeze": "conv2"}, 'no layer "conv2" below the head.*conv1'),
        ({"weights": ()}, "-weights"),
        ({"test_data": "photos"}, "30 of the test pictures"),
        ({"data": "photos/red"}, "has no class"),
        ({"preprocessing": Preprocessing(size="own")}, "--size 224"),
        ({"assignments": ["type=Nonsense"]}, "Nonsense"),
    ],
)
def test_mistakes_leave_no_files(options, message):
    with pytest.raises(MinicaffeError, match=message):
        run(**options)
    assert not list(Path().glob("run/*"))


def test_a_map_of_scores_is_refused():
    write_net(nets.deploy_text(SHAPE, nets.BODY + CONVOLUTIONAL))
    with pytest.raises(MinicaffeError, match="global Pooling"):
        run()


def test_lenet_learns_shapes(shared):
    rng = np.random.default_rng(0)
    for kind in ("ellipse", "line", "rectangle"):
        Path("shapes", kind).mkdir(parents=True)
        for index in range(30):
            picture, box = (
                Image.new("L", (28, 28)),
                rng.integers(0, 6, 4) + np.array([3, 3, 19, 19]),
            )
            style = {"fill" if kind == "line" else "outline": 255, "width": 2}
            getattr(ImageDraw.Draw(picture), kind)(box.tolist(), **style)
            picture.save(f"shapes/{kind}/{index}.png")
    mnist = Path(shared, "corpus/ethereon+caffe-tensorflow/examples/mnist")
    weights, steps = mnist / "lenet_iter_10000.caffemodel", Preprocessing(scale=1 / 256)
    done = minicaffe.finetune(
        mnist / "lenet.prototxt", "shapes", "run", weights=weights, preprocessing=steps
    )
    assert done.evaluation.figure.value > 0.9
