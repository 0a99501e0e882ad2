"""The weights that all of a frozen net's workers share."""

from collections.abc import Iterable
from threading import Lock

from minicaffe.blob import Blob
from minicaffe.ops import Shape
from minicaffe.ops.cpu import Filters
from minicaffe.ops.storage import Storage
from minicaffe.ops.view import View


class Weights:
    """Each starts as a loan of another net's array. It is then packed, or copied if an operation
    reads it as it is, so that it is held once and the other net may change.

    Attributes:
        lock: to be held while planning.
    """

    def __init__(self, blobs: Iterable[Blob]) -> None:
        self.storages = {blob.data_storage for blob in blobs}
        self.lock = Lock()
        self._packed: dict[tuple[Storage, Shape, Shape, int], tuple[View, Filters]] = {}
        self._owned: set[Storage] = set()

    def packed(self, view: View, groups: int) -> Filters:
        key = view.storage, view.shape, view.strides, groups
        if key not in self._packed:
            if not view.storage.is_allocated:
                self.own([view.storage])
            self._packed[key] = view, Filters(view.read(), groups)
        return self._packed[key][1]

    def own(self, storages: Iterable[Storage]) -> None:
        """Make sure that those of these which are weights hold a copy of their own."""
        for storage in self.storages.intersection(storages) - self._owned:
            was_dropped, host = not storage.is_allocated, storage.writable()
            for view, filters in self._packed.values() if was_dropped else ():
                if view.storage is storage:
                    view.over(host)[...] = filters.unpacked()
            storage.is_input = False
            self._owned.add(storage)

    def end_loans(self) -> None:
        packed = {storage for storage, *_ in self._packed}
        self.own(self.storages - packed)
        for storage in packed - self._owned:
            storage.release()
