"""Running an old pycaffe script or notebook in this process."""

import linecache
import os
import runpy
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

import numpy as np

from minicaffe import files
from minicaffe.pycaffe.alias import install_as_caffe
from minicaffe.pycaffe.notebooks import read_notebook
from minicaffe.pycaffe.python2 import child
from minicaffe.pycaffe.python2.loading import FINDER
from minicaffe.pycaffe.python2.namespace import Scope, execute
from minicaffe.pycaffe.python2.translation import Language, language, read_source

_SCRIPT = "_MINICAFFE_SCRIPT"  # tells spawned processes which script to translate


def run_script(path: str, arguments: Sequence[str] = (), python2: bool = False) -> None:
    """Run it as `python` would, but with `import caffe` giving minicaffe.

    Python 2 is translated. `python2` says that source which is valid in both languages is that.
    """
    with files.reading(path, "script"):
        os.stat(path)
    if os.path.isfile(main := os.path.join(path, "__main__.py")):
        path = main
    folder = Path(path).resolve().parent
    sys.argv = [path, *arguments]
    sys.path.insert(0, str(folder))
    install_as_caffe(python2)
    if path.lower().endswith(".ipynb"):
        _run_notebook(path)
    elif os.path.isfile(path) and FINDER.is_python2(path, folder):
        os.environ[_SCRIPT] = os.path.abspath(path)
        _run_python2(path, _new_main(__spec__=ModuleSpec(child.__name__, None)))
    else:
        runpy.run_path(path, run_name="__main__")


def rerun_script(scope: Scope) -> None:
    """Run the parent's Python 2 script in a process that `multiprocessing` has spawned."""
    _run_python2(os.environ[_SCRIPT], scope)


def _new_main(**names: object) -> Scope:
    sys.modules["__main__"] = module = ModuleType("__main__")
    vars(module).update(names)
    return vars(module)


def _begin_python2() -> None:
    install_as_caffe(python2=True)
    if np.lib.NumpyVersion(np.__version__) >= "2.0.0":
        np.set_printoptions(legacy="1.25")  # [0.5], not [np.float32(0.5)]


def _run_python2(path: str, scope: Scope) -> None:
    _begin_python2()
    scope.update(__file__=path, __package__=None)
    execute(read_source(path), path, scope)


def _run_notebook(path: str) -> None:
    """Run the cells in order, from the notebook's folder and with no windows, as Jupyter does."""
    notebook = read_notebook(path)
    found = {language(source, name) for name, source in notebook.cells.items()}
    is_implied = (FINDER.everywhere or notebook.is_python2) and Language.THREE not in found
    if is_python2 := is_implied or Language.TWO in found:
        _begin_python2()
    os.chdir(Path(path).absolute().parent)
    os.environ.setdefault("MPLBACKEND", "agg")
    scope = _new_main(display=print)
    for name, source in notebook.cells.items():
        linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
        if is_python2:
            execute(source, name, scope)
        else:
            exec(compile(source, name, "exec"), scope)
