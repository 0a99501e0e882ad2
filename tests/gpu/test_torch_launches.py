"""What a step launches, and that sparing the copies leaves every blob as it would have been."""

import numpy as np
import pytest

pytest.importorskip("torch")
from benchmarks import launches, models
from minicaffe import Net
from minicaffe.layers import Context
from minicaffe.ops.cpu import CpuOps
from minicaffe.ops.formula import add
from minicaffe.ops.torch.handover import handovers
from minicaffe.ops.torch.provider import WARM_UP
from minicaffe.program import Tracer
from minicaffe.random import Random
from minicaffe.runtime import Device
from minicaffe.schema import read_net
from tests.gpu.stand_in import device_ops

CONVOLUTION = """type: "Convolution" convolution_param { num_output: 4 kernel_size: 3 pad: 1
    bias_term: false weight_filler { type: "xavier" } }"""
NET = f"""input: "x" input_shape {{ dim: [2, 3, 9, 9] }}
layer {{ name: "a" bottom: "x" top: "a" {CONVOLUTION} }}
layer {{ name: "t" bottom: "a" top: "a" type: "TanH" }}
layer {{ name: "b" bottom: "a" top: "b" {CONVOLUTION} }}
layer {{ name: "e" bottom: "a" bottom: "b" top: "e" type: "Eltwise" }}
layer {{ name: "p" bottom: "e" top: "p" type: "Pooling"
         pooling_param {{ kernel_size: 3 stride: 2 pad: 1 }} }}
layer {{ name: "o" bottom: "p" top: "p" type: "Dropout" }}
layer {{ name: "f" bottom: "p" top: "f" type: "InnerProduct"
         inner_product_param {{ num_output: 5 weight_filler {{ type: "xavier" }} }} }}"""


def test_a_step_is_one_graph_with_no_copies_and_one_launch_for_pooling(tmp_path):
    (tmp_path / "net.prototxt").write_text(NET)
    count = launches.ours(models.write_step(read_net(tmp_path / "net.prototxt"), 2, tmp_path))
    assert count.graphs == 1 and count.launches["max_pool"] == 1
    own = {"map", "max_pool", "gather", "scatter"}
    assert set(count.launches) - own == {"convolution", "convolution_backward", "addmm_"}


def test_every_blob_and_diff_holds_the_cpus_value():
    found = []
    for ops in (device_ops(), CpuOps()):
        net = Net(NET, 0, context=Context(device=Device(ops), stream=Random(1)))
        for seed in range(WARM_UP + 2):
            net.forward(x=np.random.default_rng(seed).standard_normal((2, 3, 9, 9)))
            net.blobs["f"].diff = 1
            net.backward()
        found.append([array for blob in net.blobs.values() for array in (blob.data, blob.diff)])
    for ours, expected in zip(*found, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_a_result_is_handed_only_to_a_map_that_reads_it_whole_and_once():
    tracer = Tracer(CpuOps())
    y, z, wide = tracer.zeros((2, 2)), tracer.zeros((2, 2)), tracer.zeros((3, 2, 2))

    def handed(*inputs, **results):
        with tracer.trace() as (ops, _):
            tracer.convolve(z, z, None, y, None)
            tracer.map(add, *inputs, **results)
        return bool(handovers(ops))

    assert handed(y, 1, out=y) and handed(1, y, out=z) and handed(y, 1, sums=z[0])
    assert not any([handed(y, y, out=z), handed(y[0], 1, out=z[0]), handed(y.T, 1, out=z)])
    assert not any([handed(y, 1, out=wide), handed(z, 1, out=y), handed(y, 1, sums=y)])
