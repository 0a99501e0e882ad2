"""Dealing records into parts that each hold about the same share of every class."""

import numpy as np


def deal(labels: np.ndarray, parts: int) -> tuple[np.ndarray, np.ndarray]:
    """The records' numbers in a random order that is always the same, and the part of each."""
    order = np.random.RandomState(0).permutation(len(labels))
    part = np.empty(len(labels), np.int64)
    part[np.argsort(_kinds(labels)[order], kind="stable")] = np.arange(len(labels)) % parts
    return order, part


def _kinds(labels: np.ndarray) -> np.ndarray:
    """What to spread evenly: a record's one label, or else the rarest class that it has."""
    labels = labels.reshape(len(labels), -1)
    if labels.shape[1] == 1:
        return labels[:, 0]
    present = labels > 0
    return present[:, np.argsort(present.sum(axis=0), kind="stable")].argmax(axis=1)
