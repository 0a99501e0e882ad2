"""`predict -o`, on synthetic pictures and nets whose results are known."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import minicaffe
from minicaffe.cli import main
from tests.export import nets

SIZES = {"a": (21, 34), "b": (40, 17)}
RGB = {k: np.random.default_rng(0).integers(0, 256, (*s, 3), np.uint8) for k, s in SIZES.items()}


def copying(kind, top, kernel, more="", bottom="data"):
    """A layer that copies each channel, once `build` has set its weights."""
    return f"""layer {{ name: "{top}" type: "{kind}" bottom: "{bottom}" top: "{top}"
        convolution_param {{ num_output: 3 group: 3 bias_term: false
                             kernel_size: {kernel} {more} }} }}"""


SAME = copying("Convolution", "y", 3, "pad: 1")
TRIMS = copying("Convolution", "y", 5)
ENLARGES = TRIMS + copying("Deconvolution", "z", 2, "stride: 2", "y")
# Its sum needs sides that 4 divides. The coarse branch counts for nothing.
ROUNDS = f"""{copying("Convolution", "y", 4, "stride: 4")}
    {copying("Deconvolution", "z", 4, "stride: 4", "y")}
    layer {{ type: "Eltwise" bottom: ["data", "z"] top: "sum"
             eltwise_param {{ coeff: [1, 0] }} }}"""
SOFTMAX = 'layer { type: "Softmax" bottom: "y" top: "prob" }'
ARGMAX = 'layer { type: "ArgMax" bottom: "y" top: "best" argmax_param { axis: 1 } }'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("in")
    for name, pixels in RGB.items():
        Image.fromarray(pixels).save(f"in/{name}.png")


def build(layers):
    net, words = nets.save(Path(), (2, 3, 16, 16), layers)
    for (blob,) in net.params.values():
        side = blob.shape[-1]
        blob.data[...] = side % 2 == 0
        blob.data[..., side // 2, side // 2] = 1
    net.save("deploy.caffemodel")
    return ["predict", *words]


@pytest.mark.parametrize("flags", ["", "--channels rgb --mean 9,99,199 --scale 0.1 --std 1,2,3"])
@pytest.mark.parametrize(("layers", "times"), [(SAME, 1), (TRIMS, 1), (ENLARGES, 2), (ROUNDS, 1)])
def test_a_net_that_copies_gives_each_picture_back(layers, times, flags):
    assert main([*build(layers), "in", "-o", "out", *flags.split()]) == 0
    for name, pixels in RGB.items():
        expected = pixels.repeat(times, 0).repeat(times, 1)
        np.testing.assert_array_equal(Image.open(f"out/{name}.png"), expected)


def test_an_image_from_a_net_of_one_size_is_resized_to_the_picture():
    fixed = """layer { type: "Reshape" bottom: "data" top: "y"
                       reshape_param { shape { dim: [2, 3, 16, 16] } } }"""
    Image.new("RGB", (30, 20), (200, 100, 0)).save("flat.png")
    assert main([*build(fixed), "flat.png", "-o", "out.bmp"]) == 0
    image = Image.open("out.bmp")
    assert (image.format, image.getcolors()) == ("BMP", [(600, (200, 100, 0))])


@pytest.mark.parametrize(("tail", "flags"), [(SOFTMAX, ""), (ARGMAX, ""), ("", "--kind mask")])
def test_a_mask_has_the_classes_as_its_indices(tail, flags, capsys):
    pixels = np.zeros((32, 48, 3), np.uint8)
    pixels[:, :12, 0], pixels[:, 12:, 2] = 5, 5  # red, which is channel 2, and blue
    Image.fromarray(pixels).save("two.png")
    Path("names.txt").write_text("blue\ngreen\nred\n")
    words = [*build(TRIMS + tail), "two.png", *flags.split(), "--labels", "names.txt"]
    assert main(words) == 0
    assert "blue   0.7500" in capsys.readouterr().out
    assert main([*words, "-o", "mask.png", "--json"]) == 0
    mask, [entry] = Image.open("mask.png"), json.loads(capsys.readouterr().out)
    assert (mask.mode, mask.getpalette()[:12]) == (
        "P",
        [0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0],
    )
    np.testing.assert_array_equal(mask, 2 * (pixels[..., 0] > 0))
    assert (entry["kind"], entry["size"], entry["output"]) == ("mask", [32, 48], "mask.png")
    assert main([*words, "-o", "mask.jpg"]) == 1
    assert "End the name in .png" in capsys.readouterr().err


def test_a_lone_sigmoid_channel_is_a_mask_or_a_grey_image():
    text = nets.deploy_text((1, 1, 8, 8), 'layer { type: "Sigmoid" bottom: "data" top: "y" }')
    Image.fromarray(grey := RGB["a"][..., 0]).save("grey.png")
    options = minicaffe.Preprocessing(mean=100.5, std=50, size="own")
    minicaffe.predict(text, "grey.png", preprocessing=options, output="mask.png")
    np.testing.assert_array_equal(Image.open("mask.png"), grey > 100.5)
    minicaffe.predict(text, "grey.png", preprocessing=options, output="p.png", kind="image")
    expected = 255 / (1 + np.exp((100.5 - grey) / 50))
    np.testing.assert_allclose(Image.open("p.png"), expected, atol=0.501)


def test_boxes_are_drawn_where_they_are_found():
    _, (model, _, weights) = nets.save(Path(), (1, 3, 16, 16), nets.DETECTOR)
    Image.new("RGB", (300, 200), (90, 90, 90)).save("grey.png")
    options = {"preprocessing": minicaffe.Preprocessing(mean=128, std=64), "top": 1, "threshold": 0}
    names = ["none", "猫\n$x$", "é"]
    [found] = minicaffe.predict(
        model, "grey.png", weights=weights, labels=names, output="o", **options
    )
    drawn = (np.asarray(Image.open(found.output)) != 90).any(axis=2)
    left, top, right, bottom = np.clip(found.results[0].box, 0, [299, 199] * 2).round().astype(int)
    assert drawn.shape == (200, 300)
    assert drawn[top:bottom, [left, right]].all() and drawn[[top, bottom], left:right].all()
    assert not drawn[top + 20 : bottom - 3, left + 3 : right - 3].any()


def test_no_two_inputs_share_a_name():
    os.mkdir("more")
    for name in ("more/A.png", "more/a-2.png", "more/a.bmp"):
        Image.fromarray(RGB["b"]).save(name)
    Path("list.txt").write_text("A.png\na-2.png\na.bmp\n")
    assert main([*build(SAME), "in/a.png", "list.txt", "--root", "more", "-o", "out"]) == 0
    assert sorted(os.listdir("out")) == ["A-3.png", "a-2.png", "a-4.png", "a.png"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("in -o in --overwrite", "is the input"),
        ("list.txt -o in/a.png --overwrite", "is the input"),
        ("in -o old", "Add --overwrite"),
        ("in -o out.png", "-o out/"),
        ("in/a.png -o out.h5", "End the name in .png"),
        ("x.npy -o out", "needs image files"),
        ("in -o out --resize 20", "misplace"),
        ("in -o out --kind values", "--json"),
        ("in -o out --kind boxes", "DetectionOutput"),
    ],
)
def test_refusals_write_nothing(words, message, capsys):
    command = build(SAME)
    np.save("x.npy", nets.noise(3, 16, 16))
    os.mkdir("old")
    Path("old/b.png").write_text("earlier")
    Path("list.txt").write_text("in/a.png\n")
    before = {path: path.is_dir() or path.read_bytes() for path in Path().rglob("*")}
    assert main([*command, *words.split()]) == 1
    assert message in capsys.readouterr().err
    assert {path: path.is_dir() or path.read_bytes() for path in Path().rglob("*")} == before
    assert main([*command, "in", "-o", "old", "--overwrite"]) == 0
