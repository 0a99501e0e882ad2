"""Calls that submit no operation, whose changes of shape need no new program."""

import numpy as np
import pytest

import minicaffe
from minicaffe.errors import NetError

NET = """
input: "x" input_shape { dim: 2 } input: "rows" input_shape { dim: 4 }
layer { name: "square" type: "Power" bottom: "x" top: "y" power_param { power: 2 } }
layer { name: "split" type: "Split" bottom: "rows" top: "a" top: "b" }
layer { name: "pairs" type: "Reshape" bottom: "a" top: "pairs"
        reshape_param { shape { dim: -1 dim: 2 } } }
"""
READER = 'layer { name: "double" type: "Power" bottom: "pairs" top: "z" power_param { scale: 2 } }'


def forward(net, count):
    net.blobs["rows"].bind(np.arange(count))
    net.forward()
    [stretch] = net.passes.get("forward", 0, len(net.steps)).stretches
    assert net.blobs["pairs"].data.tolist() == np.arange(count).reshape(-1, 2).tolist()
    return stretch.program


def test_shapes_follow_and_the_program_stays():
    net = minicaffe.Net(NET)
    program = forward(net, 4)
    assert all(forward(net, count) is program for count in (8, 2, 2, 30))
    with pytest.raises(NetError, match="cannot take the shape"):
        forward(net, 3)
    assert forward(net, 6) is program


def test_a_reader_of_the_new_shape_gets_a_new_program():
    net = minicaffe.Net(NET + READER)
    for count in (4, 8, 2):
        forward(net, count)
        assert np.array_equal(net.blobs["z"].data, 2 * net.blobs["pairs"].data)
