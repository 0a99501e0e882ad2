"""Telling installed packages from a program's own modules."""

import os
import site
import sys
import sysconfig
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

import minicaffe

# Found before the hook is installed, because sysconfig imports a module to answer.
_FOLDERS = map(sysconfig.get_path, ("stdlib", "platstdlib", "purelib", "platlib"))
_LIBRARIES = [Path(folder).resolve() for folder in (*_FOLDERS, *minicaffe.__path__)]


def is_installed(path: Path, root: Path) -> bool:
    """Whether Python or pip put a file there. `root` is the entry of `sys.path` that holds it."""
    return (
        not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
        or any(map(path.is_relative_to, _LIBRARIES))
        or (root in _editable_roots() and root not in _chosen_roots())
        or path in _recorded(root)
    )


@cache
def _editable_roots() -> set[Path]:
    """The folders that `pip install -e` has added to `sys.path`."""
    sites = map(Path, [*site.getsitepackages(), site.getusersitepackages()])
    return {
        (file.parent / line).resolve()
        for folder in sites
        for file in folder.glob("*.pth")
        for line in file.read_text(errors="replace").splitlines()
        if line and not line.startswith(("#", "import"))
    }


def _chosen_roots() -> set[Path]:
    """The script's folder and those of PYTHONPATH."""
    folders = [sys.path[0], *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    return {Path(folder).resolve() for folder in folders}


@cache
def _recorded(root: Path) -> set[Path]:
    """The files that `pip install --target` has put in a folder."""
    wheels = [found for found in distributions(path=[str(root)]) if found.read_text("RECORD")]
    return {root / file for wheel in wheels for file in wheel.files or ()}
