"""ImageSegData, DenseImageData and ImageLabelmapData, on synthetic pictures."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import minicaffe
from minicaffe import TEST, TRAIN, MinicaffeError
from minicaffe.data.label_maps import read_classes, read_edges, resize_nearest
from minicaffe.layers.base import Context
from minicaffe.pycaffe.io import array_to_blobproto
from minicaffe.random import Random

SEG, DENSE, EDGES = KINDS = "ImageSegData", "DenseImageData", "ImageLabelmapData"
CLASSES = np.array([[0, 1, 2], [255, 20, 1]], np.uint8)
MASK = CLASSES == 1
COUNT, SIZE = 5, (6, 8)


def ramp(index, size=SIZE):
    """A map that tells each pixel's place and picture."""
    return (np.arange(np.prod(size)).reshape(size) + 50 * index).astype(np.uint8)


def save_pair(index, size=SIZE):
    """The picture's blue is its label."""
    labels = ramp(index, size)
    Image.fromarray(np.dstack([255 - labels, labels // 2, labels])).save(f"p{index}.png")
    Image.fromarray(labels).save(f"l{index}.png")


@pytest.fixture(autouse=True)
def pairs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index in range(COUNT):
        save_pair(index)
    Path("list.txt").write_text("".join(f"p{i}.png l{i}.png\n" for i in range(COUNT)))


def build(kind, own="", transform="", phase=TRAIN, batch=2, tops=2, more="", seed=1, **context):
    block = "dense_image_data_param" if kind == DENSE else "image_data_param"
    names = " ".join(f'top: "{name}"' for name in ("data", "label", "size")[:tops])
    text = f"""layer {{ name: "in" type: "{kind}" {names} {more} transform_param {{ {transform} }}
        {block} {{ source: "list.txt" batch_size: {batch} {own} }} }}"""
    return minicaffe.Net(text, phase, context=Context(stream=Random(seed), **context))


def read(net, batches=1):
    """Each top, with its batches joined."""
    found = [[top.copy() for top in map(net.forward().get, net.blobs)] for _ in range(batches)]
    return [np.concatenate(tops) for tops in zip(*found, strict=True)]


def augmented(kind, **options):
    own = "shuffle: true rand_skip: 4 "
    if kind == DENSE:
        return build(kind, own + "mirror: true crop_height: 3 crop_width: 5", **options)
    scales = "scale_factors: [0.5, 1, 2]" * (kind == SEG)
    return build(kind, own, f"mirror: true crop_height: 3 crop_width: 5 {scales}", **options)


def paletted(indices, colours):
    image = Image.fromarray(np.asarray(indices, np.uint8))
    image.putpalette(np.asarray(colours, np.uint8).tobytes())
    return image


GREY = Image.fromarray(CLASSES)
COLOURED = paletted(CLASSES, np.random.default_rng(0).integers(0, 256, (256, 3)))
PACKED = paletted([[4, 0, 1], [3, 2, 0]], np.repeat([1, 2, 20, 255, 0], 3))
DEEP = CLASSES.astype(np.uint16) * 257


@pytest.mark.parametrize(
    ("image", "ending", "classes", "edges"),
    [
        *((GREY, ending, CLASSES, CLASSES) for ending in ("png", "bmp", "tif", "pgm", "gif")),
        *((GREY.convert(mode), "png", CLASSES, CLASSES) for mode in ("RGB", "RGBA", "LA")),
        *((COLOURED, ending, CLASSES, None) for ending in ("png", "bmp", "tif")),
        *((Image.fromarray(DEEP), ending, DEEP, CLASSES) for ending in ("png", "tif", "pgm")),
        *((Image.fromarray(MASK), ending, MASK, 255 * MASK) for ending in ("png", "tif", "pbm")),
        (PACKED, "png", CLASSES, CLASSES),
        (paletted(MASK, [0] * 3 + [255] * 3), "png", MASK, 255 * MASK),
        (Image.fromarray(CLASSES.astype(np.int32) - 1), "tif", CLASSES - 1.0, None),
    ],
)
def test_label_images(image, ending, classes, edges):
    image.save(path := f"map.{ending}")
    np.testing.assert_array_equal(read_classes(path), classes)
    if edges is None:
        with pytest.raises(MinicaffeError, match=r"is coloured|holds values from -1"):
            read_edges(path)
    else:
        np.testing.assert_array_equal(read_edges(path), edges)


@pytest.mark.parametrize(
    "data", [b"P5 3 1 20\n\0\7\24", b"P2 3 1 20\n0 7 20", b"P2 3 1 300 0 7 20"]
)
def test_a_stated_maximum_does_not_stretch_classes(data):
    Path("map.pgm").write_bytes(data)
    assert read_classes("map.pgm").tolist() == [[0, 7, 20]]


def test_deep_equal_channels():
    pytest.importorskip("cv2").imwrite("map.png", np.dstack([DEEP // 3] * 3))
    np.testing.assert_array_equal(read_classes("map.png"), DEEP // 3)


def test_a_map_is_turned_as_a_picture_is():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(DEEP).save("map.png", exif=exif)
    np.testing.assert_array_equal(read_classes("map.png"), np.rot90(DEEP, -1))


def test_nearest_neighbours_are_opencvs():
    cv2 = pytest.importorskip("cv2")
    for old, new in np.ndindex(70, 70):
        row = ramp(0, (2, old + 1))
        expected = cv2.resize(row, (new + 1, 3), interpolation=cv2.INTER_NEAREST)
        np.testing.assert_array_equal(resize_nearest(row, 3, new + 1), expected)


@pytest.mark.parametrize("kind", KINDS)
def test_resizing_is_opencvs(kind):
    cv2 = pytest.importorskip("cv2")
    data, label = read(build(kind, "new_height: 9 new_width: 5", batch=COUNT))
    for n in range(COUNT):
        picture, labels = cv2.imread(f"p{n}.png"), cv2.imread(f"l{n}.png", 0)
        nearest = cv2.resize(labels, (5, 9), interpolation=cv2.INTER_NEAREST)
        expected = cv2.resize(labels, (5, 9)) > 127 if kind == EDGES else nearest
        np.testing.assert_array_equal(data[n], cv2.resize(picture, (5, 9)).transpose(2, 0, 1))
        np.testing.assert_array_equal(label[n, 0], expected)


@pytest.mark.parametrize("kind", [SEG, DENSE])
def test_mean_and_scale_spare_the_labels(kind):
    net = build(kind, transform="mean_value: [10, 20, 30] scale: 0.5")
    data, label = read(net, 3)
    np.testing.assert_array_equal(label[:, 0], [ramp(i % COUNT) for i in range(6)])
    np.testing.assert_array_equal(data[:, ::2], np.hstack([label - 10, 225 - label]) / 2)
    assert net.layers[0].record_count == COUNT


@pytest.mark.parametrize(
    ("kind", "own", "transform"),
    [
        (SEG, "", "mirror: true crop_h: 5 crop_w: 6"),
        (SEG, "mirror: true", "crop_height: 5 crop_width: 6"),
        (DENSE, "mirror: true crop_height: 5 crop_width: 6", ""),
    ],
)
def test_every_window_comes_and_labels_follow_their_pictures(kind, own, transform):
    data, label = read(build(kind, own, transform, batch=20), 8)
    np.testing.assert_array_equal(data[:, :1], label)
    windows = [ramp(0)[i : i + 5, j : j + 6][:, :: 1 - 2 * k] for i, j, k in np.ndindex(2, 3, 2)]
    assert {(each % 50).astype("u1").tobytes() for each in label} == {w.tobytes() for w in windows}


def test_a_mean_image_is_cut_with_the_picture():
    mean = np.random.default_rng(0).integers(0, 9, (1, 3, *SIZE)).astype(np.float32)
    Path("mean").write_bytes(array_to_blobproto(mean).SerializeToString())
    data, label = read(build(SEG, "", 'mean_file: "mean" crop_size: 4 mirror: true'), 4)
    np.testing.assert_array_equal(data[:, :1], label - mean.flat[label.astype(int) % 50])


def test_a_small_picture_is_padded_and_a_test_crop_is_central():
    crop = "crop_height: 7 crop_width: 4 mean_value: 3"
    data, label, size = read(build(SEG, "ignore_label: -1", crop, TEST, tops=3), 4)
    window = ramp(7 % COUNT)[:, 2:6].astype(float)
    np.testing.assert_array_equal(label[7, 0], [*window, [-1] * 4])
    np.testing.assert_array_equal(data[7, 0], [*window - 3, [0] * 4])
    assert size.tolist() == [[[[6, 4]]]] * 8


def test_scale_factors():
    net, shapes = build(SEG, transform="scale_factors: [0.6, 1.5]", batch=1), set()
    for index in range(12):
        data, label = read(net)
        shapes.add(size := data.shape[2:])
        np.testing.assert_array_equal(label[0, 0], resize_nearest(ramp(index % COUNT), *size))
    assert shapes == {(3, 4), (9, 12)}


def test_label_types():
    Path("list.txt").write_text("p0.png 7\np1.png 3\n")
    for own, expected in [("", [7, 3]), ("label_type: IMAGE", [7, 3]), ("label_type: NONE", 255)]:
        assert (expected == read(build(SEG, own))[1].T).all()
    Path("list.txt").write_text("p0.png\n")
    assert read(build(SEG, "is_color: false", tops=1))[0].shape == (2, 1, *SIZE)


def test_label_divide_factor():
    Image.fromarray(ramp(1)[::2, ::2]).save("l1.png")  # Maps may be that small already.
    data, label = read(build(DENSE, "label_divide_factor: 2"))
    np.testing.assert_array_equal(label, data[:, :1, ::2, ::2])


@pytest.mark.parametrize("dialect", ["", "hed", "rcf"])
def test_edge_labels(dialect):
    data, label = read(build(EDGES, more=f'dialect: "{dialect}"', batch=COUNT))
    levels = data[:, :1]
    np.testing.assert_array_equal(
        label, np.where(levels > 127, 1, levels / 255 * (dialect == "rcf"))
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_batch_of_one_follows_its_picture(kind):
    save_pair(1, (4, 3))
    net = build(kind, batch=1)
    assert [read(net)[1].shape[2:] for _ in range(3)] == [SIZE, (4, 3), SIZE]


def test_forms_of_a_list():
    Path("my set").mkdir()
    for name in ("p0.png", "l0.png"):
        Path(name).rename(f"my set/a {name}")
    lines = "\ufeff/a p0.png /a l0.png\r\n\r\n  a p0.png\ta l0.png \r\n..\\p1.png   ../l1.png"
    Path("list.txt").write_bytes(lines.encode())
    _, label = read(build(SEG, 'root_folder: "my set"', batch=3))
    np.testing.assert_array_equal(label[:, 0], [ramp(0), ramp(0), ramp(1)])


@pytest.mark.parametrize("kind", KINDS)
def test_it_resumes_exactly(kind):
    net, other = augmented(kind), augmented(kind, seed=2)
    read(net, 4)
    read(other)
    other.layers[0].restore_state(net.layers[0].saved_state())
    np.testing.assert_equal(read(other, 6), read(net, 6))


@pytest.mark.parametrize("kind", KINDS)
def test_workers_share_the_records_of_one(kind):
    alone = read(augmented(kind, batch=4), 3)
    for rank in range(2):
        part = read(augmented(kind, rank=rank, world=2), 3)
        np.testing.assert_equal(part, [top[rank::2] for top in alone])


def test_a_rewound_pass_brings_each_record_once():
    net = build(SEG, "shuffle: true rand_skip: 100", batch=COUNT)
    read(net)
    net.layers[0].rewind()
    assert sorted(read(net)[1][:, 0, 0, 0]) == [50 * i for i in range(COUNT)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_dry_net_needs_no_data(kind):
    Path("list.txt").unlink()
    assert augmented(kind, dry=True).blobs["label"].shape == (2, 1, 3, 5)
    net = build(kind, "new_height: 4 new_width: 7 is_color: false", dry=True)
    assert [blob.shape for blob in net.blobs.values()] == [(2, 1, 4, 7)] * 2
    with pytest.raises(MinicaffeError, match="unknown without the data"):
        build(kind, dry=True)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("p1.png", "expected a picture's name and its label image's"),
        ("p1.png 3", "expected a picture's name and its label image's"),
        ("p1.png l1.png l2.png", "expected a picture's name and its label image's"),
        ("p1.png none.png", 'Cannot read the label image "none.png"'),
        ("none.png l1.png", 'Cannot read the image "none.png"'),
        ("p1.png list.txt", "Cannot decode"),
        ("p1.png p1.png", "is coloured: row 0, column 0"),
        ("p1.png l4.png", "is 4x3 and its picture is 6x8"),
        ("p4.png l4.png", "its batch began with 3x6x8"),
    ],
)
def test_a_bad_line_is_named(kind, line, message):
    save_pair(4, (4, 3))
    Path("list.txt").write_text(f"p0.png l0.png\n\n{line}\n")
    with pytest.raises(MinicaffeError, match=f'"list.txt", line 3: .*{message}'):
        read(build(kind))


def test_an_edge_map_of_ones_is_refused():
    Image.fromarray(ramp(0) % 2).save("l0.png")
    with pytest.raises(MinicaffeError, match="a sure edge is 255"):
        build(EDGES)


@pytest.mark.parametrize(
    ("kind", "own", "transform", "message"),
    [
        (SEG, "new_height: 4", "", "both new_height and new_width"),
        (SEG, "", "crop_size: 4 crop_h: 3 crop_w: 3", "crop"),
        (SEG, "", "scale_factors: 0", "scale_factors must be above 0"),
        (SEG, "", "mean_value: [1, 2]", "2 mean_values"),
        (SEG, "", "force_gray: true", "is_color decides"),
        (SEG, "", "resize_param { height: 4 width: 4 }", "resize_param"),
        (SEG, "label_type: IMAGE", "", "a class number"),
        (DENSE, "", "mirror: true", "in dense_image_data_param"),
        (DENSE, "crop_height: 7 crop_width: 2", "", "the crop is 7x2"),
        (DENSE, "crop_height: 2 crop_width: 2 label_divide_factor: 2", "", "cannot go with a crop"),
        (DENSE, "label_divide_factor: 7", "", "more than the picture's side"),
        (EDGES, "", "scale_factors: 2", "scale_factors"),
        (EDGES, "ignore_label: 3", "", "are for ImageSegData"),
    ],
)
def test_refusals(kind, own, transform, message):
    with pytest.raises(MinicaffeError, match=message):
        build(kind, own, transform)
