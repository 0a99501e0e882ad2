"""LMDB, LevelDB and the records in them."""

import lmdb
import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

from minicaffe.data.datums import Datums, raw_datum
from minicaffe.data.stores import LevelDb, Lmdb
from minicaffe.errors import DataError, FileError, FormatError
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


def test_a_script_can_write_the_database_and_look_into_it_later(here):
    with lmdb.open("db") as environment, environment.begin(write=True) as transaction:
        transaction.put(b"a", raw_datum(pixels(1)[0], -3))
    net = build(NET)
    assert read(net, 1)["label"].tolist() == [-3, -3]
    with lmdb.open("db", readonly=True) as environment:
        assert environment.stat()["entries"] == 1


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
        (b"", "empty"),
    ],
)
def test_a_bad_record_is_named_by_its_key(here, record, message):
    write_records(here / "db", [raw_datum(pixels(1)[0], 0), record])
    with pytest.raises((FormatError, DataError), match=f"00000001.*{message}"):
        build(NET).forward()


def test_packed_floats_and_unknown_fields_are_read():
    shape = pb.Datum(channels=2, height=1, width=1, label=-7).SerializeToString()
    record = shape + b"\x7a\x02hi\x32\x08" + np.float32([1.5, -2]).tobytes()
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
