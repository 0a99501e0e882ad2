"""LMDB, LevelDB and the records in them."""

import os

import lmdb
import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

from minicaffe import system
from minicaffe.data.database import Database
from minicaffe.data.datums import Datums, raw_datum
from minicaffe.data.lmdb_file import Lmdb
from minicaffe.data.stores import LevelDb
from minicaffe.data.transform import batch_array
from minicaffe.errors import DataError, FileError, FormatError, LimitError
from minicaffe.schema import pb
from tests.data.samples import build, layer, pixels, read, write_database, write_records

NET = layer("Data", 'source: "db" batch_size: 2')


@pytest.mark.parametrize("store", [Lmdb, LevelDb])
def test_the_backend_is_recognised_and_nothing_is_written(here, store):
    if store is LevelDb:
        pytest.importorskip("plyvel")
    folder = write_database(here / "db", pixels(5), store)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    nets = [build(NET), build(NET)]
    for net in nets:
        assert read(net, 4)["label"].tolist() == [0, 1, 2, 3, 4, 0, 1, 2]
        assert net.layers[0].record_count == 5
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_database_that_the_script_has_open_can_be_read(here):
    with lmdb.open("db") as environment:
        with environment.begin(write=True) as transaction:
            transaction.put(b"a", raw_datum(pixels(1)[0], -3))
        assert read(build(NET), 1)["label"].tolist() == [-3, -3]


@pytest.mark.parametrize("options", [{}, {"lib_version": 1}])
def test_any_tree_reads_as_the_lmdb_package_reads_it(here, options):
    if options and int(lmdb.__version__.split(".")[0]) < 3:
        pytest.skip("this lmdb has only one format")
    random = np.random.RandomState(0)
    with lmdb.open("db", map_size=2**28, sync=False, **options) as environment:
        for _ in range(5):
            with environment.begin(write=True) as transaction:
                for size in random.choice([0, 7, 300, 2100, 9001], 600):
                    transaction.put(random.bytes(random.randint(1, 200)), random.bytes(size))
                for key in list(transaction.cursor().iternext(values=False))[::7]:
                    transaction.delete(key)
        assert environment.stat()["depth"] > 2
        with environment.begin() as transaction:
            expected = list(transaction.cursor())
    store = Lmdb(here / "db" / "data.mdb", "db")
    assert store.count() == len(expected)
    for index, count, step in [(0, 9999, 1), *random.randint(1, [2500, 50, 40], (60, 3)).tolist()]:
        found = list(zip(*store.scan(index, count, step), strict=True))
        assert found == expected[index::step][:count]


def test_a_damaged_page_is_an_error_and_never_a_crash(here):
    file = write_database(here / "db", [*pixels(150, 4, 4), *pixels(4, 40, 40)]) / "data.mdb"
    whole, random, refused = file.read_bytes(), np.random.RandomState(0), 0
    for _ in range(300):
        damaged = np.frombuffer(whole, np.uint8).reshape(-1, 4096).copy()
        damaged[random.randint(len(damaged), size=3), random.randint(160, size=3)] = random.randint(
            256
        )
        file.write_bytes(damaged)
        try:
            Database(here / "db").take(0, 200)
        except (FormatError, DataError):
            refused += 1
    assert refused > 50


def test_a_one_file_lmdb_is_known_by_its_content(here):
    (write_database(here / "folder", pixels(3)) / "data.mdb").rename("db")
    assert read(build(NET), 2)["label"].tolist() == [0, 1, 2, 0]


def leveldb_with_tables(path, images):
    """Opening a LevelDB again turns its log into a table."""
    plyvel = pytest.importorskip("plyvel")
    plyvel.DB(str(write_database(path, images, LevelDb)), compression=None).close()
    return path


@pytest.mark.parametrize("write", [write_database, leveldb_with_tables])
@pytest.mark.parametrize("keep", [None, 100])
def test_a_database_that_is_overwritten_is_refused(here, write, keep):
    old, new = (write(here / str(seed), pixels(50, seed=seed)) for seed in (0, 1))
    for path in old.iterdir():
        os.utime(path, (0, 0))
    database = Database(old)
    for path in new.iterdir():
        (old / path.name).write_bytes(path.read_bytes()[:keep])
    with pytest.raises(FileError, match="changed while it was read"):
        database.take(1, 40)


@pytest.mark.parametrize("denied", [["symlink"], ["symlink", "link"]])
def test_a_leveldb_needs_no_links(here, monkeypatch, denied):
    def deny(*_, **__):
        raise PermissionError

    leveldb_with_tables(here / "db", pixels(3))
    for name in denied:
        monkeypatch.setattr(os, name, deny)
    assert read(build(NET), 2)["label"].tolist() == [0, 1, 2, 0]


def test_a_batch_beyond_the_memory_is_refused(here, monkeypatch):
    write_database(here / "db", pixels(2, 100, 100))
    monkeypatch.setattr(system, "memory_limit", lambda: 2**22)
    with pytest.raises(MemoryError, match="GB are needed"):
        batch_array((100, 3, 100, 100), None)
    with pytest.raises(LimitError, match="use a smaller batch"):
        build(layer("Data", 'source: "db" batch_size: 100')).run_forward()


def test_unusable_databases_say_why(here):
    with pytest.raises(FileError, match='"db" does not exist'):
        build(NET)
    (here / "db").mkdir()
    with pytest.raises(FormatError, match="neither an LMDB"):
        build(NET)
    write_records(here / "db", [])
    with pytest.raises(DataError, match="no records"):
        build(NET)
    file = write_database(here / "db", pixels(200)) / "data.mdb"
    file.write_bytes(file.read_bytes()[:40000])
    with pytest.raises(FormatError, match="cut short"):
        build(NET)
    for junk in (b"junk" * 9000, b""):
        file.write_bytes(junk)
        with pytest.raises(FormatError, match="LMDB"):
            build(NET)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (b"\x22\x7fabc", "not a Datum"),
        (pb.Datum(channels=3, height=9, width=11, data=b"abc").SerializeToString(), "3 values"),
        (pb.Datum(channels=-1, height=-1, width=1, data=b"a").SerializeToString(), "1 values"),
        (pb.Datum(data=b"abc", encoded=True).SerializeToString(), "none of JPEG"),
        (raw_datum(pixels(1, 4, 4)[0], 0), "3x4x4"),
        (b"", "0 values"),
    ],
)
def test_a_bad_record_is_named_by_its_key(here, record, message):
    write_records(here / "db", [raw_datum(pixels(1)[0], 0), record])
    with pytest.raises((FormatError, DataError), match=f"00000001.*{message}"):
        build(NET).forward()


def test_packed_floats_and_unknown_fields_are_read():
    shape = pb.Datum(channels=2, height=1, width=1, label=-7).SerializeToString()
    record = shape + b"\x7a\x02hi\x32\x08" + np.float32([1.5, -2]).tobytes()
    record += b"\x7b\x28\x01\x35\0\0\0\0\x7c"  # a group, whose label and float are not the Datum's
    datums = Datums([record, record], str)
    assert datums.image(1).ravel().tolist() == [1.5, -2]
    assert datums.labels.tolist() == [-7, -7]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 20), st.integers(0, 3), st.binary(max_size=4))
def test_a_mangled_record_is_refused_or_read_as_protobuf_reads_it(start, cut, junk):
    record = raw_datum(pixels(1, 2, 1)[0], 300)
    record = record[:start] + junk + record[start + cut :]
    try:
        datums = Datums([record], str)
        image, expected = datums.image(0), pb.Datum.FromString(record)
    except (FormatError, DecodeError):
        return
    assert image.shape == (expected.channels, expected.height, expected.width)
    assert (image.tobytes(), datums.labels[0]) == (expected.data, np.float32(expected.label))


def test_a_table_that_a_writer_left_unfinished_is_not_written_through(here):
    pytest.importorskip("plyvel")
    folder = write_database(here / "db", pixels(5), LevelDb)
    log = max(int(path.stem) for path in folder.glob("*.log"))
    orphans = [folder / f"{log + later:06}.ldb" for later in (1, 2, 3)]
    for path in orphans:
        path.write_bytes(b"unfinished")
    assert read(build(NET), 1)["label"].tolist() == [0, 1]
    assert {path.read_bytes() for path in orphans} == {b"unfinished"}
