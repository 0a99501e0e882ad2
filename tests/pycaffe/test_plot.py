import csv
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from minicaffe.cli import main

SOLVER = """
net_param {
  layer { name: "d" type: "DummyData" top: "x" top: "label" dummy_data_param {
          shape { dim: 4 dim: 3 } shape { dim: 4 } data_filler { value: 1 } } }
  layer { name: "y" type: "InnerProduct" bottom: "x" top: "y"
          inner_product_param { num_output: 2 } }
  layer { name: "l" type: "SoftmaxWithLoss" bottom: "y" bottom: "label" top: "loss" }
}
base_lr: 0.1 lr_policy: "exp" gamma: 0.9 max_iter: 6 display: 2 test_iter: 1 test_interval: 3
snapshot_after_train: false solver_mode: CPU
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def log(*lines):
    return "".join(f"I0102 10:00:00.000000 42 solver.cpp:218] {line}\n" for line in lines)


def losses(*pairs):
    return log(*(f"Iteration {at} (5 iter/s, 2s/10 iters), loss = {loss}" for at, loss in pairs))


def table(*texts):
    names = [f"{index}.log" for index in range(len(texts))]
    for name, text in zip(names, texts, strict=True):
        Path(name).write_bytes(text.encode())
    assert main(["plot", *names, "-o", "out.csv"]) == 0
    return list(csv.reader(Path("out.csv").read_text().splitlines()))


def points(*texts):
    return [" ".join(row) for row in table(*texts)[1:]]


def our_log(capsys):
    Path("solver.prototxt").write_text(SOLVER)
    assert main(["train", "-solver", "solver.prototxt"]) == 0
    return capsys.readouterr().err


def test_our_log(capsys):
    header, *rows = table(our_log(capsys))
    assert header == ["log", "iteration", "loss", "lr", "test loss", "test accuracy", "train loss"]
    assert [row[1] for row in rows] == ["0", "2", "3", "4", "6"]
    assert rows[0][2:] == ["0.693147", "0.1", "0.693147", "0.0", "0.693147"]
    assert (rows[1][3], rows[1][4]) == ("0.081", "")


def test_caffes_log_gives_the_same_table(real_caffe, capsys):
    lines = our_log(capsys).splitlines(keepends=True)
    ours = table("".join(line for line in lines if "accuracy = " not in line))  # Caffe has none.
    command = [real_caffe.with_name("caffe"), "train", "-solver", "solver.prototxt"]
    theirs = table(subprocess.run(command, capture_output=True, text=True, check=True).stderr)
    assert ours[0] == theirs[0]
    numbers = [[[float(c or "nan") for c in row[1:]] for row in t[1:]] for t in (ours, theirs)]
    np.testing.assert_allclose(*numbers, rtol=2e-5)


def test_a_resumed_run_replaces_what_it_repeats():
    first = losses((0, 9), (10, 8), (20, 7), (30, 6))
    second = log("Resuming from a.solverstate") + losses((10, 5), (20, 4))
    expected = ["0.log 0 9.0", "0.log 10 5.0", "0.log 20 4.0"]
    assert points(first, second) == points(first + second) == expected


def test_separate_runs_stay_apart():
    run = losses((0, 2), (10, 1))
    assert points(run + run, run)[::2] == ["0.log 0 2.0", "0.log (2) 0 2.0", "1.log 0 2.0"]


def test_a_log_cut_anywhere_gives_no_wrong_number():
    start, rest = losses((0, 2)), losses((125, "1.25e-05"))
    for end in range(len(rest) - 40, len(rest)):
        assert points(start + rest[:end]) == ["0.log 0 2.0"]


def test_old_wording_several_test_nets_and_windows_line_ends():
    text = log(
        *("Iteration 5, Testing net", "Test score #0: 0.5", "Iteration 5, Testing net (#1)"),
        *("    Test net output #0: per class = 1", "    Test net output #1: per class = 0"),
        "Iteration 5, loss = -nan",
    )
    header, row = table("\ufeff" + text.replace("\n", "\r\n"))
    assert dict(zip(header[2:], row[2:], strict=True)) == {
        "loss": "nan",
        "test score #0": "0.5",
        "test#1 per class[0]": "1.0",
        "test#1 per class[1]": "0.0",
    }


def test_names_are_never_formulas_or_markup(capsys):
    text = losses((0, 1), (1, "inf")) + log(r"Train net output #0: $\x$;=1+1 = 2")
    Path("=2.log").write_text(text)
    assert main(["plot", "=2.log", "--csv"]) == 0
    header, row, _ = csv.reader(capsys.readouterr().out.splitlines())
    assert (row[0], header[-1]) == ("'=2.log", r"train $\x$;'=1+1")
    pytest.importorskip("matplotlib")
    assert main(["plot", "=2.log", "-o", "a.svg", "-o", "a.png"]) == 0
    assert "not finite at 1" in Path("a.svg").read_text()
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["a.csv", "--csv"], "2> train.log"),
        (["a.csv", "-o", "a.csv"], "one of the logs"),
        (["a.csv", "-o", "a.txt"], ".png"),
        (["lost.log", "--csv"], "Cannot read the log"),
    ],
)
def test_refusals(words, message, capsys):
    Path("a.csv").write_bytes(b"\xff\x00 not a log")
    assert main(["plot", *words]) == 1
    assert message in capsys.readouterr().err


def test_a_folder_stands_for_its_logs_oldest_first(capsys):
    assert main(["plot", ".", "--csv"]) == 1
    assert "no .log file" in capsys.readouterr().err
    for age, (name, at) in enumerate([("b.log", 0), ("a.log", 10)]):
        Path(name).write_text(losses((at, 1)))
        os.utime(name, (age, age))
    assert main(["plot", ".", "--csv"]) == 0
    assert capsys.readouterr().out.split()[1:] == ["b.log,0,1.0", "b.log,10,1.0"]


@pytest.mark.parametrize(
    ("first", "last", "scale"), [(20, 1, "log"), (20, 0, "symlog"), (3, 1, "linear")]
)
def test_colours_and_scales(first, last, scale, monkeypatch):
    figures = []
    figure = pytest.importorskip("matplotlib.figure").Figure
    monkeypatch.setattr(figure, "savefig", lambda self, *_, **__: figures.append(self))
    tested = ("Test net output #0: mAP = 0.8", "Test net output #1: accuracy = 0.9")
    run = losses((0, first), (1, 2), (2, 1.5), (3, last))
    Path("a.log").write_text(
        2 * (run + log("Iteration 3, lr = 1", "Iteration 4, Testing net", *tested))
    )
    assert main(["plot", "a.log", "-o", "a.png"]) == 0
    panels = figures[0].axes
    colours = [[line.get_color() for line in axes.lines] for axes in panels]
    assert colours == [["C0", "C1"], ["C0", "C0", "C1", "C1"], ["C0", "C1"]]
    assert (panels[0].get_yscale(), panels[1].get_ylabel()) == (scale, "Score")
