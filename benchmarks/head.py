"""Steps of fc8voc and of other linear heads, data layer included: python -m benchmarks.head"""

import tempfile
from pathlib import Path

import h5py
import numpy as np

import minicaffe
from benchmarks.race import ROOT, Table, options, race
from minicaffe.schema import pb, read_net, read_solver, to_text

# (width, classes, batch) of heads on synthetic features
OTHERS = [(512, 10, 32), (2048, 80, 64), (4096, 1000, 128), (25088, 20, 16), (100, 3, 1000)]

# Real Caffe has no multi-label hinge. With labels of ±1, these four layers are the same thing.
HINGE_FOR_CAFFE = """
layer { name: "signed" type: "Eltwise" bottom: "fc8voc" bottom: "label" top: "signed"
        eltwise_param { operation: PROD } }
layer { name: "margin" type: "Power" bottom: "signed" top: "margin"
        power_param { scale: -1 shift: 1 } }
layer { name: "hinge" type: "ReLU" bottom: "margin" top: "margin" }
layer { name: "loss" type: "Reduction" bottom: "margin" top: "loss" loss_weight: %r }
"""


def synthetic(width, classes, count=2500):
    rng = np.random.default_rng(0)
    features = np.maximum(rng.standard_normal((count, width), np.float32), 0)
    scores = features @ rng.standard_normal((width, classes), np.float32)
    return features, scores - np.quantile(scores, 0.92, axis=0)


def write(features, labels, batch, folder):
    """The bundled net and solver on other arrays: (our job, changes for other peers)."""
    arrays = {"fc7": np.float32(features), "label": np.float32(np.where(labels > 0, 1, -1))}
    np.savez(folder / "data.npz", **arrays)
    with h5py.File(folder / "data.h5", "w") as file:
        file.update(arrays)
    (folder / "list.txt").write_text(str(folder / "data.h5"))
    net = read_net(ROOT / "models/fc8voc.prototxt")
    data, _, head, _ = net.layer
    data.hdf5_data_param.source, data.hdf5_data_param.batch_size = str(folder / "list.txt"), batch
    head.inner_product_param.num_output = labels.shape[1]
    texts = {"ours": to_text(net)}
    del net.layer[-1]
    texts["caffe"] = to_text(net) + HINGE_FOR_CAFFE % (1 / batch)
    solver = read_solver(ROOT / "models/fc8voc_solver.prototxt")
    for field in ("test_iter", "test_interval", "display", "power"):
        solver.ClearField(field)
    solver.MergeFrom(pb.SolverParameter(lr_policy="fixed"))
    for name, text in texts.items():
        solver.net = str(folder / f"{name}.prototxt")
        Path(solver.net).write_text(text)
        (folder / f"{name}.solver").write_text(to_text(solver))
    job = {"work": "step", "repeat": 50, "data": str(folder / "data.npz")}
    job |= {"net": str(folder / "ours.prototxt"), "solver": str(folder / "ours.solver")}
    return job, {"caffe": {"solver": str(folder / "caffe.solver")}}


def main():
    parser = options(__doc__)
    parser.add_argument("features", nargs="?", help="an .h5 with fc7 and label; else synthetic")
    args = parser.parse_args()
    peers = ["minicaffe", "caffe", "pytorch"]
    table = Table(f"Step on {minicaffe.get_num_threads()} threads", peers)

    def run(name, features, labels, batch):
        with tempfile.TemporaryDirectory() as folder:
            job, overrides = write(features, labels, batch, Path(folder))
            table.add(name, race(job, peers, args, **overrides))

    if args.features:
        with h5py.File(args.features) as file:
            run("fc8voc, batch 256", file["fc7"][()], file["label"][()], 256)
    else:
        run("fc8voc on synthetic features, batch 256", *synthetic(4096, 20), 256)
    for width, classes, batch in OTHERS:
        run(f"{width} to {classes}, batch {batch}", *synthetic(width, classes), batch)


if __name__ == "__main__":
    main()
