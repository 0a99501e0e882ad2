"""The "plateau" policy's watch on the loss."""

import logging
from collections import deque
from math import fsum, inf

import numpy as np

from minicaffe.schema import pb

logger = logging.getLogger(__name__)


class Plateau:
    """Drop k is due `plateau_winsize[k]` iterations after the last drop or new low of the loss.

    The loss is smoothed in a window of its own: the solver's holds one worker's losses, and each
    call of `step` empties it.
    """

    def __init__(self, param: pb.SolverParameter, logs: bool) -> None:
        self._param, self._logs = param, logs
        self._losses = deque[float](maxlen=param.average_loss)
        self._lowest, self._last_event = inf, 0

    def drops_after(self, loss: float, iteration: int, drops: int) -> int:
        """The count of drops for an iteration's update, given its loss and the count before."""
        self._losses.append(loss)
        if (smoothed := fsum(self._losses) / len(self._losses)) < self._lowest:
            self._lowest, self._last_event = smoothed, iteration
        windows = self._param.plateau_winsize
        if drops < len(windows) and iteration >= self._last_event + windows[drops]:
            drops, self._last_event = drops + 1, iteration
            if self._logs:
                logger.info("Plateau Status: Iteration %d, step = %d", iteration, drops)
        return drops

    def state(self) -> np.ndarray:
        """The iteration of the last event, the lowest loss, and the window."""
        return np.array([self._last_event, self._lowest, *self._losses], np.float64)

    @staticmethod
    def is_state(found: object) -> bool:
        fits = isinstance(found, np.ndarray) and found.dtype.kind == "f" and found.ndim == 1
        values = np.asarray(found if fits else ())
        return len(values) >= 2 and bool(np.isfinite(np.delete(values, 1)).all())

    def restore(self, state: np.ndarray | None, iteration: int) -> None:
        """Without a state, the watch starts at this iteration."""
        event, self._lowest, *losses = (iteration, inf) if state is None else state.tolist()
        self._last_event, self._losses = int(event), deque(losses, self._losses.maxlen)
