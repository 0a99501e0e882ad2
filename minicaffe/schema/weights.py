"""Weights files: binary caffemodels of any era, and HDF5."""

import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minicaffe import files
from minicaffe.errors import LimitError
from minicaffe.schema import hdf5, kinds, pb, wire
from minicaffe.schema.blobs import StoredBlob, decode_blob, encode_blob
from minicaffe.schema.limits import MAX_LAYERS
from minicaffe.schema.text import decode_name

log = logging.getLogger(__name__)

Arrays = Sequence[Sequence[np.ndarray]]  # for each layer, for each of its blobs

_LAYER, _V1_LAYER, _V0_LAYER, _BLOBS = 100, 2, 1, 7
_CLASS_NAME, _COLUMNS = 3002, 3003
_NAME_AND_BLOBS = {_LAYER: (1, _BLOBS), _V1_LAYER: (4, 6), _V0_LAYER: (1, 50)}


class StoredLayer(NamedTuple):
    """`slots` gives each blob's position in the layer. It is set for HDF5 files only, where
    Caffe leaves out the blobs that a layer shares with an earlier one."""

    name: str
    blobs: list[StoredBlob]
    slots: list[int] | None = None


def read_weights(path: files.PathLike) -> list[StoredLayer]:
    """Return every layer of a weights file, in order, with or without blobs."""
    found = kinds.identify_file(path, "weights")
    if found == kinds.HDF5:
        with hdf5.opened(path) as file:
            return _read_hdf5(file, path)
    if found != kinds.WEIGHTS:
        raise kinds.wrong_file(path, "weights", found)
    with wire.decoding(path):
        fields = wire.whole_fields(wire.read_file(path, "weights"))
        layers = [
            (era, message)
            for era, _, message in fields
            if era in (_LAYER, _V1_LAYER) and isinstance(message, memoryview)
        ]
        _check_count(len(layers), path)
        return [_decode_layer(era, message) for era, message in layers]


class StoredNames(NamedTuple):
    """What a weights file calls its classes and features, and its layers that have blobs."""

    classes: Sequence[str] = ()
    columns: str = ""
    layers: Sequence[str] = ()


def read_stored_names(path: files.PathLike) -> StoredNames:
    """Only the start of a caffemodel is read unless it has names, which come before the layers."""
    found = kinds.identify_file(path, "weights")
    if found == kinds.HDF5:
        with hdf5.opened(path) as file:
            root = file.root.item
            columns, layers = (str(root.attrs.get(key, "")) for key in ("columns", "layers"))
            return StoredNames(hdf5.read_class_names(root), columns, layers.splitlines())
    head = bytes(wire.read_file(path, "weights", 2**12, head=True))
    tags = (wire.varint(number << 3 | wire.BYTES) for number in (_CLASS_NAME, _COLUMNS))
    if found != kinds.WEIGHTS or not any(tag in head for tag in tags):
        return StoredNames()
    with wire.decoding(path):
        fields = wire.whole_fields(wire.read_file(path, "weights"))
        stored = (_decode_layer(_LAYER, each) for each in wire.pick(fields, _LAYER, memoryview))
        return StoredNames(
            [decode_name(bytes(name)) for name in wire.pick(fields, _CLASS_NAME, memoryview)],
            decode_name(bytes(wire.last(fields, _COLUMNS, memoryview, b""))),
            [layer.name for layer in stored if layer.blobs],
        )


def _check_count(count: int, path: files.PathLike) -> None:
    if count > 2 * MAX_LAYERS:  # Stored nets include their Split layers.
        raise LimitError(f'"{path}" has {count:,} layers. The limit is {2 * MAX_LAYERS:,}.')


def _decode_layer(era: int, message: memoryview) -> StoredLayer:
    found = list(wire.fields(message))
    if era == _V1_LAYER and (inner := wire.last(found, _V0_LAYER, memoryview, None)):
        return _decode_layer(_V0_LAYER, inner)
    name_field, blobs_field = _NAME_AND_BLOBS[era]
    name = decode_name(bytes(wire.last(found, name_field, memoryview, b"")))
    try:
        return StoredLayer(name, list(map(decode_blob, wire.pick(found, blobs_field, memoryview))))
    except wire.DamageError as error:
        raise wire.DamageError(f'in layer "{name}", {error}') from None


def _read_hdf5(file: hdf5.Reader, path: files.PathLike) -> list[StoredLayer]:
    if (data := file.find(file.root, "data", "Group")) is None:
        found = kinds.STATE if "history" in file.root.item else "an HDF5 file with no /data/<layer>"
        raise kinds.wrong_file(path, "weights", found)
    _check_count(len(data.item), path)
    layers = []
    for key in data.item:
        group = file.member(data, key, "Group")
        arrays = file.numbered(group)
        name = group.item.attrs.get("name", key)
        name = decode_name(name) if isinstance(name, bytes) else str(name)
        layers.append(StoredLayer(name, list(map(StoredBlob, arrays.values())), list(arrays)))
    return layers


def write_weights(
    path: files.PathLike, net_param: pb.NetParameter, layers: Arrays, diffs: Arrays | None = None
) -> None:
    """Write a caffemodel atomically. `layers[i]` holds the blobs of `net_param.layer[i]`."""
    name = pb.NetParameter(name=net_param.name, class_name=net_param.class_name)
    if net_param.columns:
        name.columns = net_param.columns
    chunks: wire.Chunks = [name.SerializeToString()]
    for index, (layer, arrays) in enumerate(zip(net_param.layer, layers, strict=True)):
        settings = pb.LayerParameter()
        settings.CopyFrom(layer)
        settings.ClearField("blobs")
        parts: wire.Chunks = [settings.SerializePartialToString()]
        for slot, array in enumerate(arrays):
            parts += wire.nested(_BLOBS, encode_blob(array, diffs[index][slot] if diffs else None))
        chunks += wire.nested(_LAYER, parts)
    if wire.size_of(chunks) >= 2**31:
        log.warning('"%s" is over 2 GiB, which real Caffe cannot read unless it is HDF5.', path)
    wire.write_file(path, chunks)


def write_weights_hdf5(
    path: files.PathLike, net_param: pb.NetParameter, layers: Arrays, diffs: Arrays | None = None
) -> None:
    """Write /data/<layer>/<index>, and /diff likewise, with the arguments of `write_weights`."""
    renamed = set()
    with hdf5.created(path) as file:
        hdf5.write_class_names(file, net_param.class_name)
        if net_param.columns:
            file.attrs["columns"] = net_param.columns
        if net_param.class_name or net_param.columns:  # HDF5 does not keep the layers' order.
            weighted = [s.name for s, own in zip(net_param.layer, layers, strict=True) if len(own)]
            file.attrs["layers"] = "\n".join(weighted)
        for title, values in {"data": layers, **({"diff": diffs} if diffs else {})}.items():
            root = file.create_group(title)
            for index, (layer, arrays) in enumerate(zip(net_param.layer, values, strict=True)):
                if not len(arrays):
                    continue
                key = re.sub(r"[/\0]|^\.?$", "_", layer.name)
                if key != layer.name or key in root:
                    key += f" #{index:06}"  # Layers of one name sort in the net's order.
                    renamed.add(layer.name)
                group = root.create_group(key)
                if key != layer.name:
                    group.attrs["name"] = np.bytes_(layer.name.encode())
                hdf5.write_numbered(group, arrays)
    if renamed:
        log.warning(
            'Real Caffe cannot find layers named like "%s" in HDF5 weights, and would skip %d in '
            '"%s". Save a binary caffemodel for it.',
            *(min(renamed), len(renamed), path),
        )
