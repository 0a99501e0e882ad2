"""Public files written for forks build, and run forward and backward on synthetic data.

Inputs are made smaller where the net allows. MINICAFFE_TEST_FULL=1 keeps their sizes.
"""

import csv
import os
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

import minicaffe
from minicaffe.errors import MinicaffeError
from minicaffe.layers.base import TEST, TRAIN, Context
from minicaffe.net.definition import read_definition
from minicaffe.random import Random
from minicaffe.schema import read_solver

CENSUS = Path(os.environ.get("MINICAFFE_TEST_DATA", "unset"), "census").absolute()
FULL = bool(os.environ.get("MINICAFFE_TEST_FULL"))
RECORDS = {  # the shape of a record, and the batch size, by part of the file's path
    "mnist_siamese": ((1, 100, 100), 50),
    "mnist": ((1, 28, 28), 2),
    "CASIA": ((1, 100, 100), 2),
    "face_train_test": ((3, 112, 96), 2),
    "cifar": ((3, 40, 40), 2),
    "rcf": ((3, 48, 64), 1),
    "unet": ((3, 64, 64), 1),
    "ocr": ((3, 32, 280), 2),
    "crnn": ((3, 32, 128), 2),
    "RefineDet": ((3, 64, 64), 1),
    "": ((3, 256, 256), 2),
}


def each(*kinds):
    rows = []
    if CENSUS.exists():
        with open(CENSUS / "manifest.tsv", newline="") as file:
            rows = list(csv.DictReader(file, delimiter="\t"))
    marked = [row for row in rows if row["target"] == "yes" and row["kind"] in kinds]
    paths = [f"{row['repo'].replace('/', '+')}/{row['path']}" for row in marked]
    return pytest.mark.parametrize("path", [CENSUS / path for path in paths], ids=paths)


class Constant(minicaffe.Layer):
    """Stands for one of Faster R-CNN's Python layers, with tops that the net can take."""

    def reshape(self, bottom, top):
        cells = bottom[0].shape[2:] if bottom else ()
        anchors, classes = bottom[0].shape[1] // 2 if bottom else 0, 21
        tops = {
            "data": np.ones((1, 3, 64, 64)),
            "im_info": [[64, 64, 1, 1, 1, 1]],
            "gt_boxes": [[4, 4, 40, 40, 1]],
            "rois": [[0, 4, 4, 40, 40]],
            "labels": [1],
        }
        for blob in top:
            if blob.name == "rpn_labels":
                values = np.ones((1, 1, anchors * cells[0], cells[1]))
            elif blob.name.startswith("rpn_bbox"):
                values = np.ones((1, 4 * anchors, *cells))
            else:
                values = np.array(tops.get(blob.name, np.ones((1, 4 * classes))))
            blob.reshape(*values.shape)
            blob.data = values


@pytest.fixture(autouse=True)
def python_layers(monkeypatch):
    monkeypatch.setitem(sys.modules, "census_layers", module := ModuleType("census_layers"))
    module.Constant = Constant


def definition_of(path):
    definition = read_definition(path)
    for layer in definition.layer:
        if layer.type == "Python":
            layer.python_param.module, layer.python_param.layer = "census_layers", "Constant"
    return definition


def shrink(net):
    """Give the images the smallest batch and side that the net takes."""
    images = [net.blobs[name] for name in net.inputs if len(net.blobs[name].shape) > 3]
    declared = [blob.shape for blob in images]
    for batch in () if FULL else (1, 2, 16):
        for side in (64, 128, 10**4):
            for blob, (count, *shape) in zip(images, declared, strict=True):
                blob.reshape(min(batch, count), *shape[:-2], *np.minimum(shape[-2:], side))
            try:
                return net.reshape()
            except MinicaffeError:
                continue
    for blob, shape in zip(images, declared, strict=True):
        blob.reshape(*shape)


def run(net):
    shrink(net)
    for layer in net.layers:
        for index in layer.statistics[1:] if layer.type == "BatchNorm" else ():
            layer.blobs[index].data = 1  # Without a variance, each would multiply by 300.
    for name in net.inputs:
        blob = net.blobs[name]
        given = {"im_info": [[64, 64, 1, 1, 1, 1][: blob.shape[-1]]], "rois": [[0, 4, 4, 40, 40]]}
        values = np.array(given.get(name, np.random.RandomState(0).rand(*blob.shape)))
        blob.reshape(*values.shape)
        blob.data = values
    outputs = net.forward()
    assert outputs and all(np.isfinite(values).all() for values in outputs.values())


@each("deploy")
def test_a_deploy_file_runs(path):
    run(minicaffe.Net(definition_of(path), context=Context(stream=Random(1), fill=FULL)))


@each("train")
def test_a_training_net_runs_both_ways(path, stand_in, tmp_path):
    definition = definition_of(path)
    shape, batch = next(found for key, found in RECORDS.items() if key in str(path))
    stand_in(definition, shape, batch)
    for layer in definition.layer:
        if layer.type == "ImageSegData" and not FULL:
            layer.transform_param.crop_size = 64
        if "ocr" in str(path) and layer.type == "ImageData":
            picture = Path(layer.image_data_param.source).with_name("image.png")
            (listing := tmp_path / "list.txt").write_text(f"{picture} 3 1 4 0\n")
            layer.image_data_param.source = str(listing)
        if "crnn" in str(path):
            sequences(layer, tmp_path)
    is_test = path.name == "test.prototxt"
    net = minicaffe.Net(definition, TEST if is_test else TRAIN, context=Context(stream=Random(1)))
    run(net)
    if net.losses:
        net.backward()
        diffs = [learnable.blob.diff for learnable in net.learnables]
        assert all(np.isfinite(diff).all() for diff in diffs)
        assert any(map(np.any, diffs))


def sequences(layer, folder):
    """Label sequences for crnn.caffe, which also spells its batch size out in other layers."""
    if layer.type == "HDF5Data":
        pictures = np.random.RandomState(0).rand(2, 3, 32, 128)
        np.savez(folder / "text.npz", data=pictures, label=[[3, 1, 4], [1, 5, 9]])
        layer.hdf5_data_param.source = str(folder / "text.npz")
    if layer.type == "ContinuationIndicator":
        layer.continuation_indicator_param.batch_size = 2
    dims = layer.reshape_param.shape.dim
    dims[:] = [2 if size == 523 else size for size in dims]


@each("solver")
def test_a_solver_trains(path, tmp_path):
    """On a small net, since those that they name are not all at hand."""
    solver = read_solver(path)
    field = "train_net" if solver.train_net else "net"
    (net := tmp_path / "net.prototxt").write_text("""
        layer { name: "d" type: "DummyData" top: "x"
                dummy_data_param { shape { dim: 1 dim: 1 } data_filler { value: 1 } } }
        layer { name: "fc" type: "InnerProduct" bottom: "x" top: "y" loss_weight: 1
                inner_product_param { num_output: 1 } }""")
    setattr(solver, field, str(net))
    solver.test_net[:] = [str(net)] * len(solver.test_net)
    solver.snapshot_prefix = str(tmp_path / "run")
    solver.solver_mode = solver.CPU
    built = minicaffe.get_solver(solver)
    built.step(2)
    assert built.net.params["fc"][0].data < 0
