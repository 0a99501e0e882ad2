"""What is fuzzed. Each entry takes a scratch folder, and gives valid inputs and a reader."""

import zlib
from contextlib import suppress

import numpy as np
from google.protobuf import text_format
from PIL import Image

from minicaffe import schema
from minicaffe.data import png
from minicaffe.data.annotated import Annotated, annotated_datum
from minicaffe.data.annotation_files import label_map_text, read_annotation, read_label_map
from minicaffe.data.arrays import ArrayFile
from minicaffe.data.augmentation import Augmentation
from minicaffe.data.dataset import open_data
from minicaffe.data.datums import Datums, encoded_datum, raw_datum
from minicaffe.data.images import read_image
from minicaffe.data.lists import read_file_list, read_image_list
from minicaffe.data.needs import Needs, Target
from minicaffe.data.resizing import Resizing
from minicaffe.data.stores import open_store
from minicaffe.data.windows import read_window_file
from minicaffe.errors import MinicaffeError
from minicaffe.schema import pb
from tests.data.image_files import COLOUR_PNGS, FILES, GAMMAS, chunk, with_chunks
from tests.data.samples import pixels, write_records, write_windows
from tests.schema import samples
from tests.synthetic_boxes import xml

ARRAYS = [np.arange(6, dtype="f").reshape(2, 3), np.float32(1), np.ones(2, "f")]


def old_blobs():
    return [
        pb.BlobProto(num=1, channels=1, height=1, width=2, data=[1, 2], diff=[3, 4]),
        pb.BlobProto(shape={"dim": [2]}, double_data=[1, 2]),
        pb.BlobProto(shape={"dim": [1, 2]}, raw_data_type="FLOAT16", raw_data=b"\0<\0@"),
    ]


def prototxt(folder):
    def read(path):
        reader = schema.read_solver if schema.is_solver(path) else schema.read_net
        types = schema.LayerTypes(lambda name: f"no type {name}", lambda name: len(name) % 2 == 0)
        text = schema.to_text(reader(path, types=types))
        again = schema.to_text(reader(text + "\n", types=types))
        assert again == text or "own_block" in str(reader(path, types=types))

    nets = [samples.MODERN, samples.V1, samples.V0]
    binary = [text_format.Parse(text, pb.NetParameter()).SerializeToString() for text in nets]
    return [*(text.encode() for text in [*nets, samples.SOLVER]), *binary], read


def weights(folder):
    net = pb.NetParameter(name="n", layer=[{"name": "a", "type": "T"}, {"name": "b"}])
    schema.write_weights(folder / "seed", net, [ARRAYS, []], [ARRAYS, []])
    old = [{"name": "v1", "blobs": old_blobs()}, {"layer": {"name": "v0", "blobs": old_blobs()}}]
    seeds = [(folder / "seed").read_bytes(), pb.NetParameter(layers=old).SerializeToString()]
    return seeds, schema.read_weights


def state(folder):
    extras = {"position": np.arange(3), "type": b"SGD", "names": np.array([b"a"]), "x": 0.5}
    schema.write_state(folder / "seed", schema.State(7, "w.caffemodel", ARRAYS, 1, extras))
    plain = pb.SolverState(iter=3, learned_net="w", history=old_blobs(), current_step=2)
    return [(folder / "seed").read_bytes(), plain.SerializeToString()], schema.read_state


def blob(folder):
    blobs = [*old_blobs(), *map(schema.array_to_blob, ARRAYS)]
    return [message.SerializeToString() for message in blobs], schema.read_blob


def datums(folder):
    def read(path):
        batch = Datums([path.read_bytes()] * 2, "record {}".format)
        batch.alike()
        assert np.array_equal(batch.image(0), batch.image(1), equal_nan=True)

    pixels = np.arange(18, dtype=np.uint8).reshape(2, 3, 3)
    floats = pb.Datum(channels=3, height=1, width=1, float_data=[1, 2, 3], label=-1)
    seeds = [raw_datum(pixels, 1), floats.SerializeToString()]
    for name in ("seed.png", "seed.jpg"):
        Image.fromarray(pixels).save(folder / name)
        seeds.append(encoded_datum((folder / name).read_bytes(), 2))
    return seeds, read


def annotated(folder):
    own = pb.AnnotatedDataParameter()
    own.batch_sampler.add(
        sampler={"min_scale": 0.3}, sample_constraint={"min_object_coverage": 0.5}
    )
    settings = pb.TransformationParameter(
        distort_param={"hue_prob": 1, "hue_delta": 9},
        expand_param={"max_expand_ratio": 3},
        emit_constraint={"emit_type": "MIN_OVERLAP"},
    )
    steps = Augmentation(settings, own, np.zeros(1))
    resizing = Resizing(pb.ResizeParameter(height=4, width=5, interp_mode=[1, 2, 3, 4, 5]))

    def read(path):
        record = Annotated(data := path.read_bytes(), "the record")
        random = np.random.default_rng(zlib.crc32(data))
        image, boxes = steps.apply(record.image(), record.boxes, resizing, random)
        assert image.shape[:2] == (4, 5) and np.isfinite(boxes).all()

    boxes = [(2, (0.1, 0.2, 0.6, 1), True), (1, (0, 0, 1, 1), False), (2, (0, 0, 0.5, 0.5), False)]
    pictures = [datum for datum in map(pb.Datum.FromString, datums(folder)[0]) if datum.data]
    return [annotated_datum(datum, some) for datum in pictures for some in (boxes, None)], read


def annotations(folder):
    def read(path):
        if kind := {b"<": "xml", b"{": "json", b"1": "txt"}.get(path.read_bytes()[:1]):
            assert np.isfinite([box.corners for box in read_annotation(path, kind).boxes]).all()
        else:
            assert read_label_map(path, unique=True)

    texts = [
        '<?xml version="1.0" encoding="utf-8"?>' + xml(8, 9, [("a", (1, 2, 3.5, 4), True)] * 2),
        '{"image": {"height": 8, "width": 9},'
        ' "annotation": [{"category_id": 3, "bbox": [1, 2, 3.5, 4], "iscrowd": 0}]}',
        "1 0 0 4 5\r\n2 1.5 2 3 4e0\n",
        label_map_text({"none": 0, "a": 1}),
    ]
    return [text.encode() for text in texts], read


def lists(folder):
    def read(path):
        with suppress(MinicaffeError):
            read_file_list(path)
        images = read_image_list(path)
        assert len(images.labels) == len(images)
        images.read(len(images) - 1)

    for name in ("a.png", "b c.png"):
        Image.new("RGB", (2, 2)).save(folder / name)
    texts = ["a.png 0\nb c.png 1\n", "a.png\t1 0 -1\r\na.png 0.5 1e2 2\r\n\r\n", "a.png\nb c.png"]
    return [text.encode() for text in texts], read


def windows(folder):
    def read(path):
        assert read_window_file(path).windows.shape[1] == 8

    write_windows(folder, pixels(2))
    return [(folder / "windows.txt").read_bytes(), b"# 0\na.png\n1 2 2 1\n1 0.5 0 0 1 1\n"], read


def lmdb(folder):
    def read(path):
        store = open_store(path)
        for index, step in ((0, 1), (3, 7)):
            keys, values = store.scan(index, 200, step)
            assert len(keys) == len(values) <= store.count()

    sets = {"leaf": [b"a", b""], "tree": [bytes(1500)] * 3, "overflow": [b"large" * 900, b"a"]}
    paths = [write_records(folder / name, records) / "data.mdb" for name, records in sets.items()]
    return [path.read_bytes() for path in paths], read


def arrays(folder):
    def read(path):
        file = ArrayFile(path, "unnamed")
        for name in file.names():
            assert file.read(name).shape == file.array(name).shape

    np.save(folder / "a.npy", ARRAYS[0])
    np.save(folder / "b.npy", ARRAYS[0].T)
    np.savez(folder / "a.npz", *ARRAYS)
    np.savez_compressed(folder / "b.npz", *ARRAYS)
    return [(folder / name).read_bytes() for name in ("a.npy", "b.npy", "a.npz", "b.npz")], read


def with_checksums(data):
    parts, at = [data[:8]], 8
    while at + 12 <= len(data):
        size = int.from_bytes(data[at : at + 4], "big")
        parts.append(chunk(data[at + 4 : at + 8], data[at + 8 : at + 8 + size]))
        at += size + 12
    return b"".join(parts)


def images(folder):
    def read(path):
        if (data := path.read_bytes()).startswith(png.SIGNATURE) and len(data) % 4:
            path.write_bytes(with_checksums(data))  # or most mutations would get no further
        for color, channels in ((True, [3]), (False, [1]), (None, [1, 3, 4])):
            image = read_image(path, color)
            assert image.dtype == np.uint8 and image.shape[2] in channels

    pngs = [with_chunks(data, GAMMAS["few bits"]) for data in COLOUR_PNGS.values()]
    names = ["PNG turned", "JPEG turned 6", "GIF clear", "BMP 565", "TIFF RGBA", "P3 to 15"]
    return [*pngs[2:6], *(FILES[name] for name in [*names, "P5 to 4095"])], read


def tables(folder):
    def read(path):
        if b":" not in (data := path.read_bytes()):
            (path := path.with_suffix(".csv")).write_bytes(data)
        for target in Target:
            needs = Needs(("x", "label"), targets={"label": target}, training=True)
            dataset = open_data(path, needs)
            lengths = {len(array) for array in dataset.arrays().values()}
            assert lengths == {dataset.count} or (dataset.is_images and not lengths)

    texts = [
        "a,b,Label\n1.5,-2e3,0\n3,4,1\n5,6,1\n",
        'Title;;\r\n\r\nid;a;label\r\n1;"1,5";1\r\n2;1.234,5;0\r\n;;\r\n',
        "sep=\t\n\tx\tlabel\n0\t1\t1\n1\t2\t0\n",
        "+1 1:0.5 3:2 # note\n-1 qid:3 2:1e-3\n",
    ]
    return [text.encode() for text in texts], read


_ALL = (prototxt, weights, state, blob, datums, lists, windows, lmdb, arrays, images, tables)
READERS = {reader.__name__: reader for reader in (*_ALL, annotated, annotations)}
