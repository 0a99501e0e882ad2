"""What every source promises: order, resuming, sharding, rewinding, threads and dry runs."""

import gc
import multiprocessing
import threading

import numpy as np
import pytest

from minicaffe.data import database, rows
from minicaffe.errors import NetError, SolverError
from minicaffe.layers.base import TEST
from tests.data.samples import assert_same, build, layer, read

RANDOM = "crop_size: 6 mirror: true"
ORDERED = {
    "hdf5": ("HDF5Data", 'source: "h5.txt"'),
    "raw": ("Data", 'source: "raw"'),
    "floats": ("Data", 'source: "floats"'),
    "encoded": ("Data", 'source: "encoded"'),
    "list": ("ImageData", 'source: "list.txt"'),
}
COUNTED = {
    **ORDERED,
    "hdf5 shuffled": ("HDF5Data", 'source: "h5.txt" shuffle: true'),
    "list shuffled": ("ImageData", 'source: "list.txt" shuffle: true rand_skip: 5'),
}
SOURCES = {**COUNTED, "windows": ("WindowData", 'source: "voc/windows.txt" root_folder: "voc"')}


@pytest.fixture(params=["held", "streamed"], autouse=True)
def sizes(request, monkeypatch, data_sets):
    if request.param == "streamed":
        monkeypatch.setattr(rows, "HELD_BYTES", 0)
        monkeypatch.setattr(rows, "WINDOW_BYTES", 5000)
        monkeypatch.setattr(rows, "_RUNS", 2)
        monkeypatch.setattr(database, "_BLOCK_RECORDS", 2)
        monkeypatch.setattr("minicaffe.data.batches.get_num_threads", lambda: 3)
        monkeypatch.setattr("minicaffe.layers.data.data._INLINE_BYTES", 0)


def source(name, batch=3, transform=RANDOM):
    kind, settings = SOURCES[name]
    return layer(kind, f"{settings} batch_size: {batch}", transform)


@pytest.mark.parametrize("batch", [1, 3, 7, 16])
@pytest.mark.parametrize("name", ORDERED)
def test_batches_are_full_and_wrap_round(name, batch, data_sets):
    order = np.arange(batch * 9) % 7
    images = data_sets[order] / (4 if name == "floats" else 1)
    found = read(build(source(name, batch, "")), 9)
    assert_same(found, {"data": images, "label": order.astype(np.float32)})


@pytest.mark.parametrize("name", ["hdf5", "raw", "encoded", "list"])
def test_the_test_crop_is_central_and_the_mean_is_cropped_with_it(name, data_sets):
    net = build(source(name, 7, 'crop_size: 6 mean_file: "mean" scale: 0.5'), TEST)
    expected = (data_sets - data_sets.mean(axis=0))[:, :, 1:7, 2:8] / 2
    np.testing.assert_allclose(read(net, 1)["data"], expected, atol=1e-5)


@pytest.mark.parametrize("name", SOURCES)
def test_resuming_continues_after_the_last_batch_consumed(name):
    unbroken = build(source(name))
    read(unbroken, 8)
    state = unbroken.layers[0].saved_state()
    assert sum(array.nbytes for array in state.values()) < 100
    expected = read(unbroken, 6)
    resumed = build(source(name), seed=99)
    for _ in range(2):
        resumed.layers[0].restore_state(state)
        assert_same(read(resumed, 6), expected)


def test_a_damaged_position_is_refused():
    feed = build(source("list shuffled")).layers[0]
    state = feed.saved_state()
    state["cursor"][0] = 2**60
    with pytest.raises(SolverError, match="damaged"):
        feed.restore_state(state)


@pytest.mark.parametrize("name", COUNTED)
def test_workers_share_what_one_would_read_in_training_only(name):
    whole = read(build(source(name, 6)), 5)
    for rank in range(3):
        part = read(build(source(name, 2), rank=rank, world=3), 5)
        assert_same(part, {top: array[rank::3] for top, array in whole.items()})
    alone = read(build(source(name), TEST), 3)
    assert_same(read(build(source(name), TEST, rank=1, world=2), 3), alone)


@pytest.mark.parametrize("name", COUNTED)
def test_after_a_rewind_each_epoch_has_each_record_once(name):
    net = build(source(name))
    read(net, 4)
    net.layers[0].rewind()
    assert net.layers[0].record_count == 7
    epochs = read(net, 14)["label"].reshape(6, 7)
    assert (np.sort(epochs) == np.arange(7)).all()
    assert (len(np.unique(epochs, axis=0)) > 1) == ("shuffled" in name)


@pytest.mark.parametrize("name", SOURCES)
def test_an_in_place_layer_does_not_change_the_data_set(name):
    doubling = 'layer { name: "p" type: "Power" bottom: "data" top: "data" power_param {scale: 2} }'
    plain = source(name, 1, RANDOM if name == "windows" else "")
    expected = read(build(plain), 20)["data"] * 2
    np.testing.assert_array_equal(read(build(plain + doubling), 20)["data"], expected)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("name", SOURCES)
def test_a_forked_child_reads_on(name):
    if "fork" not in multiprocessing.get_all_start_methods():
        pytest.skip("this system cannot fork")
    net, forking = build(source(name)), multiprocessing.get_context("fork")
    read(net, 2)
    receiver, sender = forking.Pipe()
    child = forking.Process(target=lambda: sender.send(read(net, 9)), daemon=True)
    child.start()
    assert receiver.poll(60)
    assert_same(receiver.recv(), read(net, 9))
    child.join()


def test_threads_end_with_their_layer():
    before = set(threading.enumerate())
    net = build(source("list"))
    read(net, 2)
    started = [t for t in set(threading.enumerate()) - before if "minicaffe-data" in t.name]
    assert started
    del net
    gc.collect()
    for thread in started:
        thread.join(30)
        assert not thread.is_alive()


def test_two_nets_read_one_database_from_two_threads():
    nets, results = [build(source("raw")) for _ in range(2)], []
    threads = [threading.Thread(target=lambda n=n: results.append(read(n, 40))) for n in nets]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_same(*results)


@pytest.mark.parametrize("name", SOURCES)
def test_a_dry_net_takes_its_shapes_from_data_that_is_there(name):
    net = build(source(name), dry=True)
    assert (net.blobs["data"].shape, net.blobs["label"].shape) == ((3, 3, 6, 6), (3,))
    assert not net.layers[0].shapes_are_guessed


@pytest.mark.parametrize(
    ("kind", "settings", "transform", "shape"),
    [
        ("Data", "", 'crop_size: 227 mean_file: "absent"', (3, 227, 227)),
        ("Data", "", "crop_size: 5 force_gray: true", (1, 5, 5)),
        ("Data", "", 'mean_file: "mean"', (3, 9, 11)),
        ("ImageData", "new_height: 4 new_width: 5 is_color: false", "", (1, 4, 5)),
        ("WindowData", "", "crop_size: 8", (3, 8, 8)),
        ("Data", "", "", None),
        ("HDF5Data", "", "", None),
    ],
)
def test_a_dry_net_does_without_data(kind, settings, transform, shape):
    text = layer(kind, f'source: "absent" batch_size: 2 {settings}', transform)
    if shape is None:
        with pytest.raises(NetError, match="Input layer with the shape"):
            build(text, dry=True)
    else:
        assert build(text, dry=True).blobs["data"].shape == (2, *shape)
