"""The forks' crops, resizing and shuffling on the plain data layers."""

import numpy as np
import pytest

from minicaffe.data.lmdb_file import Lmdb
from minicaffe.data.resize import resize
from minicaffe.data.stores import LevelDb
from minicaffe.errors import MinicaffeError
from minicaffe.layers.base import TEST
from minicaffe.layers.data.data import Data
from tests.data.samples import assert_same, build, layer, pixels, read, write_database

SOURCES = [("Data", "raw"), ("Data", "encoded"), ("ImageData", "list.txt"), ("HDF5Data", "h5.txt")]
SIZES = "resize_param { resize_mode: FIT_SMALL_SIZE multiscale: true min_sz: 6 max_sz: 8 }"


def feed(kind, source, transform="", batch=7, more=""):
    return layer(kind, f'source: "{source}" batch_size: {batch} {more}', transform)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    "crop", ["crop_h: 5 crop_w: 7", "crop_height: 5 crop_width: 7", "crop_size: 5 crop_width: 7"]
)
def test_a_rectangular_crop(data_sets, source, crop):
    found = read(build(feed(*source, crop), TEST), 1)["data"]
    assert np.array_equal(found, data_sets[..., 2:7, 2:9])
    places = np.lib.stride_tricks.sliding_window_view(data_sets, (5, 7), (2, 3))
    found = read(build(feed(*source, crop)), 1)["data"]
    matches = np.argwhere((places == found[:, :, None, None]).all(axis=(1, 4, 5)))
    assert matches[:, 0].tolist() == list(range(7)) and len({*map(tuple, matches[:, 1:])}) > 3


@pytest.mark.parametrize("source", SOURCES[:3])
def test_resizing_comes_before_the_crop(data_sets, source):
    sizes = "resize_mode: FIT_SMALL_SIZE height: 18 width: 18 interp_mode: CUBIC"
    found = read(build(feed(*source, f"crop_size: 16 resize_param {{ {sizes} }}"), TEST), 1)
    expected = np.array([resize(image, 18, 22, mode="CUBIC") for image in pixels(7)])
    assert np.array_equal(found["data"], expected[:, 1:17, 3:19].transpose(0, 3, 1, 2))


@pytest.mark.parametrize("source", SOURCES[1:3])
def test_each_picture_draws_its_size(data_sets, source):
    net = build(feed(*source, SIZES, 1), TEST)
    assert {net.forward()["data"].shape[2:] for _ in range(40)} == {(6, 7), (7, 8), (8, 9)}
    whole = read(build(feed(*source, f"{SIZES} crop_size: 6", 4)), 3)
    part = read(build(feed(*source, f"{SIZES} crop_size: 6", 2), rank=1, world=2), 3)
    assert_same(part, {name: array[1::2] for name, array in whole.items()})


@pytest.mark.parametrize("store", [Lmdb, LevelDb])
def test_each_pass_is_shuffled_anew(here, store):
    if store is LevelDb:
        pytest.importorskip("plyvel")
    images, more = pixels(300), "shuffle: true cache: true threads: 3"
    write_database(here / "db", images, store)
    net = build(feed("Data", "db", batch=40, more=more))
    whole = read(net, 15)
    first, second = whole["label"].astype(int).reshape(2, 300).tolist()
    assert first != second != sorted(first) == sorted(second) == list(range(300))
    assert np.array_equal(whole["data"][:300], images[first].transpose(0, 3, 1, 2))
    part = read(build(feed("Data", "db", batch=20, more=more), rank=1, world=2), 15)
    assert_same(part, {name: array[1::2] for name, array in whole.items()})
    resumed = build(feed("Data", "db", batch=40, more=more), seed=2)
    resumed.layers[0].restore_state(net.layers[0].saved_state())
    assert_same(read(resumed, 9), read(net, 9))


def test_a_dry_net_takes_its_size_from_the_transform(here):
    text = feed("Data", "absent", "resize_param { height: 8 width: 9 } crop_width: 4")
    assert build(text, dry=True).blobs["data"].shape == (7, 3, 8, 4)


@pytest.mark.parametrize(
    ("source", "transform", "words"),
    [
        (SOURCES[0], "distort_param {}", "Data does not apply transform_param's distort_param"),
        (SOURCES[2], "scale_factors: 2", "scale_factors"),
        (SOURCES[3], SIZES, "resize_param"),
        (("WindowData", "voc/windows.txt"), "crop_size: 5 crop_height: 4", "crop_height"),
        (("Data", "floats"), SIZES, "float_data"),
        (SOURCES[0], SIZES * 2, "more than one"),
        (SOURCES[0], SIZES + "crop_size: 7", "min_sz is 6"),
        (SOURCES[0], SIZES.replace("8", "5"), "min_sz <= max_sz"),
        (SOURCES[0], SIZES.replace("{", "{ max_angle: 5"), "max_angle"),
        (SOURCES[0], "crop_h: 5", "both crop_h and crop_w"),
        (SOURCES[0], "crop_h: 5 crop_w: 6 crop_size: 5", "one crop"),
        (SOURCES[0], "crop_h: 5 crop_w: 12", "the crop is 5x12"),
    ],
)
def test_refusals(data_sets, source, transform, words):
    with pytest.raises(MinicaffeError, match=words):
        build(feed(*source, transform))


def test_a_layers_own_fields_are_neither_refused_nor_applied(data_sets, monkeypatch):
    monkeypatch.setattr(Data, "own_transforms", ("scale_factors", "crop_height"))
    net = build(feed(*SOURCES[0], "scale_factors: 2 crop_height: 3"))
    assert np.array_equal(read(net, 1)["data"], data_sets)
