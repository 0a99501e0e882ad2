"""Recipes for synthetic inputs and weights that make a comparison worth something.

A net at its fillers often computes zeros, or shrinks its signal away, and then any two programs
agree on it.
"""

import zlib
from math import log2, prod, sqrt

import numpy as np

from minicaffe.blob import Blob
from minicaffe.compare import recorder
from minicaffe.compare.runners import Draw, Job, Recipe
from minicaffe.layers.base import Role
from minicaffe.net import Net
from minicaffe.net.step import Step

_GAIN, _SHIFT = ("uniform", 0.5, 1.5), ("normal", 0.0, 0.2)
_VECTORS = {
    "BatchNorm": (_SHIFT, _GAIN, ("uniform", 0.8, 1.25), _GAIN, _SHIFT),
    "BN": (_GAIN, _SHIFT, _SHIFT, _GAIN),
    "Bias": (_SHIFT,),
    "Normalize": (_GAIN,),
    "PReLU": (("uniform", 0.1, 0.4),),
    "Scale": (_GAIN, _SHIFT),
}


def drawn(label: str, seed: int, method: str, *args: float) -> Draw:
    """A draw from a stream that belongs to this label."""
    stream = zlib.crc32(f"{seed} {label}".encode(errors="replace"))
    return {"draw": method, "args": list(args), "seed": stream}


def input_recipes(net: Net, seed: int) -> dict[str, Recipe]:
    """Normal values for each input, or valid ones where it holds labels, indices or boxes."""
    return {name: _input_recipe(net, net.blobs[name], seed) for name in net.inputs}


def _input_recipe(net: Net, blob: Blob, seed: int) -> Recipe:
    images = [net.blobs[name].shape for name in net.inputs if len(net.blobs[name].shape) == 4]
    count, _, height, width = max(images, key=prod, default=(1, 1, 1, 1))
    if blob.name == "im_info":  # Faster R-CNN's height, width and scale
        return np.resize(np.array([height, width, 1], np.float32), blob.shape)
    choices, copies = None, {blob}
    for step in net.steps:
        for index in (i for i, bottom in enumerate(step.bottom) if bottom in copies):
            if step.type.endswith("ROIPooling") and index == 1:
                return _boxes(blob, count, width, height, seed)
            choices = choices or _choices(step, index)
            if step.layer.aliases_bottom:
                copies.update(step.top)
    how = ("randint", 0, choices) if choices else ("normal", 0.0, 1.0)
    return {**drawn(blob.name, seed, *how), "shape": blob.shape}


def _choices(step: Step, index: int) -> int | None:
    """How many whole values a bottom may take, or None if it takes any number."""
    if step.type == "Embed":
        return step.layer_param.embed_param.input_dim
    if index not in step.layer.no_gradient_bottoms:
        return None
    if step.type == "BatchReindex":
        return step.bottom[0].shape[0]
    if index == 1 and step.role in (Role.LOSS, Role.METRIC):
        return max(step.bottom[0].count // max(step.bottom[1].count, 1), 2)
    return 2


def _boxes(blob: Blob, images: int, width: int, height: int, seed: int) -> np.ndarray:
    random, count = np.random.RandomState(seed), blob.shape[0]
    # A corner, and then a size, each within half the image.
    corners = (random.uniform(0, 0.5, (count, 2, 2)).cumsum(axis=1) * (width, height)).round()
    rows = np.column_stack([random.randint(0, images, count), corners.reshape(count, 4)])
    return rows.reshape(blob.shape).astype(np.float32)


def param_recipes(net: Net, seed: int) -> dict[str, list[Draw | None]]:
    """Values for the layers that no weights file has filled. A shared blob is its owner's."""
    owned = {learnable.blob for learnable in net.learnables}
    return {
        step.name: [
            drawn(f"{step.name} {index}", seed, *_distribution(step, index))
            if blob in owned
            else None
            for index, blob in enumerate(step.layer.blobs)
        ]
        for step in (net.steps[position] for position in sorted(net.untrained))
    }


def _distribution(step: Step, index: int) -> tuple[str, float, float]:
    if step.type in _VECTORS:
        return _VECTORS[step.type][index]
    shape = step.layer.blobs[index].shape
    return ("normal", 0.0, 1 / sqrt(max(prod(shape[1:]), 1))) if shape[1:] else _SHIFT


def calibrate(net: Net, job: Job) -> None:
    """Rescale the job's drawn weights so that each matrix product gives values near 1.

    The factors are powers of two, so one forward pass finds them all and rounds nothing.
    """
    recorder.prepare(net, {**job, "weights": ()})
    for position, step in enumerate(net.steps):
        net.run_forward(position, position + 1)
        recipes = job["params"].get(step.name, [None])
        if not all(recipes) or not step.layer.multiply_adds(step.bottom, step.top):
            continue
        size = float(np.sqrt(np.square(step.top[0].read(), dtype=np.float64).mean()))
        if step.type not in ("LSTM", "RNN") and 0 < size < np.inf:
            factor = 2.0 ** -round(log2(size))
            for recipe in filter(None, recipes):
                recipe["args"] = [value * factor for value in recipe["args"]]
            for blob in (*step.top, *step.layer.blobs):
                blob.data *= factor
