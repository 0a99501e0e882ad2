"""Correlation, the warps and ROIAlign, and the regions' `pad_ratio` and stand-in shapes."""

from itertools import product

import numpy as np
import pytest

from minicaffe.errors import DataError, NetError
from tests.harness import Case, layer_tests, uniform
from tests.layers import test_forks as forks
from tests.layers.outside_judges import assert_matches_torch, in_opencv
from tests.layers.small_nets import build


def correlated(a, b, pad, k, d, first, second, subtract):
    """On arrays or tensors that are padded already. It returns a list of planes."""
    height, width = (n - 2 * d - k + 1 for n in a.shape[2:])

    def part(x, row, column):
        return x[:, :, row : row + height : first, column : column + width : first]

    planes = []
    for p, q in product(range(-(d // second), d // second + 1), repeat=2):
        pairs = [
            (part(a, d + i, d + j), part(b, d + i + p * second, d + j + q * second))
            for i, j in np.ndindex(k, k)
        ]
        planes.append(sum((abs(x - y) if subtract else x * y).mean(1) for x, y in pairs) / k**2)
    return planes


def correlation(name, pad, k, d, first=1, second=1, subtract=False):
    def formula(*bottoms):
        padded = (np.pad(x, [(0, 0)] * 2 + [(pad, pad)] * 2) for x in bottoms)
        return np.stack(correlated(*padded, pad, k, d, first, second, subtract), 1)

    fields = f"pad: {pad} kernel_size: {k} max_displacement: {d} stride_1: {first} "
    fields += f"stride_2: {second} " + "correlation_type: SUBTRACT" * subtract
    text = f'type: "Correlation" correlation_param {{ {fields} }}'
    inputs = {"a": (2, 3, 7, 9), "b": (2, 3, 7, 9)}
    return Case(f"Correlation-{name}", text, inputs, expected=formula)


def bilinear(image, x, y):
    """(C, H, W) at one point, with zeros round it."""
    rows, columns = (
        np.maximum(1 - abs(np.arange(n) - at), 0)
        for n, at in zip(image.shape[1:], (y, x), strict=True)
    )
    return image @ columns @ rows


def warped(rule):
    def formula(maps, field):
        out, (height, width) = np.zeros(maps.shape[:2] + field.shape[2:]), maps.shape[2:]
        for n, i, j in np.ndindex(field[:, 0].shape):
            x, y = field[n, :, i, j] + ((0, 0) if rule == "absolute" else (j, i))
            if rule == "clamped" and x < width and y < height:
                x, y = min(x, width - 1), min(y, height - 1)
            if rule == "absolute" or (0 <= x <= width - 1 and 0 <= y <= height - 1):
                out[n, :, i, j] = bilinear(maps[n], x, y)
        return out

    return formula


def grown(regions, ratio):
    margin = (regions[:, 3:] - regions[:, 1:3] + 1) * ratio
    return regions + np.hstack([0 * margin[:, :1], -margin, margin])


def corner_points(regions, ratio):
    """x (R, 1, 4) and y (R, 3, 1) on 7×8 maps at scale 0.5, and which samples count."""
    x1, y1, x2, y2 = grown(regions, ratio)[:, 1:].T / 2 - 0.5
    x, y = np.linspace(x1, x2, 4, axis=1)[:, None], np.linspace(y1, y2, 3, axis=1)[..., None]
    counts = (abs(x - 3.5) <= 4) & (abs(y - 3) <= 3.5) & ((x2 > x1) & (y2 > y1))[:, None, None]
    return *np.broadcast_arrays(x.clip(0, 7), y.clip(0, 6)), counts


def roi_align(name, ratio):
    def formula(maps, regions):
        x, y, counts = corner_points(regions, ratio)
        out = np.zeros((len(regions), maps.shape[1], 3, 4))
        for r, i, j in zip(*np.nonzero(counts), strict=True):
            out[r, :, i, j] = bilinear(maps[int(regions[r, 0])], x[r, i, j], y[r, i, j])
        return out

    text = forks.ROI.replace("ROIPooling", "ROIAlign").replace("}", f"pad_ratio: {ratio} }}")
    return Case(name, text, {"x": (2, 3, 7, 8), "regions": REGIONS}, expected=formula)


REGIONS = np.array(
    [
        [0, 0, 0, 15, 13],
        [1, 2.3, 1.2, 9.1, 8.4],
        [1, -4, 5, 19, 17],
        [0, 9, 3, 4, 8],
        [0, 3, 4, 8, 4],
    ]
)
FLOW = {"x": (2, 3, 5, 6), "field": uniform((2, 2, 5, 6), -2.5, 2.5)}
PLACES = {"x": (2, 3, 5, 6), "field": uniform((2, 2, 4, 7), -2, 7)}
CORRELATIONS = {
    "pwcnet": (2, 1, 2),
    "flownet": (4, 1, 4, 1, 2),
    "patches": (2, 3, 3, 2, 2),
    "strided": (0, 1, 1, 3),
    "still": (0, 1, 0),
    "subtract": (1, 3, 1, 1, 1, True),
}
CASES = [
    *(correlation(name, *settings) for name, settings in CORRELATIONS.items()),
    Case("Warp", 'type: "Warp"', FLOW, expected=warped("displaced")),
    Case("Warp-pwcnet", 'type: "Warp" dialect: "pwcnet"', FLOW, expected=warped("displaced")),
    Case("Warp-places", 'type: "Warp" dialect: "liteflownet"', PLACES, expected=warped("absolute")),
    Case("FlowWarp", 'type: "FlowWarp"', FLOW, expected=warped("clamped")),
    Case(
        "Eltwise-scales-a-flow",
        'type: "Eltwise" eltwise_param { coeff: 0.625 }',
        {"x": (2, 2, 3, 4)},
        expected=lambda x: 0.625 * x,
    ),
    roi_align("ROIAlign", 0),
    roi_align("ROIAlign-grown", 0.25),
    Case(
        "ROIPooling-grown",
        forks.ROI.replace("}", "pad_ratio: 0.25 }"),
        forks.MAPS,
        expected=lambda x, regions: forks.roi_pool(x, grown(regions, 0.25)),
    ),
]
test_layer = layer_tests(CASES)
BY_ID = {case.id: case for case in CASES}


@pytest.mark.parametrize("name", ["Correlation-pwcnet", "Correlation-flownet", "FlowWarp"])
def test_matches_opencv(name, tmp_path):
    case = BY_ID[name]
    [theirs] = in_opencv(case, tmp_path)
    ours = build(case.layer, **case.inputs).forward()["y"]
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", ["patches", "subtract"])
def test_correlation_matches_torch(name):
    torch = pytest.importorskip("torch")
    case, settings = BY_ID[f"Correlation-{name}"], (*CORRELATIONS[name], False)[:6]

    def function(*bottoms):
        padded = (torch.nn.functional.pad(x, [settings[0]] * 4) for x in bottoms)
        return torch.stack(correlated(*padded, *settings), 1)

    assert_matches_torch(case.layer, case.inputs, function)


def grid_sample(maps, x, y, mode="zeros"):
    torch = pytest.importorskip("torch")
    grid = torch.stack([x / (maps.shape[3] - 1), y / (maps.shape[2] - 1)], -1) * 2 - 1
    return torch.nn.functional.grid_sample(maps, grid, padding_mode=mode, align_corners=True)


@pytest.mark.parametrize("name", ["Warp", "Warp-places", "FlowWarp"])
def test_warps_match_torch(name):
    torch = pytest.importorskip("torch")

    def function(maps, field):
        if name == "Warp-places":
            return grid_sample(maps, field[:, 0], field[:, 1])
        x, y = field[:, 0] + torch.arange(6), field[:, 1] + torch.arange(5)[:, None]
        beyond = name == "FlowWarp"
        inside = (x >= 0) & (x <= 5 + beyond) & (y >= 0) & (y <= 4 + beyond)
        return grid_sample(maps, x, y, "border") * inside[:, None]

    assert_matches_torch(BY_ID[name].layer, BY_ID[name].inputs, function)


def test_roi_align_matches_torch():
    torch = pytest.importorskip("torch")
    x, y, counts = map(torch.tensor, corner_points(REGIONS, 0.25))

    def function(maps, regions):
        return grid_sample(maps[regions[:, 0].long()], x, y) * counts[:, None]

    case = BY_ID["ROIAlign-grown"]
    assert_matches_torch(case.layer, case.inputs, function, constant=["regions"])


@pytest.mark.parametrize(
    ("name", "slopes"), [("Warp", [1, 3, 2]), ("FlowWarp", [2, 4, 0]), ("Warp-places", [2, 4, -7])]
)
@pytest.mark.parametrize("channel", [0, 1])
def test_slopes_at_whole_coordinates(name, slopes, channel):
    shape = (1, 3) if channel == 0 else (3, 1)
    field = np.indices(shape)[None, ::-1] * float(name == "Warp-places")
    net = build(BY_ID[name].layer, x=np.reshape([1.0, 3, 7], (1, 1, *shape)), field=field)
    assert net.forward()["y"].ravel().tolist() == [1, 3, 7]
    assert net.backward(y=np.ones((1, 1, *shape)))["field"][0, channel].ravel().tolist() == slopes


@pytest.mark.parametrize("name", ["Warp", "Warp-places", "FlowWarp"])
def test_a_wild_field_samples_nothing(name):
    field = np.resize([np.nan, np.inf, -np.inf, 1e30, -1e30], (2, 2, 5, 6))
    net = build(BY_ID[name].layer, x=FLOW["x"], field=field)
    assert not net.forward()["y"].any()
    assert not any(diff.any() for diff in net.backward(y=np.ones(FLOW["x"])).values())


def test_flow_warp_can_fill_with_nan():
    text = 'type: "FlowWarp" flow_warp_param { fill_value: NOT_A_NUMBER }'
    net, plain = build(text, **FLOW), build('type: "FlowWarp"', **FLOW).forward()["y"]
    assert (plain == 0).any()
    np.testing.assert_array_equal(net.forward()["y"], np.where(plain == 0, np.nan, plain))


@pytest.mark.parametrize("name", ["Warp", "Correlation-patches"])
def test_the_size_may_change(name):
    case = BY_ID[name]
    net = build(case.layer, **case.inputs)
    for size in ((6, 8), (11, 7), (6, 8)):
        inputs = {key: uniform((2, a.shape[1], *size), -1, 1) for key, a in case.arrays.items()}
        for key, array in inputs.items():
            net.blobs[key].reshape(*array.shape)
        expected = case.expected(*inputs.values())
        np.testing.assert_allclose(net.forward(**inputs)["y"], expected, atol=1e-5)


@pytest.mark.parametrize("text", [forks.ROI, forks.PSROI, BY_ID["ROIAlign"].layer])
def test_regions_may_have_a_stand_in_shape_until_they_run(text):
    net = build(text, x=(2, 12, 7, 8), regions=(1, 4))
    with pytest.raises(NetError, match=r"x1, y1, x2, y2.*reshape that blob"):
        net.forward()
    every = build(text, x=(2, 12, 7, 8), regions=REGIONS).forward()["y"]
    for count in (5, 0, 2):
        net.blobs["regions"].reshape(count, 5)
        net.blobs["regions"].data = REGIONS[:count]
        np.testing.assert_array_equal(net.forward()["y"], every[:count])
        assert net.backward(y=np.ones_like(every[:count]))["x"].any() == bool(count)


def test_roi_align_names_an_unusable_region():
    with pytest.raises(DataError, match="region 1 of"):
        build(BY_ID["ROIAlign"].layer, x=(1, 3, 7, 8), regions=REGIONS).forward()


@pytest.mark.parametrize(
    ("name", "old", "new", "shapes", "message"),
    [
        ("Correlation-pwcnet", "kernel_size: 1", "kernel_size: 2", {}, "odd kernel_size"),
        ("Correlation-pwcnet", "max_displacement: 2", "", {}, "needs a max_displacement"),
        ("Correlation-pwcnet", "ment: 2", "ment: 4000000000", {}, "raise pad"),
        ("Correlation-pwcnet", "stride_2: 1", "stride_2: 0", {}, "at least 1"),
        ("Correlation-pwcnet", "pad", "single_direction: 1 pad", {}, "Correlation1D"),
        ("Correlation-pwcnet", "", "", {"b": (2, 3, 7, 8)}, "of one shape"),
        ("Warp", "", "", PLACES, "N×2×H×W field"),
        ("Warp-places", "", "", {"field": (2, 2, 4)}, "N×2×H×W field"),
        ("ROIAlign", "ratio: 0", "ratio: nan", {}, "pad_ratio must be finite"),
        ("ROIAlign", "", "", {"regions": ()}, "x1, y1, x2, y2"),
    ],
)
def test_mistakes_are_explained(name, old, new, shapes, message):
    with pytest.raises(NetError, match=message):
        build(BY_ID[name].layer.replace(old, new), **BY_ID[name].inputs | shapes)
