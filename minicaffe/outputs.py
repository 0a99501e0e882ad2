"""Checks on the name of a file that is about to be written, to be made before the work."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from minicaffe.errors import FileError
from minicaffe.files import PathLike


class Format(NamedTuple):
    title: str
    endings: tuple[str, ...]
    """The usual one comes first."""
    strict: bool = False
    """It takes no other ending. Caffe's own formats go by many, so they refuse only `_TAKEN`."""


HDF5 = Format("HDF5", (".h5", ".hdf5", ".hdf", ".he5"), strict=True)
ONNX = Format("ONNX", (".onnx",), strict=True)
SCRIPT = Format("a Python script", (".py",), strict=True)
WEIGHTS = Format("a binary caffemodel", (".caffemodel", ".binaryproto", ".pb"))
HDF5_WEIGHTS = Format("a caffemodel in HDF5", (*HDF5.endings, ".caffemodel"))
HDF5_BLOBS = Format("HDF5", HDF5.endings)
PROTOTXT = Format("a prototxt", (".prototxt", ".pbtxt", ".pt", ".txt"))
BLOB = Format("a binary BlobProto", (".binaryproto", ".pb"))
IMAGE_LIST = Format("an image list", (".txt", ".lst"))
_DATA_SETS = {
    "lmdb": Format("an LMDB", (".lmdb", ".mdb")),
    "leveldb": Format("a LevelDB", (".leveldb", ".ldb")),
    "hdf5": HDF5_BLOBS,
}

_TAKEN = """
    caffemodel solverstate prototxt pbtxt binaryproto pb onnx ort pt pth ckpt safetensors gguf
    tflite keras mlmodel mlpackage engine param pkl pickle joblib
    h5 hdf5 hdf he5 npy npz mat nc zarr parquet arrow feather tfrecord rec svm libsvm arff
    lmdb mdb leveldb ldb sqlite sqlite3 csv tsv json jsonl xml yaml yml toml txt lst md html xls
    xlsx py ipynb sh png jpg jpeg bmp gif tif tiff webp ppm pgm svg pdf eps dot gv mp4 avi wav
    zip tar tgz gz bz2 xz zst 7z
"""


def check_name(path: PathLike, kind: Format) -> None:
    """Refuse a name that promises another format. One without an ending promises nothing."""
    ending = Path(path).suffix.lower()
    if ending and ending not in kind.endings and (kind.strict or ending[1:] in _TAKEN.split()):
        raise FileError(
            f'Cannot write "{path}": it would be {kind.title}, not a {ending} file. '
            f"End the name in {kind.endings[0]}."
        )


def check_data_set(path: PathLike, backend: str) -> None:
    """As `check_name`. Databases are also told by names such as train_lmdb."""
    kind, name = _DATA_SETS[backend], Path(path).name.lower()
    for other, its in _DATA_SETS.items():
        if other != backend and name.endswith((*its.endings, f"_{other}", f"-{other}")):
            raise FileError(
                f'Cannot write "{path}": it would be {kind.title}, and its name says {its.title}. '
                f"Give -backend {other}, or choose another name."
            )
    check_name(path, kind)


def check_not_input(path: PathLike, inputs: Iterable[PathLike | None]) -> None:
    """Refuse to replace a file that the same job reads, under whatever name."""
    for given in inputs if os.path.exists(path) else ():
        if given and os.path.exists(given) and os.path.samefile(path, given):
            raise FileError(f'"{path}" is the input "{given}"; choose another name for the output.')
