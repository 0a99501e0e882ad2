"""Whole scripts, each in a process of its own, since the alias changes a process for good."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

TOUR = Path(__file__).with_name("tour")
NUMBER = r"-?\d+\.\d+"
LAYER = """
import caffe
from caffe.proto import caffe_pb2

class Ones(caffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(2, 3)
    def forward(self, bottom, top):
        top[0].data[...] = caffe_pb2.TEST
"""
NET = """
layer { name: "x" type: "Python" top: "x" python_param { module: "ones" layer: "Ones" } }
layer { name: "y" type: "InnerProduct" bottom: "x" top: "y" loss_weight: 1
        inner_product_param { num_output: 1 weight_filler { value: 2 } } }
"""


def execute(folder, *command, status=0, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "GLOG_minloglevel"}
    env = {**inherited, "PYTHONDONTWRITEBYTECODE": "1", **variables}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def minicaffe(folder, *words, **options):
    return execute(folder, sys.executable, "-m", "minicaffe", *words, **options)


def run_script(folder, text, *words, **options):
    (folder / "script.py").write_text(text)
    return minicaffe(folder, "run", "script.py", *words, **options)


def assert_same_numbers(found, expected):
    for ours, theirs in zip(found.splitlines(), expected.splitlines(), strict=True):
        assert re.sub(NUMBER, "#", ours) == re.sub(NUMBER, "#", theirs)
        numbers = [list(map(float, re.findall(NUMBER, line))) for line in (ours, theirs)]
        np.testing.assert_allclose(*numbers, rtol=1e-5, atol=2e-4, err_msg=theirs)  # 4 decimals


@pytest.fixture(scope="module")
def tour(tmp_path_factory):
    return minicaffe(tmp_path_factory.mktemp("tour"), "run", TOUR / "tour.py")


def test_tour_prints_what_was_recorded_from_caffe(tour):
    assert_same_numbers(tour.stdout, (TOUR / "recorded.txt").read_text())
    assert "Optimization Done." in tour.stderr


def test_tour_prints_what_real_caffe_prints(real_caffe, tour, tmp_path):
    assert_same_numbers(tour.stdout, execute(tmp_path, real_caffe, TOUR / "tour.py").stdout)


def test_script_gets_its_arguments_and_sets_the_status(tmp_path):
    text = "import sys; print(__name__, sys.argv); sys.exit(7)"
    done = run_script(tmp_path, text, "--help", "--debug", "-v", "x", status=7)
    assert done.stdout == "__main__ ['script.py', '--help', '--debug', '-v', 'x']\n"


def test_alias_beats_an_old_caffe_on_the_path(tmp_path):
    (tmp_path / "old/caffe").mkdir(parents=True)
    (tmp_path / "old/caffe/__init__.py").write_text("raise SystemExit('the old one')")
    text = """
import os, sys
sys.path.insert(0, "old")
os.environ["GLOG_minloglevel"] = "2"
import caffe.draw, caffe.pycaffe, caffe.proto.caffe_pb2 as pb
from caffe import *
from caffe.net_spec import Top
import minicaffe, minicaffe.pycaffe.net_spec, numpy as np
assert Net is minicaffe.Net is caffe.pycaffe.Net and Top is minicaffe.pycaffe.net_spec.Top
assert np.zeros(1, np.float).dtype == float and pb.TEST == TEST
log("not shown")
try:
    import caffe.missing
except ModuleNotFoundError as error:
    print(error)
"""
    done = run_script(tmp_path, text)
    assert (done.stdout, done.stderr) == ("No module named 'caffe.missing'\n", "")


def test_spawned_children_import_caffe(tmp_path):
    text = """
import multiprocessing
import caffe.io

def child():
    print(caffe.io.__name__)

if __name__ == "__main__":
    process = multiprocessing.get_context("spawn").Process(target=child)
    process.start()
    process.join()
"""
    assert run_script(tmp_path, text).stdout == "minicaffe.pycaffe.io\n"


def test_an_error_shows_the_scripts_line_and_a_sentence(tmp_path):
    done = run_script(tmp_path, "import caffe\ncaffe.Net('lost.prototxt', 1)", status=1)
    assert re.findall(r'File "(.*)", line (\d+)', done.stderr)[-1:] == [("script.py", "2")]
    assert "runpy" not in done.stderr and "lost.prototxt" in done.stderr.splitlines()[-1]
    assert "Cannot read the script" in minicaffe(tmp_path, "run", "lost.py", status=1).stderr


def test_commands_run_python_layers_that_import_caffe(tmp_path):
    (tmp_path / "ones.py").write_text(LAYER)
    (tmp_path / "net.prototxt").write_text(NET)
    solver = 'net: "net.prototxt" base_lr: 0 lr_policy: "fixed" max_iter: 1 display: 1'
    (tmp_path / "solver.prototxt").write_text(solver)
    done = minicaffe(tmp_path, "train", "-solver", "solver.prototxt", PYTHONPATH=".")
    assert "Iteration 1, loss = 12" in done.stderr


def test_the_import_is_light_and_logs_until_the_program_does(tmp_path):
    text = """
import logging, sys
import minicaffe.pycaffe as caffe
print({"caffe", "matplotlib", "pydot", "PIL", "onnx", "torch"} & set(sys.modules))
caffe.log("first")
logging.basicConfig(format="own %(message)s")
caffe.log("second")
caffe.init_log(1)
caffe.log("third")
"""
    done = execute(tmp_path, sys.executable, "-c", text)
    assert done.stdout == "set()\n"
    assert re.fullmatch(r"I\d{4} [\d:.]{15} +\d+ \S+\] first\nown second\n", done.stderr)
