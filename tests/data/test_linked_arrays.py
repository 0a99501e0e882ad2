"""HDF5 arrays whose values are in other files, and streamed files that change during a run."""

import os
import shutil
import subprocess

import h5py
import numpy as np
import pytest

from minicaffe.data import arrays, rows
from minicaffe.data.arrays import ArrayFile
from minicaffe.errors import FileError, FormatError
from minicaffe.schema import read_state, read_weights
from tests.data.samples import build, layer, read, write_h5

DATA = np.arange(1, 49, dtype="f").reshape(8, 6)
NET = layer("HDF5Data", 'source: "all.h5" batch_size: 8', tops=["data"])
S = np.s_


def write_virtual(path, parts, shape=DATA.shape, name="data", dtype="f", **options):
    """Each part is a region, and its source's file, name, shape and region."""
    layout = h5py.VirtualLayout(shape, dtype, **options)
    for region, file, source, source_shape, taken in parts:
        whole = h5py.VirtualSource(file, source, source_shape, **options)
        layout[region] = whole if taken is None else whole[taken]
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset(name, layout, fillvalue=-1)


def whole(file, name):
    return [(..., file, name, DATA.shape, None)]


def virtual():
    write_h5("part.h5", data=DATA)
    write_virtual("all.h5", whole("part.h5", "data"))


def nested():
    write_h5("part.h5", data=DATA)
    os.mkdir("inner")
    write_h5("inner/link.h5", y=h5py.ExternalLink("../part.h5", "data"))
    write_virtual("inner/joined.h5", whole("link.h5", "y"), name="x")
    write_virtual("all.h5", whole("inner/joined.h5", "x"))


def linked():
    write_h5("part.h5", data=DATA)
    link = h5py.ExternalLink("part.h5", "/")
    write_h5("all.h5", data=h5py.SoftLink("/other/data"), other=link)


def linked_past_a_namesake():
    write_h5("part.h5", data=DATA, x=h5py.SoftLink("data"))
    write_h5("all.h5", data=h5py.ExternalLink("part.h5", "/x"), x=-DATA)


def raw():
    DATA.tofile("part.h5")
    with h5py.File("all.h5", "w") as file:
        file.create_dataset("data", DATA.shape, "f", external="part.h5")


LAYOUTS = [virtual, nested, linked, linked_past_a_namesake]


@pytest.mark.parametrize("write", [*LAYOUTS, raw])
def test_values_come_from_the_other_file_which_must_exist(here, write):
    write()
    np.testing.assert_array_equal(read(build(NET), 1)["data"], DATA)
    os.remove("part.h5")
    with pytest.raises(FileError, match=r"part\.h5"):
        build(NET)


@pytest.mark.parametrize("write", LAYOUTS)
def test_real_caffe_reads_the_same(here, real_caffe, write):
    write()
    (here / "list").write_text("all.h5\n")
    (here / "net").write_text(NET.replace("all.h5", "list"))
    script = "import caffe, numpy; numpy.save('out', caffe.Net('net', 1).forward()['data'])"
    subprocess.run([real_caffe, "-c", script], check=True, capture_output=True)
    np.testing.assert_array_equal(read(build(NET), 1)["data"], np.load("out.npy"))


@pytest.mark.parametrize("write", LAYOUTS)
def test_a_missing_dataset_is_named(here, write):
    write()
    with h5py.File("part.h5", "r+") as file:
        del file["data"]
    with pytest.raises(FormatError, match=r'data" in ".*part\.h5", which'):
        build(NET)


def test_a_source_that_is_too_short_is_refused(here):
    virtual()
    write_h5("part.h5", data=DATA[:7])
    with pytest.raises(FormatError, match=r'part\.h5", which is 7x6'):
        build(NET)
    raw()
    os.truncate("part.h5", 100)
    with pytest.raises(FormatError, match=r"192 bytes of .*part\.h5"):
        build(NET)


def test_circles_are_refused(here):
    write_virtual("all.h5", whole(".", "data"))
    with pytest.raises(FormatError, match="its own source"):
        build(NET)
    write_h5("all.h5", data=h5py.ExternalLink("all.h5", "data"))
    with pytest.raises(FormatError, match="circle"):
        build(NET)


def test_sources_are_found_beside_the_file_and_may_be_open(here):
    (here / "set").mkdir()
    write_h5("set/100%.h5", data=DATA)
    write_h5("100%.h5", data=-DATA)
    write_virtual("set/all.h5", whole("/moved/away/100%%.h5", "data"))
    with h5py.File("set/100%.h5", "r+"):
        np.testing.assert_array_equal(ArrayFile("set/all.h5").read("data"), DATA)


@pytest.mark.parametrize(
    "parts",
    [
        [(S[:3], "a", S[5:]), (S[3:], "b", S[:5])],
        [(S[::2], "a", S[:4]), (S[1::2], "b", S[1::2])],
        [(S[:, :2], "a", S[:, 4:]), (S[:, 2:], "b", S[:, 1:5])],
        [(S[1:5, ::2], "a", S[2:4]), (S[7], "b", S[:6, 3])],
        [(S[[0, 1, 5]], "a", S[[2, 6, 7]]), (S[2:4, [0, 1, 4]], "b", S[4])],
        [(S[:], "a", None), (S[2:4], "b", S[:2])],
    ],
)
def test_any_rows_of_any_layout_are_those_of_the_hdf5_library(here, parts):
    write_h5("part.h5", a=DATA, b=-DATA.astype(">i2"))
    write_virtual("all.h5", [(to, "part.h5", name, DATA.shape, taken) for to, name, taken in parts])
    with h5py.File("all.h5") as judge:
        expected = judge["data"][()]
    file = ArrayFile("all.h5")
    with file.reading() as links:
        for start, stop in zip(*np.triu_indices(9, 1), strict=True):
            found = file.array("data").read(slice(start, stop), links)
            np.testing.assert_array_equal(found, expected[start:stop])


def test_a_virtual_dataset_grows_with_its_source(here):
    write_h5("part.h5", data=DATA)
    endless = S[: h5py.h5s.UNLIMITED]
    parts = [(endless, "part.h5", "data", (2, 6), endless)]
    write_virtual("all.h5", parts, (2, 6), maxshape=(None, 6))
    np.testing.assert_array_equal(ArrayFile("all.h5").read("data"), DATA)


def test_more_sources_than_file_handles(here):
    resource = pytest.importorskip("resource")
    for index in range(200):
        write_h5(f"{index}.h5", data=[index])
    write_virtual(
        "all.h5", [(S[i : i + 1], f"{i}.h5", "data", (1,), None) for i in range(200)], (200,)
    )
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 50, limits[1]))
    try:
        assert ArrayFile("all.h5").read("data").tolist() == list(range(200))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("write", LAYOUTS)
def test_weights_and_state_may_draw_on_other_files(here, write):
    write()
    with h5py.File("weights", "w") as file:
        file["data/a/0"] = h5py.ExternalLink("all.h5", "data")
    write_h5("state", iter=[3], current_step=[0], history=h5py.ExternalLink("weights", "data/a"))
    np.testing.assert_array_equal(read_weights("weights")[0].blobs[0].data, DATA)
    np.testing.assert_array_equal(read_state("state").history[0], DATA)
    os.remove("part.h5")
    for load, path in ((read_weights, "weights"), (read_state, "state")):
        with pytest.raises(FileError, match=r"part\.h5"):
            load(path)


def test_weights_never_come_from_raw_files(here):
    raw()
    write_virtual("weights", whole("all.h5", "data"), name="data/a/0")
    with pytest.raises(FormatError, match=r'all\.h5" are not in that file'):
        read_weights("weights")


@pytest.mark.parametrize("size", [512, 4096, 2**17])
def test_a_user_block_may_have_any_size(here, size):
    for path, name in (("all.h5", "data"), ("weights", "data/a/0")):
        with h5py.File(path, "w", userblock_size=size) as file:
            file[name] = DATA
    np.testing.assert_array_equal(read(build(NET), 1)["data"], DATA)
    np.testing.assert_array_equal(read_weights("weights")[0].blobs[0].data, DATA)


def plain():
    write_h5("all.h5", data=DATA)


def npz():
    with open("all.h5", "wb") as file:
        np.savez(file, data=DATA)


def overwrite(path):
    """The same size and layout, with other values."""
    path.write_bytes(path.read_bytes().replace(DATA.tobytes(), (-DATA).tobytes()))


def replace(path):
    overwrite(shutil.copyfile(path, path.with_name("new")))
    path.with_name("new").replace(path)


def cut(path):
    os.truncate(path, 10)


@pytest.mark.parametrize("change", [overwrite, replace, cut])
@pytest.mark.parametrize("write", [plain, npz, raw, *LAYOUTS])
def test_a_streamed_file_that_changes_is_refused(here, monkeypatch, write, change):
    monkeypatch.setattr(rows, "HELD_BYTES", 0)
    monkeypatch.setattr(rows, "WINDOW_BYTES", 4 * DATA[0].nbytes)
    write()
    path = here / ("all.h5" if write in (plain, npz) else "part.h5")
    os.utime(path, (0, 0))
    net = build(NET)
    np.testing.assert_array_equal(read(net, 1)["data"], DATA)
    change(path)
    with pytest.raises(FileError, match=f'{path.name}" changed while it was read'):
        read(net, 3)


@pytest.mark.parametrize("change", [overwrite, cut])
def test_an_npy_file_that_changes_is_refused(here, monkeypatch, change):
    monkeypatch.setattr(arrays, "_PIECE_BYTES", 2 * DATA[0].nbytes)
    np.save("a.npy", DATA)
    os.utime("a.npy", (0, 0))
    file = ArrayFile("a.npy", "x")
    held, streamed = file.read("x"), file.rows("x")
    np.testing.assert_array_equal([next(streamed) for _ in range(3)], DATA[:3])
    change(here / "a.npy")
    np.testing.assert_array_equal(held, DATA)
    with pytest.raises(FileError, match=r'a\.npy" changed'):
        list(streamed)
