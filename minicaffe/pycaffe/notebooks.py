"""Reading a Jupyter notebook as plain Python, cell by cell."""

import json
import re
import subprocess
import sys
from contextlib import suppress
from string import Template
from typing import NamedTuple

from minicaffe import files
from minicaffe.errors import FormatError
from minicaffe.pycaffe.python2.translation import compile_python2, python3_tree

_SPECIAL = re.compile(r"^([ \t]*)(?:!(?!=)(.*)|%%?([a-z]\w*) *(.*))$", re.MULTILINE)
_FOR_DISPLAY = ("matplotlib", "config", "load_ext", "reload_ext", "autoreload", "capture")
_SHELL = "__import__('minicaffe.pycaffe.notebooks', fromlist=['shell']).shell"


class Notebook(NamedTuple):
    cells: dict[str, str]
    """The code of each cell, under the name that tracebacks show."""
    is_python2: bool
    """Whether its kernel was."""


def read_notebook(path: str) -> Notebook:
    text = files.read_text(path, "notebook")
    try:
        book = json.loads(text)
        cells = book["cells"] if "cells" in book else book["worksheets"][0]["cells"]
        code = ["".join(x.get("source", x.get("input"))) for x in cells if x["cell_type"] == "code"]
        about = book.get("metadata", {}).get("language_info", {})
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise FormatError(f'Expected "{path}" to be a Jupyter notebook: {error}.') from None
    if about.get("name", "python") != "python":
        raise FormatError(f'Expected the notebook "{path}" to be Python, found {about["name"]}.')
    named = {f"{path}, cell {number}": source for number, source in enumerate(code, 1)}
    plain = {name: _plain(source, name) for name, source in named.items()}
    return Notebook(plain, str(about.get("version")).startswith("2."))


def _plain(source: str, name: str) -> str:
    """Replace IPython's own lines, unless the cell is Python as it stands."""
    if python3_tree(source) or not _SPECIAL.search(source):
        return source
    with suppress(SyntaxError):
        compile_python2(source, name)
        return source
    return _SPECIAL.sub(lambda found: found[1] + _statement(name, *found.groups()[1:]), source)


def _statement(name: str, command: str | None, magic: str, rest: str) -> str:
    if command is not None:
        return f"{_SHELL}({command!r}, globals())"
    if magic in _FOR_DISPLAY:
        return "pass"
    if magic in ("time", "timeit"):
        return re.sub(r"^(-[nr] ?\d+ *)*", "", rest) or "pass"
    if magic == "pylab":
        return "from pylab import *"
    if magic == "cd":
        return f"__import__('os').chdir({rest.strip()!r})"
    raise FormatError(
        f"{name}: %{magic} needs IPython. Remove the line, or run the notebook in Jupyter with "
        "minicaffe.install_as_caffe() in its first cell."
    )


def shell(command: str, scope: dict[str, object]) -> None:
    """Run a `!` line, in which $name and {name} stand for the notebook's variables."""
    with suppress(LookupError, ValueError, AttributeError):
        command = command.format_map(scope)
    sys.stdout.flush()
    subprocess.run(Template(command).safe_substitute(scope), shell=True, check=False)
