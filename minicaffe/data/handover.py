"""Passing an open Dataset to the data layer that a definition describes only by a `source`.

Files are thus parsed once, and records in memory get a name. A Dataset waits here until a net
takes it. From then on, one in memory can be found for as long as that net or its owner keeps it.
"""

import itertools
import os
from collections.abc import Hashable
from contextlib import suppress
from weakref import WeakValueDictionary

from minicaffe.data.dataset import Dataset
from minicaffe.data.forms import parts_of
from minicaffe.data.needs import Needs
from minicaffe.errors import DataError

_PREFIX = "<memory "
_numbers = itertools.count(1)
_in_memory: WeakValueDictionary[str, Dataset] = WeakValueDictionary()
_waiting: dict[Hashable, Dataset] = {}


def source_of(dataset: Dataset) -> str:
    if dataset.source:
        return dataset.source
    name = f"{_PREFIX}{next(_numbers)}>"
    _in_memory[name] = dataset
    return name


def offer(source: str, needs: Needs, dataset: Dataset) -> None:
    _waiting[_key(source, needs)] = dataset


def take(source: str, needs: Needs, leave: bool = False) -> Dataset | None:
    """What was offered for these needs, if its files are as they were."""
    key = _key(source, needs)
    found = _in_memory.get(source) or _waiting.get(key)
    if not leave:
        _waiting.pop(key, None)
    if found is None and source.startswith(_PREFIX):
        raise DataError("its records were in memory, and are gone; feed it again, or name a file")
    return found


def _key(source: str, needs: Needs) -> Hashable:
    if source.startswith(_PREFIX):
        return source
    stamps = []
    for path in [str(part.path) for part in parts_of(source).values()] or [source]:
        with suppress(OSError, ValueError):
            status = os.stat(path)
            stamps.append((status.st_ino, status.st_size, status.st_mtime_ns))
    asked = needs.tops, needs.class_names, needs.columns, tuple(needs.targets.items())
    return source, *stamps, asked
