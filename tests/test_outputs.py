"""An output is what its name says, and never replaces an input or an unrelated file."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

import minicaffe
from minicaffe.data.convert import write_mean
from minicaffe.errors import FileError
from minicaffe.export import write_onnx
from minicaffe.inference.extract import Extraction
from minicaffe.net.model import Model
from tests.solver.support import DATA, command, write_job  # noqa: F401

MODEL = "net.prototxt -weights w.caffemodel"


@pytest.fixture(autouse=True)
def net(command):  # noqa: F811
    write_job()
    net = minicaffe.Net("net.prototxt")
    for name in ("w.caffemodel", "weights"):
        net.save(name)
    net.save_hdf5("w.h5")
    Image.new("RGB", (2, 2)).save("a.png")
    Path("images.txt").write_text("a.png 0\n")
    Path("voc/ImageSets/Main").mkdir(parents=True)
    Path("voc/ImageSets/Main/val.txt").write_text("a\n")
    return net


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        (f"extract {MODEL} --blobs fc -o up.png", ".h5"),
        (f"extract {MODEL} --blobs fc -o f.npz", ".h5"),
        ("extract absent.prototxt --blobs fc -o f.unheard", ".h5"),
        (f"export {MODEL} -o m.pt", ".onnx"),
        (f"export {MODEL} -o folded.npz", ".onnx"),
        (f"compare {MODEL} --script record.npz", ".py"),
        ("convert images images.txt set.npz", ".lmdb"),
        ("convert images images.txt set.h5 -backend lmdb", "-backend hdf5"),
        ("convert images images.txt train_leveldb", "-backend leveldb"),
        ("convert images images.txt train_lmdb -backend hdf5", "-backend lmdb"),
        ("convert mean absent_lmdb mean.npy", ".binaryproto"),
        ("convert voc voc val val.csv", ".txt"),
        ("convert upgrade net.prototxt new.caffemodel", ".prototxt"),
        ("convert upgrade w.caffemodel new.h5", ".caffemodel"),
        (f"extract {MODEL} --blobs fc data.h5 -o data.h5 --overwrite", "is the input"),
        (f"extract {MODEL} --blobs fc list.txt -o ./data.h5 --overwrite", "is the input"),
        (f"extract {MODEL} --blobs fc -o data.h5 --overwrite", "is the input"),
        ("extract net.prototxt -weights w.h5 --blobs fc -o w.h5 --overwrite", "is the input"),
        ("export net.prototxt -weights weights -o weights --overwrite", "is the input"),
        ("convert voc voc val voc/ImageSets/Main/val.txt --overwrite", "is the input"),
        ("draw net.prototxt net.prototxt", "is the input"),
    ],
)
def test_a_command_refuses(command, line, advice):  # noqa: F811
    before = contents()
    command.refuses(*line.split(), naming=[advice])
    assert contents() == before


@pytest.mark.parametrize(
    "write",
    [
        lambda net: net.save("m.onnx"),
        lambda net: net.save_hdf5("m.npz"),
        lambda net: write_onnx(net, "m.pt"),
        lambda net: write_mean(Path("mean.npy"), np.zeros((1, 1, 1)), False),
        lambda net: Extraction(Model("net.prototxt", "w.h5"), None, "fc").write("f.png"),
        lambda net: minicaffe.Net(writing("out.csv")),
    ],
)
def test_a_function_refuses(net, write):
    before = contents()
    with pytest.raises(FileError, match="End the name in"):
        write(net)
    assert contents() == before


@pytest.mark.parametrize("name", ["m.caffemodel.h5", "m.caffemodel", "m.model", "m", "lr_0.01"])
def test_save_follows_the_name(net, name):
    net.save(name)
    assert h5py.is_hdf5(name) == name.endswith(".h5")
    loaded = minicaffe.Net("net.prototxt", weights=name)
    assert np.array_equal(loaded.params["fc"][0].data, net.params["fc"][0].data)


def writing(path, name="out"):
    settings = f'hdf5_output_param {{ file_name: "{path}" }}'
    wiring = 'bottom: "x" bottom: "label"'
    return f'{DATA} layer {{ name: "{name}" type: "HDF5Output" {wiring} {settings} }}'


@pytest.mark.parametrize("path", ["data.h5", "w.h5", "others.h5"])
def test_hdf5_output_replaces_only_its_own_file(path):
    for _ in range(2):
        minicaffe.Net(writing("others.h5", "other")).forward()
    before = contents()
    with pytest.raises(FileError, match="this layer did not write it"):
        minicaffe.Net(writing(path)).forward()
    assert contents() == before
