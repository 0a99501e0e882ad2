"""Labels and row numbers come as floats. Count the bad ones in a pass; find them on the host."""

from math import nan, prod

import numpy as np

from minicaffe.blob import Blob
from minicaffe.ops.formula import Term, floor, where


def bad_index(index: Term, size: Term) -> Term:
    """A formula: 0 for a whole number from 0 to size − 1, else 1."""
    return where((index >= 0) & (index < size) & (index == floor(index)), 0, 1)


def first_marked(blob: Blob, marks: np.ndarray) -> str | None:
    """Say what the first marked value of a blob is and where it lies, if there is one."""
    if not marks.any():
        return None
    position = int(marks.argmax())
    row = position // prod(blob.shape[1:])
    value = f"{float(str(blob.read().flat[position])):.8g}"  # the shortest digits of a float32
    return f'{value} at position {position} (row {row}) of "{blob.name}"'


def first_bad_index(blob: Blob, size: int, ignore: float = nan) -> str | None:
    values = blob.read()
    good = (values >= 0) & (values < size) & (values == np.floor(values))
    return first_marked(blob, ~good & (values != ignore))
