"""AnnotatedData and its converter against the recordings of the SSD and YOLO forks."""

import csv
import os

import numpy as np
import pytest

import minicaffe
from minicaffe.cli import main
from minicaffe.data.stores import open_store
from tests.data.samples import build


@pytest.fixture
def cases(shared):
    return shared / "detection-cases"


@pytest.mark.parametrize("name", ["", "-pad-crop", "-yolo"])
def test_a_batch_is_the_forks(cases, name, here):
    folder = cases / f"annotated-data{name}"
    found = minicaffe.Net(folder / "net.prototxt", minicaffe.TEST).forward()
    for blob, expected in np.load(folder / "expected.npz").items():
        assert found[blob].shape == expected.shape
        np.testing.assert_allclose(found[blob], expected, rtol=1e-5, atol=1e-6, err_msg=blob)


def test_the_records_are_the_forks(cases, tmp_path, monkeypatch):
    monkeypatch.chdir(cases / "annotated-data")
    flags = "--anno_type=detection --label_type=xml --label_map_file=labelmap.prototxt "
    flags += "--check_label --encoded --encode_type=jpg ./ list.txt"
    assert main(["convert", "annotations", *flags.split(), str(tmp_path / "lmdb")]) == 0
    ours, theirs = (open_store(at / "lmdb") for at in (tmp_path, cases / "annotated-data"))
    assert ours.scan(0, 9, 1) == theirs.scan(0, 9, 1)


def statistics(net, batches):
    rows, means, squares = [], [], []
    for _ in range(batches):
        found = net.forward()
        labels, planes = found["label"][0, 0], found["data"].reshape(6, 3, -1)
        rows.append(labels[labels[:, 0] >= 0])
        means.append(planes.mean(axis=2))
        squares.append((planes * planes).mean(axis=2))
    boxes, means, squares = (np.concatenate(x).astype(float) for x in (rows, means, squares))
    low, high = boxes[:, 3:5], boxes[:, 5:7]
    sides, centres = high - low, (low + high) / 2
    deviations = np.sqrt(squares.mean(axis=0) - means.mean(axis=0) ** 2)
    return {
        "boxes_per_image": len(boxes) / len(means),
        "share_of_images_without_box": 1 - sum(len(set(r[:, 0])) for r in rows) / len(means),
        "share_of_boxes_difficult": boxes[:, 7].mean(),
        **{f"box_area_q{q:02}": np.percentile(sides.prod(axis=1), q) for q in (5, 25, 50, 75, 95)},
        "box_width_mean": sides[:, 0].mean(),
        "box_height_mean": sides[:, 1].mean(),
        "box_centre_x_mean": centres[:, 0].mean(),
        "box_centre_y_mean": centres[:, 1].mean(),
        "share_of_boxes_touching_edge": ((low < 1e-6) | (high > 1 - 1e-6)).any(axis=1).mean(),
        **{f"pixel_mean_{name}": means[:, c].mean() for c, name in enumerate("bgr")},
        **{f"pixel_std_{name}": deviations[c] for c, name in enumerate("bgr")},
        "std_of_image_means": means.mean(axis=1).std(),
    }


@pytest.mark.parametrize("name", ["standard", "distort", "expand", "sample"])
def test_the_augmentation_has_the_forks_statistics(cases, name, monkeypatch):
    """Within five standard errors. Those are given for 1,000 batches, and grow with fewer."""
    monkeypatch.chdir(cases / "annotated-data-statistics")
    batches = 1000 if os.environ.get("MINICAFFE_TEST_FULL") else 60
    found = statistics(build(f"{name.replace('standard', 'net')}.prototxt"), batches)
    with open("statistics.tsv") as file:
        errors = {
            row["statistic"]: (found[row["statistic"]] - float(row[name]))
            / (float(row[f"{name}_error"]) * (1000 / batches) ** 0.5)
            for row in csv.DictReader(file, delimiter="\t")
        }
    assert errors.keys() == found.keys()
    assert {key: error for key, error in errors.items() if not abs(error) <= 5} == {}
