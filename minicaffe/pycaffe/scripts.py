"""Running an old pycaffe script in this process."""

import os
import runpy
import sys
from collections.abc import Sequence

import numpy as np

from minicaffe import files
from minicaffe.pycaffe.alias import install_as_caffe


def run_script(path: str, arguments: Sequence[str] = ()) -> None:
    """Run it as `python` would, but with `import caffe` giving minicaffe."""
    with files.reading(path, "script"):
        os.stat(path)
    sys.argv = [path, *arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    install_as_caffe()
    _restore_numpy_names()
    runpy.run_path(path, run_name="__main__")


def _restore_numpy_names() -> None:
    """Bring back `np.float` and its kin, which NumPy 1.24 removed and most Caffe scripts use."""
    for kind in (bool, complex, float, int, object, str):
        vars(np).setdefault(kind.__name__, kind)
    for name, value in {"Inf": np.inf, "NaN": np.nan, "float_": np.float64}.items():
        vars(np).setdefault(name, value)
