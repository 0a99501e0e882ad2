"""Run a pycaffe script or notebook, with `import caffe` giving minicaffe.

Whatever follows the script's name is passed to it. Python 2 is translated in memory.

Example:
    minicaffe run classify.py --mean mean.npy cat.jpg
"""

import argparse
import sys
import traceback
from pathlib import Path

from minicaffe.errors import MinicaffeError

_PACKAGE = Path(__file__).parents[2]
_PLUMBING = ("runpy.py", "<frozen runpy>", "contextlib.py")
_OUR_PLUMBING = (
    "<frozen importlib",
    *(str(_PACKAGE / "pycaffe" / name) for name in ("python2", "scripts.py", "old_names.py")),
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("script", metavar="SCRIPT", help="a Python file or a notebook")
    parser.add_argument("arguments", nargs="*", metavar="ARG", help="the script's arguments")


def run(args: argparse.Namespace) -> int:
    from minicaffe.pycaffe.python2.advice import advice
    from minicaffe.pycaffe.scripts import run_script

    try:
        run_script(args.script, args.arguments, args.python2)
    except Exception as error:
        report = _scripts_part(error)
        if args.debug or isinstance(error, BrokenPipeError) or report is None:
            raise
        print(report, end="", file=sys.stderr)
        if hint := advice(error):
            print(hint, file=sys.stderr)
        return 1
    return 0


def _scripts_part(error: Exception) -> str | None:
    """A traceback of the script's frames, with ours only if the error is not one of ours.

    It is None for an error of ours that came before the script began.
    """
    report = traceback.TracebackException.from_exception(error)
    ours = isinstance(error, MinicaffeError)
    report.stack[:] = [
        frame
        for frame in report.stack[2:]  # after `run` and `run_script`
        if Path(frame.filename).name not in _PLUMBING
        and not frame.filename.startswith(_OUR_PLUMBING)
        and not (ours and _PACKAGE in Path(frame.filename).parents)
    ]
    return None if ours and not report.stack else "".join(report.format(chain=not ours))
