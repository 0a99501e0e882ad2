"""A small U-Net, trained from scratch by the command line on synthetic shapes."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import minicaffe
from minicaffe.cli import main

SIDE, CLASSES, VOID, HELD_OUT = 40, 3, 255, 40
PALETTE = [0, 0, 0, 128, 0, 0, 0, 128, 0] + [224, 224, 192] * 253


def convolution(bottom, top, outputs, kind="Convolution", window="kernel_size: 3 pad: 1"):
    return f"""layer {{ name: "{top}" type: "{kind}" bottom: "{bottom}" top: "{top}"
    convolution_param {{ num_output: {outputs} {window} weight_filler {{ type: "msra" }} }} }}
layer {{ name: "{top}/relu" type: "ReLU" bottom: "{top}" top: "{top}" }}
"""


def down(bottom, top, outputs):
    pool = f"""layer {{ name: "{top}/pool" type: "Pooling" bottom: "{bottom}" top: "{top}/pool"
    pooling_param {{ kernel_size: 2 stride: 2 }} }}
"""
    return pool + convolution(f"{top}/pool", top, outputs)


def up(bottom, skip, top, outputs):
    larger = convolution(bottom, f"{top}/up", outputs, "Deconvolution", "kernel_size: 2 stride: 2")
    join = f"""layer {{ name: "{top}/join" type: "Concat" bottom: "{top}/up" bottom: "{skip}"
    top: "{top}/join" }}
"""
    return larger + join + convolution(f"{top}/join", top, outputs)


NET = f"""
layer {{ name: "data" type: "ImageSegData" top: "data" top: "label" include {{ phase: TRAIN }}
    transform_param {{ mean_value: 128 scale: 0.016 mirror: true crop_size: 32 }}
    image_data_param {{ source: "train.txt" batch_size: 8 shuffle: true }} }}
layer {{ name: "data" type: "ImageSegData" top: "data" top: "label" include {{ phase: TEST }}
    transform_param {{ mean_value: 128 scale: 0.016 }}
    image_data_param {{ source: "held-out.txt" batch_size: {HELD_OUT} }} }}
{convolution("data", "d1", 8)}{down("d1", "d2", 16)}{down("d2", "d3", 32)}
{convolution("d3", "middle", 32)}{up("middle", "d2", "u2", 16)}{up("u2", "d1", "u1", 8)}
layer {{ name: "score" type: "Convolution" bottom: "u1" top: "score"
    convolution_param {{ num_output: {CLASSES} kernel_size: 1
        weight_filler {{ type: "xavier" }} }} }}
layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: "score" bottom: "label" top: "loss"
    loss_param {{ ignore_label: {VOID} weight_by_label_freqs: true class_weighting: [1, 2, 2] }} }}
"""
SOLVER = """net: "unet.prototxt" type: "Adam" base_lr: 0.005 momentum: 0.9 lr_policy: "poly"
power: 1 max_iter: {iterations} snapshot: {snapshot} snapshot_prefix: "unet" random_seed: 1 {more}
"""


def write_shapes(name, count, seed):
    """A disc and a square in light colours on a dark ground. Only the outline tells them apart.
    The label images have a palette, as VOC's do."""
    rng, maps = np.random.default_rng(seed), []
    for index in range(count):
        labels = Image.new("P", (SIDE, SIDE))
        labels.putpalette(PALETTE)
        pen = ImageDraw.Draw(labels)
        for kind, quarter in zip((1, 2), rng.permutation(4), strict=False):
            size = rng.integers(9, 16)
            corner = np.array(divmod(quarter, 2)) * SIDE // 2 + rng.integers(1, 19 - size, 2)
            (pen.ellipse if kind == 1 else pen.rectangle)([*corner, *corner + size], kind)
        maps.append(np.array(labels))
        colours = np.vstack([rng.integers(20, 100, 3), rng.integers(130, 230, (2, 3))])
        picture = colours[maps[-1]] + rng.integers(-20, 21, (SIDE, SIDE, 3))
        Image.fromarray(picture.astype(np.uint8)).save(f"{name}{index}.png")
        labels.save(f"{name}{index}-label.png")
    lines = (f"{name}{index}.png {name}{index}-label.png\n" for index in range(count))
    Path(f"{name}.txt").write_text("".join(lines))
    return np.array(maps)


def train(iterations, *options, snapshot=0, more=""):
    Path("unet.prototxt").write_text(NET)
    solver = SOLVER.format(iterations=iterations, snapshot=snapshot, more=more)
    Path("solver.prototxt").write_text(solver)
    assert main(["train", "solver.prototxt", *options]) == 0
    return minicaffe.Net("unet.prototxt", weights=f"unet_iter_{iterations}.caffemodel")


def test_a_unet_learns_synthetic_shapes():
    write_shapes("train", 200, seed=0)
    truth = write_shapes("held-out", HELD_OUT, seed=1)
    net = train(500)
    net.forward()
    found = net.blobs["score"].data.argmax(axis=1)
    pairs = [(found == kind, truth == kind) for kind in range(CLASSES)]
    ious = [(a & b).sum() / (a | b).sum() for a, b in pairs]
    assert np.mean(ious) >= 0.9, ious


def test_training_resumes_exactly():
    write_shapes("train", 11, seed=0)
    write_shapes("held-out", 1, seed=1)
    whole = train(6, snapshot=3, more="iter_size: 2")
    Path("unet_iter_6.caffemodel").unlink()
    resumed = train(6, "-snapshot", "unet_iter_3.solverstate", more="iter_size: 2")
    for name, blobs in whole.params.items():
        np.testing.assert_array_equal(resumed.params[name][0].data, blobs[0].data)
