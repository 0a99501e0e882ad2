"""CTC's sum over alignments, and the edit distance. Rows of labels end at their first −1."""

import numpy as np

from minicaffe.host import host_kernel


@host_kernel
def _length(labels: np.ndarray) -> int:
    return int((labels >= 0).sum())


@host_kernel
def _arrivals(emitted: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each step and state (T, S), the log probability of the paths that are about to enter it.

    Even states are blanks, and state 2i + 1 is label i. A path stays, moves on by one, or skips
    the blank between two labels that differ.
    """
    steps, states = emitted.shape
    arrivals = np.full((steps, states), -np.inf)
    arrivals[0, :2] = 0
    for t in range(1, steps):
        left = arrivals[t - 1] + emitted[t - 1]
        for s in range(states):
            total = left[s]
            if s > 0:
                total = np.logaddexp(total, left[s - 1])
            if s > 2 and s % 2 and labels[s // 2] != labels[s // 2 - 1]:
                total = np.logaddexp(total, left[s - 2])
            arrivals[t, s] = total
    return arrivals


@host_kernel
def align(
    log_p: np.ndarray,
    labels: np.ndarray,
    lengths: np.ndarray,
    costs: np.ndarray,
    shares: np.ndarray,
) -> None:
    """Each sequence's cost (N,), which is infinite if no path gives its labels (N, L).

    `log_p` (T, N, 1 + L) holds the log probability of the blank and of each label, and `shares`
    receives their posteriors. Sequence n has `lengths[n]` steps. The paths that leave a state are
    those that arrive at it in the problem reversed.
    """
    shares[:] = 0
    for n in range(len(labels)):
        steps, count = int(lengths[n]), _length(labels[n])
        costs[n] = np.inf if count else 0
        if steps == 0:
            continue
        last = 2 * count
        emitted = np.empty((steps, last + 1))
        for t in range(steps):
            for s in range(last + 1):
                emitted[t, s] = log_p[t, n, (s + 1) // 2 * (s % 2)]
        before = _arrivals(emitted, labels[n, :count])
        after = _arrivals(emitted[::-1, ::-1], labels[n, :count][::-1])[::-1, ::-1]
        total = -np.inf
        for s in range(last + 1):
            total = np.logaddexp(total, before[0, s] + emitted[0, s] + after[0, s])
        costs[n] = -total
        for t in range(steps if total > -np.inf else 0):
            for s in range(last + 1):
                through = before[t, s] + emitted[t, s] + after[t, s]
                shares[t, n, (s + 1) // 2 * (s % 2)] += np.exp(min(through - total, 0.0))


@host_kernel
def edit_shares(first: np.ndarray, second: np.ndarray, out: np.ndarray) -> None:
    """The edit distance between the rows of (N, A) and (N, B), over the longer one's length."""
    for n in range(len(first)):
        rows, columns = _length(first[n]), _length(second[n])
        distances = np.arange(columns + 1)
        for i in range(rows):
            diagonal, distances[0] = distances[0], i + 1
            for j in range(columns):
                replaced = diagonal + (first[n, i] != second[n, j])
                diagonal = distances[j + 1]
                distances[j + 1] = min(replaced, diagonal + 1, distances[j] + 1)
        out[n] = distances[columns] / max(rows, columns, 1)
