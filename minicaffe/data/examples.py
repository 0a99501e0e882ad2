"""The example nets, solvers and synthetic sample that come with the package."""

import filecmp
import os
import shutil
from pathlib import Path

from minicaffe import files
from minicaffe.errors import FileError


def bundled_models() -> Path:
    """The examples' folder: inside an installed package, or beside the package in a checkout."""
    package = Path(__file__).parents[1]
    return package / "models" if (package / "models").is_dir() else package.parent / "models"


def find_model(name: files.PathLike) -> Path:
    """A path, or the bundled copy if it names an example under models/ that is not here."""
    path = Path(name)
    bundled = bundled_models() / path.name
    missing = path.parent == Path("models") and not os.path.lexists(path)
    return bundled if missing and os.path.isfile(bundled) else path


def is_example(path: Path) -> bool:
    """Whether a file is an unedited example. If it is missing, its name decides: a copy of an
    example net still names the sample that it left behind."""
    bundled = bundled_models() / path.name
    if not os.path.isfile(bundled):
        return False
    return not os.path.exists(path) or filecmp.cmp(path, bundled, shallow=False)


def write_examples(folder: Path) -> None:
    """Copy the examples into a folder, unless that would replace a file that was edited."""
    copies = {folder / p.name: p for p in sorted(bundled_models().iterdir()) if p.is_file()}
    for copy in copies:
        if not is_example(copy):
            raise FileError(
                f'"{copy}" exists and differs from the example, so nothing was written. '
                "Move it, or choose another folder."
            )
    files.ensure_writable(folder)
    for copy, original in copies.items():
        if not copy.exists():
            with files.atomic_path(copy) as temporary:
                shutil.copyfile(original, temporary)
