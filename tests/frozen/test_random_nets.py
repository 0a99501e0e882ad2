"""Frozen nets against the plain path, on random graphs of the layers that the passes rewrite."""

import os

import numpy as np
import pytest

import minicaffe
from minicaffe.errors import MinicaffeError
from minicaffe.layers.base import Context
from tests.export.nets import seeded

DRAWS = int(os.environ.get("MINICAFFE_TEST_DRAWS", "60"))


class Graph:
    """Grows a net by layers that fit."""

    def __init__(self, rng):
        self.rng = rng
        self.shape = [
            int(rng.choice(n)) for n in ([1, 1, 2, 5], [1, 3, 16, 20], *[range(5, 24)] * 2)
        ]
        self.text = f'input: "data" input_shape {{ dim: {self.shape} }}\n'
        self.shapes, self.count = {"data": tuple(self.shape)}, 0

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def layer(self, x):
        pick, (_, channels, *size) = self.pick, self.shapes[x]
        same = [name for name, shape in self.shapes.items() if shape == self.shapes[x]]
        alike = [name for name, shape in self.shapes.items() if list(shape[2:]) == size]
        kernel, outputs = pick(1, 1, 3, 3, 5), pick(1, 2, 7, 16, 24, 33, 64, 100)
        group = pick(1, 1, 1, 2, channels)
        filters = f"num_output: {channels if group == channels else outputs * group} group: {group}"
        window = f"kernel_size: {kernel} pad: {pick(0, 1, kernel // 2, kernel // 2)}"
        odd = f"kernel_h: {pick(1, 2, 3)} kernel_w: 3 pad: {pick(0, 2)} dilation: {pick(1, 2)}"
        plain = f"kernel_size: {kernel} pad: {kernel // 2} num_output: {pick(channels, outputs)}"
        pool = f"pool: {pick('MAX', 'AVE')}"
        return pick(
            *[("Convolution", [x], f"convolution_param {{ {plain} }}")] * 4,
            (
                "Convolution",
                [x],
                f"convolution_param {{ {filters} {window} stride: {pick(1, 2)} }}",
            ),
            ("Convolution", [x], f"convolution_param {{ {filters} {window} bias_term: false }}"),
            ("Convolution", [x], f"convolution_param {{ {filters} {odd} }}"),
            ("Deconvolution", [x], f"convolution_param {{ {plain} }}"),
            ("Pooling", [x], f"pooling_param {{ {pool} {window} stride: {pick(1, 2, 3)} }}"),
            ("Pooling", [x], f"pooling_param {{ {pool} global_pooling: true }}"),
            ("InnerProduct", [x], f"inner_product_param {{ num_output: {outputs} }}"),
            *[("ReLU", [x], f"relu_param {{ negative_slope: {pick(0, 0, 0.1)} }}")] * 2,
            (pick("PReLU", "ReLU6", "TanH", "Dropout", "AbsVal", "Softmax", "LRN", "MVN"), [x], ""),
            *[("BatchNorm", [x], ""), ("Scale", [x], "scale_param { bias_term: true }")] * 2,
            ("Power", [x], "power_param { scale: -2 shift: 1 }"),
            ("Bias", [x], f"bias_param {{ axis: {pick(1, 2)} num_axes: {pick(0, 1, -1)} }}"),
            *[("Eltwise", [pick(*same), x][:: pick(1, -1)], "")] * 2,
            ("Eltwise", [x, pick(*same)], f"eltwise_param {{ operation: {pick('MAX', 'PROD')} }}"),
            *[("Concat", [pick(*alike) for _ in range(pick(1, 2))] + [x], "")] * 3,
            ("Concat", [x, pick(*same)], f"concat_param {{ axis: {pick(0, 2, 3)} }}"),
            ("Crop", [x, pick(*self.shapes)], f"crop_param {{ axis: {pick(1, 2)} offset: 1 }}"),
            ("Scale", [x, pick(*self.shapes)], "scale_param { axis: 0 }"),
            ("Permute", [x], "permute_param { order: [0, 2, 3, 1] }"),
            ("Reshape", [x], "reshape_param { shape { dim: [0, 2, -1, 0] } }"),
            ("Slice", [x], f'top: "rest{self.count}" slice_param {{ slice_point: {pick(1, 9)} }}'),
            ("ShuffleChannel", [x], "shuffle_channel_param { group: 2 }"),
            ("Upsample", [x], "upsample_param { scale: 2 }"),
        )

    def grow(self):
        images = [name for name, shape in self.shapes.items() if len(shape) == 4]
        x = self.pick(images[-1], images[-1], images[-1], self.pick(*images))
        kind, bottoms, rest = self.layer(x)
        self.count += 1
        top = self.pick(bottoms[0], f"b{self.count}")
        wiring = f'bottom: {bottoms} top: "{top}"'
        text = f'{self.text}layer {{ name: "l{self.count}" type: "{kind}" {wiring} {rest} }}\n'
        try:
            net = minicaffe.Net(text, context=Context(dry=True))
        except MinicaffeError:
            return
        if max(blob.count for blob in net.blobs.values()) < 10**5 and net.blobs[top].count:
            self.text = text
            self.shapes = {n: blob.shape for n, blob in net.blobs.items() if "_split" not in n}


def assert_close(found, expected, text):
    assert list(found) == list(expected)
    for name, array in expected.items():
        assert found[name].shape == array.shape, (name, text)
        error = np.linalg.norm(found[name] - array)
        assert error <= 1e-4 * np.linalg.norm(array) + 1e-5, (name, text)


@pytest.mark.parametrize("seed", range(DRAWS))
def test_a_random_net(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    graph = Graph(rng)
    for _ in range(30):
        graph.grow()
    if seed % 2:  # so that these small nets take their batches in parts too
        monkeypatch.setattr("minicaffe.frozen.batches._CACHED", 100)
        monkeypatch.setattr("minicaffe.frozen.batches._MOST_WEIGHTS", 100)
    plain = seeded(minicaffe.Net(graph.text, fused=False), seed)
    frozen, names = plain.freeze(), [step.name for step in plain.steps]
    for turn in range(6):
        shape = np.array(graph.shape) + (turn in (2, 4)) * rng.integers(0, 4, 4) * [1, 0, 1, 1]
        x = rng.standard_normal(shape).astype(np.float32)
        call = [{}, {"blobs": [graph.pick(*graph.shapes)]}, {"end": graph.pick(*names)}][turn // 2]
        try:
            plain.blobs["data"].reshape(*shape)
            expected = plain.forward(**call, data=x)
        except MinicaffeError:
            with pytest.raises(MinicaffeError):
                frozen.blobs["data"].reshape(*shape)
                frozen.forward(**call, data=x)
            continue
        given = x.copy()
        frozen.blobs["data"].reshape(*shape)
        assert_close(frozen.forward(**call, data=given), expected, graph.text)
        assert np.array_equal(given, x)
