"""`minicaffe compare`. A doctored minicaffe stands in for a Caffe that disagrees."""

import json
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from minicaffe.cli import main
from minicaffe.compare import recorder
from minicaffe.compare.jobs import make_job, read_model
from minicaffe.compare.measure import measure, measure_all
from minicaffe.compare.runners import CaffeError, MinicaffeRunner, Name, run_caffe
from minicaffe.net import Net

NET = """
input: "data" input_shape { dim: [2, 3, 6, 6] }
layer { name: "conv" type: "Convolution" bottom: "data" top: "a"
        convolution_param { num_output: 4 kernel_size: 3 } }
layer { name: "norm" type: "BatchNorm" bottom: "a" top: "a" }
layer { name: "scale" type: "Scale" bottom: "a" top: "a" scale_param { bias_term: true } }
layer { name: "relu" type: "ReLU" bottom: "a" top: "a" }
layer { name: "drop" type: "Dropout" bottom: "a" top: "a" }
layer { name: "fc" type: "InnerProduct" bottom: "a" top: "b" inner_product_param { num_output: 5 } }
"""
LOSS = """
input: "label" input_shape { dim: 2 }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "b" bottom: "label" top: "loss" }
"""
SOLVER = """
net: "train.prototxt" base_lr: 0.01 momentum: 0.9 lr_policy: "step" stepsize: 1 gamma: 0.5
test_iter: 1 test_interval: 1 snapshot: 1 snapshot_prefix: "kept/run" solver_mode: GPU
"""
BLOB = Name("blob", "x")


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"net": NET, "train": NET + LOSS, "solver": SOLVER}.items():
        (tmp_path / f"{name}.prototxt").write_text(text)
    monkeypatch.setattr("minicaffe.install_as_caffe", lambda: None)  # It would outlast the test.


@pytest.fixture
def command(capsys):
    def run(line, *more):
        status = main(["compare", *line.split(), *map(str, more)])
        output = capsys.readouterr()
        return status, output.out + output.err * bool(status)

    return run


def record(path="net.prototxt", doctor=None, weights=(), **options):
    class Doctored(MinicaffeRunner):
        def Net(self, *args):
            net = super().Net(*args)
            return (doctor and doctor(net)) or net

    recorder.record(Doctored(), make_job(read_model(path, weights), **options), "reference.npz")


def test_a_row_for_each_blob_and_gradient(command):
    record(backward=True)
    status, text = command("net.prototxt --reference reference.npz")
    rows = [line.split()[:3] for line in text.splitlines()]
    assert status == 0 and "match Caffe within 0.0001" in text
    assert ["blob", "a", "2x4x4x4"] in rows and ["gradient", "data", "2x3x6x6"] in rows
    assert ["weight", "gradient", "fc[1]"] in rows


@pytest.mark.parametrize("layer", ["conv", "norm", "scale", "relu", "fc"])
def test_the_first_layer_that_differs_is_named_even_in_place(command, layer):
    def doctor(net):
        def spoil(index):
            if net.steps[index].name == layer:
                net.steps[index].top[0].data *= 1.01

        net.after_forward(spoil)

    record(doctor=doctor)
    status, text = command("net.prototxt --reference reference.npz")
    assert status == 1 and f'First layer that differs: "{layer}"' in text
    assert command("net.prototxt --reference reference.npz --tolerance 0.1")[0] == 0


def test_a_wrong_gradient_is_blamed_on_the_last_layer_to_have_it(command):
    def doctor(net):
        net.after_backward(lambda index: index == 6 and net.blobs["a"].diff.__imul__(2))

    record(doctor=doctor, backward=True)
    status, text = command("net.prototxt --reference reference.npz --json")
    report = json.loads(text)
    assert status == 1 and not report["match"]
    assert report["first_difference"]["layer"] == "fc"
    assert report["first_difference"]["relative"] == pytest.approx(0.5)
    assert all(row["match"] for row in report["rows"] if row["kind"] == "blob")


@pytest.mark.parametrize("kind", ["ReLU", "PReLU"])
def test_a_value_across_a_kink_is_not_a_difference(command, tmp_path, kind):
    (tmp_path / "kink.prototxt").write_text(
        """input: "x" input_shape { dim: [1, 3] }
        layer { name: "shift" type: "Bias" bottom: "x" top: "y" }
        layer { name: "relu" type: "ReLU" bottom: "y" top: "y" }""".replace("ReLU", kind)
    )
    Net("kink.prototxt").save("zeros.caffemodel")

    def doctor(net):
        net.after_forward(lambda index: index == 1 and net.blobs["y"].data.__iadd__(2e-9))

    inputs = {"x": np.array([[1, -1e-9, -1]])}
    record("kink.prototxt", doctor, ["zeros.caffemodel"], inputs=inputs, backward=True)
    status, text = command("kink.prototxt -weights zeros.caffemodel --reference reference.npz")
    assert status == 0 and "kinks" in text


def test_a_solver_is_compared_step_by_step_and_writes_nothing(command, tmp_path):
    record("solver.prototxt", steps=2)
    status, text = command("-solver solver.prototxt --reference reference.npz --json")
    steps = {(row["kind"], row["step"]) for row in json.loads(text)["rows"]}
    assert status == 0 and steps == {("loss", 1), ("weights", 1), ("loss", 2), ("weights", 2)}
    assert not (tmp_path / "kept").exists()


def test_a_recording_of_something_else_is_refused(command, tmp_path):
    net = Net("net.prototxt")
    net.save("zeros.caffemodel")
    net.params["fc"][0].data = 1
    net.save("ones.caffemodel")
    record(weights=["ones.caffemodel"])
    (tmp_path / "cut.npz").write_bytes((tmp_path / "reference.npz").read_bytes()[:-40])
    np.save("data.npy", np.ones((2, 3, 6, 6)))
    right = "net.prototxt -weights ones.caffemodel --reference reference.npz"
    assert command(right)[0] == 0
    for wrong, words in [
        (right.replace("net.", "train."), "another net"),
        (right.replace("ones", "zeros"), "ones.caffemodel"),
        (right.replace("reference.npz", "cut.npz"), "not a whole recording"),
        (f"{right} --backward", "backward"),
        (f"{right} --data data.npy", "data"),
    ]:
        status, text = command(wrong)
        assert status == 1 and words in text


def test_bad_data_is_explained(command):
    np.savez("names.npz", dat=np.ones((2, 3, 6, 6)))
    np.save("flat.npy", np.ones(5))
    for data, words in [
        ("names.npz", 'mean "data"'),
        ("flat.npy", "2x3x6x6"),
        ("net.prototxt", "numpy.save"),
    ]:
        status, text = command(f"net.prototxt --script record.py --data {data}")
        assert status == 1 and words in text


def test_a_script_overwrites_nothing(command, tmp_path):
    assert command("net.prototxt --script net.prototxt")[0] == 1
    assert (tmp_path / "net.prototxt").read_text() == NET


def test_an_interpreter_without_caffe_is_one_sentence(command):
    status, text = command("net.prototxt --caffe", sys.executable)
    assert status == 1 and "No module named 'caffe'" in text and "Traceback" not in text
    assert "Cannot start" in command("net.prototxt --caffe absent/python")[1]


def test_seeded_weights_keep_a_deep_signal_alive():
    layers = [
        f'layer {{ name: "fc{i}" type: "InnerProduct" bottom: "h{i}" top: "h{i + 1}" '
        "inner_product_param { num_output: 32 } }"
        f'layer {{ name: "relu{i}" type: "ReLU" bottom: "h{i + 1}" top: "h{i + 1}" }}'
        for i in range(150)
    ]
    job = make_job(read_model("\n".join(['input: "h0" input_shape { dim: [4, 32] }', *layers])))
    assert all(0.1 < values.std() < 3 for _, values in MinicaffeRunner().results(job))


def test_measures():
    row = measure(BLOB, np.array([3.0, 4.5]), np.array([3.0, 4.0]))
    assert (row.absolute, row.relative) == (0.5, 0.1)
    assert measure(BLOB, np.zeros(2), np.zeros(2)).relative == 0
    for ours, theirs in [([np.nan], [1.0]), ([1.0], [np.inf]), ([1.0], [0.0]), ([[1.0]], [1.0])]:
        assert measure(BLOB, np.array(ours), np.array(theirs)).relative == np.inf
    assert not measure(BLOB, np.array([np.nan]), np.array([np.nan])).finite
    rows = measure_all([(BLOB, np.ones(1))], {Name("blob", "y"): np.ones(1)})
    assert [row.relative for row in rows] == [np.inf, np.inf]


@pytest.mark.parametrize(
    "line",
    [
        "net.prototxt --backward",
        "train.prototxt -phase TRAIN --backward",
        "solver.prototxt --backward",
    ],
)
def test_live(command, real_caffe, line):
    status, text = command(f"{line} --caffe", real_caffe)
    assert status == 0, text


def test_live_solver_that_shuffles_hdf5(command, real_caffe, tmp_path):
    with h5py.File("rows.h5", "w") as file:
        file["data"] = np.random.RandomState(0).normal(size=(8, 3, 6, 6))
        file["label"] = np.arange(8.0) % 5
    (tmp_path / "list.txt").write_text("rows.h5")
    data = """layer { name: "data" type: "HDF5Data" top: "data" top: "label"
                      hdf5_data_param { source: "list.txt" batch_size: 2 shuffle: true } }"""
    lines = [line for line in (NET + LOSS).splitlines() if not line.startswith("input")]
    (tmp_path / "train.prototxt").write_text("\n".join([data, *lines]))
    status, text = command("solver.prototxt --caffe", real_caffe)
    assert status == 0, text


def test_live_python_layer_that_prints(real_caffe, tmp_path, monkeypatch):
    (tmp_path / "double.py").write_text(
        """import caffe
class Double(caffe.Layer):
    def setup(self, bottom, top): print("hello")
    def reshape(self, bottom, top): top[0].reshape(*bottom[0].data.shape)
    def forward(self, bottom, top): top[0].data[...] = 2 * bottom[0].data
"""
    )
    layer = """layer { name: "double" type: "Python" bottom: "b" top: "c"
                       python_param { module: "double" layer: "Double" } }"""
    (tmp_path / "net.prototxt").write_text(NET + layer)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    run = [sys.executable, "-m", "minicaffe", "compare", "net.prototxt", "--json"]
    report = json.loads(subprocess.check_output([*run, "--caffe", real_caffe]))
    assert report["match"] and report["rows"][-1]["name"] == "c"


def test_script_then_reference(command, real_caffe, tmp_path):
    np.save("image.npy", np.arange(108).reshape(3, 6, 6))
    assert command("net.prototxt --data image.npy --backward --script record.py")[0] == 0
    (tmp_path / "elsewhere").mkdir()
    run = [real_caffe, "../record.py", "../recording.npz"]
    subprocess.run(run, cwd="elsewhere", check=True, capture_output=True)
    status, text = command("net.prototxt --data image.npy --backward --reference recording.npz")
    assert status == 0 and "1x3x6x6" in text


def test_an_abort_is_one_sentence_and_spares_other_jobs(real_caffe, tmp_path):
    good = make_job(read_model("net.prototxt"))
    jobs = [{**good, "net": NET.replace("ReLU", "ReLU6")}, good, {**good, "net": NET + "x: 1"}]
    unknown, recording, unparsed = run_caffe(real_caffe, jobs, tmp_path)
    assert isinstance(unknown, CaffeError) and str(unknown).endswith("Unknown layer type: ReLU6")
    assert recording[Name("blob", "b")].shape == (2, 5)
    assert 'no field named "x"' in str(unparsed) and "\n" not in str(unparsed)


@pytest.mark.parametrize("subject", ["train.prototxt", "solver.prototxt"])
@pytest.mark.parametrize("change", [1, 128])
def test_a_slight_difference_in_the_images_is_put_down_to_decoding(command, subject, change):
    source = """layer { name: "photos" type: "ImageData" top: "data" top: "label"
        transform_param { scale: 0.01 } image_data_param { source: "list.txt" batch_size: 2 } }"""
    layers = NET[NET.index("layer") :] + LOSS[LOSS.index("layer") :]
    Path("train.prototxt").write_text(source + layers)
    Path("list.txt").write_text("a.png 1\n")
    pixels = np.random.default_rng(0).integers(0, 256, (6, 6, 3), np.uint8)
    Image.fromarray(pixels).save("a.png")
    record(subject)
    Image.fromarray(pixels ^ change).save("a.png")
    status, text = command(f"{subject} --reference reference.npz")
    assert status == 1
    assert ('decoding: the images of layer "photos"' in text) == (change == 1)


def test_each_warning_is_printed_once(command):
    Net(NET[: NET.index('layer { name: "fc"')]).save("part.caffemodel")
    record(
        weights=["part.caffemodel"],
        doctor=lambda net: net.after_forward(lambda _: net.blobs["b"].data.fill(0)),
    )
    _, text = command("net.prototxt -weights part.caffemodel --reference reference.npz")
    assert text.count("at their fillers") == 1
