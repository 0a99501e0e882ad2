"""The sizes of a test's images, and unit boxes in their pixels."""

from pathlib import Path

import numpy as np

from minicaffe import files
from minicaffe.errors import FormatError
from minicaffe.layers.base import require
from minicaffe.schema import pb

Resize = pb.ResizeParameter


def read_sizes(path: Path) -> list[tuple[int, int]]:
    """The height and width on each line of a name_size_file."""
    sizes = []
    for number, line in enumerate(files.read_text(path, "name_size_file").splitlines(), 1):
        if words := line.split():
            sides = [int(word) for word in words[1:][-2:] if word.isdecimal() and len(word) < 10]
            if len(sides) != 2 or not all(sides):
                raise FormatError(
                    f'"{path}", line {number}: expected a name, a height and a width, such as '
                    f'"000001 500 353", and found {line[:80]!r}'
                )
            sizes.append((sides[0], sides[1]))
    if not sizes:
        raise FormatError(f'"{path}" is empty; list each image in it, or remove name_size_file')
    return sizes


def check_resize(resize: Resize) -> None:
    for name in ("multiscale", "max_angle", "center_object"):
        require(not getattr(resize, name), f"resize_param's {name} cannot be undone; remove it")
    require(
        resize.resize_mode != Resize.FIT_LARGE_SIZE_AND_PAD or (resize.height and resize.width),
        "FIT_LARGE_SIZE_AND_PAD needs the height and width of the data layer's resize_param",
    )


def in_pixels(boxes: np.ndarray, height: int, width: int, resize: Resize) -> np.ndarray:
    """Rows (x1, y1, x2, y2) of the resized picture, as places within the original image."""
    scale = size = np.array([width, height] * 2, boxes.dtype)
    if resize.resize_mode == Resize.FIT_LARGE_SIZE_AND_PAD:
        filled = size / np.array([resize.width, resize.height] * 2, boxes.dtype)
        filled /= filled.max()
        boxes = (boxes - (1 - filled) / 2) / filled
    elif resize.resize_mode == Resize.FIT_SMALL_SIZE and resize.height_scale and resize.width_scale:
        scale = np.array([resize.width_scale, resize.height_scale] * 2, boxes.dtype)
    return np.clip(boxes * scale, 0, size)
