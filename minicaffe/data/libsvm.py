"""libsvm's text format: a line has labels, then INDEX:VALUE for each feature that is not 0."""

import logging
import re

import numpy as np

from minicaffe.data.lists import numbered_lines
from minicaffe.data.needs import Needs
from minicaffe.errors import FormatError, LimitError
from minicaffe.files import PathLike
from minicaffe.machine import memory_limit

logger = logging.getLogger(__name__)

_LINE = re.compile(r"((?:[^\s:]+(?:\s+|$))*)(?:qid:\S+\s*)?(.*)")


class Libsvm:
    """A parsed file. `labels` has each record's, with commas between several."""

    def __init__(self, path: PathLike) -> None:
        self.path = path
        self.labels: list[str] = []
        self._lines: list[int] = []
        self._pairs: list[np.ndarray] = []
        for number, line in numbered_lines(path, "libsvm file"):
            if (line := line.partition("#")[0]) and (parts := _LINE.match(line)):
                self._lines.append(number)
                self.labels.append(",".join(parts[1].replace(",", " ").split()))
                self._pairs.append(self._parsed(parts[2]))
        if not self._pairs:
            raise FormatError(f'The libsvm file "{path}" has only comments, and no records.')

    def _parsed(self, text: str) -> np.ndarray:
        try:
            pairs = np.array(text.replace(":", " ").split(), float).reshape(text.count(":"), 2)
            if not (np.abs(pairs) < 3e38).all() or (pairs[:, 0] % 1).any() or "-" in text[:1]:
                raise ValueError(text)
        except ValueError:
            raise FormatError(
                f"{self.where(-1)}: expected labels and then pairs such as 3:0.5, with whole "
                f'indices and finite values, found "{text[:80]}".'
            ) from None
        return pairs

    def where(self, row: int) -> str:
        return f'"{self.path}", line {self._lines[row]}'

    def features(self, needs: Needs) -> tuple[np.ndarray, str]:
        """As float32 (records, features), and the range of the indices, as FIRST:LAST."""
        rows = np.repeat(np.arange(len(self._pairs)), list(map(len, self._pairs)))
        indices, values = np.concatenate(self._pairs).T
        if stated := re.fullmatch(r"([01]):([0-9]+)", needs.columns):
            first, last = int(stated[1]), int(stated[2])
        else:
            first = int(indices.min(initial=1) > 0)
            width = needs.columns.count(",") + 1 if needs.columns else needs.width
            last = max(int(indices.max(initial=first)), first + width - 1)
        if (size := 4 * len(self._pairs) * (last - first + 1)) > memory_limit() // 2:
            raise LimitError(
                f'"{self.path}" has features up to {last:,}, which take {size / 1e9:.3g} GB with '
                "their zeros. Keep fewer features or records."
            )
        known = (first <= indices) & (indices <= last)
        if not known.all():
            logger.warning(
                "%s: leaving out feature %d and any others outside %d to %d, those of training.",
                *(self.where(rows[~known][0]), indices[~known][0], first, last),
            )
        dense = np.zeros((len(self._pairs), last - first + 1), np.float32)
        dense[rows[known], indices[known].astype(int) - first] = values[known]
        return dense, f"{first}:{last}"
