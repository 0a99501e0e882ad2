"""`minicaffe train`, `test` and `examples`, and the command line's frame."""

import ast
import re
import runpy
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import minicaffe
from minicaffe.cli import COMMANDS, flags, main, output
from minicaffe.data.examples import bundled_models
from minicaffe.errors import FileError
from minicaffe.schema import read_weights
from tests.solver.support import DATA, HEAD, NET, arrays, loss, weights, write_h5, write_job

EXAMPLE = "models/fc8voc.prototxt"
SHORT = ("--set", "max_iter=50")
INPUT = """layer { name: "data" type: "Input" top: "x" top: "label"
  input_param { shape { dim: 8 dim: 6 } shape { dim: 8 } } }
"""


def mean_ap(text):
    return float(re.search(r"mAP = (\S+)", text)[1])


def scikit_learns_mean_ap(model, fc7, label):
    score = pytest.importorskip("sklearn.metrics").average_precision_score
    w, b = (blob.data for layer in read_weights(model) for blob in layer.blobs)
    scores = fc7.astype(np.float32) @ w.T + b
    pairs = zip(scores.T, label.T, strict=True)
    return np.mean([score(y[y != 0] > 0, s[y != 0]) for s, y in pairs])


def features(rows, seed):
    random = np.random.RandomState(seed)
    label = random.choice([-1, 0, 1], (rows, 20), p=[0.6, 0.1, 0.3]).astype(np.int8)
    return {"fc7": np.hstack([label, label]) + 2 * random.randn(rows, 40), "label": label}


def test_the_example_trains_in_any_folder(command):
    text = command("train", EXAMPLE)
    assert "synthetic" in text and "--data" in text
    assert mean_ap(text) > 0.9
    assert command.out.endswith("Weights saved to fc8voc_iter_1000.caffemodel\n")
    trained = ("-weights", "fc8voc_iter_1000.caffemodel")
    assert mean_ap(command("test", EXAMPLE, *trained, "-iterations=1")) == mean_ap(text)
    deploy = minicaffe.Net(bundled_models() / "fc8voc_deploy.prototxt", weights=trained[1])
    assert deploy.forward()["fc8voc"].shape == (1, 20)


@pytest.mark.parametrize("name", ["hinge", "softmax"])
def test_the_siblings_learn(command, name):
    text = command("train", f"models/fc8voc_{name}.prototxt", "--set", "max_iter=250")
    assert float(re.findall(r"accuracy = (\S+)", text)[-1]) > 0.8


@pytest.mark.parametrize("name", ["hinge", "softmax"])
def test_real_caffe_runs_the_siblings(command, real_caffe, name):
    command("examples")
    solver = Path(f"models/fc8voc_{name}_solver.prototxt")
    solver.write_text(solver.read_text().replace("max_iter: 1000", "max_iter: 30"))
    words = [real_caffe.with_name("caffe"), "train", "-solver", solver.name]
    subprocess.run(words, cwd="models", check=True, capture_output=True)
    command("train", solver)
    model = f"fc8voc_{name}_iter_30.caffemodel"
    ours, theirs = weights(model), weights(f"models/{model}")
    assert np.linalg.norm(ours - theirs) <= 1e-4 * np.linalg.norm(theirs)


def test_voc(command, shared):
    data = ("--data", shared / "voc/train.h5", "--test-data", shared / "voc/val.h5")
    text = command("train", EXAMPLE, *data)
    with h5py.File(data[3]) as file:
        expected = scikit_learns_mean_ap(
            "fc8voc_iter_1000.caffemodel", file["fc7"][:], file["label"][:]
        )
    assert mean_ap(text) == pytest.approx(expected, abs=5e-5)
    assert expected >= 0.835
    assert "synthetic" not in text


def test_other_features_are_each_scored_once(command):
    np.savez("train.npz", **features(100, 0))
    write_h5("val.h5", **features(300, 1))
    text = command("train", EXAMPLE, "--data=train.npz", "-test_data", "val.h5", *SHORT)
    model = "fc8voc_iter_50.caffemodel"
    expected = scikit_learns_mean_ap(model, **features(300, 1))
    assert mean_ap(text) == pytest.approx(expected, abs=5e-5)
    assert "300 test samples" in text
    assert mean_ap(command("test", EXAMPLE, "-weights", model, "--data", "val.h5")) == mean_ap(text)


def test_real_training_is_never_scored_on_the_sample(command):
    np.savez("train.npz", **features(100, 0))
    text = command("train", EXAMPLE, "--data", "train.npz", *SHORT)
    assert "100 training samples" in text and "synthetic" not in text


def test_the_sample_is_told_by_its_content(command):
    command("examples")
    np.savez("train.npz", **features(100, 0))
    for part in ("train", "test"):
        Path(f"models/synthetic_{part}.txt").write_text("train.npz")
    assert "synthetic" not in command("train", EXAMPLE, *SHORT)


def test_the_sample_is_small_and_is_what_the_script_makes():
    models = bundled_models()
    runpy.run_path(str(models / "make_sample.py"))["make_sample"](Path())
    assert sum(path.stat().st_size for path in models.iterdir()) < 2_000_000
    assert {p.name for p in Path().iterdir()} == {p.name for p in models.glob("synthetic_*")}
    for path in Path().glob("*.h5"):
        with h5py.File(path) as made, h5py.File(models / path) as kept:
            assert all(np.array_equal(made[name], kept[name]) for name in ("fc7", "label"))


def test_examples_never_replaces_an_edited_file(command):
    command("examples", "a b")
    command("examples", "a b")
    command("train", f"a b/{EXAMPLE}", *SHORT)
    Path("a b", EXAMPLE).write_text("# mine")
    command.refuses("examples", "a b", naming=["fc8voc.prototxt", "differs"])
    assert Path("a b", EXAMPLE).read_text() == "# mine"


def test_a_net_without_a_solver_gets_stated_defaults(command):
    write_job()
    assert "base_lr=0.001" in command("train", "net.prototxt", *SHORT)
    assert Path("net_iter_50.caffemodel").exists()


def test_input_layers_are_fed_or_refused(command):
    write_job()
    command.train()
    expected = weights("run_iter_20.caffemodel")
    write_job(INPUT + HEAD + loss())
    command.refuses(naming=["--data"])
    np.savez("data.npz", **arrays())
    assert "Test net output" in command.train("--data", "data.npz", "--test-data", "data.h5")
    assert np.array_equal(weights("run_iter_20.caffemodel"), expected)


def test_hopeless_runs_are_refused(command):
    write_job(DATA + HEAD)
    command.refuses(naming=["no loss"])
    write_job()
    command.refuses("train", naming=["solver or net"])
    command.refuses("train", "solver.prototxt", "--set", "maxiter=5", naming=['"max_iter"'])
    command.refuses("train", "solver.prototxt", "-weights=a", "-snapshot=b", naming=["not both"])
    command.refuses("test", "net.prototxt", naming=['"fc"', "-weights"])


@pytest.mark.parametrize(
    "line",
    [
        "train -solver solver.prototxt",
        "train --solver=solver.prototxt -logtostderr",
        "train -solver=solver.prototxt --v 2 -notf32",
        "--solver solver.prototxt -logtostderr=1 train",
        "-notf32 --nologtostderr -sigint_effect none train -- solver.prototxt",
    ],
)
def test_caffes_spellings(command, line):
    write_job()
    assert "Optimization Done." in command(*line.split())


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("-test_data=a_b -o x_y --v 2", "--test-data=a_b -o x_y -v 2"),
        ("-gray=True -gray=0 -nogray --no_gray", "--gray --no-gray --no-gray --no-gray"),
        ("-top=1 -gpu=0 -threshold -0.5 - -- -a_b", "--top=1 --gpu=0 --threshold -0.5 - -- -a_b"),
    ],
)
def test_flags_are_respelt_and_values_are_not(given, expected):
    assert flags.normalise(given.split()) == expected.split()


def test_glogs_level_and_folder(command):
    write_job()
    assert "Optimization" not in command.train("-minloglevel", "1")
    command.train("--log_dir=logs")
    assert [path.read_text() for path in Path("logs").iterdir()] == [command.err]


def test_every_piped_line_has_glogs_prefix(command):
    command("train", EXAMPLE, *SHORT)
    prefix = r"[IW]\d{4} \d\d:\d\d:\d\d\.\d{6} +\d+ \S+:\d+\] "
    assert all(re.match(prefix, line) for line in command.err.splitlines())


def test_test_prints_caffes_lines(command):
    write_job()
    command.train()
    model = ("-model", "net.prototxt", "-weights", "run_iter_20.caffemodel")
    text = command("test", *model, "-iterations", "50")
    batches = [float(value) for value in re.findall(r"Batch \d+, loss = (\S+)", text)]
    assert len(batches) == 50
    assert float(re.search(r"Loss: (\S+)", text)[1]) == pytest.approx(np.mean(batches), rel=1e-5)


def test_on_a_terminal_a_bar_replaces_the_log_and_names_stay_text(command, monkeypatch):
    name = r"[red]\033[2J:smile:"
    write_job(
        NET.replace('top: "loss"', f'top: "{name}"'), "display: 1 test_iter: 1 test_interval: 9"
    )
    monkeypatch.setattr(output, "on_terminal", lambda: True)
    text = command.train()
    assert re.search(r"20/20 loss \S+ +lr 0.05", text)
    assert "Train net output" not in text
    assert r"[red]\x1b[2J:smile: = " in text


def test_on_a_terminal_test_has_a_bar(command, monkeypatch):
    command("train", EXAMPLE, *SHORT)
    monkeypatch.setattr(output, "on_terminal", lambda: True)
    text = command("test", EXAMPLE, "-weights", "fc8voc_iter_50.caffemodel", "-iterations", "3")
    assert re.search(r"Testing .* (\d+)/\1 ", text) and "Batch 0" not in text and "mAP" in text


def test_a_traceback_needs_debug(command):
    command.refuses("train", "absent.prototxt", naming=["absent.prototxt"])
    with pytest.raises(FileError):
        main(["train", "absent.prototxt", "--debug"])
    assert 'did you mean "train"' in command("trian", status=2)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_help_has_an_example(command, name):
    assert command(name, "--help").count(f"minicaffe {name}") >= 2


def test_help_imports_nothing_heavy():
    words = [sys.executable, "-X", "importtime", "-m", "minicaffe", "--help"]
    ended = subprocess.run(words, capture_output=True, text=True, check=True)
    assert all(name in ended.stdout for name in COMMANDS)
    assert not re.search(r"\| +(numpy|numba|rich|google)\b", ended.stderr)


def test_a_type_checker_sees_every_public_name():
    tree = ast.parse(Path(minicaffe.__file__).read_text("utf-8"))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    homes = {name.asname: node.module for node in imports for name in node.names if name.asname}
    assert sorted(homes) == minicaffe.__all__
    for name, home in homes.items():
        assert getattr(minicaffe, name) is getattr(sys.modules[home], name)


@pytest.mark.parametrize("name", COMMANDS)
def test_the_manual_has_every_command_and_flag(command, name):
    pages = ("commands", "training", "tune", "finetune", "data", "export", "compare")
    docs = Path(__file__).parents[2] / "docs"
    text = "".join((docs / f"{page}.md").read_text("utf-8") for page in pages)
    assert f"`{name}`" in (docs / "commands.md").read_text("utf-8")
    listed = set(re.findall(r"^  (?:-o.*?, )?--([\w-]+)", command(name, "--help"), re.MULTILINE))
    assert {flag for flag in listed if f"-{flag}" not in text.replace("_", "-")} == set()


def test_version(command):
    assert command("--version") == f"minicaffe {minicaffe.__version__}\n"


def test_a_scripts_arguments_are_its_own(command):
    Path("script.py").write_text("import sys; print(sys.argv[1:])")
    words = ["--", "--debug", "-v", "--version", "-h", "train"]
    ended = subprocess.run(
        [sys.executable, "-m", "minicaffe", "run", "script.py", *words], capture_output=True
    )
    assert ended.stdout.decode().strip() == str(words)
