"""Seeded data layers and `convert`, beside real Caffe."""

import os
import subprocess

import numpy as np
import pytest

from minicaffe.cli import main
from minicaffe.compare.measure import measure_all
from minicaffe.compare.runners import MinicaffeRunner, run_caffe
from minicaffe.data.database import Database
from minicaffe.schema import read_blob, read_net
from tests.data.samples import layer

RANDOM = 'crop_size: 6 mirror: true mean_file: "mean" scale: 0.3'
LMDB, LIST = "backend: LMDB batch_size: 3 source:", 'source: "list.txt" batch_size: 3'
WINDOWS = 'source: "voc/windows.txt" root_folder: "voc/" batch_size: 40 scale: 0.5'
LAYERS = {
    "raw": layer("Data", f'{LMDB} "raw"', RANDOM),
    "raw, plain": layer("Data", f'{LMDB} "raw" rand_skip: 4', "mean_value: [1, 2, 3]"),
    "raw, crop": layer("Data", f'{LMDB} "raw"', "crop_size: 9 mean_value: 7", ["data"]),
    "floats": layer("Data", f'{LMDB} "floats"', RANDOM),
    "encoded": layer("Data", f'{LMDB} "encoded"', RANDOM),
    "encoded, grey": layer("Data", f'{LMDB} "encoded"', "force_gray: true mirror: true"),
    "list": layer("ImageData", f"{LIST} shuffle: true rand_skip: 6", RANDOM),
    "list, resized": layer("ImageData", f"{LIST} new_height: 14 new_width: 5", "mirror: true"),
    "list, grey": layer("ImageData", f"{LIST} is_color: false shuffle: true"),
    "windows": layer("WindowData", WINDOWS, "crop_size: 13 mean_value: [1, 2, 3]"),
    "windows, context": layer(
        "WindowData",
        f"{WINDOWS} context_pad: 2 fg_fraction: 0.4 bg_threshold: 0.3 cache_images: true",
        'crop_size: 8 mirror: true mean_file: "mean"',
    ),
    "windows, square": layer(
        "WindowData", f'{WINDOWS} crop_mode: "square" context_pad: 3', "crop_size: 27 mirror: true"
    ),
    "hdf5": layer("HDF5Data", 'source: "h5.txt" batch_size: 3'),
    "dummy": layer(
        "DummyData",
        "num: 2 channels: [3, 1] height: 1 width: 2 "
        'data_filler { type: "gaussian" } data_filler { value: 3 }',
    ),
}
# Its filler shows that the data layer left the net's stream where Caffe's does.
WEIGHTS = """layer { name: "ip" type: "InnerProduct" bottom: "data" top: "ip"
  inner_product_param { num_output: 2 weight_filler { type: "xavier" } } }"""
# Each step's update is the batch itself, so a solver's comparison covers later epochs.
TRACE = """layer { name: "trace" type: "Scale" bottom: "data" top: "trace" loss_weight: 1
  scale_param { axis: 0 num_axes: -1 } }"""
SOLVER = 'base_lr: 1 lr_policy: "fixed" solver_mode: CPU'


def test_seeded_layers_give_caffes_batches(real_caffe, data_sets, tmp_path):
    jobs = {}
    for seed, (name, text) in enumerate(LAYERS.items()):
        for phase in ("TRAIN", "TEST"):
            job = {"net": text + WEIGHTS, "seed": seed, "phase": phase, "weights": []}
            jobs[name, phase] = {**job, "state": ["ip"]}
        jobs[name, "steps"] = {**job, "net": text + TRACE, "solver": SOLVER, "steps": 8}
    recordings = run_caffe(real_caffe, list(jobs.values()), tmp_path)
    for (case, job), recording in zip(jobs.items(), recordings, strict=True):
        assert not isinstance(recording, Exception), (case, recording)
        rows = measure_all(MinicaffeRunner().results(job), recording)
        assert len(rows) >= 4
        for row in rows:
            summed = row.name.kind == "loss" or row.name[:2] == ("blob", "ip")
            assert row.relative <= (1e-4 if summed else 1e-7), (case, row)


def tool(real_caffe, name, *arguments):
    subprocess.run([real_caffe.parent / name, *arguments], check=True, capture_output=True)


@pytest.mark.parametrize("backend", ["lmdb", "leveldb"])
@pytest.mark.parametrize(
    "flags",
    ["", "-gray", "-resize_height=5 -resize_width=13", "-encoded", "-encode_type=bmp -gray"],
)
def test_each_side_reads_what_the_other_converts(real_caffe, data_sets, tmp_path, backend, flags):
    if backend == "leveldb":
        pytest.importorskip("plyvel")
    ours, theirs, common = tmp_path / "ours", tmp_path / "theirs", [f"-backend={backend}"]
    arguments = [*common, *flags.split(), "./", "list.txt"]
    assert main(["convert", "images", *arguments, os.fspath(ours)]) == 0
    tool(real_caffe, "convert_imageset", *arguments, theirs)
    found, expected = (Database(path).take(0, 7) for path in (ours, theirs))
    for n in range(7):
        np.testing.assert_array_equal(found.image(n), expected.image(n))
        assert found.where(n).partition("key")[2] == expected.where(n).partition("key")[2]
    assert found.labels.tolist() == expected.labels.tolist()
    tool(real_caffe, "compute_image_mean", *common, ours, tmp_path / "their_mean")
    assert main(["convert", "mean", os.fspath(theirs), os.fspath(tmp_path / "our_mean")]) == 0
    means = [read_blob(tmp_path / name) for name in ("our_mean", "their_mean")]
    np.testing.assert_allclose(*means, rtol=1e-6)


def test_caffe_reads_converted_hdf5(real_caffe, data_sets, tmp_path):
    assert main(["convert", "images", "list.txt", os.fspath(tmp_path / "a.h5")]) == 0
    (tmp_path / "a.txt").write_text(os.fspath(tmp_path / "a.h5"))
    text = layer("HDF5Data", f'source: "{tmp_path / "a.txt"}" batch_size: 7')
    job = {"net": text, "seed": 0, "phase": "TEST", "weights": []}
    (recording,) = run_caffe(real_caffe, [job], tmp_path)
    np.testing.assert_array_equal(recording["blob", "data", 0, 0], data_sets)


def test_an_upgraded_case_is_caffes(real_caffe, shared, here):
    case = shared / "cases" / "legacy-v1-weights"
    for name, kind in (("net.prototxt", "text"), ("weights.caffemodel", "binary")):
        assert main(["convert", "upgrade", os.fspath(case / name), name]) == 0
        tool(real_caffe, f"upgrade_net_proto_{kind}", case / name, "theirs")
        assert read_net(name) == read_net("theirs")
