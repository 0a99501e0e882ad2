"""Naming and writing the pictures of predictions: boxes, masks and images."""

import colorsys
import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from minicaffe import files
from minicaffe.data.images import encode_image, read_image
from minicaffe.errors import FileError
from minicaffe.inference.kinds import Kind
from minicaffe.inference.results import Prediction, Result
from minicaffe.outputs import Format, check_name, check_not_input

_PICTURE = Format("a picture", (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp"))
_MASK = Format("a mask, which is a palette PNG", (".png",), strict=True)
_LONGEST_NAME = 40


def output_paths(
    output: files.PathLike,
    images: Sequence[str],
    kind: Kind,
    others: Sequence[files.PathLike],
    overwrite: bool,
) -> list[Path]:
    """A file for each image, checked before any is written. `others` are the job's other inputs."""
    path = Path(output)
    is_folder = path.is_dir() or os.fspath(output).endswith(("/", os.sep))
    if is_folder or path.suffix.lower() not in _PICTURE.endings:
        if not is_folder:
            check_name(path, _PICTURE)
        paths = [path / name for name in _names(images, kind)]
    elif len(images) > 1:
        raise FileError(
            f'"{path}" names one picture, and there are {len(images)}; '
            f"name a folder, such as -o {path.stem}/"
        )
    else:
        check_name(path, _MASK if kind == "mask" else _PICTURE)
        paths = [path]
    if taken := [path for path in paths if path.exists()]:
        inputs = {_identity(name): name for name in (*images, *others) if os.path.exists(name)}
        for path in taken:
            check_not_input(path, [inputs.get(_identity(path))])
            if path.is_dir():
                raise FileError(f'"{path}" is a folder; move it, or choose another output.')
        if not overwrite:
            raise FileError(
                f'"{taken[0]}" already exists. Add --overwrite, or choose another name.'
            )
    files.ensure_writable(paths[0].parent)
    return paths


def _identity(path: files.PathLike) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino


def _names(images: Sequence[str], kind: Kind) -> list[str]:
    """Each image's stem. A repeated one, in any letter case, is numbered from 2."""
    paths = list(map(Path, images))
    stems = {path.stem.casefold() for path in paths}
    names, last = [], dict[str, int]()
    for path in paths:
        key = path.stem.casefold()
        number = last.get(key, 0) + 1
        while number > 1 and f"{key}-{number}" in stems:
            number += 1
        last[key] = number
        photograph = kind == "boxes" and path.suffix.lower() in (".jpg", ".jpeg")
        names.append(path.stem + f"-{number}" * (number > 1) + (".jpg" if photograph else ".png"))
    return names


def write(prediction: Prediction, pixels: np.ndarray | None, source: str, path: Path) -> None:
    """Write a mask's or an image's pixels, or without any, the boxes on the image `source`."""
    if pixels is None:
        _write_image(_with_boxes(source, prediction.results), path)
    elif prediction.kind == "mask":
        _write_mask(pixels, path)
    else:
        _write_image(pixels, path)


def _write_image(pixels: np.ndarray, path: Path) -> None:
    """Write (H, W, C) in BGR order, in the format that the name says."""
    with files.atomic_path(path) as temporary:
        temporary.write_bytes(encode_image(pixels, path.suffix))


def _write_mask(mask: np.ndarray, path: Path) -> None:
    """Write classes (H, W) as a PNG's palette indices, in PASCAL VOC's colours."""
    from PIL import Image

    if mask.max() > 255:
        raise FileError(
            f'Cannot write "{path}": a palette holds 256 classes, and the mask has class '
            f"{mask.max()}. Save the scores with minicaffe extract."
        )
    # An index's bits are dealt to red, green and blue in turn, from each one's highest bit down.
    shifted = np.arange(256)[:, None] >> np.arange(3)
    palette = np.sum([(shifted >> 3 * bit & 1) << 7 - bit for bit in range(3)], axis=0)
    image = Image.fromarray(mask.astype(np.uint8))
    image.putpalette(palette.astype(np.uint8).tobytes())
    with files.atomic_path(path) as temporary:
        image.save(temporary, "PNG")


def _with_boxes(source: str, results: list[Result]) -> np.ndarray:
    """An image with each box, under its class's name and its score."""
    from PIL import Image, ImageDraw, ImageFont

    image = Image.fromarray(read_image(source)[..., ::-1])
    pen, line = ImageDraw.Draw(image), max(2, max(image.size) // 300)
    font = ImageFont.load_default(6 * line)
    captions = []
    for result in reversed(results):  # The best is drawn last, on top.
        corners = np.clip(np.reshape(result.box or (), (2, 2)), 0, np.subtract(image.size, 1))
        (left, top), (right, bottom) = np.sort(corners, axis=0).round().tolist()
        hue = colorsys.hsv_to_rgb(result.index * 0.381966 % 1, 0.7, 1)  # the golden angle
        colour = tuple(round(255 * part) for part in hue)
        pen.rectangle((left, top, right, bottom), outline=colour, width=line)
        captions.append((_caption(result), left, top, colour))
    for text, left, top, colour in captions:
        width, height = font.getlength(text) + 2 * line, 7 * line
        x, y = max(0, min(left, image.width - width)), max(0, top - height)
        pen.rectangle((x, y, x + width, y + height), fill=colour)
        pen.text((x + line, y), text, "black", font)
    return np.asarray(image)[..., ::-1]


def _caption(result: Result) -> str:
    """Pillow's own font has only ASCII. Accents are dropped, and other names become the index."""
    letters = unicodedata.normalize("NFKD", " ".join(result.label.split()))
    name = "".join(letter for letter in letters if not unicodedata.combining(letter))
    if not (name.isascii() and name.isprintable()):
        name = str(result.index)
    return f"{name[:_LONGEST_NAME]} {result.score:.2f}"
