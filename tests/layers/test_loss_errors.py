"""Labels and scores that Caffe would use silently are refused, with the value and its row."""

import numpy as np
import pytest

from minicaffe.errors import DataError, NetError, NumericError
from tests.layers.small_nets import build

SINGLE_LABEL = [
    "HingeLoss",
    "MulticlassHingeLoss",
    "SoftmaxWithLoss",
    "MultinomialLogisticLoss",
    "InfogainLoss",
    "Accuracy",
]
PAIRED = ["HingeLossMultiLabel", "SigmoidCrossEntropyLoss", "EuclideanLoss", "SmoothL1Loss"]


def net_of(kind, label, fields=""):
    more = {"H": np.eye(4)} if kind == "InfogainLoss" else {}
    return build(f'type: "{kind}" {fields}', x=np.ones((3, 4)), label=np.array(label), **more)


@pytest.mark.parametrize("kind", SINGLE_LABEL)
@pytest.mark.parametrize("label", ["-1", "4", "1e+08", "1.9", "-0.5"])
def test_a_label_that_is_no_class(kind, label):
    net = net_of(kind, [0, 3, float(label)])
    with pytest.raises(
        DataError, match=r'"layer".*label (\S+) at position 2 .row 2.*0\.\.3'
    ) as info:
        net.forward()
    assert float(str(info.value).split("label ")[1].split()[0]) == float(label)
    net.blobs["label"].data[2] = 1
    assert np.isfinite(net.forward()["y"])


@pytest.mark.parametrize("kind", SINGLE_LABEL + PAIRED)
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_scores_that_are_not_finite(kind, value):
    net = net_of(kind, np.zeros((3, 4) if kind in PAIRED else 3))
    net.blobs["x"].data[1, 2] = value
    with pytest.raises(NumericError, match=rf'"layer".*not finite: found {value} .*row 1. of "x"'):
        net.forward()


@pytest.mark.parametrize("kind", SINGLE_LABEL + PAIRED)
def test_labels_that_are_not_finite(kind):
    net = net_of(kind, np.zeros((3, 4) if kind in PAIRED else 3))
    net.blobs["label"].data[2] = np.nan
    with pytest.raises((DataError, NumericError), match=r'not finite.*row 2. of "label"'):
        net.forward()


@pytest.mark.parametrize("kind", SINGLE_LABEL)
def test_multi_hot_labels(kind):
    with pytest.raises(NetError, match=r"3 class indices.*3x4.*3x4.*SigmoidCrossEntropyLoss"):
        net_of(kind, np.ones((3, 4)))


@pytest.mark.parametrize("kind", PAIRED)
@pytest.mark.parametrize("shape", [(3,), (4, 3)])
def test_bottoms_that_do_not_pair_up(kind, shape):
    with pytest.raises(NetError, match="same number of samples"):
        net_of(kind, np.ones(shape))


def test_an_ignored_label_does_not_hide_a_bad_one():
    net = build(
        'type: "SoftmaxWithLoss" loss_param { ignore_label: 255 }',
        x=(2, 3, 2),
        label=np.array([[255, 0], [255, 3]]),
    )
    with pytest.raises(DataError, match=r"label 3 at position 3 \(row 1\)"):
        net.forward()


def test_hinge_loss_reports_that_it_has_no_ignore_label(caplog):
    net = net_of("HingeLoss", [0, 1, -1], "loss_param { ignore_label: -1 }")
    assert "loss_param does not apply" in caplog.text
    with pytest.raises(DataError, match="label -1"):
        net.forward()


def test_cross_entropy_refuses_signed_targets_unless_ignored():
    targets = np.array([[1, 0, 1, 1], [1, -1, 1, 1], [1, 1, 1, 1]])
    with pytest.raises(DataError, match=r"target -1 at position 5 \(row 1\).*0\.\.1"):
        net_of("SigmoidCrossEntropyLoss", targets).forward()
    assert net_of("SigmoidCrossEntropyLoss", targets, "loss_param { ignore_label: -1 }").forward()[
        "y"
    ]


def test_signed_labels_are_checked():
    signed = "loss_param { signed_labels: true }"
    with pytest.raises(DataError, match=r"label 0.5 .* is not -1, 0 or \+1"):
        net_of("SigmoidCrossEntropyLoss", np.full((3, 4), 0.5), signed).forward()
    with pytest.raises(NetError, match="takes class indices; remove it"):
        net_of("SoftmaxWithLoss", np.zeros(3), signed)


def test_contrastive_loss_checks_its_labels_and_features():
    net = build('type: "ContrastiveLoss"', a=(2, 3), b=(2, 3), label=np.array([1, 0.5]))
    with pytest.raises(DataError, match=r"label 0\.5 .*row 1"):
        net.forward()
    net.blobs["label"].data[1], net.blobs["b"].data[1, 0] = 0, np.inf
    with pytest.raises(NumericError, match=r'row 1. of "b"'):
        net.forward()


@pytest.mark.parametrize(
    ("text", "inputs", "message"),
    [
        ('type: "Accuracy" accuracy_param { top_k: 5 }', {"x": (2, 3), "t": (2,)}, "top_k is 5"),
        ('type: "InfogainLoss"', {"x": (2, 3), "t": (2,)}, "third bottom"),
        ('type: "InfogainLoss"', {"x": (2, 3), "t": (2,), "H": (2, 2)}, "must be 3x3"),
        ('type: "SoftmaxWithLoss"', {"x": (2, 3, 4), "t": (4, 2)}, "same number of samples"),
        ('type: "ContrastiveLoss"', {"a": (2, 3), "b": (2, 3), "t": (3,)}, "each of 2 pairs"),
        ('type: "SmoothL1Loss" smooth_l1_loss_param { sigma: 0 }', {"a": (2,), "b": (2,)}, "sigma"),
    ],
)
def test_refusals(text, inputs, message):
    with pytest.raises(NetError, match=message):
        build(text, **inputs)
