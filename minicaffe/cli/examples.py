"""Write the example nets, their solvers and their synthetic sample into a folder.

Example:
    minicaffe examples tutorial && minicaffe train tutorial/models/fc8voc.prototxt
"""

import argparse
import shutil
from pathlib import Path

from minicaffe import files
from minicaffe.cli.common import bundled_models, say
from minicaffe.errors import FileError


def configure(parser: argparse.ArgumentParser) -> None:
    text = "where to make models/; default: the working directory"
    parser.add_argument("folder", nargs="?", default=".", metavar="DIR", help=text)


def run(args: argparse.Namespace) -> None:
    folder = Path(args.folder, "models")
    copies = {folder / p.name: p for p in sorted(bundled_models().iterdir()) if p.is_file()}
    for copy, original in copies.items():
        if copy.exists() and copy.read_bytes() != original.read_bytes():
            raise FileError(
                f'"{copy}" exists and differs from the example, so nothing was written. '
                "Move it, or choose another folder."
            )
    files.ensure_writable(folder)
    for copy, original in copies.items():
        if not copy.exists():
            with files.atomic_path(copy) as temporary:
                shutil.copyfile(original, temporary)
    say(f"The examples are in {folder}. Next: minicaffe train {folder / 'fc8voc.prototxt'}")
