"""Augmented batches of pictures and their boxes, for any position."""

from dataclasses import dataclass, field

import numpy as np

from minicaffe.data.annotated import CLASS, CORNERS, DIFFICULT, Annotated
from minicaffe.data.augmentation import Augmentation
from minicaffe.data.batches import Batch, Share, decoders
from minicaffe.data.database import Database
from minicaffe.data.prefetch import Pool
from minicaffe.data.resizing import Resizing
from minicaffe.data.samplers import moved
from minicaffe.data.streams import generator_at
from minicaffe.data.transform import Transform, batch_array, naming
from minicaffe.errors import DataError
from minicaffe.schema import pb

YOLO_ROWS = 300
_SAME_SIZE = 10  # batches for which a drawn resize_param lasts


@dataclass
class BoxBatches:
    """`settings` choose the form of the labels, unless the records are for classification."""

    database: Database
    transform: Transform
    augmentation: Augmentation
    settings: pb.AnnotatedDataParameter
    is_detection: bool
    share: Share
    seed: int
    _pool: Pool = field(default_factory=decoders)

    def __call__(self, position: int, spare: Batch | None) -> Batch:
        share, transform = self.share, self.transform
        values, where = self.database.read(position + share.rank, share.size, share.world)
        resizing = self._resizing(position)

        def load(n: int) -> tuple[np.ndarray, np.ndarray, Annotated, np.ndarray]:
            random = generator_at(self.seed, share.place(position, n))
            record = Annotated(values[n], where(n))
            image = record.image(transform.color)
            with naming(where(n)):
                self._check_kind(record)
                image, boxes = self.augmentation.apply(image, record.boxes, resizing, random)
            return image, boxes, record, random.integers(2**32, size=transform.draws, dtype="u4")

        first = load(0)
        shape = transform.shape(first[0].transpose(2, 0, 1).shape, lambda: where(0))
        out = batch_array((share.size, *shape), spare[0] if spare else None)

        def fill(n: int) -> np.ndarray:
            image, boxes, record, draws = load(n) if n else first
            transform.apply_one(image.transpose(2, 0, 1), draws, out[n], lambda: where(n))
            if not self.is_detection:
                return np.full((1, 1, 1), record.label)
            window, flip = transform.window(image.shape[:2], draws)
            boxes = moved(boxes, window, self.augmentation.emit)
            if flip:
                boxes[:, [2, 4]] = 1 - boxes[:, [4, 2]]
            if self.settings.yolo_data_type:
                return self._yolo_rows(boxes, where(n))
            return np.insert(boxes, 0, n, axis=1)

        labels = self._pool.map(fill, range(share.size))
        if self.is_detection and not self.settings.yolo_data_type:
            return [out, ssd_labels(np.concatenate(labels))]
        return [out, np.array(labels, np.float32)]

    def _resizing(self, position: int) -> Resizing | None:
        """It depends on the batch's number, so all workers agree."""
        choices = self.transform.resizings
        if len(choices) < 2:
            return choices[0] if choices else None
        period = position // (self.share.size * self.share.world * _SAME_SIZE)
        weights = np.array([choice.settings.prob for choice in choices])
        random = generator_at(self.seed + 2**32, period)  # which is no record's seed
        return choices[random.choice(len(choices), p=weights / weights.sum())]

    def _check_kind(self, record: Annotated) -> None:
        if self.settings.HasField("anno_type"):
            return
        if not record.is_detection and (self.is_detection or len(record.boxes)):
            raise DataError(
                "the record's type is not BBOX. To read its boxes all the same, set "
                "anno_type: BBOX in annotated_data_param"
            )
        if not self.is_detection and (record.is_detection or record.label is None):
            raise DataError("the first record has no type, so every one needs a label and no type")

    def _yolo_rows(self, boxes: np.ndarray, where: str) -> np.ndarray:
        if not self.settings.train_diffcult:
            boxes = boxes[boxes[:, DIFFICULT] == 0]
        if len(boxes) > YOLO_ROWS:
            raise DataError(
                f"{where}: it has {len(boxes)} boxes, and yolo_data_type 1 has room for "
                f"{YOLO_ROWS}; cut the picture into smaller ones"
            )
        low, high = np.hsplit(boxes[:, CORNERS], 2)
        rows = np.zeros((1, YOLO_ROWS, 5))
        rows[0, : len(boxes)] = np.column_stack([boxes[:, CLASS] - 1, (low + high) / 2, high - low])
        return rows


def ssd_labels(rows: np.ndarray) -> np.ndarray:
    """(1, 1, G, 8) from rows (G, 8). With none, it has one row of -1."""
    return (rows if len(rows) else np.full((1, 8), -1)).astype(np.float32)[None, None]
