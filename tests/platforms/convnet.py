"""Train a small convnet that uses every kind of kernel: python -m tests.platforms.convnet FILE

It saves the results in FILE, or if that exists, compares them with those that it holds.
"""

import sys
from pathlib import Path

import numpy as np

import minicaffe
from tests.net.nets import dense, layer


def convolution(name, bottom, settings):
    filler = 'weight_filler { type: "msra" } bias_filler { value: 0.1 }'
    return layer(name, "Convolution", bottom, name, f"convolution_param {{ {settings} {filler} }}")


DATA = """dummy_data_param { shape { dim: [8, 3, 33, 33] } shape { dim: 8 }
    data_filler { type: "gaussian" } data_filler { value: 2 } }"""
NET = (
    layer("data", "DummyData", "", "x label", DATA)
    + convolution("strided", "x", "num_output: 24 kernel_size: 3 stride: 2")
    + "".join(layer(kind, kind, "strided", "strided") for kind in ("BatchNorm", "Scale", "TanH"))
    + convolution("winograd", "strided", "num_output: 32 kernel_size: 3 pad: 1")
    + layer("lrn", "LRN", "winograd", "lrn")
    + convolution("depthwise", "lrn", "num_output: 32 group: 32 kernel_size: 3 pad: 1")
    + convolution("mixed", "depthwise", "num_output: 20 kernel_size: 1")
    + layer("max", "Pooling", "mixed", "max", "pooling_param { kernel_size: 3 stride: 2 }")
    + layer("mean", "Pooling", "max", "mean", "pooling_param { pool: AVE kernel_size: 2 }")
    + layer("drop", "Dropout", "mean", "mean")
    + dense("fc", "mean", outputs=5)
    + layer("loss", "SoftmaxWithLoss", "fc label", "loss")
)


def results():
    settings = 'base_lr: 1e-5 momentum: 0.9 lr_policy: "fixed" random_seed: 1'
    solver = minicaffe.get_solver(f"{settings} net_param {{ {NET} }}")
    solver.step(3)
    found = {name: blob.data for name, blob in solver.net.blobs.items()}
    return found | {f"step of {name}": own[0].diff for name, own in solver.net.params.items()}


def main(path):
    found = results()
    if not path.exists():
        np.savez(path, **found)
        return
    with np.load(path) as expected:
        errors = [
            np.linalg.norm(values - expected[name]) / (np.linalg.norm(expected[name]) or 1)
            for name, values in found.items()
        ]
    print(f"{len(errors)} arrays agree within {max(errors):.1e}")
    sys.exit(int(not max(errors) < 1e-4))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
