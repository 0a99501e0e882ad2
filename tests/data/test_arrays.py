"""HDF5Data's files, `feed_from`, and the layers that take or give arrays."""

import tracemalloc

import h5py
import numpy as np
import pytest

from minicaffe.data import rows
from minicaffe.data.arrays import ArrayFile
from minicaffe.errors import DataError, FileError, FormatError, NetError
from minicaffe.inference.samples import Samples
from minicaffe.layers.base import TEST, TRAIN
from minicaffe.net.feed import feed_from
from minicaffe.random import Random
from minicaffe.schema import read_net
from tests.data.samples import assert_same, build, layer, read, write_h5

DATA, LABEL = np.arange(30).reshape(5, 6), np.arange(5)
EXPECTED = {"data": DATA.astype(np.float32), "label": LABEL.astype(np.float32)}


def reading(source, more=""):
    return layer("HDF5Data", f'source: "{source}" batch_size: 5 {more}')


def fortran_npz(path, data, label):
    np.savez(path, data=np.asfortranarray(data), label=label)


@pytest.mark.parametrize("dtype", ["u1", "i8", "f2", ">f4", "f8"])
@pytest.mark.parametrize("save", [write_h5, np.savez, np.savez_compressed, fortran_npz])
def test_any_numeric_type_in_either_format(here, save, dtype):
    save("rows.npz", data=DATA.astype(dtype), label=LABEL)  # The content decides, not the name.
    assert_same(read(build(reading("rows.npz")), 1), EXPECTED)


def test_a_list_may_have_spaces_in_names_or_several_names_a_line(here):
    (here / "set").mkdir()
    for name, part in (("a b.h5", slice(2)), ("c.h5", slice(2, 2)), ("d.h5", slice(2, 5))):
        write_h5(here / "set" / name, data=DATA[part], label=LABEL[part])
    (here / "set" / "list").write_bytes(b"\xef\xbb\xbfa b.h5 \r\n\r\nc.h5\td.h5\r\n")
    assert_same(read(build(reading("set/list")), 1), EXPECTED)
    (here / "set" / "c.h5").unlink()
    with pytest.raises(FileError, match=r"line 3.*c\.h5"):
        build(reading("set/list"))


def test_a_file_that_the_script_has_open_can_be_read(here):
    with h5py.File(write_h5("a.h5", data=DATA, label=LABEL), "r+"):
        assert_same(read(build(reading("a.h5")), 1), EXPECTED)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"data": DATA[:, :4], "label": LABEL}, r'"data" are 4 in "b\.npz" and 6 in "a\.h5"'),
        ({"data": DATA, "labels": LABEL}, 'no array "label" .did you mean "labels"'),
        ({"data": DATA, "label": LABEL[:4]}, '5 rows and "label" has 4'),
        ({"data": DATA, "label": LABEL.astype(str)}, "real numbers"),
        ({"data": DATA, "label": 3}, "real numbers"),
        ({"data": DATA, "label": LABEL.astype(object)}, "pickled"),
    ],
)
def test_unusable_arrays_are_refused_at_set_up(here, arrays, message):
    write_h5("a.h5", data=DATA, label=LABEL)
    np.savez("b.npz", **arrays)
    (here / "list").write_text("a.h5 b.npz")
    with pytest.raises((DataError, FormatError), match=message):
        build(reading("list"))


@pytest.mark.parametrize("save", [write_h5, np.savez])
def test_a_file_cut_short_is_named(here, save):
    save("a.npz", data=DATA, label=LABEL)
    (here / "a.npz").write_bytes((here / "a.npz").read_bytes()[:-40])
    with pytest.raises(FormatError, match=r"a\.npz"):
        build(reading("a.npz"))


def test_the_stated_length_of_an_npy_header_allocates_nothing(here):
    (here / "a.npy").write_bytes(b"\x93NUMPY\2\0\xff\xff\xff\x7f{}")
    tracemalloc.start()
    with pytest.raises(FormatError, match=r"a\.npy"):
        ArrayFile("a.npy", "x").read("x")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**24


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("stored", [DATA, DATA[0]])
def test_an_npy_file_gives_samples_in_pieces(here, monkeypatch, stored, order):
    monkeypatch.setattr("minicaffe.data.arrays._PIECE_BYTES", 100)
    np.save("a.npy", np.asarray(stored, order=order))
    part = read_net(
        'layer { name: "in" type: "Input" top: "x" input_param { shape { dim: [1, 6] } } }'
    )
    found = [sample.arrays["x"] for sample in Samples("a.npy", part, ["x"], None)]
    np.testing.assert_array_equal(found, stored.reshape(-1, 6))


def test_batches_of_a_held_file_are_views_even_when_they_wrap(here):
    write_h5("a.h5", data=np.zeros((9, 2)), label=np.zeros(9))
    net, views = build(reading("a.h5")), []
    for _ in range(9):
        net.run_forward()
        views.append(net.blobs["data"].value)
    assert all(view.base is views[0].base for view in views)


@pytest.mark.parametrize("shuffle", ["true", "false"])
def test_a_large_file_is_streamed(here, monkeypatch, shuffle):
    monkeypatch.setattr(rows, "HELD_BYTES", 2**20)
    monkeypatch.setattr(rows, "WINDOW_BYTES", 2**19)
    label = np.arange(1005, dtype=np.float32)
    write_h5("a.h5", data=label[:, None].repeat(2048, axis=1), label=label)
    tracemalloc.start()
    net, seen = build(reading("a.h5", f"shuffle: {shuffle}")), []
    for _ in range(201):
        found = net.forward()
        assert (found["data"] == found["label"][:, None]).all()
        seen += found["label"].tolist()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1005 * 2048 * 4 / 2
    assert sorted(seen) == label.tolist()
    assert (np.ptp(seen[:30]) > 500) == (shuffle == "true")


def test_shuffling_follows_the_seed_and_leaves_the_stream_alone(here):
    write_h5("a.h5", data=DATA, label=LABEL)
    nets = [build(reading("a.h5", "shuffle: true"), seed=seed) for seed in (1, 1, 2)]
    first, again, other = (read(net, 4)["label"].tolist() for net in nets)
    assert first == again != other
    assert nets[0].context.random.integer() == Random(1).integer()


@pytest.mark.parametrize(
    ("rules", "phases"),
    [
        ("", [TRAIN, TEST]),
        ("include { phase: TEST }", [TEST]),
        ("exclude { phase: TRAIN }", [TEST]),
        ("include { min_level: 0 }", [TRAIN, TEST]),
        ('exclude { stage: "deploy" }', [TRAIN, TEST]),
    ],
)
def test_feeding_changes_one_phase(here, rules, phases):
    np.savez("a.npz", data=DATA, label=LABEL)
    definition = read_net(
        f'layer {{ name: "in" type: "Input" top: "data" top: "label" {rules} '
        "input_param { shape { dim: 5 dim: 4096 } shape { dim: 5 } } }"
    )
    feed_from(definition, "a.npz", TEST)
    assert_same(read(build(definition, TEST), 1), EXPECTED)
    assert len(definition.layer) == len(phases)
    if TRAIN in phases:
        assert build(definition, TRAIN).blobs["data"].shape == (5, 4096)
        feed_from(definition, "a.npz", TRAIN)
        assert_same(read(build(definition, TRAIN), 1), EXPECTED)
    else:
        with pytest.raises(NetError, match="no data or Input layer in the TRAIN"):
            feed_from(definition, "a.npz", TRAIN)


def test_feeding_keeps_the_transform_and_leaves_constants(here):
    np.savez("a.npz", data=DATA.reshape(5, 2, 3).astype(np.uint8), label=LABEL)
    old = layer("Data", 'source: "absent" batch_size: 5', "mean_value: 4 scale: 0.5")
    definition = read_net(old + layer("DummyData", "shape { dim: 1 }", tops=["zero"]))
    feed_from(definition, "a.npz", TRAIN)
    found = read(build(definition), 1)
    np.testing.assert_array_equal(found["data"], (DATA.reshape(5, 1, 2, 3) - 4) / 2)
    assert found["zero"].tolist() == [0]


MEMORY = layer("MemoryData", "batch_size: 2 channels: 1 height: 1 width: 3")


def test_memory_data_serves_the_scripts_own_arrays():
    net, data = build(MEMORY), np.zeros((4, 1, 1, 3), np.float32)
    assert net.blobs["label"].shape == (2,)
    with pytest.raises(NetError, match="set_input_arrays"):
        net.forward()
    net.set_input_arrays(data, np.arange(4))
    data[2] = 7
    found = read(net, 3)
    assert found["data"][:, 0, 0, 0].tolist() == [0, 0, 7, 0, 0, 0]
    assert found["label"].shape == (6, 1, 1, 1)
    resumed = build(MEMORY)
    resumed.layers[0].restore_state(net.layers[0].saved_state())
    for each, first in ((resumed, 2), (net, 0)):
        each.set_input_arrays(data, np.arange(4))
        assert each.forward()["label"].flat[0] == first


@pytest.mark.parametrize(
    ("data", "labels", "message"),
    [((3, 1, 1, 3), 3, "multiple"), ((2, 3), 2, "Nx1x1x3"), ((2, 1, 1, 3), (2, 2), "2 labels")],
)
def test_memory_data_refuses_other_shapes(data, labels, message):
    with pytest.raises(NetError, match=message):
        build(MEMORY).set_input_arrays(np.zeros(data), np.zeros(labels))


def test_dummy_data_draws_again_but_fills_constants_once():
    fillers = 'data_filler { type: "uniform" } data_filler { value: 3 }'
    net, expected = build(layer("DummyData", f"shape {{ dim: 2 }} {fillers}")), np.empty(4, "f4")
    Random(1).uniform(expected, 0, 1)
    net.blobs["label"].data[1] = 5
    assert_same(read(net, 2), {"data": expected, "label": np.float32([3, 5, 3, 5])})
    with pytest.raises(NetError, match="3 shape"):
        build(layer("DummyData", "shape {} shape {} shape {}"))


def test_hdf5_output_adds_rows_and_replaces_only_hdf5(here):
    write_h5("a.h5", data=DATA, label=LABEL)
    text = reading("a.h5") + (
        'layer { name: "out" type: "HDF5Output" bottom: "data" bottom: "label" '
        'hdf5_output_param { file_name: "out" } }'
    )
    build(text)
    assert not (here / "out").exists()
    for _ in range(2):
        read(build(text), 2)
        with h5py.File("out") as file:
            assert file["data"].shape == (10, 6, 1, 1)
            assert file["label"][:].ravel().tolist() == [*LABEL, *LABEL]
    (here / "out").write_text("notes")
    with pytest.raises(FileError, match="not HDF5"):
        build(text).forward()
    assert (here / "out").read_text() == "notes"
