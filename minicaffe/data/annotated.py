"""AnnotatedDatum records: a picture and its boxes.

Boxes are rows of class, instance, x1, y1, x2, y2 and difficult, in unit coordinates.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from google.protobuf.message import DecodeError

from minicaffe.data.datums import Datums
from minicaffe.errors import FormatError
from minicaffe.schema import pb

CLASS, CORNERS, DIFFICULT = 0, slice(2, 6), 6


class Annotated:
    """A parsed record. `where` names it in errors.

    Attributes:
        is_detection: whether it has a `type`. If not, it has only its Datum's `label`.
    """

    def __init__(self, record: bytes, where: str) -> None:
        message = pb.AnnotatedDatum()
        try:
            message.ParseFromString(record)
        except DecodeError as error:
            problem = "the record is not an AnnotatedDatum, or is damaged"
            raise FormatError(f"{where}: {problem}") from error
        if not message.HasField("datum"):
            raise FormatError(
                f"{where}: the record is not an AnnotatedDatum. Read plain Datums with a Data "
                "layer, or make the database with `minicaffe convert annotations`"
            )
        self._datum = Datums([message.datum.SerializeToString()], lambda _: where)
        self.is_detection = message.HasField("type")
        self.label = message.datum.label if message.datum.HasField("label") else None
        rows = [
            (group.group_label, one.instance_id, b.xmin, b.ymin, b.xmax, b.ymax, b.difficult)
            for group in message.annotation_group
            for one in group.annotation
            for b in [one.bbox]
        ]
        self.boxes = np.array(rows, np.float64).reshape(-1, 7)
        if not np.isfinite(self.boxes).all():
            raise FormatError(f"{where}: a box has a corner that is not finite")

    def image(self, color: bool | None = None) -> np.ndarray:
        """As (H, W, C)."""
        return self._datum.image(0, color).transpose(1, 2, 0)


def annotated_datum(
    datum: pb.Datum, boxes: Iterable[tuple[int, Sequence[float], bool]] | None
) -> bytes:
    """The record for boxes of (class, corners, difficult), or with None for classification.

    Classes are grouped in the order of their first box.
    """
    message = pb.AnnotatedDatum(datum=datum)
    if boxes is not None:
        message.type = pb.AnnotatedDatum.BBOX
    groups: dict[int, pb.AnnotationGroup] = {}
    for label, (x1, y1, x2, y2), difficult in boxes or ():
        if label not in groups:
            groups[label] = message.annotation_group.add(group_label=label)
        box = pb.NormalizedBBox(xmin=x1, ymin=y1, xmax=x2, ymax=y2, difficult=difficult)
        groups[label].annotation.add(instance_id=len(groups[label].annotation), bbox=box)
    return message.SerializeToString()
