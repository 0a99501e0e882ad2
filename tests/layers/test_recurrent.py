"""LSTM, RNN and LSTMUnit against real Caffe, and the forks' Lstm against its formula."""

import numpy as np
import pytest

from minicaffe.errors import NetError
from tests.harness import TRAIN, Case, labels, layer_tests, uniform
from tests.layers.small_nets import build, choose, layer

FLAGS = np.array([[0, 0], [1, 1], [1, 0], [0, 1]])
SEQUENCE = {"x": (4, 2, 3), "flags": FLAGS}
FILLERS = 'weight_filler { type: "gaussian" std: 0.4 } bias_filler { type: "uniform" }'
CUT_OFF = {"gradient": "as in Caffe, no gradient comes back from the exposed state"}


def settings(more="", outputs=5):
    return f"recurrent_param {{ num_output: {outputs} {more} }}"


def states(kind, streams=2, outputs=5):
    return dict.fromkeys(["h", "c"] if kind == "LSTM" else ["h"], (1, streams, outputs))


def cases_of(kind):
    plain, exposed = (f'type: "{kind}" {settings(more)}' for more in ("", "expose_hidden: true"))
    continued = {"x": (4, 2, 3), "flags": 1 - FLAGS, "static": (2, 4), **states(kind)}
    last = " ".join(f"last_{name}" for name in states(kind))
    silenced = layer(kind, " ".join(continued), f"y {last}", settings("expose_hidden: true"))
    # The second layer's fillers show whether the first drew as many numbers as Caffe's does.
    stack = layer(kind, "x flags static", "hidden", settings(FILLERS), "first")
    stack += layer(kind, "hidden flags", "y", settings(FILLERS), "second")
    tops = 1 + len(states(kind))
    return [
        Case(kind, plain, {"x": (4, 2, 5), "flags": FLAGS}),
        Case(f"{kind}-flattens", plain, {"x": (4, 2, 3, 2), "flags": 1 - FLAGS}),
        Case(f"{kind}-one-step", plain, {"x": (1, 1, 3), "flags": labels((1, 1), 1)}),
        Case(f"{kind}-static", plain, {**SEQUENCE, "static": (2, 2, 2)}),
        Case(
            f"{kind}-fractional-flags",
            plain,
            {"x": (4, 2, 3), "flags": uniform((4, 2), 0, 1)},
            skip={"caffe_backward": "Caffe's forget gate has the right gradient for 0 and 1 only"},
        ),
        Case(f"{kind}-exposed", exposed, continued, tops=tops, skip=CUT_OFF),
        Case(f"{kind}-exposed-unread", silenced + layer("Silence", last, ""), continued),
        Case(f"{kind}-fillers", stack, {**SEQUENCE, "static": (2, 4)}, 1, TRAIN, "fillers"),
    ]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def fork_lstm(streams, flagged=False):
    def formula(x, *rest):
        w_x, w_h, bias = rest[-3:]
        steps = x.reshape(-1, streams, w_x.shape[1])
        flags = rest[0].reshape(-1, streams, 1) != 0 if flagged else np.ones(len(steps))
        h = c = np.zeros((streams, w_h.shape[1]))
        hidden = []
        for step, flag in zip(steps, flags, strict=True):
            i, f, o, g = np.split(step @ w_x.T + (flag * h) @ w_h.T + bias, 4, axis=1)
            c = flag * sigmoid(f) * c + sigmoid(i) * np.tanh(g)
            h = sigmoid(o) * np.tanh(c)
            hidden.append(h)
        return np.stack(hidden) if x.ndim == 3 else np.concatenate(hidden)

    return formula


def fork(more=""):
    return f'type: "Lstm" lstm_param {{ num_output: 4 {more} }}'


UNIT = {"c": (1, 3, 2), "gates": (1, 3, 8), "flags": np.array([[1, 0, 1]])}
CASES = [
    *cases_of("LSTM"),
    *cases_of("RNN"),
    Case("LSTMUnit", 'type: "LSTMUnit"', UNIT, tops=2),
    Case("Lstm", fork(), {"x": (5, 4)}, expected=fork_lstm(1)),
    Case("Lstm-ctpn", fork(), {"x": (4, 3, 2)}, expected=fork_lstm(3)),
    Case(
        "Lstm-flags",
        fork("batch_size: 2"),
        {"x": (8, 3, 1, 1), "flags": 2 * FLAGS.reshape(8, 1)},
        expected=fork_lstm(2, flagged=True),
    ),
]
test_layer = layer_tests(CASES)


def draw(rng):
    steps, streams, outputs = rng.integers(1, 6, 3).tolist()
    kind = choose(rng, "LSTM", "LSTM", "RNN", "RNN", "LSTMUnit")
    if kind == "LSTMUnit":
        shapes = {"c": (1, streams, outputs), "gates": (1, streams, 4 * outputs)}
        return Case(
            "", 'type: "LSTMUnit"', {**shapes, "flags": rng.integers(0, 2, (1, streams))}, 2
        )
    features = rng.integers(1, 5, rng.integers(1, 3)).tolist()
    inputs = {"x": (steps, streams, *features), "flags": rng.integers(0, 2, (steps, streams))}
    if rng.integers(2):
        inputs["static"] = (streams, *features[::-1])
    exposed = choose(rng, {}, states(kind, streams, outputs))
    more = f"expose_hidden: {str(bool(exposed)).lower()} {FILLERS}"
    text = f'type: "{kind}" {settings(more, outputs)}'
    return Case("", text, inputs | exposed, 1 + len(exposed), params=choose(rng, [], "fillers"))


STATEFUL = {kind: f'type: "{kind}" {settings(FILLERS)}' for kind in ("LSTM", "RNN")}
STATEFUL["Lstm"] = fork(FILLERS)


@pytest.mark.parametrize("kind", STATEFUL)
def test_state_carries_over_passes_and_into_a_resumed_net(kind):
    x, flags = uniform((6, 2, 3), -1, 1), np.ones((6, 2))
    flags[0] = flags[4, 1] = 0
    net, resumed = (build(STATEFUL[kind], x=x[:2], flags=flags[:2]) for _ in range(2))
    resumed.share_with(net)
    whole = net.forward(x=x, flags=flags)["y"].copy()
    np.testing.assert_allclose(net.forward(x=x[:2], flags=flags[:2])["y"], whole[:2], atol=1e-6)
    resumed.layers[-1].restore_state(net.layers[-1].saved_state())
    for each in (net, resumed):
        rest = each.forward(x=x[2:], flags=flags[2:])["y"]
        np.testing.assert_allclose(rest, whole[2:], atol=1e-6)


def test_a_resumed_run_with_other_streams_starts_from_zero(caplog):
    net = build(STATEFUL["LSTM"], x=(4, 2, 3), flags=np.ones((4, 2)))
    fresh = net.forward()["y"].copy()
    net.layers[-1].restore_state({"state": np.ones((2, 3, 5))})
    assert "another number of streams" in caplog.text
    np.testing.assert_array_equal(net.forward()["y"], fresh)


def test_fork_lstm_without_flags_starts_every_pass_from_zero():
    net = build(fork(FILLERS), x=(5, 3))
    np.testing.assert_array_equal(net.forward()["y"].copy(), net.forward()["y"])


def test_clipping_threshold_bounds_the_gradient_of_the_gates():
    free, clipped = (build(fork(FILLERS + s), x=(1, 3)) for s in ("", " clipping_threshold: 0.1"))
    clipped.share_with(free)
    for net in (free, clipped):
        net.forward()
        net.backward(y=np.full((1, 4), 20.0))
    expected = free.params["layer"][2].diff  # With one step, the bias's diff is the gates'.
    assert abs(expected).max() > 0.1
    np.testing.assert_allclose(clipped.params["layer"][2].diff, expected.clip(-0.1, 0.1), rtol=1e-6)


LSTM = f'type: "LSTM" {settings()}'
EXPOSED = f'type: "RNN" {settings("expose_hidden: true")}'


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ('type: "LSTM"', SEQUENCE, "num_output above 0"),
        (LSTM, {"x": (4,), "flags": (4, 1)}, "T steps"),
        (LSTM, {"x": (4, 2, 3), "flags": (2, 4)}, "must hold 4x2 flags"),
        (LSTM, {**SEQUENCE, "static": (3, 2)}, "each of the 2 streams"),
        (EXPOSED, SEQUENCE, "takes 3 bottoms"),
        (EXPOSED, {**SEQUENCE, "h": (2, 5), "tops": 2}, "must be 1x2x5"),
        ('type: "LSTMUnit"', {**UNIT, "gates": (1, 3, 6), "tops": 2}, "1×N×4H"),
        (fork("batch_size: 2"), {"x": (5, 3)}, "batch_size 2 must divide"),
        (fork(), {"x": (5, 3), "flags": (4, 1)}, "must hold 5 flags"),
    ],
)
def test_mistakes_are_explained(text, arguments, message):
    with pytest.raises(NetError, match=message):
        build(text, **arguments)


def test_another_number_of_features_is_refused():
    with pytest.raises(NetError, match="take 3 values"):
        build(LSTM, **SEQUENCE).forward(x=np.zeros((4, 2, 6)), flags=FLAGS)
