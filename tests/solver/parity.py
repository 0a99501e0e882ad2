"""Thirty seeded steps of every solver type, rate policy and loss. To record real Caffe's:

MINICAFFE_REAL_CAFFE=/path/to/python python -m tests.solver.parity
"""

import os
import tempfile
import zlib
from pathlib import Path

import numpy as np

from minicaffe.compare import recorder
from minicaffe.compare.runners import CaffeError, run_caffe

RECORDING = Path(__file__).with_name("parity.npz")
STEPS, ROWS, CLASSES = 30, 8, 4

_random = np.random.RandomState(3)
_label = _random.randint(CLASSES, size=ROWS)
INPUTS = {
    "x": _random.randn(ROWS, 5),
    "label": _label,
    "onehot": np.eye(CLASSES)[_label],
    "signs": _random.choice([-1, 1], (ROWS, CLASSES)),
}


def layer(kind, bottoms, top, extra=""):
    wiring = " ".join(f'bottom: "{name}"' for name in bottoms.split())
    return f'layer {{ name: "{top}" type: "{kind}" {wiring} top: "{top}" {extra} }}\n'


def dense(bottom, top, width, params=""):
    fillers = 'weight_filler { type: "xavier" } bias_filler { type: "gaussian" std: 0.1 }'
    settings = f"{params} inner_product_param {{ num_output: {width} {fillers} }}"
    return layer("InnerProduct", bottom, top, settings)


def trunk(first="param { lr_mult: 2 decay_mult: 0.5 } param { decay_mult: 0 }", second=""):
    shapes = {name: " ".join(f"dim: {n}" for n in a.shape) for name, a in INPUTS.items()}
    inputs = [
        layer("Input", "", n, f"input_param {{ shape {{ {s} }} }}") for n, s in shapes.items()
    ]
    hidden = dense("x", "a", 5, first) + layer("TanH", "a", "b") + dense("b", "c", 5, second)
    return "".join(inputs) + hidden + layer("Dropout", "c", "d") + dense("d", "s", CLASSES)


def summed(bottom, norm):
    operation = "SUMSQ" if norm == "L2" else "SUM"
    settings = f"loss_weight: 1 reduction_param {{ operation: {operation} coeff: {1 / ROWS} }}"
    return layer("Reduction", bottom, "loss", settings)


def multi_label_in_caffe(norm):
    return (
        layer("Eltwise", "s signs", "agreed", "eltwise_param { operation: PROD }")
        + layer("Power", "agreed", "margin", "power_param { scale: -1 shift: 1 }")
        + layer("ReLU", "margin", "cost")
        + summed("cost", norm)
    )


def multiclass_in_caffe(norm):
    product = "eltwise_param { operation: PROD }"
    return (
        layer("Eltwise", "s onehot", "picked", product)
        + layer("Reduction", "picked", "own", "reduction_param { axis: 1 }")
        + layer("Power", "own", "shift", "power_param { scale: -1 shift: 1 }")
        + layer("Bias", "s shift", "margin", "bias_param { axis: 0 }")
        + layer("ReLU", "margin", "hinged")
        + layer("Power", "onehot", "others", "power_param { scale: -1 shift: 1 }")
        + layer("Eltwise", "hinged others", "cost", product)
        + summed("cost", norm)
    )


SOFTMAX = layer("SoftmaxWithLoss", "s label", "loss")
FIXED = 'lr_policy: "fixed" '
TYPES = {
    "SGD": "momentum: 0.9",
    "Nesterov": "momentum: 0.9",
    "AdaGrad": "",
    "RMSProp": "rms_decay: 0.95",
    "AdaDelta": "momentum: 0.95 delta: 1e-2",
    "Adam": "momentum: 0.9 momentum2: 0.99",
}
POLICIES = {
    "step": "gamma: 0.5 stepsize: 7",
    "exp": "gamma: 0.95",
    "inv": "gamma: 0.1 power: 0.75",
    "multistep": "gamma: 0.5 stepvalue: 9 stepvalue: 9 stepvalue: 4 stepvalue: 20",
    "poly": "power: 0.5 max_iter: 30",
    "sigmoid": "gamma: 0.3 stepsize: 10",
}


def case(settings=FIXED + "momentum: 0.9", loss=SOFTMAX, in_caffe=None, body=None):
    """Our job, and the one that real Caffe runs for it."""
    ours = {
        "net": (body or trunk()) + loss,
        "solver": f"base_lr: 0.02 weight_decay: 0.05 {settings}",
        "inputs": {name: array.astype(np.float32) for name, array in INPUTS.items()},
        "seed": 1701,
        "steps": STEPS,
    }
    return ours, {**ours, "net": (body or trunk()) + (in_caffe or loss)}


CASES = {name: case(f'lr_policy: "{name}" {text}') for name, text in POLICIES.items()}
for name, text in TYPES.items():
    text = f'{FIXED} type: "{name}" {text}'
    CASES[name] = case(text)
    CASES[f"{name}-L1-clip-iter_size"] = case(
        f'{text} regularization_type: "L1" clip_gradients: 2 iter_size: 3'
    )
for norm in ("L1", "L2"):
    text = f"hinge_loss_param {{ norm: {norm} }}"
    CASES[f"HingeLoss-{norm}"] = case(loss=layer("HingeLoss", "s label", "loss", text))
    CASES[f"HingeLossMultiLabel-{norm}"] = case(
        loss=layer("HingeLossMultiLabel", "s signs", "loss", text),
        in_caffe=multi_label_in_caffe(norm),
    )
    CASES[f"MulticlassHingeLoss-{norm}"] = case(
        loss=layer("MulticlassHingeLoss", "s label", "loss", text),
        in_caffe=multiclass_in_caffe(norm),
    )
CASES["SigmoidCrossEntropyLoss"] = case(loss=layer("SigmoidCrossEntropyLoss", "s onehot", "loss"))
CASES["two-losses"] = case(loss=SOFTMAX + layer("EuclideanLoss", "s signs", "e", "loss_weight: .3"))
CASES["shared"] = case(body=trunk('param { name: "w" lr_mult: 2 }', 'param { name: "w" }'))
CASES["frozen"] = case(body=trunk("param { lr_mult: 0 }"))
CASES["frozen-forced-clip"] = case(
    FIXED + "clip_gradients: 0.3", body="force_backward: true\n" + trunk("param { lr_mult: 0 }")
)


def essence(results):
    """Each step's loss, then the last step's weights, as one vector each."""
    losses, weights = [], []
    for name, values in results:
        if name.kind == "loss":
            losses.append(float(values))
        elif name.step == STEPS:
            weights.append(values.ravel().copy())
    return np.array(losses, np.float32), np.concatenate(weights)


def key(name):
    """A case's entry in the recording, which goes stale with the job."""
    return f"{name}-{zlib.crc32(recorder.encode(CASES[name][1]).encode()):08x}"


def run_in_caffe(python):
    with tempfile.TemporaryDirectory() as folder:
        outcomes = run_caffe(python, [theirs for _, theirs in CASES.values()], Path(folder))
        results = {}
        for name, outcome in zip(CASES, outcomes, strict=True):
            if isinstance(outcome, CaffeError):
                raise outcome
            results[key(name)] = np.concatenate(essence(outcome.items()))
            outcome.close()
    return results


if __name__ == "__main__":
    np.savez_compressed(RECORDING, **run_in_caffe(os.environ["MINICAFFE_REAL_CAFFE"]))
