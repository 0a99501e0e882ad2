"""Public nets and solvers, unchanged: they match real Caffe, run, or are refused by name.

Batches and images are made smaller to save time. MINICAFFE_TEST_FULL=1 keeps the images' sizes.
With `-s`, each comparison prints its worst error.
"""

import csv
import os
import shutil
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import minicaffe
from minicaffe.compare import recorder
from minicaffe.compare.jobs import make_job, read_model
from minicaffe.compare.report import compare, label
from minicaffe.compare.runners import CaffeError, MinicaffeRunner, run_caffe
from minicaffe.errors import FormatError, MinicaffeError, UnsupportedError
from minicaffe.layers.base import Context
from minicaffe.net.dialects import default_dialect
from minicaffe.random import Random
from minicaffe.schema import is_solver, pb, read_net, read_solver, to_text

CORPUS = Path(os.environ.get("MINICAFFE_TEST_DATA", "unset"), "corpus").absolute()
FULL = bool(os.environ.get("MINICAFFE_TEST_FULL"))
FORK_TRAINING = ("AnnotatedData", "DenseImageData", "ImageLabelmapData", "CenterLoss")


def manifest():
    if not CORPUS.exists():
        return []
    with open(CORPUS / "manifest.tsv", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    for row in rows:
        folder = CORPUS / row["repo"].replace("/", "+")
        row["file"], row["folder"] = folder / row["path"], folder
        row["weights"] = [folder / row["weights"]] if row["weights"] else []
    return rows


def each(*kinds, loads=None):
    rows = [row for row in manifest() if row["kind"] in kinds]
    rows = [row for row in rows if loads in (None, row["caffe_loads"] == "yes")]
    return pytest.mark.parametrize("row", rows, ids=[f"{r['repo']}/{r['path']}" for r in rows])


def small_inputs(path):
    """One sample, of the smallest size tried that the net takes."""
    net = minicaffe.Net(path, context=Context(dry=True), dialect="bvlc")
    own = {name: (1, *net.blobs[name].shape[1:]) for name in net.inputs}
    image = next(iter(own))
    for side in () if FULL else (64, 96, 128):
        if len(own[image]) == 4 and side < min(own[image][2:]):
            net.blobs[image].reshape(*own[image][:2], side, side)
            try:
                net.reshape()
            except MinicaffeError:
                continue
            return {**own, image: net.blobs[image].shape}
    return own


@pytest.fixture
def folder(tmp_path):
    """Recordings are large, and pytest would keep them."""
    yield tmp_path
    shutil.rmtree(tmp_path)


def assert_matches(python, job, folder):
    [recording] = run_caffe(python, [job], folder)
    assert not isinstance(recording, CaffeError), recording
    with closing(recording):
        report = compare(job, recording)
    kinks = f" ({report.unaligned:.1e} with kinks)" if report.unaligned else ""
    print(f"worst {report.worst.relative:.1e} in {label(report.worst.name)}{kinks}", end=" ")
    assert all(row.finite for row in report.rows)
    assert report.first is None
    return report


@each("deploy", loads=True)
def test_deploy_file_matches_caffe(row, real_caffe, folder):
    job = make_job(read_model(row["file"], row["weights"]), small_inputs(row["file"]))
    report = assert_matches(real_caffe, job, folder)
    assert all(each.norm > 0 for each in report.rows), "a blob of zeros proves nothing"


@each("deploy", loads=False)
def test_deploy_file_that_caffe_rejects_runs(row):
    if "template" in row["path"]:
        with pytest.raises(FormatError, match=r"line \d+.*num_output"):
            minicaffe.Net(row["file"])
        return
    if modules := python_modules(read_net(row["file"])):
        with pytest.raises(MinicaffeError, match=modules[0]):
            minicaffe.Net(row["file"])
        return
    job = make_job(read_model(row["file"], row["weights"]), small_inputs(row["file"]))
    for name, values in MinicaffeRunner().results({**job, "trace": {}}):
        assert np.isfinite(values).all(), name
        assert values.any() or name.name == "detection_out", name


def python_modules(net):
    return [layer.python_param.module for layer in net.layer if layer.type == "Python"]


def image_shape(path):
    """The size of the images that a training net was written for."""
    known = {
        "siamese": (2, 28, 28),
        "mnist": (1, 28, 28),
        "lenet_train": (1, 28, 28),
        "cifar10": (3, 32, 32),
        "SegNet": (3, 72, 96),
        "hed": (3, 48, 64),
        "face_example": (3, 112, 96),
        "VDSR": (1, 41, 41),
        "hdf5_classification": (4,),
    }
    return next((shape for key, shape in known.items() if key in path), (3, 256, 256))


def training(row):
    """The row's solver and its net's file. A net without a solver gets a plain one."""
    if not is_solver(row["file"]):
        solver = pb.SolverParameter(net=str(row["file"]), base_lr=1e-3, lr_policy="fixed")
        # The autoencoder's test nets need the stages that its solvers give, and SSD's are apart.
        if "autoencoder" not in row["path"] and "AnnotatedData" not in row["file"].read_text():
            solver.test_iter.append(1)
            solver.test_interval = 1
        return solver, row["file"]
    solver = read_solver(row["file"])
    for field in ("net", "train_net"):
        if solver.HasField(field):
            name = Path(getattr(solver, field)).name
            [path, *_] = [*row["file"].parent.rglob(name), *row["folder"].rglob(name)]
            setattr(solver, field, str(path))
    solver.test_net[:] = [str(row["file"].parent / Path(name).name) for name in solver.test_net]
    if not all(map(os.path.exists, solver.test_net)):
        solver.ClearField("test_net")
        solver.ClearField("test_iter")
    return solver, Path(solver.net or solver.train_net or row["file"])


@each("solver", "train")
def test_training_file_builds_or_is_refused_by_name(row, stand_in):
    settings, net_file = training(row)
    text = net_file.read_text()
    edit = partial(stand_in, shape=image_shape(str(row["file"])))
    build = partial(minicaffe.get_solver, settings, edit=edit, context=Context(stream=Random(1)))
    if '"VideoData"' in text:
        with pytest.raises(UnsupportedError, match=r'(?s)"VideoData".*--data.*--plugin'):
            build()
    elif "roi_data_layer" in text:
        with pytest.raises(MinicaffeError, match="roi_data_layer"):
            build()
    else:
        solver = build()
        for net in (solver.net, *solver.test_nets):
            for path in row["weights"]:
                net.copy_from(path)
            assert all(np.isfinite(values).all() for values in net.forward().values())
        if any(kind in text for kind in FORK_TRAINING):
            solver.net.backward()
            diffs = [each.blob.diff for each in solver.net.learnables]
            assert all(np.isfinite(diff).all() for diff in diffs) and any(map(np.any, diffs))


STEPS = {
    "LeNet": "BVLC+caffe/examples/mnist/lenet_train_test.prototxt",
    "CaffeNet": "BVLC+caffe/models/bvlc_reference_caffenet/train_val.prototxt",
    "GoogLeNet": "BVLC+caffe/models/bvlc_googlenet/train_val.prototxt",
    "SqueezeNet": "forresti+SqueezeNet/SqueezeNet_v1.1/train_val.prototxt",
    "ResNet-50": "KaimingHe+deep-residual-networks/prototxt/ResNet-50-deploy.prototxt",
    "MobileNet": "shicai+MobileNet-Caffe/mobilenet_deploy.prototxt",
}


@pytest.mark.parametrize("name", STEPS)
def test_a_seeded_step_gives_caffes_update(name, shared, real_caffe, stand_in, folder):
    net = read_net(CORPUS / STEPS[name])
    stand_in(net, image_shape(STEPS[name]))
    if net.layer[-1].type == "Softmax":  # A deploy file gets labels and a loss.
        net.layer[0].input_param.shape[0].dim[0] = 2
        net.layer[0].top.append("label")
        net.layer[0].input_param.shape.add(dim=[2])
        net.layer[-1].type = "SoftmaxWithLoss"
        net.layer[-1].bottom.append("label")
        for layer in net.layer:
            layer.ClearField("batch_norm_param")  # so that it trains on the batch's statistics
    solver = pb.SolverParameter(base_lr=0.01, lr_policy="fixed", momentum=0.9, weight_decay=5e-4)
    solver.net_param.CopyFrom(net)
    (folder / "solver.prototxt").write_text(to_text(solver))
    job = make_job(read_model(folder / "solver.prototxt"), backward=True, steps=1)
    report = assert_matches(real_caffe, job, folder)
    assert any(row.name.kind == "update" and row.norm for row in report.rows)


@each("deploy")
def test_deploy_file_gives_the_same_frozen(row):
    if "template" in row["path"] or python_modules(read_net(row["file"])):
        pytest.skip("it does not run as it is")
    job = make_job(read_model(row["file"], row["weights"]), small_inputs(row["file"]))
    if "sample_weights_test: true" in job["net"]:
        pytest.skip("its results are random")
    with default_dialect("bvlc"):
        net = recorder.build(MinicaffeRunner(), job)
        frozen = net.freeze()
    expected = net.forward()
    for name, found in frozen.forward().items():
        if name == "argmax":  # of near ties
            assert np.mean(found == expected[name]) > 0.99
        elif name != "detection_out":  # whose rows may trade places
            error = np.linalg.norm(found - expected[name])
            assert error <= 1e-4 * np.linalg.norm(expected[name]), name
