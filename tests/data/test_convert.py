"""`minicaffe convert`."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from minicaffe import cli
from minicaffe.data.lists import read_image_list
from minicaffe.net import Net
from minicaffe.schema import pb, read_blob, read_solver
from minicaffe.schema.blobs import legacy_blob
from tests.data.samples import build, layer, pixels, read, write_images


@pytest.fixture
def convert(here, capsys):
    """Runs the command beside five listed images, expects a status, and returns what it said."""
    write_images(here, pixels(5))

    def run(arguments, status=0):
        found = cli.main(["convert", *shlex.split(arguments)])
        said = "".join(capsys.readouterr())
        assert found == status, said
        return said

    return run


def contents(name):
    kind = "HDF5Data" if name.endswith(".h5") else "Data"
    return read(build(layer(kind, f'source: "{name}" batch_size: 5')), 1)


@pytest.mark.parametrize("output", ["db", "new/a.h5", "db -encoded", "db --encode_type=bmp"])
def test_images_and_their_mean_come_back(convert, output):
    assert "Wrote 5 images" in convert(f"images ./ list.txt {output} -shuffle -seed 3")
    name, planes = output.split()[0], pixels(5).transpose(0, 3, 1, 2)
    found = contents(name)
    order = found["label"].astype(int).tolist()
    assert sorted(order) == list(range(5)) != order
    np.testing.assert_array_equal(found["data"], planes[order])
    assert f"mean_value: {planes[:, 0].mean():.2f}"[:-1] in convert(f"mean {name} mean")
    np.testing.assert_allclose(read_blob("mean"), planes.mean(axis=0, keepdims=True), rtol=1e-6)


def test_flags_may_come_first_and_the_root_may_be_left_out(convert):
    convert("images -gray --resize_height=4 -resize_width 6 list.txt db")
    assert contents("db")["data"].shape == (5, 1, 4, 6)


def test_several_labels_need_hdf5(convert, here):
    (here / "list.txt").write_text("0.png 1 -1\n")
    assert "-backend hdf5" in convert("images list.txt db", 1)
    convert("images list.txt a.h5")
    assert contents("a.h5")["label"].tolist() == [[1, -1]] * 5
    (here / "list.txt").write_text("0.png 1\n1.png 0.7\n")
    assert "line 2 has the label 0.7" in convert("images list.txt db", 1)


@pytest.mark.parametrize("output", ["db", "a.h5"])
def test_nothing_is_replaced_unasked_or_by_a_failed_run(convert, here, output):
    convert(f"images list.txt {output}")
    assert "--overwrite" in convert(f"images list.txt {output} -gray", 1)
    before = sorted(os.listdir())
    (here / "4.png").write_bytes(b"broken")
    assert "line 5" in convert(f"images list.txt {output} --overwrite", 1)
    write_images(here, [*pixels(4), pixels(1, 3, 3)[0]])
    assert "-resize_height" in convert(f"images list.txt {output} --overwrite -check_size", 1)
    assert sorted(os.listdir()) == before
    assert contents(output)["data"].shape == (5, 3, 9, 11)
    convert(f"images list.txt {output} --overwrite -resize_height 2 -resize_width 2")
    assert contents(output)["data"].shape == (5, 3, 2, 2)


def test_overwrite_spares_the_input_and_other_folders(convert):
    assert "not just a database" in convert("images list.txt . --overwrite", 1)
    assert "is the input" in convert("images list.txt list.txt -backend hdf5 --overwrite", 1)


@pytest.mark.parametrize("output", ["db", "a.h5"])
def test_a_failed_write_fails_the_run_and_leaves_nothing(convert, here, output):
    resource = pytest.importorskip("resource")
    before, size = sorted(os.listdir()), "-resize_height=200 -resize_width=200"
    convert(f"images list.txt warm/{output} {size}")  # compiles outside the limit
    ended = subprocess.run(
        [sys.executable, "-m", "minicaffe", "convert", "images", "list.txt", output, *size.split()],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)),
        capture_output=True,
        text=True,
    )
    assert (ended.returncode, ended.stderr.count("\n")) == (1, 1), ended.stderr
    assert f'Cannot write "{output}"' in ended.stderr
    assert sorted(os.listdir()) == [*before, "warm"]


def test_a_voc_split_becomes_a_list(convert, here):
    year = here / "my kit" / "VOC2007"
    for folder in ("ImageSets/Main", "JPEGImages"):
        (year / folder).mkdir(parents=True)
    for name in ("0", "1"):
        (here / f"{name}.png").rename(year / "JPEGImages" / f"{name}.jpg")
    main = year / "ImageSets" / "Main"
    (main / "dog_val.txt").write_text("1  0\n0 -1\n")
    (main / "cat_val.txt").write_bytes(b"0  1\r\n1 -1\r\n")
    (main / "cat_trainval.txt").write_text("2  1\n")
    assert "cat dog" in convert("voc 'my kit' val val.txt")
    listing = read_image_list("val.txt")
    assert listing.labels.tolist() == [[1, -1], [-1, 0]]
    np.testing.assert_array_equal(listing.read(1), pixels(5)[1])
    assert "it has trainval, val" in convert("voc 'my kit' test x", 1)
    assert "2.jpg" in convert("voc 'my kit' trainval x", 1)
    (main / "dog_val.txt").write_text("0 -1\n")
    assert "same images" in convert("voc 'my kit' val x", 1)


def test_old_files_are_upgraded(convert):
    Path("net").write_text(
        'input: "x" input_dim: [1, 2, 1, 1] layers { name: "ip" type: INNER_PRODUCT bottom: "x" '
        'top: "y" blobs_lr: 3 inner_product_param { num_output: 1 bias_term: false } }'
    )
    old = pb.NetParameter()
    old.layers.add(name="ip", type="INNER_PRODUCT", blobs=[legacy_blob(np.float32([[[[2, 5]]]]))])
    Path("weights").write_bytes(old.SerializeToString())
    Path("solver").write_text('net: "net" solver_type: ADAM')
    for name in ("net", "weights", "solver"):
        assert f"Wrote the {name}" in convert(f"upgrade {name} new_{name}")
    assert "lr_mult: 3" in Path("new_net").read_text()
    assert pb.NetParameter.FromString(Path("new_weights").read_bytes()).layer[0].name == "ip"
    assert "solver_type" not in Path("new_solver").read_text()
    assert read_solver("new_solver").type == "Adam"
    Net("new_net", weights="new_weights").save_hdf5("weights.h5")
    convert("upgrade weights.h5 new_weights --overwrite")
    assert Net("new_net", weights="new_weights").params["ip"][0].data.tolist() == [[2, 5]]
    assert "0.png" in convert("upgrade 0.png x", 1)
