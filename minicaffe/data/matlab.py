"""The variables of a .mat file, with their axes as MATLAB shows them."""

import zlib
from typing import TYPE_CHECKING

import numpy as np

from minicaffe import files
from minicaffe.errors import FormatError, import_extra
from minicaffe.schema.kinds import is_hdf5

if TYPE_CHECKING:
    import h5py


def read_variables(path: files.PathLike) -> dict[str, np.ndarray]:
    """Full and sparse arrays of numbers, and text as arrays of strings. The rest is left out."""
    with files.reading(path, "data file"), open(path, "rb"):
        version_7_3 = is_hdf5(path)
    try:
        return _from_hdf5(path) if version_7_3 else _from_version_5(path)
    except (OSError, ValueError, TypeError, KeyError, IndexError, zlib.error) as error:
        raise FormatError(f'Cannot read the MATLAB file "{path}": {error}.') from error


def _from_version_5(path: files.PathLike) -> dict[str, np.ndarray]:
    reader = import_extra("scipy.io.matlab", "tables", "Reading a .mat file")
    try:
        variables = reader.loadmat(path, appendmat=False)
    except reader.MatReadError as error:
        raise ValueError(error) from error
    found = {}
    for name, value in variables.items():
        array = value.toarray() if hasattr(value, "toarray") else np.asarray(value)
        if array.dtype == object and all(np.size(cell) == 1 for cell in array.flat):
            array = np.array([np.ravel(cell)[0] for cell in array.flat])
        if array.dtype.kind in "biufU" and not name.startswith("__"):
            found[name] = array
    return found


def _from_hdf5(path: files.PathLike) -> dict[str, np.ndarray]:
    import h5py

    with h5py.File(path, "r") as file:
        items = {name: item for name, item in file.items() if not name.startswith("#")}
        arrays = {name: _variable(item) for name, item in items.items()}
    return {name: array for name, array in arrays.items() if array.dtype.kind in "biufU"}


def _variable(item: "h5py.Dataset | h5py.Group") -> np.ndarray:
    """MATLAB stores columns first, so HDF5 sees its axes reversed."""
    if "MATLAB_sparse" in item.attrs:
        starts = item["jc"][()].astype(int)
        dense = np.zeros((int(item.attrs["MATLAB_sparse"]), len(starts) - 1), np.float32)
        columns = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        dense[item["ir"][()], columns] = item["data"][()]
        return dense
    kind = item.attrs.get("MATLAB_class", b"double")
    if not hasattr(item, "dtype") or "MATLAB_object_decode" in item.attrs:
        return np.array(None)
    values = np.asarray(item[()]).T
    if kind in (b"char", "char"):
        return np.array(["".join(map(chr, row)) for row in np.atleast_2d(values)])
    if kind in (b"cell", "cell"):
        return np.array([_variable(item.file[cell]).flat[0] for cell in values.flat])
    return values


def by_sample(
    arrays: dict[str, np.ndarray], width: int, counts: list[int]
) -> dict[str, np.ndarray]:
    """Put the samples on the first axis. They are on the first or, as Caffe's MATLAB interface
    has them, on the last: whichever gives every array as many, and of `width` values if alone.
    `counts` are those of arrays from other files."""
    lengths = [{array.shape[0], array.shape[-1]} for array in arrays.values() if array.ndim]
    lengths += [{count} for count in counts]
    shared = set.intersection(*lengths) if lengths else set()
    first = next(iter(arrays.values()))
    if len(shared) > 1 and first.ndim == 2 and first.shape[0] == width != first.shape[1]:
        shared = {first.shape[1]}
    count = len(first) if first.ndim and len(first) in shared else max(shared, default=0)
    turned = {k: a.T if a.shape[:1] != (count,) and count else a for k, a in arrays.items()}
    return {k: a[:, 0] if a.shape[1:] == (1,) else a for k, a in turned.items()}
