"""`convert annotations` and `convert voc-boxes`."""

import json
from pathlib import Path

import numpy as np
import pytest

from minicaffe.cli import main
from minicaffe.data.annotated import Annotated
from minicaffe.data.annotation_files import read_label_map
from minicaffe.data.resize import resize
from minicaffe.data.stores import open_store
from tests import synthetic_boxes
from tests.data.samples import pixels, write_images
from tests.synthetic_boxes import xml

IMAGES = pixels(2, 10, 20)
OBJECTS = [
    ("dog", (2, 1, 10, 5), False),
    ("cat", (0, 0, 20, 10), True),
    ("dog", (5, 5, 8, 9), False),
]
ROWS = [[2, 0, 0.1, 0.1, 0.5, 0.5, 0], [2, 1, 0.25, 0.5, 0.4, 0.9, 0], [1, 0, 0, 0, 1, 1, 1]]
XML = xml(10, 20, OBJECTS)
MAP = 'item { name: "cat" label: 1 } item { name: "dog" label: 2 }'


@pytest.fixture(autouse=True)
def sources(here):
    write_images(here, IMAGES, "classes.txt")
    Path("0.xml").write_text(XML)
    Path("1.xml").write_text(xml(10, 20, []))
    Path("list.txt").write_text("0.png 0.xml\n1.png 1.xml\n")
    Path("map").write_text(MAP)


def convert(*words, listing="list.txt"):
    return main(["convert", "annotations", listing, "db", *words])


def records(path="db"):
    return [Annotated(value, "") for value in open_store(Path(path)).scan(0, 99, 1)[1]]


def test_boxes_are_grouped_and_a_label_map_is_written():
    assert convert() == 0
    first, second = records()
    np.testing.assert_allclose(first.boxes, ROWS)
    assert second.is_detection and not len(second.boxes)
    assert np.array_equal(second.image(), IMAGES[1])
    assert read_label_map("db_labelmap.prototxt") == {"none_of_the_above": 0, "cat": 1, "dog": 2}


@pytest.mark.parametrize(
    "text",
    [
        XML.replace(">10<", "> 10.0\n<"),
        XML.replace("<name>cat</name><difficult>1</difficult>", "").replace(
            "10</ymax></bndbox>", "10</ymax></bndbox><difficult>1</difficult><name> cat</name>"
        ),
        XML.replace("<difficult>0</difficult>", "<part><name>paw</name><bndbox/></part>"),
        XML.replace("<annotation>", '<annotation xmlns="urn:x">'),
        xml(0, 0, OBJECTS),
    ],
)
def test_other_spellings_of_the_xml(text):
    Path("0.xml").write_text(text)
    assert convert("-label_map_file", "map") == 0
    np.testing.assert_allclose(records()[0].boxes, ROWS)


def test_json_and_text():
    entries = [
        {"category_id": name, "bbox": [a, b, c - a, d - b], "iscrowd": int(hard)}
        for name, (a, b, c, d), hard in OBJECTS
    ]
    Path("a b.json").write_text(json.dumps({"image": {"height": 10}, "annotation": entries}))
    Path("list.txt").write_text("0.png\ta b.json\r\n")
    assert convert("--label_type=json") == 0
    np.testing.assert_allclose(records()[0].boxes, ROWS)
    Path("0.txt").write_text("2 2 1 10 5\n\n2 5 5 8 9\n")
    Path("list.txt").write_text("0.png 0.txt 1.png 0.txt")
    assert convert("--label_type=txt", "--overwrite") == 0
    np.testing.assert_allclose(records()[1].boxes, ROWS[:2])


@pytest.mark.parametrize(
    ("flags", "size"),
    [
        ("-min_dim 15", (15, 30)),
        ("-min_dim 15 -max_dim 24 -encoded", (12, 24)),
        ("-max_dim 50 -encode_type png -check_size", (10, 20)),
        ("-resize_height 4 -resize_width 5 -encoded", (4, 5)),
    ],
)
def test_resizing_leaves_the_boxes(flags, size):
    Path("0.xml").write_text(xml(0, 0, OBJECTS))
    assert convert(*flags.split()) == 0
    assert np.array_equal(records()[0].image(), resize(IMAGES[0], *size))
    np.testing.assert_allclose(records()[0].boxes, ROWS)


def test_classification():
    assert convert("--anno_type=classification", "-gray", listing="classes.txt") == 0
    found = [(one.is_detection, one.label, one.image().shape) for one in records()]
    assert found == [(False, 0, (10, 20, 1)), (False, 1, (10, 20, 1))]


def test_the_splits_of_a_voc_folder_share_their_numbers(here, capsys):
    synthetic_boxes.write(here / "VOC2007", 8, 32, 0)
    Path("VOC2007/ImageSets/Main/one.txt").write_text("000003\n")
    for split in ("all", "one"):
        assert main(["convert", "voc-boxes", ".", split, split]) == 0
    assert read_label_map("one_labelmap.prototxt") == read_label_map("all_labelmap.prototxt")
    assert np.array_equal(records("one")[0].boxes, records("all")[3].boxes)
    picture = Path("VOC2007/JPEGImages/000003.jpg").read_bytes()
    assert picture in Path("one/data.mdb").read_bytes()
    assert main(["convert", "voc-boxes", ".", "val", "val"]) == 1
    assert "it has all, one" in capsys.readouterr().err


def test_doubtful_boxes_get_a_warning(capsys):
    Path("0.xml").write_text(xml(5, 10, [("cat", (9, 0, 3, 6), False)]))
    assert convert() == 0
    said = capsys.readouterr().err
    assert all(words in said for words in ("another size", "leaves the picture", "without area"))


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("list.txt", "0.png 0.xml\n1.png gone.xml", 'line 2: the annotation "gone.xml" is missing'),
        ("list.txt", "gone.png 0.xml", "line 1"),
        ("list.txt", "0.png", "and its annotation's"),
        ("list.txt", "0.png 3", "--anno_type=classification"),
        ("list.txt", "0.png classes.txt", "--label_type=txt"),
        ("0.xml", XML[:-5], "line 6"),
        ("0.xml", XML.replace(">9<", ">9,5<"), "object 3's <ymax>, found '9,5'"),
        ("0.xml", XML.replace("bndbox", "polygon"), "<bndbox> is missing"),
        ("0.xml", XML.replace("cat", "cats"), 'did you mean "cat"'),
        ("0.xml", f"<all>{XML}</all>", "one <annotation>"),
        ("0.xml", xml(20, 10, OBJECTS), "Turn the picture"),
        ("map", MAP * 2, "twice"),
        ("map", MAP.replace("label", "id"), "blocks like"),
    ],
)
def test_refusals(name, text, words, capsys):
    Path(name).write_text(text)
    assert convert("-label_map_file", "map", "-check_label") == 1
    assert words in capsys.readouterr().err and not Path("db").exists()
