"""The layers that rearrange, select or reduce values."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from minicaffe import Net
from minicaffe.errors import DataError, NetError
from tests.harness import Case, labels, layer_tests
from tests.layers.small_nets import build, choose, either_end, layer, random_shape, run, whole

X = {"x": (2, 6, 4, 3)}
INDEXED = {"caffe_backward": "force_backward aborts Caffe on the indices"}
EMBED = "input_dim: 5 num_output: 3"
OPERATIONS = ("SUM", "ASUM", "SUMSQ", "MEAN")


def text(kind, fields=""):
    return f'type: "{kind}" ' + (f"{kind.lower()}_param {{ {fields} }}" if fields else "")


def case(name, kind, fields="", inputs=X, **more):
    return Case(name, text(kind, fields), inputs, **more)


def dims(*sizes):
    return f"shape {{ {' '.join(f'dim: {size}' for size in sizes)} }}"


def argmax(name, fields, shape):
    return case(name, "ArgMax", fields, {"x": whole(shape)}, backward=False)


CASES = [
    case("reshape", "Reshape", dims(0, -1, 2)),
    case("reshape-fixed", "Reshape", dims(4, 6, 6)),
    case("reshape-span", "Reshape", f"axis: 1 num_axes: 1 {dims(2, 3)}"),
    case("reshape-insert", "Reshape", f"axis: 0 num_axes: 0 {dims(1)}"),
    case("reshape-from-end", "Reshape", f"axis: -3 {dims(0, 1, -1)}"),
    case("flatten", "Flatten"),
    case("flatten-middle", "Flatten", "axis: 1 end_axis: -2"),
    case("flatten-all", "Flatten", "axis: 0"),
    case("concat", "Concat", inputs={"a": (2, 3, 4), "b": (2, 1, 4), "c": (2, 2, 4)}),
    case("concat-last", "Concat", "axis: -1", {"a": (2, 3, 4), "b": (2, 3, 1)}),
    case("concat-dim", "Concat", "concat_dim: 0", {"a": (2, 3), "b": (1, 3)}),
    case("concat-one", "Concat"),
    case("slice-equal", "Slice", tops=3),
    case("slice-points", "Slice", "axis: -2 slice_point: 1 slice_point: 3", tops=3),
    case("slice-dim", "Slice", "slice_dim: 0", tops=2),
    case("slice-one", "Slice"),
    case("crop", "Crop", inputs={**X, "like": (1, 1, 2, 2)}),
    case("crop-offset", "Crop", "axis: 1 offset: 1", {**X, "like": (2, 3, 2, 2)}),
    case("crop-offsets", "Crop", "axis: -2 offset: 2 offset: 0", {**X, "like": (2, 3, 2, 1)}),
    case("crop-batch", "Crop", "axis: 0", {**X, "like": (1, 6, 4, 3)}),
    case("tile", "Tile", "tiles: 3"),
    case("tile-first", "Tile", "axis: 0 tiles: 2"),
    case("tile-last", "Tile", "axis: -1 tiles: 2"),
    case("reduction", "Reduction"),
    *(
        case(f"reduction-{name}", "Reduction", f"operation: {name} axis: {axis} coeff: -1.5")
        for name, axis in zip(OPERATIONS, (1, 2, -1, 1), strict=True)
    ),
    argmax("argmax", "", (3, 7)),
    argmax("argmax-value", "out_max_val: true", (2, 3, 2, 2)),
    argmax("argmax-top-5", "top_k: 5", (3, 40)),
    argmax("argmax-top-3-values", "top_k: 3 out_max_val: true", (2, 3, 2, 2)),
    argmax("argmax-map", "axis: 1", (2, 4, 3, 5)),
    argmax("argmax-map-value", "axis: -1 out_max_val: true", (2, 4, 3)),
    argmax("argmax-all-ranked", "axis: 1 top_k: 4", (2, 4, 3)),
    argmax("argmax-ranked-values", "axis: 0 top_k: 2 out_max_val: true", (5, 4)),
    case("embed", "Embed", EMBED, {"x": labels((4, 2), 5)}, skip=INDEXED),
    case("embed-no-bias", "Embed", f"{EMBED} bias_term: false", {"x": labels(9, 5)}, skip=INDEXED),
    case(
        "reindex",
        "BatchReindex",
        inputs={"x": (4, 3, 2), "i": np.array([3, 0, 3, 1, 3])},
        skip=INDEXED,
    ),
    case(
        "filter",
        "Filter",
        inputs={"a": (4, 3, 2), "b": (4,), "keep": np.array([[0.5], [0], [-1], [0]])},
        tops=2,
        skip=INDEXED,
    ),
    Case(
        "parameter",
        layer("Parameter", "", "p", f"parameter_param {{ {dims(2, 3)} }}")
        + layer("Eltwise", "x p", "y", "eltwise_param { operation: PROD }"),
        {"x": (2, 3)},
    ),
    Case("silence", layer("Slice", "x", "y rest") + layer("Silence", "rest", ""), X),
    Case(
        "in-place-relu-reaches-through-views",
        layer("Power", "x", "h")
        + layer("Flatten", "h", "f")
        + layer("Concat", "f", "y")
        + layer("ReLU", "y", "y"),
        X,
        tops=["y", "h"],
        backward=False,
    ),
]
test_layer = layer_tests(CASES)


def draw(rng):
    shape, seed = random_shape(rng, 2), int(rng.integers(1000))
    axis = int(rng.integers(len(shape)))
    stated, x = f"axis: {either_end(rng, axis, shape)}", {"x": shape}
    size, parts = shape[axis], int(rng.integers(1, 4))

    def resized(length):
        return (*shape[:axis], int(length), *shape[axis + 1 :])

    points = np.cumsum(rng.integers(1, 4, parts + 1))
    cuts = " ".join(f"slice_point: {point}" for point in points[:-1])
    offsets = rng.integers(0, 3, len(shape))
    ranking = f"top_k: {rng.integers(1, size + 1)} out_max_val: {choose(rng, 'true', 'false')}"
    reduction = f"{stated} operation: {choose(rng, *OPERATIONS)} coeff: {rng.normal():.2f}"
    indices = labels(parts + 2, shape[0], seed)
    return choose(
        rng,
        case(
            "drawn", "Concat", stated, {name: resized(rng.integers(1, 4)) for name in "abc"[:parts]}
        ),
        case("drawn", "Slice", f"{stated} {cuts}", {"x": resized(points[-1])}, tops=parts + 1),
        case("drawn", "Tile", f"{stated} tiles: {parts}", x),
        case("drawn", "Flatten", f"{stated} end_axis: {rng.integers(axis, len(shape))}", x),
        case("drawn", "Reshape", f"axis: {axis} {dims(choose(rng, 0, 1, size), -1)}", x),
        case("drawn", "Reduction", reduction, x),
        case(
            "drawn",
            "Crop",
            stated + "".join(f" offset: {offset}" for offset in offsets[axis:]),
            {"x": tuple((shape + offsets + 1).tolist()), "like": shape},
        ),
        argmax("drawn", f"{ranking} {choose(rng, stated, '') if axis else stated}", shape),
        case("drawn", "Embed", EMBED, {"x": labels(shape, 5, seed)}, skip=INDEXED),
        case("drawn", "BatchReindex", inputs={**x, "i": indices}, skip=INDEXED),
    )


@pytest.mark.parametrize("index", [-1, 5, 1e8, 0.5, np.nan])
def test_indices_are_checked(index):
    indices = np.array([0, index])
    for net in (
        build(text("Embed", EMBED), i=indices),
        build(text("BatchReindex"), x=(5, 2), i=indices),
    ):
        with pytest.raises(DataError, match=r'"layer".*position 1 \(row 1\) of "i".*0\.\.4'):
            net.forward()


def test_filter_follows_its_selector_down_to_no_samples():
    after = layer("Flatten", "y", "flat") + layer(
        "Reshape", "flat", "z", f"reshape_param {{ {dims(0, -1, 2)} }} loss_weight: 1"
    )
    net = build(layer("Filter", "x keep", "y") + after, x=(3, 2, 2), keep=np.zeros(3))
    assert net.blobs["z"].shape == (3, 2, 2)
    for keep in ([0, 1, 1], [0, 0, 0], [1, 0, 0]):
        net.blobs["keep"].data = keep
        assert_array_equal(net.forward()["z"], net.blobs["x"].data[np.flatnonzero(keep)])
        net.backward()
        assert_array_equal(net.blobs["x"].diff[:, 0, 0], keep)


def test_a_view_follows_a_bottom_that_grows():
    net = build(text("Flatten"), x=(1, 2, 2))
    net.blobs["x"].reshape(3, 2, 4)
    net.blobs["x"].data = np.arange(24).reshape(3, 2, 4)
    assert_array_equal(net.forward()["y"], np.arange(24).reshape(3, 8))


@pytest.mark.parametrize("kind", ["Flatten", "Concat", "Slice"])
def test_no_gradient_crosses_a_cut_view(kind):
    net = run(
        layer("Bias", "x", "h")
        + layer("Reduction", "h", "y", "loss_weight: 1")
        + layer(kind, "h", "view", "propagate_down: false")
        + layer("Scale", "view", "z", "loss_weight: 5"),
        force=False,
        x=(1, 3),
    )
    assert_array_equal(net.params["Bias"][0].diff, [1, 1, 1])


def test_an_in_place_layer_leaves_a_parameter_alone():
    parameter = layer("Parameter", "", "y", f"parameter_param {{ {dims(2)} }}")
    net = run(parameter + layer("Power", "y", "y", "power_param { shift: 1 }"))
    assert_array_equal(net.forward()["y"], [1, 1])
    assert not net.params["Parameter"][0].data.any()


@pytest.mark.parametrize("top_k", [1, 3])
def test_argmax_gives_valid_indices_for_any_values(top_k):
    x = np.array([[np.nan] * 4, [-np.inf] * 4, [0, np.nan, np.inf, 1]])
    y = run(text("ArgMax", f"top_k: {top_k}"), x=x).blobs["y"].data
    assert set(y.flat) <= {0, 1, 2, 3}
    assert y[1, 0, 0] == 3


@pytest.mark.parametrize(
    ("kind", "fields", "more", "message"),
    [
        ("Reshape", dims(-1, -1), {}, "one -1"),
        ("Reshape", dims(-2, 4), {}, "no other negative"),
        ("Reshape", dims(5, -1), {}, "144 values .* 5x-1"),
        ("Reshape", dims(0, 0, 0, 0, 0), {}, "copies an axis"),
        ("Reshape", "axis: 3 num_axes: 2", {}, "do not fit"),
        ("Reshape", dims(0, -1), {"tops": ["x"]}, "in place"),
        ("Flatten", "axis: 3 end_axis: 1", {}, "comes after"),
        ("Concat", "", {"b": (2, 6, 4, 2)}, "2x6x4x3.*2x6x4x2"),
        ("Concat", "axis: 3", {"b": (2, 6, 4)}, "differ only on axis 3"),
        ("Concat", "axis: 1 concat_dim: 1", {}, "not both"),
        ("Slice", "", {"tops": 4}, "no 4 equal parts"),
        ("Slice", "slice_point: 2", {"tops": 3}, "need 2 slice_point"),
        ("Slice", "slice_point: 7", {"tops": 2}, "lie within"),
        ("Slice", "slice_point: 3 slice_point: 2", {"tops": 3}, "must rise"),
        ("Crop", "offset: 2", {"b": (1, 1, 2, 2)}, "does not fit"),
        ("Crop", "axis: 1 offset: 0 offset: 0", {"b": (1, 1, 2, 2)}, "3 axes and has 2 offsets"),
        ("Crop", "", {"b": (1, 1, 2)}, "fewer axes"),
        ("Tile", "", {}, "tiles above 0"),
        ("ArgMax", "axis: 1 top_k: 7", {}, "top_k is 7"),
        ("Embed", "num_output: 2", {}, "input_dim"),
        ("BatchReindex", "", {"b": (2, 1)}, "one axis"),
        ("Filter", "", {"b": (3,)}, "one value for each sample"),
        ("Filter", "", {"b": (2,), "tops": 2}, "expected 1 top"),
    ],
)
def test_refusals(kind, fields, more, message):
    with pytest.raises(NetError, match=message):
        build(text(kind, fields), **X, **more)


def test_filter_on_large_samples():
    net = Net("""input: ["x", "keep"] input_shape { dim: [3, 200000] } input_shape { dim: 3 }
        layer { name: "f" type: "Filter" bottom: ["x", "keep"] top: "y" }""")
    x = np.random.default_rng(0).standard_normal((3, 200000), np.float32)
    np.testing.assert_array_equal(net.forward(x=x, keep=[1, 0, 1])["y"], x[::2])
