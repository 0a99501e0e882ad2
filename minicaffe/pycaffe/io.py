"""`caffe.io`: images, preprocessing, and arrays to and from Caffe's messages."""

from collections.abc import Iterable, Sequence
from io import BytesIO
from typing import IO

import numpy as np

from minicaffe.data.decoders import FORMATS
from minicaffe.data.resize import resize_image
from minicaffe.errors import FileError, FormatError, format_shape
from minicaffe.files import PathLike
from minicaffe.pycaffe.proto import caffe_pb2
from minicaffe.pycaffe.transformer import Transformer
from minicaffe.schema import array_to_blob, blob_to_array, pb

__all__ = [
    "Transformer",
    "array_to_blobproto",
    "array_to_datum",
    "arraylist_to_blobprotovector_str",
    "blobproto_to_array",
    "blobprotovector_str_to_arraylist",
    "caffe_pb2",
    "datum_to_array",
    "load_image",
    "oversample",
    "resize_image",
]

_LUMINANCE = np.array([0.2125, 0.7154, 0.0721], np.float32)  # scikit-image's, not OpenCV's


class ImageError(FileError, OSError):
    """An image cannot be read. Scripts that skip bad images catch IOError."""


def load_image(filename: PathLike | IO[bytes], color: bool = True) -> np.ndarray:
    """Read a path, URL or open file as float32 in [0, 1]: (H, W, 3) RGB, or else (H, W, 1).

    As in pycaffe, and unlike in the data layers, a photograph's EXIF rotation is ignored.
    """
    from PIL import Image

    try:
        with Image.open(_fetched(filename), formats=FORMATS) as image:
            if image.mode == "F":
                pixels = np.array(image, np.float32)
            elif image.mode.startswith("I"):
                pixels = np.asarray(image, np.float32) / np.float32(65535)
            else:
                grey = image.mode in ("1", "L", "LA")
                mode = "L" if grey else "RGBA" if "transparency" in image.info else "RGB"
                pixels = np.asarray(image.convert(mode), np.float32) / np.float32(255)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ImageError(f'Cannot read the image "{filename}": {reason}.') from error
    if pixels.ndim == 2:
        return pixels[..., None].repeat(3 if color else 1, axis=2)
    return pixels[..., :3] if color else (pixels[..., :3] @ _LUMINANCE)[..., None]


def _fetched(source: PathLike | IO[bytes]) -> PathLike | IO[bytes]:
    if not (isinstance(source, str) and source.startswith(("http://", "https://"))):
        return source
    from urllib.request import urlopen

    with urlopen(source, timeout=60) as response:
        return BytesIO(response.read())


def oversample(images: Iterable[np.ndarray], crop_dims: Sequence[int] | np.ndarray) -> np.ndarray:
    """Ten crops of each (H, W, K) image: the corners and the centre, then those five mirrored."""
    crops = []
    for image in images:
        down, across = room_around(image, crop_dims)
        corners = [(0, 0), (0, across), (down, 0), (down, across), (down // 2, across // 2)]
        five = [image[y:, x:][: int(crop_dims[0]), : int(crop_dims[1])] for y, x in corners]
        crops += five + [crop[:, ::-1] for crop in five]
    return np.array(crops, np.float32)


def room_around(image: np.ndarray, crop_dims: Sequence[int] | np.ndarray) -> tuple[int, int]:
    """The rows and columns of an image that a crop leaves out."""
    down, across = image.shape[0] - int(crop_dims[0]), image.shape[1] - int(crop_dims[1])
    if min(down, across) < 0:
        raise ValueError(
            f"cannot cut a {format_shape(crop_dims)} crop from a "
            f"{format_shape(image.shape[:2])} image; resize the image first"
        )
    return down, across


def blobproto_to_array(blob: pb.BlobProto, return_diff: bool = False) -> np.ndarray:
    """A BlobProto's data, or its diff, in its stored shape. It is float64, as in pycaffe."""
    if return_diff:
        original, blob = blob, type(blob)()
        blob.CopyFrom(original)
        blob.data[:], blob.double_data[:] = original.diff, original.double_diff
    try:
        return blob_to_array(blob).astype(float)
    except FormatError as error:
        raise ValueError(str(error)) from None


def array_to_blobproto(arr: np.ndarray, diff: np.ndarray | None = None) -> pb.BlobProto:
    """A BlobProto with an array's shape and values."""
    return array_to_blob(arr, diff)


def arraylist_to_blobprotovector_str(arraylist: Iterable[np.ndarray]) -> bytes:
    """Serialize arrays as a BlobProtoVector."""
    return pb.BlobProtoVector(blobs=map(array_to_blob, arraylist)).SerializeToString()


def blobprotovector_str_to_arraylist(str: bytes) -> list[np.ndarray]:
    """The arrays of a serialized BlobProtoVector."""
    return [blobproto_to_array(blob) for blob in pb.BlobProtoVector.FromString(str).blobs]


def array_to_datum(arr: np.ndarray, label: int | None = None) -> pb.Datum:
    """A Datum of a (C, H, W) array. uint8 is stored as bytes, and any other type as floats."""
    if arr.ndim != 3:
        raise ValueError(f"a Datum holds a (C, H, W) array, not one of shape {arr.shape}")
    datum = pb.Datum(channels=arr.shape[0], height=arr.shape[1], width=arr.shape[2])
    if arr.dtype == np.uint8:
        datum.data = arr.tobytes()
    else:
        datum.float_data.extend(arr.astype(float).ravel().tolist())
    if label is not None:
        if int(label) != float(label):
            raise ValueError(f"a Datum's label is a whole number, not {label!r}")
        datum.label = int(label)
    return datum


def datum_to_array(datum: pb.Datum) -> np.ndarray:
    """The (C, H, W) array of a Datum, without its label."""
    if datum.encoded:
        raise ValueError("this Datum holds an image file; use load_image(io.BytesIO(datum.data))")
    data = datum.data
    values = np.frombuffer(data, np.uint8).copy() if data else np.array(datum.float_data, float)
    return values.reshape(datum.channels, datum.height, datum.width)
