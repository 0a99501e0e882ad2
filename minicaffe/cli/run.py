"""Run a pycaffe script, with `import caffe` giving minicaffe.

Whatever follows the script's name is passed to it.

Example:
    minicaffe run classify.py --mean mean.npy cat.jpg
"""

import argparse
import os
import sys
from pathlib import Path

from minicaffe.errors import MinicaffeError

_PACKAGE = Path(__file__).parents[1]
_PLUMBING = ("runpy.py", "<frozen runpy>", "contextlib.py")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("script", metavar="SCRIPT", help="a Python 3 file")
    parser.add_argument("arguments", nargs="*", metavar="ARG", help="the script's arguments")


def run(args: argparse.Namespace) -> int:
    import runpy

    from minicaffe import files
    from minicaffe.pycaffe.alias import install_as_caffe

    with files.reading(args.script, "script"):
        os.stat(args.script)
    sys.argv = [args.script, *args.arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(args.script)))
    install_as_caffe()
    _restore_numpy_names()
    try:
        runpy.run_path(args.script, run_name="__main__")
    except BrokenPipeError:
        raise
    except Exception as error:
        if args.debug:
            raise
        _report(error)
        return 1
    return 0


def _restore_numpy_names() -> None:
    """Bring back `np.float` and its kin, which NumPy 1.24 removed and most Caffe scripts use."""
    import numpy as np

    for kind in (bool, complex, float, int, object, str):
        vars(np).setdefault(kind.__name__, kind)
    for name, value in {"Inf": np.inf, "NaN": np.nan, "float_": np.float64}.items():
        vars(np).setdefault(name, value)


def _report(error: Exception) -> None:
    """Show the script's part of a traceback, and ours only if the error is not one of ours."""
    import traceback

    report = traceback.TracebackException.from_exception(error)
    ours = isinstance(error, MinicaffeError)
    report.stack[:] = [
        frame
        for frame in report.stack[1:]
        if Path(frame.filename).name not in _PLUMBING
        and not (ours and _PACKAGE in Path(frame.filename).parents)
    ]
    print("".join(report.format(chain=not ours)), end="", file=sys.stderr)
