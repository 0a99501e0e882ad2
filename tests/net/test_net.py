"""Building nets, and the passes over them."""

import logging

import numpy as np
import pytest

from minicaffe import TEST, Blob, Layer, Net, register_layer
from minicaffe.errors import LimitError, NetError, UnsupportedError
from tests.net.nets import INPUT, build, dense, layer, squares


def assert_true_gradient(net):
    """Every parameter's diff against finite differences, with the same random draws each time."""

    def loss():
        net.context.random.seed(5)
        net.forward()
        return net.loss()

    loss()
    net.clear_param_diffs()
    net.backward()
    for learnable in [p for p in net.learnables if p.lr_mult]:
        blob = learnable.blob
        direction = np.random.default_rng(1).standard_normal(blob.shape)
        claimed, start = np.vdot(blob.diff, direction), blob.data.copy()
        ends = []
        for step in (1e-6, -1e-6):
            blob.data = start + step * direction
            ends.append(loss())
        blob.data = start
        assert claimed == pytest.approx((ends[0] - ends[1]) / 2e-6, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize(
    ("rule", "state", "kept"),
    [
        ("include { phase: TEST }", {}, False),
        ("include { phase: TEST } include { min_level: 2 }", {"level": 2}, True),
        ("include { max_level: 1 }", {"level": 2}, False),
        ('include { stage: "a" stage: "b" }', {"stages": ["a"]}, False),
        ('include { stage: "a" not_stage: "b" }', {"stages": ["a"]}, True),
        ('exclude { stage: "a" }', {"stages": ["a"]}, False),
        ("phase: TEST", {}, True),
    ],
)
def test_rules_choose_layers(rule, state, kept):
    assert ("fc" in build(dense("fc", "x", more=rule), **state).blobs) == kept


def test_splits_have_caffes_names_and_outputs_are_sorted():
    text = layer("relu", "ReLU", "x", "x") + dense("z", "x") + dense("a", "x") + dense("B", "x")
    net = build(text)
    assert list(net.blobs)[:4] == ["x", *(f"x_relu_0_split_{k}" for k in range(3))]
    assert net.bottom_names["a"] == ["x_relu_0_split_1"]
    assert (net.inputs, net.outputs) == (["x"], ["B", "a", "z"])


IN_PLACE = {
    "sigmoid, dropout": layer("s", "Sigmoid", "fc", "fc") + layer("d", "Dropout", "fc", "fc"),
    "inner product": dense("again", "fc", "fc"),
    "power": layer("p", "Power", "fc", "fc", "power_param { power: 3 shift: 1 }"),
    "softmax, tanh": layer("s", "Softmax", "fc", "fc") + layer("t", "TanH", "fc", "fc"),
    "negative slope": layer("r", "ReLU", "fc", "fc", "relu_param { negative_slope: -2 }"),
    "product": dense("other", "x")
    + layer("e", "Eltwise", "fc other", "fc", "eltwise_param { operation: PROD }"),
    "chain": "".join(
        layer(kind, kind, "fc", "fc") for kind in ("BatchNorm", "Scale", "PReLU", "Bias")
    ),
}


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("name", IN_PLACE)
def test_in_place_layers_have_true_gradients(name, fused):
    assert_true_gradient(build(dense("fc", "x") + IN_PLACE[name] + squares("fc"), fused=fused))


def test_residual_blocks_have_true_gradients():
    text = dense("r0", "x")
    for n in (1, 2):
        text += dense(f"b{n}", f"r{n - 1}") + layer(f"e{n}", "Eltwise", f"r{n - 1} b{n}", f"r{n}")
        text += layer(f"t{n}", "TanH", f"r{n}", f"r{n}")
    assert_true_gradient(build(text + squares("r2")))


def test_overwriting_through_an_alias_keeps_the_gradient():
    text = dense("fc", "x") + layer("s", "Sigmoid", "fc", "s") + layer("f", "Flatten", "s", "f")
    assert_true_gradient(build(text + layer("t", "TanH", "f", "f") + squares("f")))


@pytest.mark.parametrize(("setting", "weight"), [("", 1), ("loss_weight: 3", 3)])
def test_a_loss_that_is_also_read_counts_once(setting, weight):
    text = dense("fc", "x") + layer("loss", "EuclideanLoss", "fc x", "loss", setting)
    net = build(text + layer("reader", "AbsVal", "loss", "shown"))
    for _ in range(2):
        net.forward()
        net.backward()
        assert net.loss() == pytest.approx(weight * net.blobs["shown"].data)
    assert_true_gradient(net)


def test_a_weighted_blob_keeps_its_weight_when_it_grows():
    net = build(dense("fc", "x", more="loss_weight: 2"))
    net.forward(x=np.ones((50, 4)))
    assert net.loss() == pytest.approx(2 * net.blobs["fc"].data.sum())
    assert_true_gradient(net)


def test_shared_parameters_add_their_gradients_and_are_learned_once():
    shared = 'param { name: "w" } param { name: "b" }'
    net = build(dense("a", "x", more=shared) + dense("b", "a", more=shared) + squares("b"))
    assert len(net.learnables) == 2
    assert np.shares_memory(net.params["a"][0].data, net.params["b"][0].data)
    assert_true_gradient(net)


@pytest.mark.parametrize(
    ("header", "setting", "reached"),
    [
        ("", "", {"a"}),
        ("", "propagate_down: false", set()),
        ("force_backward: true", "propagate_down: false", {"a", "x"}),
    ],
)
def test_backward_goes_only_where_it_is_needed(header, setting, reached):
    net = build(header + " " + dense("a", "x") + dense("b", "a", more=setting) + squares("b"))
    net.forward()
    net.backward()
    assert {name for name in ("a", "x") if net.blobs[name].diff.any()} == reached


def test_partial_passes_through_a_fused_chain_add_up_to_a_whole_one():
    text = dense("fc", "x") + IN_PLACE["chain"] + squares("fc")
    whole, parts = build(text), build(text)
    whole.forward()
    whole.backward()
    parts.forward(end="Scale")
    parts.forward(start="PReLU")
    parts.backward(end="Scale")
    parts.backward(start="BatchNorm")
    for ours, theirs in zip(parts.learnables, whole.learnables, strict=True):
        np.testing.assert_allclose(ours.blob.diff, theirs.blob.diff, atol=1e-12)


def test_views_stay_live_and_edited_weights_count():
    net = build(dense("fc", "x"), TEST)
    output, weights, diff = net.forward()["fc"], net.params["fc"][0].data, net.params["fc"][0].diff
    weights[...], diff[...] = 0, 1
    net.forward()
    net.clear_param_diffs()
    np.testing.assert_array_equal(output, np.tile(net.params["fc"][1].data, (3, 1)))
    assert not diff.any()


def test_a_bound_array_is_never_written_to():
    net, source = build(layer("relu", "ReLU", "x", "x")), -np.ones((3, 4))
    net.blobs["x"].bind(source)
    assert not net.forward()["x"].any()
    blob = Blob()
    blob.bind(source)
    blob.data[...] = 7
    assert (source == -1).all()


def test_forward_all_pads_and_trims():
    net, x = build(dense("fc", "x"), TEST), np.random.default_rng(0).standard_normal((7, 4))
    w, b = (blob.data for blob in net.params["fc"])
    np.testing.assert_allclose(net.forward_all(x=x)["fc"], x @ w.T + b)


def test_a_registered_layer_needs_only_the_four_methods():
    @register_layer("TestOnlyCube")
    class Cube(Layer):
        def reshape(self, bottom, top):
            top[0].reshape(*bottom[0].shape)

        def forward(self, bottom, top):
            top[0].data[...] = bottom[0].data ** 3

        def backward(self, top, propagate_down, bottom):
            bottom[0].diff[...] = top[0].diff * 3 * bottom[0].data ** 2

    from minicaffe.layers import registry

    try:
        assert_true_gradient(
            build(dense("fc", "x") + layer("c", "TestOnlyCube", "fc", "fc") + squares("fc"))
        )
    finally:
        del registry._factories["TestOnlyCube"]


@pytest.mark.parametrize(
    ("text", "kind", "words"),
    [
        (dense("fc1", "x") + dense("b", "fc_1"), NetError, 'reads "fc_1".*did you mean "fc1"'),
        (dense("b", "a") + dense("a", "x"), NetError, "file order"),
        (dense("a", "x", more="include { phase: TEST }") + dense("b", "a"), NetError, "left out"),
        (dense("a", "x") + dense("b", "x", "a"), NetError, '"b".*top "a" exists'),
        (dense("a", "x", "x", outputs=2), NetError, '"a".*3x4 into 3x2.*name of its own'),
        (dense("a", "x", more="param {} param {} param {}"), NetError, "3 param blocks"),
        (dense("a", "x", more="loss_weight: [1, 2]"), NetError, "2 loss weights"),
        (layer("e", "Eltwise", "x", "y"), NetError, '"e".*bottom.*found 1'),
        (
            layer("a", "Relu", "x", "a") + layer("b", "Wat", "a", "b"),
            UnsupportedError,
            "(?s)ReLU.*Wat",
        ),
        (dense("huge", "x", outputs=2**30), LimitError, '"huge".*1073741824x4'),
    ],
)
def test_mistakes_get_a_sentence(text, kind, words):
    with pytest.raises(kind, match=words):
        build(text)


def test_another_types_block_is_reported(caplog):
    with caplog.at_level(logging.WARNING):
        build(dense("fc", "x", more="dropout_param { dropout_ratio: 0.1 }"))
    assert "dropout_param does not apply to InnerProduct" in caplog.text


def test_large_weights_load_and_do_not_depend_on_their_file_afterwards(tmp_path):
    text, path = (
        INPUT + layer("p", "Parameter", "", "p", "parameter_param { shape { dim: 17000000 } }"),
        tmp_path / "w",
    )
    source = Net(text)
    source.params["p"][0].data[::1000] = 3
    source.save(path)
    loaded = Net(text, weights=path)
    path.write_bytes(b"")
    assert loaded.params["p"][0].data.sum() == 3 * 17000
