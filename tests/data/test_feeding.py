"""Training from tables, folders and memory: class names, shuffling and --set."""

import gc
import shlex
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from minicaffe.cli import main
from minicaffe.errors import MinicaffeError
from minicaffe.inference.extract import extract
from minicaffe.layers.base import TEST, TRAIN
from minicaffe.net import Net
from minicaffe.net.feed import feed_from, open_for
from minicaffe.net.model import Model
from minicaffe.net.settings import names_layer, set_in_net
from minicaffe.schema import pb, read_net, to_text
from minicaffe.solver.evaluation import evaluate
from minicaffe.solver.training import Training, TrainingOptions

NET = """
layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [4, 1, 1, 2] } } }
layer { name: "truth" type: "Input" top: "label" input_param { shape { dim: 4 } } }
layer { name: "a.b/fc" type: "InnerProduct" bottom: "data" top: "fc"
        inner_product_param { num_output: 3 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
layer { name: "hits" type: "Accuracy" bottom: "fc" bottom: "label" top: "hits" }
"""
MULTI = NET.replace("SoftmaxWithLoss", "HingeLossMultiLabel").rpartition("layer {")[0]
POINTS = {"cow": (9, 0), "ant": (0, 9), "bee": (0, 0)}
NAMES = sorted(POINTS)


@pytest.fixture(autouse=True)
def pets(here):
    Path("net.prototxt").write_text(NET)
    rows = "".join(f"{x},{y},{name}\n" * 20 for name, (x, y) in POINTS.items())
    Path("train.csv").write_text("x,y,label\n" + rows)
    Path("test.csv").write_text("label,y,x\ncow,0,9\nbee,0,0\n")
    for split, names in (("train", NAMES), ("test", NAMES[1:])):
        for name in names:
            Path(split, name).mkdir(parents=True)
            for number in range(3):
                pixels = np.array([POINTS[name]] * 2, np.uint8)
                Image.fromarray(pixels).save(f"{split}/{name}/{number}.png")


def trained(*assignments, **options):
    assignments = ["max_iter=150", "base_lr=0.05", "random_seed=1", *assignments]
    training = Training("net.prototxt", TrainingOptions(assignments=assignments, **options))
    solver = training.build()
    solver.solve()
    return solver


@pytest.mark.parametrize(("train", "test"), [("train.csv", "test.csv"), ("train", "test")])
@pytest.mark.parametrize("stored", ["BINARYPROTO", "HDF5"])
def test_names_go_from_the_data_through_the_weights(train, test, stored):
    rename = NET.replace("a.b/fc", "fc")
    Path("net.prototxt").write_text(rename)
    solver = trained(f"snapshot_format={stored}", data=train, test_data=test)
    assert solver.net.class_names == solver.test_nets[0].class_names == NAMES
    weights = solver.saved[1]
    assert Net(rename, TEST, weights=weights).class_names == NAMES
    assert dict(evaluate(Model(rename, weights), test).outputs)["hits"] == 1
    found = extract(rename, test, blobs="fc", weights=weights)
    assert found.blobs["fc"].argmax(axis=1).tolist() == found.labels["label"].tolist()


def test_given_labels_set_the_numbering():
    solver = trained(data="train.csv", labels=["cow", "bee", "ant"])
    assert solver.net.params["a.b/fc"][0].data[0].argmax() == 0
    assert solver.net.class_names == ["cow", "bee", "ant"]


def test_a_new_head_does_not_take_the_old_names():
    trained(data="train.csv").net.save("w.caffemodel")
    more = 'layer { name: "new" type: "InnerProduct" bottom: "fc" top: "new" '
    more += "inner_product_param { num_output: 2 } }"
    assert Net(NET + more, TEST, weights="w.caffemodel").class_names == []


@pytest.mark.parametrize("data", ["train.csv", "train"])
def test_sorted_data_is_shuffled_and_the_prototxt_repeats_it(data):
    definition = read_net(NET)
    feed_from(definition, data, TRAIN)
    for source in (definition, to_text(definition)):
        net = Net(source, TRAIN)
        batches = [set(net.forward(["label"])["label"].tolist()) for _ in range(5)]
        assert sum(map(len, batches)) > 6
        assert net.class_names == NAMES


def test_subsets_and_arrays_in_memory():
    whole = open_for(read_net(NET), "train.csv")
    Path("train.csv").unlink()
    arrays = {"data": [[0, 0], [9, 0], [0, 9]], "label": ["bee", "cow", "ant"]}
    for make in (lambda: whole.subset(np.array([59, 0, 20])), lambda: arrays):
        definition = read_net(NET)
        feed_from(definition, make(), TEST)
        gc.collect()
        found = Net(definition, TEST).forward(["data", "label"])
        assert found["label"].tolist() == [1, 2, 0, 1]
        assert found["data"][:3].tolist() == arrays["data"]


@pytest.mark.parametrize("net", [NET, MULTI])
@pytest.mark.parametrize("outputs", [2, 5])
def test_the_advice_for_another_number_of_classes_works(net, outputs):
    Path("net.prototxt").write_text(net.replace("num_output: 3", f"num_output: {outputs}"))
    with pytest.raises(MinicaffeError) as caught:
        trained(data="train.csv")
    flag = shlex.split(str(caught.value).partition("add: ")[2])
    assert flag == ["--set", "a.b/fc.inner_product_param.num_output=3"]
    weights = str(trained(flag[1], data="train.csv").saved[1])
    for command in ("test", "predict"):
        assert (
            main([command, "net.prototxt", "-weights", weights, "--data", "test.csv", *flag]) == 0
        )


def test_assignments_reach_layers_of_one_name_and_blocks_by_index():
    net = pb.NetParameter(layer=[{"name": "a"}, {"name": "a.b"}, {"name": "a.b"}])
    set_in_net(net, "a.b.param.1.lr_mult=2")
    assert [[p.lr_mult for p in spec.param] for spec in net.layer] == [[], [1, 2], [1, 2]]
    assert not names_layer(net, "base_lr=0.1")
    with pytest.raises(MinicaffeError, match=r"param\.0\.lr_mult"):
        set_in_net(net, "a.param.lr_mult=2")
    with pytest.raises(MinicaffeError, match=r'no layer "lose" .did you mean "loss"'):
        trained("lose.loss_weight=2", data="train.csv")


def test_a_converted_folder_keeps_its_names():
    assert main(["convert", "images", "test", "test.h5", "-gray"]) == 0
    with h5py.File("test.h5") as file:
        assert file["label"][:].tolist() == [0, 0, 0, 1, 1, 1]
    labels = open_for(Model(NET, labels=NAMES).definition(), "test.h5").arrays()["label"]
    assert labels.tolist() == [1, 1, 1, 2, 2, 2]
