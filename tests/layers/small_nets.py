"""Nets for tests that look at one run, and helpers for drawing random cases."""

import numpy as np

from minicaffe import Net
from tests.harness import TEST, Case


def layer(kind, bottoms, tops, fields="", name=None):
    """The text of a layer. Bottoms and tops are names with spaces between."""
    wiring = [f'bottom: "{each}"' for each in bottoms.split()]
    wiring += [f'top: "{each}"' for each in tops.split()]
    return f'layer {{ name: "{name or kind}" type: "{kind}" {" ".join(wiring)} {fields} }}\n'


def build(text, tops=1, phase=TEST, force=True, **inputs):
    """A net of a Case's `layer`, with its inputs filled. A tuple is a shape."""
    case = Case("", text, inputs, tops=tops, backward=force)
    net = Net(case.text(text), phase)
    for name, array in case.arrays.items():
        net.blobs[name].data = array
    return net


def run(text, **arguments):
    """The same after one forward and one backward pass."""
    net = build(text, **arguments)
    net.forward()
    net.backward()
    return net


def random_shape(rng, fewest=1, most=4, smallest=1):
    return tuple(rng.integers(smallest, 6, rng.integers(fewest, most + 1)).tolist())


def choose(rng, *options):
    return options[rng.integers(len(options))]


def either_end(rng, axis, shape):
    """An axis, counted from the start or from the end."""
    return axis - len(shape) * int(rng.integers(2))


def whole(shape, seed=0):
    """Small whole numbers, so with many ties."""
    return np.random.RandomState(seed).randint(0, 3, shape).astype(np.float32)
