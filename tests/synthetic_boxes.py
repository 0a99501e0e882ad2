"""Synthetic pictures of shapes, with their boxes, in VOC's layout and as AnnotatedData's LMDB."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from minicaffe.data.annotation_files import label_map_text
from minicaffe.data.convert_boxes import convert_voc_boxes

CLASSES = ("rectangle", "disc", "triangle")
"""Their labels are 1, 2 and 3."""


def xml(height, width, objects):
    """PASCAL's form of (name, (x1, y1, x2, y2), difficult) for each object."""
    lines = ["<annotation>", f"<size><width>{width}</width><height>{height}</height></size>"]
    for name, corners, difficult in objects:
        tags = zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)
        box = "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)
        flag = f"<difficult>{int(difficult)}</difficult>"
        lines.append(f"<object><name>{name}</name>{flag}<bndbox>{box}</bndbox></object>")
    return "\n".join([*lines, "</annotation>\n"])


def draw(size, random, classes=3):
    """A square picture of one to three shapes that do not touch, and those as `xml` takes them."""
    ground = random.integers(256, size=3)
    picture = Image.new("RGB", (size, size), tuple(ground.tolist()))
    pen, objects, wanted = ImageDraw.Draw(picture), [], random.integers(1, 4)
    for _ in range(50):
        name = CLASSES[random.integers(classes)]
        width = random.uniform(0.22, 0.45) * size
        height = width if name == "disc" else width * random.uniform(0.75, 1.33)
        x1, y1 = (int(random.integers(size - int(side) + 1)) for side in (width, height))
        x2, y2 = x1 + int(width), y1 + int(height)
        if any(x1 <= c and a <= x2 and y1 <= d and b <= y2 for _, (a, b, c, d), _ in objects):
            continue
        colour = random.integers(256, size=3)
        while abs(colour - ground).sum() < 180:
            colour = random.integers(256, size=3)
        fill, right, bottom = tuple(colour.tolist()), x2 - 1, y2 - 1
        if name == "triangle":
            pen.polygon([(x1, bottom), (right, bottom), ((x1 + right) // 2, y1)], fill)
        else:
            (pen.ellipse if name == "disc" else pen.rectangle)((x1, y1, right, bottom), fill)
        objects.append((name, (x1, y1, x2, y2), False))
        if len(objects) == wanted:
            break
    noisy = np.asarray(picture) + random.normal(0, 10, (size, size, 3))
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8)), objects


def write(folder: Path, count: int, size: int, seed: int, classes: int = 3) -> Path:
    """Fill a new or empty folder with the split "all" and labelmap.prototxt. Returns its LMDB."""
    random, stems = np.random.default_rng(seed), [f"{index:06}" for index in range(count)]
    for name in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (folder / name).mkdir(parents=True)
    for stem in stems:
        picture, objects = draw(size, random, classes)
        picture.save(folder / "JPEGImages" / f"{stem}.jpg", quality=95)
        (folder / "Annotations" / f"{stem}.xml").write_text(xml(size, size, objects))
    (folder / "ImageSets/Main/all.txt").write_text("".join(f"{stem}\n" for stem in stems))
    labels = {name: label for label, name in enumerate(("none_of_the_above", *CLASSES))}
    (folder / "labelmap.prototxt").write_text(label_map_text(labels))
    convert_voc_boxes(folder, "all", folder / "lmdb", label_map=folder / "labelmap.prototxt")
    return folder / "lmdb"
