"""The files that say where objects are: PASCAL's XML, JSON and text, and SSD's label maps."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from minicaffe import files
from minicaffe.data import voc
from minicaffe.data.lists import is_number
from minicaffe.data.numbering import composed
from minicaffe.errors import FormatError
from minicaffe.files import PathLike
from minicaffe.schema import pb, to_text
from minicaffe.schema.text import Parser

_BACKGROUND = "none_of_the_above"
_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


class Box(NamedTuple):
    """A class's name or number, and (x1, y1, x2, y2) in pixels."""

    name: str | int
    corners: tuple[float, ...]
    difficult: bool = False


@dataclass
class Annotation:
    """`size` is the (height, width) that the corners refer to. With a 0 it is the picture's."""

    boxes: list[Box]
    size: tuple[float, float] = (0, 0)


def read_annotation(path: PathLike, kind: str) -> Annotation:
    """`kind` is "xml", "json" or "txt"."""
    with files.reading(path, "annotation"):
        data = Path(path).read_bytes()
    try:
        return READERS[kind](data)
    except (ValueError, LookupError, OverflowError, RecursionError, SyntaxError) as error:
        ending = Path(path).suffix.lower()[1:]
        advice = f" Add --label_type={ending}." if ending in READERS and ending != kind else ""
        raise FormatError(f'Cannot read "{path}" as {kind}: {error}.{advice}') from error


def _number(value: object, what: str) -> float:
    text = str(value).strip()
    if not (is_number(text) and abs(float(text)) < 2**31):
        found = "nothing" if value is None else repr(text[:40])
        raise ValueError(f"expected a number such as 14 or 14.5 for {what}, found {found}")
    return float(text)


def _side(value: object, what: str) -> float:
    side = 0 if value is None or not str(value).strip() else _number(value, what)
    if side and side < 1:
        raise ValueError(f"expected pixels for {what}, found {side:g}")
    return side


def _flag(value: object, what: str) -> bool:
    if (flag := _FLAGS.get(str(value).strip().lower())) is None:
        raise ValueError(f"expected 0 or 1 for {what}, found {str(value)[:40]!r}")
    return flag


def _name(value: object, what: str) -> str:
    name = "" if value is None else " ".join(str(value).split())
    if not name.encode():  # which also refuses lone surrogates
        raise ValueError(f"{what} is missing")
    return composed(name)


def _xml(data: bytes) -> Annotation:
    """Each <object> has a <name>, a <bndbox> and perhaps <difficult>, in any order."""
    root = ElementTree.fromstring(data)
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    objects = root.findall("object")
    if root.tag != "annotation" or len(objects) != len(root.findall(".//object")):
        raise ValueError("expected one <annotation>, with each <object> directly inside it")
    boxes = []
    for index, each in enumerate(objects, 1):
        whose = f"object {index}'s"
        name = _name(each.findtext("name"), f"{whose} <name>")
        difficult = _flag(each.findtext("difficult", ""), f"{whose} <difficult>")
        if each.find("bndbox") is None:
            raise ValueError(f"{whose} <bndbox> is missing")
        for box in each.findall("bndbox"):
            tags = ("xmin", "ymin", "xmax", "ymax")
            corners = tuple(_number(box.findtext(tag), f"{whose} <{tag}>") for tag in tags)
            boxes.append(Box(name, corners, difficult))
    height, width = (_side(root.findtext(f"size/{tag}"), f"<{tag}>") for tag in ("height", "width"))
    return Annotation(boxes, (height, width))


def _json(data: bytes) -> Annotation:
    """One picture's part of COCO: each "bbox" is x, y, width and height."""
    root = json.loads(data)
    root = root if isinstance(root, dict) else {}
    entries, image = root.get("annotation"), root.get("image", {})
    if entries is None and "image" in root and "annotations" not in root:
        entries = []
    if not (isinstance(entries, list) and isinstance(image, dict)):
        raise ValueError('expected one picture\'s "image" and its list "annotation"')
    boxes = []
    for index, each in enumerate(entries, 1):
        whose = f"annotation {index}'s"
        sides = each.get("bbox") if isinstance(each, dict) else None
        if not isinstance(sides, list) or len(sides) != 4:
            raise ValueError(f"{whose} bbox must be [x, y, width, height]")
        x, y, width, height = (_number(side, f"{whose} bbox") for side in sides)
        name = _name(each.get("category_id"), f"{whose} category_id")
        crowd = _flag(each.get("iscrowd", 0), f"{whose} iscrowd")
        boxes.append(Box(name, (x, y, x + width, y + height), crowd))
    height, width = (_side(image.get(key), key) for key in ("height", "width"))
    return Annotation(boxes, (height, width))


def _txt(data: bytes) -> Annotation:
    """Lines of a class's number, x1, y1, x2 and y2."""
    boxes = []
    for number, line in enumerate(files.decode(data).split("\n"), 1):
        values = [_number(word, f"each word of line {number}") for word in line.split()]
        if values and (len(values) != 5 or values[0] % 1 or values[0] < 0):
            raise ValueError(f"expected a class's number, x1, y1, x2 and y2 on line {number}")
        if any(value % 1 for value in values) and max(values[1:]) <= 1:
            raise ValueError(f"line {number} has fractions of the picture; give corners in pixels")
        if values:
            boxes.append(Box(int(values[0]), tuple(values[1:])))
    return Annotation(boxes)


READERS: dict[str, Callable[[bytes], Annotation]] = {"xml": _xml, "json": _json, "txt": _txt}


def read_label_map(path: PathLike, unique: bool = False) -> dict[str, int]:
    """Each name's label. A name that is repeated has its last, unless names must be `unique`."""
    message, labels = pb.LabelMap(), {}
    parser = Parser(files.read_text(path, "label map"), f'"{path}"')
    parser.parse(message)
    complete = all(item.name.strip() and item.HasField("label") for item in message.item)
    if parser.unknown or not (message.item and complete):
        raise FormatError(f'Expected "{path}" to hold blocks like item {{ name: "cat" label: 1 }}.')
    for item in message.item:
        name = _name(item.name, "a name")
        if unique and name in labels:
            raise FormatError(f'The label map "{path}" has "{name}" twice; remove one.')
        labels[name] = item.label
    return labels


def label_map_for(names: Iterable[str]) -> dict[str, int]:
    """The background is 0, and the names follow in sorted order. Most of VOC's stand for all."""
    found = set(names) - {_BACKGROUND}
    if found <= set(voc.CLASSES) and len(found) > len(voc.CLASSES) // 2:
        found = set(voc.CLASSES)
    return {name: label for label, name in enumerate([_BACKGROUND, *sorted(found)])}


def label_map_text(labels: dict[str, int]) -> str:
    message = pb.LabelMap()
    for name, label in labels.items():
        message.item.add(name=name, label=label, display_name=name if label else "background")
    return to_text(message)
