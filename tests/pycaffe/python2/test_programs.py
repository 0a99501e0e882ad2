"""Whole programs, each in a process of its own."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import minicaffe

HERE = Path(__file__).parent
NET = """
layer { name: "x" type: "Python" top: "x" loss_weight: 1
        python_param { module: "old" layer: "Old" param_str: "7" } }
"""
LAYER = """
import caffe, helper
class Old(caffe.Layer):
    def setup(self, bottom, top):
        %s
    def reshape(self, bottom, top):
        top[0].reshape(1)
    def forward(self, bottom, top):
        top[0].data[0] = helper.half(int(self.param_str_)) * len(xrange(1))
"""
HALF = "def half(x): return x / 2\n"


@pytest.fixture
def python(tmp_path):
    def run(files, *words, status=0):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        folders = str(Path(minicaffe.__file__).parents[1]), os.environ.get("PYTHONPATH")
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, folders))}
        env |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONUTF8": "1", "GLOG_minloglevel": "0"}
        done = subprocess.run(
            [sys.executable, *words], cwd=tmp_path, env=env, capture_output=True, encoding="utf-8"
        )
        assert done.returncode == status, done.stderr
        assert all((tmp_path / name).read_text() == text for name, text in files.items())
        return done

    return run


@pytest.fixture
def command(python):
    return lambda files, *words, **how: python(files, "-m", "minicaffe", *words, **how)


def notebook(*cells, **metadata):
    code = [{"cell_type": "code", "source": cell.splitlines(keepends=True)} for cell in cells]
    return json.dumps({"cells": [{"cell_type": "markdown"}, *code], "metadata": metadata})


def test_tour_prints_what_python_2_printed(command):
    expected = (HERE / "recorded.txt").read_text("utf-8")
    assert command({}, "run", str(HERE / "tour.py2")).stdout == expected


def test_own_modules_are_translated_and_installed_ones_are_not(command, tmp_path):
    files = {
        "main.py": "import sys\nsys.path += ['site-packages', 'target']\n"
        "import pack.a, new, wheel_, placed\n"
        "print pack.a.half(7), pack.a.string.mine, new.half(7), wheel_.half(7), placed.half(7)",
        "pack/__init__.py": "",
        "pack/a.py": "from b import half\nimport string",
        "pack/b.py": HALF,
        "pack/string.py": "mine = True",
        "new.py": "def half(x: int): return x / 2",
        "site-packages/wheel_.py": HALF,
        "target/placed.py": HALF,
        "target/placed-1.dist-info/RECORD": "placed.py,,\n",
    }
    assert command(files, "run", "main.py").stdout == "3 True 3.5 3.5 3.5\n"
    assert not list((tmp_path / "pack").rglob("*.pyc"))


def test_bytecode_of_plain_python_is_not_taken(python, command):
    files = {"helper.py": HALF, "main.py": "import helper\nprint(helper.half(7))"}
    assert python(files, "main.py").stdout == "3.5\n"
    assert command({}, "run", "--python2", "main.py").stdout == "3\n"
    assert command({}, "run", "main.py").stdout == "3.5\n"


def test_a_script_that_imports_python_2_is_python_2_from_its_start(command):
    files = {"main.py": "x = 7 / 2\nimport helper, old\nprint(x + helper.half(7))"}
    assert command(files | {"helper.py": HALF, "old.py": "1L"}, "run", "main.py").stdout == "6\n"


def test_traceback_has_the_users_lines_alone(command):
    files = {"main.py": "print 'a'\nimport helper", "helper.py": "\nprint 1 / 0"}
    error = command(files, "run", "main.py", status=1).stderr
    assert re.findall(r'(\w+\.py)", line (\d+)', error) == [("main.py", "2"), ("helper.py", "2")]
    assert "    print 1 / 0\nZeroDivisionError" in error


def test_spawned_children_translate_the_script(command):
    text = """
import multiprocessing, helper
def work(x): return helper.half(x) / 2
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print pool.apply_async(work, [7]).get(60)
"""
    assert command({"main.py": text, "helper.py": HALF}, "run", "main.py").stdout == "1\n"


def test_layers_are_translated_under_other_commands(command):
    files = {"net.prototxt": NET, "helper.py": HALF, "old.py": LAYER % "print str(self.phase)"}
    words = "test", "net.prototxt", "-iterations", "1"
    done = command(files, *words)
    assert "TEST\n" in done.stdout and "x = 3 " in done.stderr
    assert "--python2" in command({"old.py": LAYER % "pass"}, *words, status=1).stderr
    assert "x = 3 " in command({}, *words, "--python2").stderr
    error = command({"old.py": LAYER % "print 1 / 0"}, *words, status=1).stderr
    assert "old.py, line 5" in error


def test_install_as_caffe_restores_names_and_imports_no_library(python):
    text = """
import sys, minicaffe, numpy as np
minicaffe.install_as_caffe()
assert np.int is int and np.product([2, 3]) == 6 and np.fromstring(b"a", np.uint8) == 97
assert np.loadtxt(["a b", "c"], str, delimiter="\\n").tolist() == ["a b", "c"]
assert not {"cv2", "yaml", "scipy.misc", "pandas", "fissix"} & set(sys.modules)
"""
    python({"main.py": text}, "main.py")


def test_opencv_is_restored_when_it_is_imported(command):
    """The stand-in imports itself again while it loads, as OpenCV does."""
    files = {
        "cv2/__init__.py": "import sys, types\n"
        "if not hasattr(sys, 'loading'):\n"
        "    sys.loading = sys.modules.pop('cv2')\n"
        "    import cv2\n"
        "    sys.modules['cv2'] = sys.loading\n"
        "    dnn = types.ModuleType('dnn')\n",
        "main.py": "import minicaffe.pycaffe.opencv as ours\n"
        "ours.restore_caffe = lambda cv2: print(cv2.dnn.__name__)\n"
        "import cv2",
    }
    assert command(files, "run", "main.py").stdout == "dnn\n"


@pytest.mark.parametrize(
    "library, text",
    [
        ("yaml", "import yaml\nassert yaml.load('a: 1') == {'a': 1}"),
        ("scipy.misc", "from scipy.misc import imread, imresize"),
        ("pandas", "import pandas\nassert pandas.Series([1]).as_matrix().tolist() == [1]"),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_libraries_get_old_names(command, library, text):
    pytest.importorskip(library)
    assert command({"main.py": text + "\nprint('done')"}, "run", "main.py").stdout == "done\n"


def test_notebook_runs_in_its_folder(command):
    cells = "%matplotlib inline\nx = 7 / 2", "!echo $x {x}", "%time print open('a.txt').read()"
    files = {"sub/book.ipynb": notebook(*cells), "sub/a.txt": "here"}
    assert command(files, "run", "sub/book.ipynb").stdout == "3 3\nhere\n"


@pytest.mark.parametrize("version, expected", [("2.7.12", "3\n"), ("3.6.1", "3.5\n")])
def test_notebooks_kernel_tells_its_python(command, version, expected):
    book = notebook("print(7 / 2)", "\nlost", language_info={"version": version})
    done = command({"book.ipynb": book}, "run", "book.ipynb", status=1)
    assert done.stdout == expected and 'cell 2", line 2, in <module>\n    lost' in done.stderr


@pytest.mark.parametrize(
    "text, named", [(notebook("print(1)", "%%bash\nls"), "cell 2: %bash"), ("[]", "Jupyter")]
)
def test_notebook_is_refused_before_it_runs(command, text, named):
    done = command({"book.ipynb": text}, "run", "book.ipynb", status=1)
    assert named in done.stderr and not done.stdout
