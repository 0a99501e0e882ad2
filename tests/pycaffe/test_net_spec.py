import copy

import numpy as np
import pytest

import minicaffe.pycaffe as caffe
from minicaffe.pycaffe import layers as L
from minicaffe.pycaffe import params as P
from minicaffe.pycaffe.coord_map import coord_map_from_to, crop


def image():
    return L.Input(shape={"dim": (1, 1, 40, 40)})


def test_values_as_scripts_write_them():
    top = L.Convolution(
        image(),
        num_output=64 / 4,
        kernel_size=np.array([3, 5]),
        pad=np.int64(1),
        bias_term=False,
        engine="CAFFE",
        weight_filler=caffe.proto.caffe_pb2.FillerParameter(type="msra"),
        param=[],
    )
    block = top.to_proto().layer[1].convolution_param
    assert (block.num_output, block.kernel_size, block.pad) == (16, [3, 5], [1])
    assert (block.engine, block.weight_filler.type) == (P.Convolution.CAFFE, "msra")


@pytest.mark.parametrize(
    ("settings", "kind", "words"),
    [
        ({"kernal_size": 3}, AttributeError, 'did you mean "kernel_size"'),
        ({"weight_filler": {"typo": 1}}, AttributeError, 'FillerParameter has no field "typo"'),
        ({"pad": 1.5}, TypeError, r"Convolution\(pad=1.5\)"),
    ],
)
def test_a_wrong_setting_is_named(settings, kind, words):
    with pytest.raises(kind, match=words):
        L.Convolution(image(), **settings).to_proto()


def test_a_spec_is_an_ordinary_object():
    n = caffe.NetSpec()
    n.data = image()
    assert "data" in n and not hasattr(n, "label")
    assert copy.deepcopy(n).to_proto() == n.to_proto()
    n.both = L.Slice(n.data, ntop=2)
    with pytest.raises(TypeError, match="its own name"):
        n.to_proto()


def test_deep_nets_with_many_paths_need_no_recursion():
    top = data = image()
    for _ in range(1000):
        top = L.Eltwise(L.ReLU(top), top)
    assert len(top.to_proto().layer) == 2001
    assert coord_map_from_to(data, top) == (None, 1, 0)


def test_crop_puts_each_pixel_back_where_it_was():
    n = caffe.NetSpec()
    n.data = image()
    window = {"num_output": 1, "kernel_h": 5, "kernel_w": 3, "dilation": 2}
    n.conv = L.Convolution(n.data, convolution_param={**window, "pad_h": 9, "pad_w": 4})
    n.up = L.Deconvolution(n.conv, convolution_param=window)
    n.out = crop(n.up, n.data)
    net = caffe.Net(n.to_proto(), caffe.TEST)
    for weights, _ in net.params.values():
        weights.data[0, 0, 2, 1] = 1
    data = np.random.default_rng(0).random((1, 1, 40, 40), np.float32)
    np.testing.assert_allclose(net.forward(data=data)["out"], data, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"kernel_size": 1, "stride": 2}, "scale"),
        ({"kernel_size": 3}, "negative"),
        ({"kernel_size": 2, "pad": 1}, "between pixels"),
        ({"global_pooling": True}, "no chain"),
    ],
)
def test_crop_refuses(settings, words):
    data = image()
    with pytest.raises(RuntimeError, match=words):
        crop(L.Pooling(data, pooling_param=settings), data)
