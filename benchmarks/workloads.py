"""Readers, commands and odd jobs on synthetic data: python -m benchmarks.workloads [NAME ...]"""

import gc
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path
from statistics import median

import h5py
import numpy as np
from PIL import Image

import minicaffe
from benchmarks import models, zoo
from benchmarks.race import Result, Table, options, race
from benchmarks.zoo import L, to_proto
from minicaffe.data.lmdb_file import Lmdb
from minicaffe.data.stores import LevelDb
from minicaffe.schema import pb, to_text

MINICAFFE = [sys.executable, "-m", "minicaffe"]
AUGMENT = "transform_param { crop_size: 227 mirror: true mean_value: [104, 117, 123] }"
rng = np.random.default_rng(0)


def database(path, datums, store=Lmdb):
    path.mkdir()
    store.write(path, ((b"%08d" % i, datum.SerializeToString()) for i, datum in enumerate(datums)))
    return f'data_param {{ source: "{path}" backend: {store.__name__.upper()}'


def raw(count, channels, side):
    for i in range(count):
        pixels = rng.bytes(channels * side * side)
        yield pb.Datum(channels=channels, height=side, width=side, data=pixels, label=i % 10)


def photographs(folder, count, size):
    """Smooth colour with some grain, which compresses about as a photograph does."""
    for i in range(count):
        smooth = Image.fromarray(rng.integers(200, size=(24, 32, 3), dtype=np.uint8)).resize(size)
        grain = rng.integers(16, size=(*size[::-1], 3), dtype=np.uint8)
        Image.fromarray(np.asarray(smooth) + grain).save(folder / f"{size[0]}_{i}.jpg", quality=90)
        yield folder / f"{size[0]}_{i}.jpg"


def source(kind, settings):
    return f'layer {{ name: "data" type: "{kind}" top: "data" top: "label" {settings} }}\n'


def readers(folder, args):
    small = [
        pb.Datum(data=p.read_bytes(), encoded=True) for p in photographs(folder, 64, (256, 256))
    ]
    files = list(photographs(folder, 64, (500, 375)))
    (folder / "list.txt").write_text("".join(f"{path} 1\n" for path in files))
    boxes = "2\n1 0.9 20 30 300 310\n0 0.1 100 50 400 200\n"
    windows = "".join(f"# {i}\n{path}\n3\n375\n500\n{boxes}" for i, path in enumerate(files))
    (folder / "windows.txt").write_text(windows)
    with h5py.File(folder / "rows.h5", "w") as file:
        file.update(
            data=rng.random((5000, 3, 32, 32), np.float32), label=np.zeros(5000, np.float32)
        )
    (folder / "rows.txt").write_text(str(folder / "rows.h5"))
    rows = f'hdf5_data_param {{ source: "{folder}/rows.txt" batch_size: 100'
    layers = {
        "LMDB, 64 of 28×28": (
            "Data",
            database(folder / "a", raw(9000, 1, 28)) + " batch_size: 64 }",
        ),
        "LevelDB, 64 of 28×28": (
            "Data",
            database(folder / "b", raw(9000, 1, 28), LevelDb) + " batch_size: 64 }",
        ),
        "LMDB, 32 of 256×256, cropped": (
            "Data",
            database(folder / "c", raw(500, 3, 256)) + f" batch_size: 32 }} {AUGMENT}",
        ),
        "LMDB, 32 JPEGs, cropped": (
            "Data",
            database(folder / "d", small) + f" batch_size: 32 }} {AUGMENT}",
        ),
        "ImageData, 32 JPEGs, resized and cropped": (
            "ImageData",
            f'image_data_param {{ source: "{folder}/list.txt" batch_size: 32 '
            f"new_height: 256 new_width: 256 }} {AUGMENT}",
        ),
        "WindowData, 32 windows": (
            "WindowData",
            f'window_data_param {{ source: "{folder}/windows.txt" batch_size: 32 }} {AUGMENT}',
        ),
        "HDF5Data, 100 of 32×32": ("HDF5Data", rows + " }"),
        "HDF5Data, shuffled": ("HDF5Data", rows + " shuffle: true }"),
        "DummyData, gaussian": (
            "DummyData",
            'dummy_data_param { shape { dim: [100, 3, 32, 32] } data_filler { type: "gaussian" } }',
        ),
    }
    table = Table("One batch", ["minicaffe", "caffe"])
    for name, layer in layers.items():
        (folder / "net.prototxt").write_text(source(*layer))
        job = {"work": "forward", "net": str(folder / "net.prototxt"), "phase": 0}
        repeat = 300 if "28×28" in name else 20  # enough to drain what was read ahead
        # Caffe locks a LevelDB, so the second of its variants reports that it cannot run.
        table.add(name, race({**job, "repeat": repeat}, table.peers, args))


def timed(command, folder, rounds, **environment):
    def once():
        start = time.perf_counter()
        subprocess.run(
            command, cwd=folder, env=os.environ | environment, check=True, capture_output=True
        )
        return time.perf_counter() - start

    return Result(median(once() for _ in range(rounds)), 0)


def solver_from_lmdb(folder, name, steps):
    _, (channels, side, _), batch = zoo.STANDARD[name]
    net = models.training(zoo.definition(name)[0], batch)
    for layer in net.layer:
        layer.bottom[:] = ["data" if blob == net.layer[0].top[0] else blob for blob in layer.bottom]
    layers = [f"layer {{ {to_text(layer)} }}" for layer in net.layer if layer.type != "Input"]
    data = database(folder / name, raw(20000, channels, side)) + f" batch_size: {batch} }}"
    data = source("Data", data + " transform_param { scale: 0.004 }")
    text = (
        f"net_param {{ {data} {' '.join(layers)} }} max_iter: {steps} display: 100 {models.SOLVER}"
    )
    (folder / "solver.prototxt").write_text(text + 'snapshot_prefix: "run"')
    return ["train", "-solver", "solver.prototxt"]


def train(folder, args):
    table = Table("Whole `train` command from LMDB", ["minicaffe", "caffe"])
    for name, steps in (("LeNet", 1000), ("CIFAR-10-quick", 200)):
        words = solver_from_lmdb(folder, name, steps)
        results = {"minicaffe": timed(MINICAFFE + words, folder, args.rounds)}
        if args.caffe:
            command = [Path(args.caffe).with_name("caffe"), *words]
            counts = {1, minicaffe.get_num_threads()}
            results["caffe"] = min(
                timed(command, folder, 1, OPENBLAS_NUM_THREADS=str(n)) for n in counts
            )
        table.add(f"{name}, {steps} steps", results)


def busy(folder, args):
    """Each time a step takes the GIL back, it waits 5 ms for the other thread."""
    table = Table("A LeNet step beside a busy Python thread", ["minicaffe", "caffe"])
    job = {**models.write_step(*zoo.definition("LeNet"), folder), "busy": True}
    table.add("From an Input layer", race(job, table.peers, args))
    solver_from_lmdb(folder, "LeNet", 1)
    job["solver"] = str(folder / "solver.prototxt")
    table.add("From LMDB", race(job, table.peers, args))


def workers(folder, args):
    """One thread a worker, and the same number of samples in all. Start-up is subtracted."""
    words = solver_from_lmdb(folder, "CIFAR-10-quick", 1)
    torchrun = ["torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "-m", "minicaffe"]
    results = {}
    for name, command, steps in (
        ("two workers", [sys.executable, "-m", *torchrun], 300),
        ("one", MINICAFFE, 600),
    ):
        short, long = (
            timed([*command, *words, "--threads=1", f"--set=max_iter={n}"], folder, args.rounds)
            for n in (5, 5 + steps)
        )
        results[name] = Result(long.seconds - short.seconds, 0)
    Table("60,000 samples", list(results)).add("CIFAR-10-quick", results)


def start(folder, args):
    table, example = Table("Command", ["minicaffe"]), ["train", "models/fc8voc.prototxt"]
    job = models.write_step(*zoo.definition("ResNet-50"), folder)
    resnet = ["time", job["net"], "-iterations", "1"]
    for name, words, cold in (
        ("--help", ["--help"], False),
        ("fc8voc, one step", [*example, "--set=max_iter=1"], False),
        ("fc8voc, 1,000 steps", example, False),
        ("fc8voc, 1,000 steps, nothing compiled yet", example, True),
        ("ResNet-50, two passes each way", resnet, False),
        ("ResNet-50, the same, nothing compiled yet", resnet, True),
    ):
        cache = {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=folder)} if cold else {}
        table.add(name, {"minicaffe": timed(MINICAFFE + words, folder, 1 if cold else 3, **cache)})


CLASSIFY = """import sys, cv2, {0}
net = {0}.readNetFromCaffe("deploy.prototxt", "deploy.caffemodel")
for name in sys.argv[1:]:
    net.setInput(cv2.dnn.blobFromImage(cv2.imread(name), 1, (224, 224)))
    print(net.forward().argmax())"""


def pictures(folder, args):
    """Whole processes that classify pictures."""
    definition = zoo.definition("ResNet-50")[0]
    models.write_forward(definition, folder)
    (folder / "deploy.prototxt").write_text(to_text(definition))
    files, model = list(photographs(folder, 64, (500, 375))), ["deploy.prototxt", "-weights"]
    table = Table("ResNet-50", ["minicaffe", "opencv"])
    peer = [sys.executable, "-c", CLASSIFY.format("cv2.dnn")]
    for name, command in (
        ("predict", [*MINICAFFE, "predict", *model, "deploy.caffemodel"]),
        ("readNetFromCaffe", [sys.executable, "-c", CLASSIFY.format("minicaffe")]),
    ):
        cache = {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=folder)}
        first = timed(command + files[:1], folder, 1, **cache)
        for given, rounds in ((files[:1], 7), (files, 3)):
            turns = [
                [timed(each + given, folder, 1, **cache) for each in (command, peer)]
                for _ in range(rounds)
            ]
            ours, theirs = (sorted(times)[rounds // 2] for times in zip(*turns, strict=True))
            table.add(f"{name}, {len(given)}", {"minicaffe": ours, "opencv": theirs})
            if len(given) == 1:
                table.add("The same, first run", {"minicaffe": first, "opencv": theirs})


def memory(folder, args):
    """What a net holds in arrays at batch 8, less the size of its weights."""
    print("\n| MB | frozen | unfrozen |\n| --- | --- | --- |")
    arrays = [tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)]
    for name in ("ResNet-152", "GoogLeNet"):
        job, sizes = models.write_forward(zoo.definition(name)[0], folder, 8), []
        for prepare in (minicaffe.Net.freeze, lambda net: net):
            tracemalloc.start()
            net = prepare(minicaffe.Net(job["net"], weights=job["weights"]))
            for _ in range(4):
                net.forward()
            gc.collect()
            held = sum(
                each.size for each in tracemalloc.take_snapshot().filter_traces(arrays).traces
            )
            tracemalloc.stop()
            sizes.append((held - os.path.getsize(job["weights"])) / 1e6)
        print(f"| {name} | {sizes[0]:,.0f} | {sizes[1]:,.0f} |")


def load(folder, args):
    definition = zoo.definition("VGG-16")[0]
    job = models.write_forward(definition, folder)
    (folder / "deploy.prototxt").write_text(to_text(definition))  # deploy files have no fillers
    results = race({**job, "work": "load"}, ["minicaffe", "caffe"], args)
    size = os.path.getsize(job["weights"]) / 1e6
    Table("Loading", list(results)).add(f"VGG-16, {size:.0f} MB", results)


def pyramid(folder, args):
    """MTCNN's first net."""
    x = L.Input(shape={"dim": [1, 3, 12, 12]})
    for outputs in (10, 16, 32):
        x = L.PReLU(zoo.conv(x, outputs, 3), in_place=True)
        x = zoo.pool(x, 2) if outputs == 10 else x
    job = models.write_forward(to_proto(L.Softmax(zoo.conv(x, 2)), zoo.conv(x, 4)), folder)
    table = Table("A new size at every call", ["frozen", "minicaffe", "opencv", "caffe"])
    scales = [0.6 * 0.709**level for level in range(10)]
    job.update(work="pyramid", scales=scales)
    table.add("MTCNN, ten scales of 640×480", race(job, table.peers, args))
    if args.detector:
        job.update(net=args.detector[0], weights=args.detector[1], scales=[0.6])
        table.add(Path(job["net"]).stem, race(job, table.peers[:3], args))


def detection(folder, args):
    """SSD300's output layer on VOC."""
    count, classes = 8732, 21
    centres, halves = rng.random((count, 2)), rng.uniform(0.03, 0.3, (count, 2))
    priors = [
        np.hstack([centres - halves, centres + halves]),
        np.tile([0.1, 0.1, 0.2, 0.2], (count, 1)),
    ]
    scores = np.exp(2 * rng.standard_normal((count, classes)) + 8 * (np.arange(classes) == 0))
    arrays = {
        "offsets": rng.standard_normal((1, 4 * count)),
        "scores": (scores / scores.sum(1, keepdims=True)).reshape(1, -1),
        "priors": np.reshape(priors, (1, 2, -1)),
    }
    np.savez(folder / "inputs.npz", **{name: np.float32(a) for name, a in arrays.items()})
    text = "".join(
        f'input: "{n}" input_shape {{ dim: {list(a.shape)} }}' for n, a in arrays.items()
    )
    (folder / "net.prototxt").write_text(f"""{text}
        layer {{ name: "boxes" type: "DetectionOutput" top: "boxes"
          bottom: "offsets" bottom: "scores" bottom: "priors" detection_output_param {{
          num_classes: {classes} share_location: true background_label_id: 0 code_type: CENTER_SIZE
          nms_param {{ nms_threshold: 0.45 top_k: 400 }} keep_top_k: 200 confidence_threshold: 0.01
        }} }}""")
    job = {
        "work": "forward",
        "net": str(folder / "net.prototxt"),
        "data": str(folder / "inputs.npz"),
    }
    table = Table("DetectionOutput", ["minicaffe", "opencv"])
    table.add("8,732 priors, 21 classes", race({**job, "inputs": {}}, table.peers, args))


def depth(folder, args):
    """Cost should grow in step with the number of layers."""
    table = Table("Building and one pass each way", ["minicaffe"])
    block = """layer {{ name: "f{1}" type: "InnerProduct" bottom: "x{0}" top: "x{1}"
                        inner_product_param {{ num_output: 8 }} }}
               layer {{ name: "r{1}" type: "ReLU" bottom: "x{1}" top: "x{1}" }}"""
    for count in (10, 1000, 10000):
        text = 'force_backward: true input: "x0" input_shape { dim: [4, 8] }'
        began = time.perf_counter()
        net = minicaffe.Net(text + "".join(block.format(i, i + 1) for i in range(count // 2)))
        net.backward(**net.forward())
        if count > 10:  # the first loads the kernels
            table.add(f"{count:,} layers", {"minicaffe": Result(time.perf_counter() - began, 0)})


def main():
    every = readers, train, busy, workers, start, pictures, memory, load, pyramid, detection, depth
    workloads = {f.__name__: f for f in every}
    parser = options(__doc__)
    parser.add_argument("names", nargs="*", default=workloads, help=", ".join(workloads))
    parser.add_argument("--detector", nargs=2, metavar=("NET", "WEIGHTS"), help="for pyramid")
    args = parser.parse_args()
    for name in args.names:
        with tempfile.TemporaryDirectory() as folder:
            workloads[name](Path(folder), args)


if __name__ == "__main__":
    main()
