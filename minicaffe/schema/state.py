"""Solver state files, binary and HDF5: Caffe's four fields, and extras that Caffe skips."""

import os
import re
from dataclasses import dataclass, field

import numpy as np

from minicaffe import files
from minicaffe.errors import FormatError
from minicaffe.schema import blobs, hdf5, kinds, wire
from minicaffe.schema.text import decode_name

FORMAT_VERSION = 1

_ITER, _LEARNED_NET, _HISTORY, _CURRENT_STEP, _VERSION, _EXTRA = 1, 2, 3, 4, 3001, 3002
_HDF5_EXTRAS = "minicaffe"  # a dataset of bytes: the version and extras in their binary form
_DTYPE = re.compile(r"\|b1|\|[iu]1|[<>][iuf][248]|\|S[1-9][0-9]{0,7}")

Extras = dict[str, np.ndarray | bytes]


@dataclass
class State:
    """`learned_net` is the path of the weights. Real Caffe's states have no `extras`.

    An extra is an array of numbers or of byte strings, or a `bytes` object.
    """

    iter: int
    learned_net: str
    history: list[np.ndarray]
    current_step: int = 0
    extras: Extras = field(default_factory=dict)


def read_state(path: files.PathLike) -> State:
    """Read a solver state, binary or HDF5 whatever its name."""
    found = kinds.identify_file(path, "solver state")
    if found == kinds.HDF5:
        with hdf5.opened(path) as file:
            state = _read_hdf5(file, path)
    elif found == kinds.STATE:
        with wire.decoding(path):
            state = _read_binary(wire.whole_fields(wire.read_file(path, "solver state")), path)
    else:
        raise kinds.wrong_file(path, "solver state", found)
    if not (0 <= state.iter < 2**31 and 0 <= state.current_step < 2**31):
        raise FormatError(
            f'"{path}" is damaged: it gives iteration {state.iter}, step {state.current_step}.'
        )
    return state


def write_state(path: files.PathLike, state: State) -> None:
    """Write a solver state atomically: as HDF5 if the name ends in .h5, and otherwise binary."""
    extras = _encode_extras(state.extras)
    learned_net = os.fsencode(state.learned_net)
    if os.fspath(path).endswith(".h5"):
        with hdf5.created(path) as file:
            file["iter"] = np.array([state.iter], "<i4")
            file["current_step"] = np.array([state.current_step], "<i4")
            file["learned_net"] = np.array(learned_net, f"S{len(learned_net) + 1}")  # ends in NUL
            hdf5.write_numbered(file.create_group("history"), state.history)
            file[_HDF5_EXTRAS] = np.frombuffer(b"".join(map(bytes, extras)), np.uint8)
        return
    chunks: wire.Chunks = [wire.integer(_ITER, state.iter)]
    chunks += wire.nested(_LEARNED_NET, [learned_net])
    for array in state.history:
        chunks += wire.nested(_HISTORY, blobs.encode_blob(array))
    wire.write_file(path, [*chunks, wire.integer(_CURRENT_STEP, state.current_step), *extras])


def _read_binary(found: list[wire.Field], path: files.PathLike) -> State:
    return State(
        wire.last(found, _ITER, int, 0),
        os.fsdecode(bytes(wire.last(found, _LEARNED_NET, memoryview, b""))),
        [blobs.decode_blob(message).data for message in wire.pick(found, _HISTORY, memoryview)],
        wire.last(found, _CURRENT_STEP, int, 0),
        _decode_extras(found, path),
    )


def _read_hdf5(file: hdf5.Reader, path: files.PathLike) -> State:
    root = file.root
    if (group := file.find(root, "history", "Group")) is None:
        found = kinds.WEIGHTS if "data" in root.item else "an HDF5 file with no /history"
        raise kinds.wrong_file(path, "solver state", found)
    history = file.numbered(group)
    if list(history) != list(range(len(history))):
        raise wire.DamageError("a blob is missing from /history")
    extras = file.array(root, _HDF5_EXTRAS).tobytes() if _HDF5_EXTRAS in root.item else b""
    return State(
        file.array(root, "iter", "iu").item(),
        os.fsdecode(file.array(root, "learned_net", "SO").item())
        if "learned_net" in root.item
        else "",
        list(history.values()),
        file.array(root, "current_step", "iu").item(),
        _decode_extras(list(wire.fields(memoryview(extras))), path),
    )


def _encode_extras(extras: Extras) -> wire.Chunks:
    chunks: wire.Chunks = [wire.integer(_VERSION, FORMAT_VERSION)]
    for name, value in extras.items():
        array = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else np.asarray(value)
        kind = "bytes" if isinstance(value, bytes) else array.dtype.str
        if not _DTYPE.fullmatch(array.dtype.str):
            raise TypeError(f"the extra {name!r} must hold numbers or bytes, not {array.dtype}")
        parts = wire.nested(1, [name.encode()])
        parts += wire.nested(2, [kind.encode()])
        parts += blobs.encode_shape(3, array.shape) + wire.nested(4, [array.tobytes()])
        chunks += wire.nested(_EXTRA, parts)
    return chunks


def _decode_extras(found: list[wire.Field], path: files.PathLike) -> Extras:
    version = wire.last(found, _VERSION, int, FORMAT_VERSION)
    if version != FORMAT_VERSION:
        raise FormatError(
            f'"{path}" has solver state format {version}, and this minicaffe reads format '
            f"{FORMAT_VERSION}. Upgrade minicaffe, or start from the weights with -weights."
        )
    extras: Extras = {}
    for message in wire.pick(found, _EXTRA, memoryview):
        parts = list(wire.fields(message))
        name, dtype = (decode_name(bytes(wire.last(parts, n, memoryview, b""))) for n in (1, 2))
        shape, data = blobs.decode_shape(parts, 3), wire.last(parts, 4, memoryview, b"")
        blobs.check_shape(shape)
        if dtype == "bytes":
            extras[name] = bytes(data)
        elif _DTYPE.fullmatch(dtype):
            extras[name] = blobs.shaped(blobs.from_bytes(data, dtype), shape).copy()
        else:
            raise wire.DamageError(f"the entry {name!r} has the unknown type {dtype[:20]!r}")
    return extras
