"""Weights, blobs and solver state as files."""

import pickle
import struct
import tracemalloc

import h5py
import numpy as np
import pytest

from minicaffe import schema
from minicaffe.errors import FileError, FormatError, LimitError
from minicaffe.schema import State, limits, pb, read_state, read_weights, wire, write_state

NET = pb.NetParameter(name="n", layer=[{"name": "a", "type": "T"}, {"name": "b"}, {"name": "c/é"}])
ARRAYS = [[np.arange(6, dtype="f").reshape(2, 3).T, np.float32(7)], [], [np.ones((1, 0), "f")]]
EXTRAS = {"a/b": np.arange(4, dtype="u4").reshape(2, 2), "raw": b"x\0", "loss": np.float64(0.1)}


def same(found, expected):
    return [(a.shape, a.tolist()) for a in found] == [(a.shape, a.tolist()) for a in expected]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


def read_one(path, blob):
    content = blob if isinstance(blob, bytes) else pb.BlobProto(**blob).SerializeToString()
    path.write_bytes(b"".join(wire.nested(100, wire.nested(7, [content]))))
    return read_weights(path)[0].blobs[0]


@pytest.mark.parametrize("write", [schema.write_weights, schema.write_weights_hdf5])
def test_weights_round_trip(write, path):
    write(path, NET, ARRAYS)
    found = {layer.name: [blob.data for blob in layer.blobs] for layer in read_weights(path)}
    assert same(found["a"], ARRAYS[0]) and same(found["c/é"], ARRAYS[2])


def test_protobuf_reads_what_we_write_and_may_edit_it(path):
    schema.write_weights(path, NET, ARRAYS, ARRAYS)
    net = pb.NetParameter.FromString(path.read_bytes())
    blob = net.layer[0].blobs[0]
    assert (net.name, net.layer[0].type, blob.shape.dim) == ("n", "T", [3, 2])
    assert blob.data == blob.diff == [0, 3, 1, 4, 2, 5]
    del net.layer[1:]
    path.write_bytes(net.SerializeToString())
    assert same([read_weights(path)[0].blobs[0].diff], ARRAYS[0][:1])


@pytest.mark.parametrize(
    ("write", "read"),
    [
        (lambda path: schema.write_weights(path, NET, ARRAYS), read_weights),
        (lambda path: write_state(path, State(1, "w", ARRAYS[0], 0, EXTRAS)), read_state),
    ],
)
def test_a_cut_at_any_byte_is_noticed(write, read, path):
    write(path)
    whole = path.read_bytes()
    for size in range(1, len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(FormatError, match="cut short"):
            read(path)


@pytest.mark.parametrize(
    "blob",
    [
        {"shape": {"dim": [2]}, "data": [1, 2]},
        {"shape": {"dim": [2]}, "data": [8, 9], "double_data": [1, 2]},
        {"shape": {"dim": [2]}, "raw_data_type": "FLOAT16", "raw_data": struct.pack("<2e", 1, 2)},
        b"\x3a\x02\x08\x02" + struct.pack("<BfBf", 0x2D, 1, 0x2D, 2),  # nothing packed
        struct.pack("<BBf", 0x2A, 4, 1) + b"\x3a\x02\x08\x02" + struct.pack("<Bf", 0x2D, 2),
    ],
)
def test_blob_encodings(blob, path):
    found = read_one(path, blob)
    assert found.data.tolist() == [1, 2] and found.data.dtype == np.float32 and not found.legacy


def test_a_long_unpacked_run_counts_as_one_field(path):
    count = limits.MAX_FIELDS + 1
    shape = pb.BlobProto(shape={"dim": [count]}).SerializeToString()
    assert read_one(path, struct.pack("<Bf", 0x2D, 1) * count + shape).data.sum() == count


def test_old_layers_and_shapes(path):
    blob = {"num": 1, "channels": 1, "height": 1, "width": 2, "data": [1, 2]}
    old = [{"name": "v1", "blobs": [blob]}, {"layer": {"name": "v0", "blobs": [blob]}}]
    path.write_bytes(pb.NetParameter(layers=old).SerializeToString())
    found = [(name, blobs[0].data.shape, blobs[0].legacy) for name, blobs, _ in read_weights(path)]
    assert found == [("v1", (1, 1, 1, 2), True), ("v0", (1, 1, 1, 2), True)]


@pytest.mark.parametrize(
    ("dims", "message"),
    [([3], "shape 3 has 2 values"), ([-1, -2], "must hold"), ([2**20] * 2, "must hold"),
     ([0, 2**62, 2**62], "must hold"), ([1] * 33, "more than 32 axes")],
)  # fmt: skip
def test_impossible_shapes(dims, message, path):
    with pytest.raises(FormatError, match=message):
        read_one(path, {"shape": {"dim": dims}, "data": [1, 2]})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html>\n<html>", "HTML page"),
        (b'name: "x"\n', "prototxt"),
        (b"PK\x03\x04", "zip archive"),
        (pickle.dumps({"a": [1, 2]}), "pickle"),
        (bytes(100), "damaged"),
        (pb.SolverState(iter=1, learned_net="w").SerializeToString(), "solver state.*-snapshot"),
        (schema.array_to_blob(np.ones(2)).SerializeToString(), "single blob"),
    ],
)
def test_wrong_files_are_named(content, message, path):
    path.write_bytes(content)
    with pytest.raises(FormatError, match=f'Expected weights in ".*file", but it is .*{message}'):
        read_weights(path)


def test_missing_and_oversized_files(path):
    with pytest.raises(FileError, match="No such file"):
        read_weights(path)
    path.write_bytes(bytes(11))
    with pytest.raises(LimitError, match="limit of 10 bytes"):
        wire.read_file(path, "weights", 10)


def test_arrays_are_not_copied(path):
    array = np.ones(2**21, "f")
    tracemalloc.start()
    schema.write_weights(path, NET, [[array], [], []])
    writing = tracemalloc.get_traced_memory()[1]
    read_weights(path)
    reading = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert writing < 0.1 * array.nbytes and reading < 1.1 * array.nbytes


def test_blob_files(path):
    proto = schema.array_to_blob(ARRAYS[0][0])
    path.write_bytes(proto.SerializeToString())
    assert same([schema.blob_to_array(proto), schema.read_blob(path)], [ARRAYS[0][0]] * 2)


@pytest.mark.parametrize("name", ["s.solverstate", "s.solverstate.h5"])
def test_state_round_trip(name, tmp_path):
    path = tmp_path / name
    write_state(path, State(0, "é/w", [np.float32(i) for i in range(12)], 2, EXTRAS))
    assert h5py.is_hdf5(path) == name.endswith(".h5")
    state = read_state(path.rename(tmp_path / "moved"))
    assert (state.iter, state.learned_net, state.current_step) == (0, "é/w", 2)
    assert state.history == list(range(12))
    np.testing.assert_equal(state.extras, EXTRAS)
    assert state.extras["a/b"].dtype == np.uint32
    with pytest.raises(FormatError, match="it is solver state"):
        read_weights(tmp_path / "moved")


@pytest.mark.parametrize("write", [schema.write_weights, schema.write_weights_hdf5])
def test_weights_are_not_taken_for_state(write, path):
    write(path, NET, ARRAYS)
    with pytest.raises(FormatError, match=r"it is weights .* -weights"):
        read_state(path)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"format_version": 2}, "format 2"),
        ({"extra": [{"name": "x", "dtype": "|O", "data": bytes(8)}]}, "unknown type"),
        ({"current_step": -1}, "damaged"),
    ],
)
def test_unusable_state(fields, message, path):
    path.write_bytes(pb.SolverState(iter=1, learned_net="w", **fields).SerializeToString())
    with pytest.raises(FormatError, match=message):
        read_state(path)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda group: group.create_dataset("0", (2,), "f", external=[("other.bin", 0, 8)]),
        lambda group: group.create_dataset("0", (2**30,), "f"),
        lambda group: group.create_dataset("0", data="text"),
        lambda group: group.create_dataset("weight", data=[1.0]),
    ],
)
def test_hdf5_weights_must_hold_their_own_numbers(spoil, path):
    with h5py.File(path, "w") as file:
        spoil(file.create_group("data/a"))
    with pytest.raises(FormatError, match="/data/a"):
        read_weights(path)


def test_unknown_groups_are_skipped(path):
    blob = pb.BlobProto(shape={"dim": [1]}, data=[2]).SerializeToString()
    group = b"\x7b\x08\x01\x2d\0\0\0\0\x73\x0a\x01x\x74\x7c"  # a number, a float, and a group
    layer = b"\x0a\x01a" + group + b"".join(wire.nested(7, [blob + group]))
    net = group + b"".join(wire.nested(100, [layer]))
    assert pb.NetParameter.FromString(net).layer[0].blobs[0].data == [2]
    path.write_bytes(net)
    ((name, (found,), _),) = read_weights(path)
    assert (name, found.data.tolist()) == ("a", [2])
    for ending in (b"\x7b", b"\x7c", b"\x7b\x74"):
        path.write_bytes(net + ending)
        with pytest.raises(FormatError, match="damaged"):
            read_weights(path)


def test_public_weights(shared):
    paths = list((shared / "corpus").rglob("*.caffemodel*"))
    assert len(paths) == 12
    for path in paths:
        values = sum(blob.data.size for layer in read_weights(path) for blob in layer.blobs)
        assert 0.6 < 4 * values / path.stat().st_size <= 1 or values < 10_000, path


@pytest.mark.parametrize("form", ["BINARYPROTO", "HDF5"])
def test_snapshots_pass_both_ways_with_real_caffe(form, in_real_caffe, tmp_path):
    suffix = ".h5" if form == "HDF5" else ""
    (tmp_path / "solver").write_text(f"""
        base_lr: 0 lr_policy: "fixed" solver_mode: CPU snapshot_prefix: "out"
        snapshot_format: {form}
        net_param {{
          layer {{ name: "in" type: "Input" top: "x" input_param {{ shape {{ dim: [1, 3] }} }} }}
          layer {{ name: "a" type: "InnerProduct" bottom: "x" top: "y"
                   inner_product_param {{ num_output: 2 }} }}
        }}""")
    arrays = [np.arange(6, dtype="f").reshape(2, 3), np.array([7, 8], "f")]
    net = pb.NetParameter(layer=[{"name": "a", "pooling_param": {"ceil_mode": False}}])
    write = schema.write_weights_hdf5 if suffix else schema.write_weights
    write(tmp_path / f"w{suffix}", net, [arrays])
    write_state(tmp_path / f"s{suffix}", State(5, f"w{suffix}", [-a for a in arrays], 1, EXTRAS))
    in_real_caffe(f"s = caffe.get_solver('solver'); s.restore('s{suffix}'); s.snapshot()")
    state = read_state(tmp_path / f"out_iter_5.solverstate{suffix}")
    assert (state.iter, state.current_step, state.extras) == (5, 1, {})
    assert same(state.history, [-a for a in arrays])
    (stored,) = [layer for layer in read_weights(tmp_path / state.learned_net) if layer.blobs]
    assert same([blob.data for blob in stored.blobs], arrays)
