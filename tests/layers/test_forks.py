"""The forks' layers against plain formulas. SSD's boxes are in test_ssd.py."""

from math import ceil, floor

import numpy as np
import pytest

from minicaffe.errors import DataError, NetError, WeightsError
from minicaffe.schema import pb, write_weights
from tests.harness import TRAIN, Case, layer_tests, uniform
from tests.layers.small_nets import build, layer, run

IMAGE = {"x": (2, 6, 4, 5)}


def permute(order):
    return f'type: "Permute" permute_param {{ order: {order} }}'


def shuffled(x):
    return x[:, [0, 3, 1, 4, 2, 5]]


def normalize(across, shared):
    def formula(x, gain):
        squares = (x * x).sum((1, 2, 3) if across else 1, keepdims=True)
        return x / np.sqrt(squares + 0.01) * gain.reshape(-1, 1, 1)

    flags = f"across_spatial: {across} channel_shared: {shared}".lower()
    text = f'type: "Normalize" norm_param {{ {flags} eps: 0.01 }}'
    return Case(f"Normalize-{across}-{shared}", text, IMAGE, expected=formula)


def depthwise(x, w, bias):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]
    return np.einsum("nchwij,cij->nchw", windows, w[:, 0]) + bias[:, None, None]


def filters(kind, more):
    return f'type: "{kind}" convolution_param {{ kernel_size: 3 pad: 1 stride: 2 {more} }}'


def bn(fields):
    return f'type: "BN" bn_param {{ {fields} }}'


def batch_bn(eps, tops=1):
    def formula(x, gain, shift, *stored):
        mean, variance = x.mean((0, 2, 3), keepdims=True), x.var((0, 2, 3), keepdims=True)
        return (gain * (x - mean) / np.sqrt(variance + eps) + shift, mean, variance)[:tops]

    return formula


def stored_bn(x, gain, shift, mean, variance):
    return gain * (x - mean) / np.sqrt(variance + 0.01) + shift


STORED = [None, None, None, uniform((1, 6, 1, 1), 0.5, 2)]


def upsample(fields):
    return f'type: "Upsample" upsample_param {{ {fields} }}'


def unpool(name, fields, size):
    def formula(x, index):
        y = np.zeros((*x.shape[:2], *size))
        for n, c, h, w in np.ndindex(x.shape):
            y[n, c].flat[int(index[n, c, h, w])] = x[n, c, h, w]
        return y

    index = np.random.RandomState(0).randint(0, size[0] * size[1], (2, 2, 3, 4))  # some collide
    return Case(
        f"unpool-{name}", upsample(fields), {"x": index.shape, "i": index}, expected=formula
    )


def interp(name, fields, size, trim=(0, 0), **more):
    def formula(x, *unused):
        x = x[:, :, trim[0] : x.shape[2] - trim[1], trim[0] : x.shape[3] - trim[1]]
        for axis, outputs in zip((2, 3), size, strict=True):
            known = np.arange(x.shape[axis])
            wanted = np.linspace(0, known[-1], outputs)
            x = np.apply_along_axis(lambda line, a=wanted, b=known: np.interp(a, b, line), axis, x)
        return x

    text = f'type: "Interp" interp_param {{ {fields} }}'
    return Case(f"Interp-{name}", text, {"x": (2, 2, 5, 7), **more}, expected=formula)


def half_away(x):
    return int(np.copysign(floor(abs(x) + 0.5), x))


def roi_pool(x, regions):
    """2×3 bins at scale 0.5."""

    def span(low, high, i, bins):
        low, high = half_away(low / 2), half_away(high / 2)
        size = max(high - low + 1, 1)
        return slice(max(low + i * size // bins, 0), max(low + ceil((i + 1) * size / bins), 0))

    y = np.zeros((len(regions), x.shape[1], 2, 3))
    for r, c, i, j in np.ndindex(y.shape):
        image, x1, y1, x2, y2 = regions[r].flat
        values = x[int(image), c, span(y1, y2, i, 2), span(x1, x2, j, 3)]
        y[r, c, i, j] = values.max() if values.size else 0
    return y


def psroi_pool(x, regions):
    """3 outputs of 2×2 bins at scale 0.5."""

    def span(low, high, i):
        start = half_away(low) / 2
        size = max((half_away(high) + 1) / 2 - start, 0.1) / 2
        return slice(max(floor(start + i * size), 0), max(ceil(start + (i + 1) * size), 0))

    y = np.zeros((len(regions), 3, 2, 2))
    for r, c, i, j in np.ndindex(y.shape):
        image, x1, y1, x2, y2 = regions[r].flat
        values = x[int(image), (c * 2 + i) * 2 + j, span(y1, y2, i), span(x1, x2, j)]
        y[r, c, i, j] = values.mean() if values.size else 0
    return y


ROI = 'type: "ROIPooling" roi_pooling_param { pooled_h: 2 pooled_w: 3 spatial_scale: 0.5 }'
PSROI = 'type: "PSROIPooling" psroi_pooling_param { output_dim: 3 group_size: 2 spatial_scale: .5 }'
REGIONS = np.array(
    [
        [0, 0, 0, 15, 13],
        [1, 1, 5, 9, 12.5],  # halves
        [1, -5, -2.5, 6.2, 7.7],  # partly outside
        [0, 10, 8, 30, 30],
        [0, 40, 40, 50, 50],  # wholly outside
        [1, 9, 9, 3, 3],  # inverted
    ]
)
MAPS = {"x": (2, 12, 7, 8), "regions": REGIONS}
AXPY = {"x": (2, 3, 4, 5), "y0": (2, 3, 4, 5)}

CASES = [
    Case("Permute", permute([0, 2, 3, 1]), IMAGE, expected=lambda x: x.transpose(0, 2, 3, 1)),
    Case("Permute-some", permute([2]), {"x": (3, 3, 3)}, expected=lambda x: x.transpose(2, 0, 1)),
    Case("Permute-none", 'type: "Permute"', IMAGE, expected=lambda x: x),
    Case(
        "Transpose",
        'type: "Transpose" transpose_param { dim: [3, 2, 0, 1] }',
        IMAGE,
        expected=lambda x: x.transpose(3, 2, 0, 1),
    ),
    Case("Reverse", 'type: "Reverse"', IMAGE, expected=lambda x: x[::-1]),
    Case(
        "Reverse-axis",
        'type: "Reverse" reverse_param { axis: -2 }',
        IMAGE,
        expected=lambda x: x[:, :, ::-1],
    ),
    Case(
        "ShuffleChannel",
        'type: "ShuffleChannel" shuffle_channel_param { group: 2 }',
        IMAGE,
        expected=shuffled,
    ),
    Case(
        "CropCenter",
        'type: "CropCenter" crop_center_param { crop_size: [0, 2, 1, 0] }',
        IMAGE,
        expected=lambda x: x[:, 2:-2, 1:-1],
    ),
    Case("Axpy", 'type: "Axpy"', {"a": (2, 3, 1, 1), **AXPY}, expected=lambda a, x, y: a * x + y),
    Case(
        "Axpy-matrix",
        'type: "Axpy"',
        {"a": (2, 3), **AXPY},
        expected=lambda a, x, y: a[..., None, None] * x + y,
    ),
    *(normalize(across, shared) for across in (True, False) for shared in (True, False)),
    Case(
        "ConvolutionDepthwise",
        filters("ConvolutionDepthwise", "num_output: 99 group: 4"),
        IMAGE,
        expected=depthwise,
    ),
    Case(
        "DepthwiseConvolution",
        filters("DepthwiseConvolution", "num_output: 6 group: 6"),
        IMAGE,
        expected=depthwise,
    ),
    Case("BN-inference", bn("bn_mode: INFERENCE"), IMAGE, expected=lambda x, a, b: a * x + b),
    Case("BN-learn", bn("scale_filler {}"), IMAGE, expected=batch_bn(1e-9)),
    Case(
        "BN-statistics",
        'type: "BN"',
        IMAGE,
        tops=3,
        expected=batch_bn(1e-9, tops=3),
        skip={"gradient": "none comes back from the statistics"},
    ),
    Case("BN-stored", bn("eps: 0.01"), IMAGE, params=STORED, expected=stored_bn),
    Case("BN-frozen", bn("frozen: true eps: 0.01"), IMAGE, 1, TRAIN, STORED, stored_bn),
    Case("BN-training", bn("frozen: false"), IMAGE, phase=TRAIN, expected=batch_bn(1e-5)),
    Case(
        "BN-then-ReLU",
        layer("BN", "x", "y", "bn_param { frozen: false }") + layer("ReLU", "y", "y"),
        IMAGE,
        phase=TRAIN,
        expected=lambda *arrays: batch_bn(1e-5)(*arrays)[0].clip(0),
    ),
    Case("enlarge", upsample("scale: 3"), IMAGE, expected=lambda x: x.repeat(3, 2).repeat(3, 3)),
    Case("enlarge-default", upsample(""), IMAGE, expected=lambda x: x),
    Case("enlarge-h", upsample("scale_h: 2 scale_w: 1"), IMAGE, expected=lambda x: x.repeat(2, 2)),
    unpool("default", "", (6, 8)),
    unpool("odd", "scale: 2 pad_out_h: true", (5, 8)),
    unpool("scales", "scale_h: 1 scale_w: 2 pad_out_w: true", (3, 7)),
    unpool("sized", "scale: 2 upsample_h: 7 upsample_w: 9", (7, 9)),
    interp("zoom", "zoom_factor: 3", (13, 19)),
    interp("outright", "height: 3 width: 11", (3, 11)),
    interp("shrink", "shrink_factor: 4 height: 9 width: 9", (2, 2)),
    interp("both", "shrink_factor: 2 zoom_factor: 3", (7, 10)),
    interp("sized", "height: 8 width: 1 shrink_factor: 2 zoom_factor: 3", (8, 1)),
    interp("trimmed", "zoom_factor: 2 pad_beg: -1 pad_end: -3", (1, 5), trim=(1, 3)),
    interp("like", "use_blob_size: true zoom_factor: 2", (4, 9), like=(2, 1, 4, 9)),
    Case("ROIPooling", ROI, MAPS, expected=roi_pool),
    Case("PSROIPooling", PSROI, {**MAPS, "regions": REGIONS[..., None, None]}, expected=psroi_pool),
]
test_layer = layer_tests(CASES)


@pytest.mark.parametrize("text", [ROI, PSROI], ids=["ROI", "PSROI"])
def test_many_regions_fall_into_the_same_bins_in_onnx(text):
    pytest.importorskip("onnxruntime")
    regions = uniform((300, 5), -9, 120).round(1) * [0, 1, 1, 1, 1]
    net = build(
        text.replace("0.5", "0.3").replace(" .5", " .3"), x=(1, 12, 31, 35), regions=regions
    )
    inputs = {name: net.blobs[name].data for name in net.inputs}
    found = net.freeze("onnxruntime").forward(**inputs)["y"]
    np.testing.assert_allclose(found, net.forward()["y"], atol=1e-6)


def test_roi_pooling_without_backward_gives_the_same():
    plain, forced = (build(ROI, force=force, **MAPS).forward()["y"] for force in (False, True))
    np.testing.assert_array_equal(plain, forced)


@pytest.mark.parametrize("text", [ROI, PSROI], ids=["ROI", "PSROI"])
def test_regions_may_change_in_number_and_be_none(text):
    net = build(text, **MAPS)
    x, every = net.blobs["x"].data, net.forward()["y"].copy()
    for count in (2, 0, 6):
        np.testing.assert_array_equal(net.forward(x=x, regions=REGIONS[:count])["y"], every[:count])


@pytest.mark.parametrize("text", [ROI, PSROI], ids=["ROI", "PSROI"])
@pytest.mark.parametrize(
    ("column", "value"), [(0, 2), (0, -1), (0, 0.5), (0, np.nan), (2, np.nan), (3, np.inf)]
)
def test_unusable_regions_are_named(text, column, value):
    regions = REGIONS.copy()
    regions[3, column] = value
    with pytest.raises(DataError, match=r'region 3 of "regions".*from 0 to 1'):
        build(text, x=MAPS["x"], regions=regions).forward()


def test_unpooling_puts_maxima_back_at_any_size():
    text = layer("Pooling", "x", "pooled mask", "pooling_param { kernel_size: 2 stride: 2 }")
    net = build(text + layer("Upsample", "pooled mask", "y"), x=(1, 2, 4, 4))
    for side in (4, 6):
        blocks = uniform((1, 2, side // 2, 2, side // 2, 2), 0, 1)
        kept = np.where(blocks == blocks.max((3, 5), keepdims=True), blocks, 0)
        y = net.forward(x=blocks.reshape(1, 2, side, side))["y"]
        np.testing.assert_array_equal(y, kept.reshape(y.shape))


@pytest.mark.parametrize("index", [-1, 4, 0.5, np.nan])
def test_unpooling_checks_its_indices(index):
    with pytest.raises(DataError, match="from 0 to 3"):
        run(upsample(""), x=(1, 1, 1, 1), mask=np.full((1, 1, 1, 1), index))


def test_four_blob_bn_keeps_running_statistics():
    net = run(bn("momentum: 0.75"), phase=TRAIN, **IMAGE)
    net.forward()
    x, (_, _, mean, variance) = net.blobs["x"].data, net.params["layer"]
    share = 1 - 0.75**2
    np.testing.assert_allclose(mean.data.ravel(), share * x.mean((0, 2, 3)), atol=1e-6)
    np.testing.assert_allclose(variance.data.ravel(), share * x.var((0, 2, 3)), rtol=1e-5)
    assert [each.lr_mult for each in net.learnables] == [1, 1, 0, 0]


def test_frozen_bn_learns_nothing_whatever_its_param_blocks_say():
    net = build("param { lr_mult: 1 } " + bn("frozen: true"), phase=TRAIN, **IMAGE)
    assert [each.lr_mult for each in net.learnables] == [0] * 4
    assert (net.params["layer"][3].data == 1).all()


def test_bn_with_no_sign_takes_either_four_blob_layout_and_refuses_two_blobs(tmp_path):
    net, path = build('type: "BN"', **IMAGE), tmp_path / "bn.caffemodel"
    stored = pb.NetParameter(layer=[pb.LayerParameter(name="layer", type="BN")])
    for shape in ((1, 6), (1, 6, 1, 1)):
        write_weights(path, stored, [[np.full(shape, len(shape), np.float32)] * 4], None)
        net.copy_from(path)
        assert (net.params["layer"][3].data == len(shape)).all()
    write_weights(path, stored, [[np.ones((1, 6, 1, 1), np.float32)] * 2], None)
    with pytest.raises(WeightsError, match="4 blob"):
        net.copy_from(path)


@pytest.mark.parametrize(
    ("text", "inputs", "message"),
    [
        (permute([0, 0]), IMAGE, "repeat"),
        (permute([4]), IMAGE, "axis 4 does not exist"),
        ('type: "Transpose" transpose_param { dim: 1 }', IMAGE, "one for each axis"),
        ('type: "ShuffleChannel" shuffle_channel_param { group: 4 }', IMAGE, "must divide"),
        ('type: "CropCenter" crop_center_param { crop_size: 1 }', IMAGE, "one for each axis"),
        ('type: "CropCenter" crop_center_param { crop_size: [0, 0, 2, 0] }', IMAGE, "nothing"),
        ('type: "Axpy"', {"a": (2, 4), **AXPY}, "each sample and channel"),
        (bn("bn_mode: LEARN frozen: true"), IMAGE, "mixes"),
        (upsample("scale: 0"), IMAGE, "at least 1"),
        (upsample("scale_h: 2"), IMAGE, "give both"),
        (upsample("upsample_h: 8 upsample_w: 8"), IMAGE, "second bottom"),
        (upsample(""), {**IMAGE, "mask": (2, 6, 3, 5)}, "pad_out_h"),
        ('type: "Interp" interp_param { height: 3 }', IMAGE, "both height and width"),
        ('type: "Interp" interp_param { shrink_factor: 0 }', IMAGE, "start at 1"),
        ('type: "Interp" interp_param { zoom_factor: 2 pad_beg: 1 }', IMAGE, "above 0"),
        ('type: "Interp" interp_param { zoom_factor: 2 pad_end: -4 }', IMAGE, "nothing"),
        ('type: "ROIPooling"', MAPS, "pooled_h"),
        (PSROI, {**IMAGE, "regions": (3, 5)}, "take 12 channels"),
    ],
)
def test_mistakes_are_explained(text, inputs, message):
    with pytest.raises(NetError, match=message):
        build(text, **inputs)
