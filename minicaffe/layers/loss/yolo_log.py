"""The line in which YOLO's losses report on their matches."""

import logging

import numpy as np

logger = logging.getLogger(__name__)

_LINE = "noobj: %g obj: %g iou: %g cat: %g recall: %g recall75: %g count: %d"


class MatchLog:
    """Every `period` passes, logs the mean objectness of all boxes and then, over the passes that
    had matches, the means of their objectness, IoU, true class's probability, share with an IoU
    above 0.5 and above 0.75, and number.

    Attributes:
        sums: the passes, those with matches, and then the line's seven figures.
    """

    def __init__(self, period: int) -> None:
        self.period, self.sums = period, np.zeros(9)

    def add(self, objectness: float, matches: list[tuple[float, float, float]]) -> None:
        """Each match is its objectness, its IoU and its true class's probability."""
        self.sums[:3] += 1, bool(matches), objectness
        if matches:
            table = np.array(matches)
            recalls = (table[:, 1:2] > [0.5, 0.75]).mean(axis=0)
            self.sums[3:] += *table.mean(axis=0), *recalls, len(table)
        passes, matched = self.sums[:2]
        if passes >= self.period:
            if matched:
                logger.info(_LINE, self.sums[2] / passes, *self.sums[3:] / matched)
            self.sums[:] = 0
