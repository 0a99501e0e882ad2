"""The CTC losses, their decoder and their scores. All data is synthetic."""

from functools import partial
from itertools import groupby, product

import numpy as np
import pytest

from minicaffe.errors import DataError, NetError, NumericError
from tests.harness import Case, layer_tests, uniform
from tests.layers.small_nets import build, layer, run

close = partial(np.testing.assert_allclose, rtol=2e-5, atol=2e-5)
WARP, CTC = 'type: "WarpCTCLoss"', 'type: "CtcLoss" ctc_loss_param { %s }'
DECODER = 'type: "CTCGreedyDecoder" ctc_decoder_param { %s }'
OF_THE_SUM = {"gradient": "it is the sum's; see the comparison with PyTorch"}


def spelt(path, blank=0, merge=True):
    return [c for c in ([c for c, _ in groupby(path)] if merge else path) if c != blank]


def cost(scores, wanted, blank=0):
    """By listing every path."""
    p = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    paths = product(range(p.shape[1]), repeat=len(p))
    return -np.log(
        sum(p[range(len(p)), path].prod() for path in paths if spelt(path, blank) == wanted)
    )


def decoded(x, **options):
    rows = [spelt(path, **options) for path in x.argmax(axis=2).T]
    return np.array([row + [-1] * (len(x) - len(row)) for row in rows])[..., None, None]


def scores_of(paths):
    """Scores (N, T, 4) whose best classes are these."""
    return np.eye(4)[np.array(paths)]


# They spell 12, 113, nothing and 3, at edit distances 0, 1, 0 and 2 from the labels.
PATHS = scores_of([[1, 1, 0, 2], [1, 0, 1, 3], [0, 0, 0, 0], [3, 3, 3, 3]])
LABELS = np.array([[1, 0, 2], [1, 3, 0], [0, 0, 0], [1, 2, -1]])
ONE = {"x": (5, 1, 3)}

# fmt: off
CASES = [
    Case("repeat", WARP, {**ONE, "label": np.array([[1, 0, 1, 2]])},
         expected=lambda x, _: cost(x[:, 0], [1, 1, 2])),
    Case("empty", WARP, {**ONE, "label": np.array([[0]])}, expected=lambda x, _: cost(x[:, 0], [])),
    Case("flags", WARP, {**ONE, "flags": np.array([[0], [1], [1], [1], [0]]),
                         "label": np.array([[1], [0], [-1], [1]])},
         expected=lambda x, *_: cost(x[:4, 0], [2, 1])),
    Case("lengths", WARP, {**ONE, "steps": np.array([3]), "count": np.array([1]),
                           "label": np.array([[2], [9]])},
         expected=lambda x, *_: cost(x[:3, 0], [2])),
    Case("time-step", CTC % "blank_label: 2 alphabet_size: 3 time_step: 4",
         {**ONE, "label": np.array([[0, 1, 2]])}, expected=lambda x, _: cost(x[:4, 0], [0, 1], 2)),
    Case("batch", WARP, {"x": (4, 2, 3, 1), "label": np.array([[1, 2], [2, 0]])[..., None, None]},
         expected=lambda x, _: (cost(x[:, 0, :, 0], [1, 2]) + cost(x[:, 1, :, 0], [2])) / 2,
         skip=OF_THE_SUM),
    Case("decode", DECODER % "", {"x": (9, 4, 3)}, backward=False, expected=decoded),
    Case("decode-ties", DECODER % "", {"x": np.round(uniform((9, 4, 3), 0, 1))}, backward=False,
         expected=decoded),
    Case("decode-repeats", DECODER % "blank_index: -1 ctc_merge_repeated: false", {"x": (9, 4, 3)},
         backward=False, expected=partial(decoded, blank=2, merge=False)),
    Case("decoder-scores", DECODER % "", {"x": PATHS.swapaxes(0, 1), "label": LABELS},
         backward=False, expected=lambda *_: np.reshape([1 - (1 / 3 + 1) / 4, 0.5], (1, 2, 1, 1))),
    Case("accuracy", 'type: "LabelsequenceAccuracy"', {"x": PATHS, "label": LABELS},
         backward=False, expected=lambda *_: 0.5),
    Case("indicator", layer("ContinuationIndicator", "", "flags",
                            "continuation_indicator_param { time_step: 3 batch_size: 2 }")
         + layer("Eltwise", "x flags", "y"), {"x": (3, 2)}, backward=False,
         expected=lambda x: x + np.array([[0], [1], [1]])),
]
# fmt: on
test_layer = layer_tests(CASES)


@pytest.mark.parametrize("blank", [0, 2, 4])
@pytest.mark.parametrize("form", ["CtcLoss", "padded", "flags", "lengths"])
def test_the_top_is_the_mean_and_the_gradient_that_of_the_sum(form, blank):
    torch = pytest.importorskip("torch")
    rng, counts = np.random.default_rng(blank), np.array([0, 1, 4, 7, 7])
    x = uniform((40, 5, 5), -8, 8)
    label = rng.choice([c for c in range(5) if c != blank], (5, 7))
    steps = np.array([3, 1, 9, 40, 21]) if form in ("flags", "lengths") else np.full(5, 40)
    used, times = np.arange(7) < counts[:, None], np.arange(40)[:, None]
    inputs = {
        "flags": {
            "flags": (times > 0) & (times < steps),
            "label": np.where(used, label - (blank == 0), -1).T,
        },
        "lengths": {"steps": steps, "counts": counts, "label": label.T},
    }.get(form, {"label": np.where(used, label, blank)})
    text = f"{WARP} ctc_loss_param {{ blank_index: {blank} }}"
    text = CTC % f"blank_label: {blank}" if form == "CtcLoss" else text
    net = run(text + " loss_weight: 0.5", x=x, **inputs)
    scores = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    given = map(torch.tensor, (label, steps, counts))
    total = torch.nn.functional.ctc_loss(scores.log_softmax(2), *given, blank, "sum")
    total.backward()
    close(net.blobs["y"].data, total.item() / 5)
    close(net.blobs["x"].diff, 0.5 * scores.grad.numpy())


def test_sequences_that_do_not_fit_are_left_out_with_one_warning(caplog):
    x = uniform((2, 3, 3), -1, 1)
    net = run(WARP, x=x, label=np.array([[1, 2, 1], [1, 2, 0], [1, 1, 0]]))
    alone = run(WARP, x=x[:, 1:2], label=np.array([[1, 2]]))
    close(net.blobs["y"].data, alone.blobs["y"].data)
    close(net.blobs["x"].diff, alone.blobs["x"].diff * [[0], [1], [0]])
    assert net.layers[-1].top_fractions()[0][1] == 1
    net.blobs["label"].data = 1
    assert net.forward()["y"] == 0
    assert not net.backward()["x"].any()
    assert caplog.text.count("too few steps") == 1


def test_a_path_too_unlikely_for_float32_still_has_a_gradient():
    net = run(WARP, x=np.array([[[0.0, -500]]] * 3), label=np.array([[1, 1]]))
    close(net.blobs["y"].data, 1000)
    close(net.blobs["x"].diff[:, 0], [[1, -1], [0, 0], [1, -1]])


def test_shapes_may_change_between_passes():
    net = build(WARP, x=(4, 2, 3), label=np.ones((2, 1)))
    for steps, samples, length in [(3, 1, 2), (6, 3, 1), (3, 1, 2)]:
        x, label = uniform((steps, samples, 3), -1, 1), np.ones((samples, length))
        net.blobs["x"].reshape(*x.shape)
        net.blobs["label"].reshape(*label.shape)
        expected = np.mean([cost(x[:, n], [1] * length) for n in range(samples)])
        close(net.forward(x=x, label=label)["y"], expected)


@pytest.mark.parametrize("text", [WARP, DECODER % ""])
def test_faulty_values_are_reported(text):
    for bad in (3, 0.5, np.nan, 1e12, *[-1] * (text == WARP)):
        with pytest.raises(DataError, match=r'layer "layer".*position 1 of sequence 0'):
            build(text, **ONE, label=np.array([[1, bad]])).forward()
    for bad in (np.nan, np.inf, -np.inf):
        with pytest.raises(NumericError, match="not finite"):
            build(text, x=np.array([[[0, bad]]]), label=np.array([[1]])).forward()


@pytest.mark.parametrize(
    ("steps", "count", "label", "message"),
    [(6, 1, 1, "input length"), (5, 2, 1, "label length"), (5, 1, 0, "the blank, 0")],
)
def test_lengths_are_checked(steps, count, label, message):
    inputs = {"steps": np.array([steps]), "count": np.array([count]), "label": np.array([[label]])}
    with pytest.raises(DataError, match=message):
        build(WARP, **ONE, **inputs).forward()


@pytest.mark.parametrize(
    ("text", "inputs", "message"),
    [
        (WARP, {"x": (5, 3), "label": (3, 1)}, "T×N×C"),
        (WARP, {**ONE, "label": (2, 1)}, "each of 1 sequences"),
        (WARP, {**ONE, "flags": (4, 1), "label": (5, 1)}, "flags of 5×1"),
        (WARP + " ctc_loss_param { blank_label: 2 }", {**ONE, "label": (1,)}, "reads blank_index"),
        (WARP + " ctc_loss_param { output_delay: 1 }", {**ONE, "label": (1,)}, "output_delay"),
        (CTC % "blank_label: 3", {**ONE, "label": (1,)}, "blank_label is 3"),
        (CTC % "time_step: 6", {**ONE, "label": (1,)}, "set them to 5 and 3"),
        (CTC % "alphabet_size: 2", {**ONE, "label": (1,)}, "set them to 5 and 3"),
        (DECODER % "blank_index: 3", ONE, "blank_index is 3"),
    ],
)
def test_refusals(text, inputs, message):
    with pytest.raises(NetError, match=message):
        build(text, **inputs)
