"""Saving a run, and carrying on from exactly where it stood."""

import filecmp
import glob
import logging
import os
import shutil
import zlib
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import Protocol

import numpy as np

from minicaffe import files
from minicaffe.errors import FileError, NumericError, SolverError, format_shape
from minicaffe.layers.base import Context
from minicaffe.net import Net
from minicaffe.net import weights as stored
from minicaffe.schema import State, pb, read_state, write_state
from minicaffe.schema.state import Extras
from minicaffe.solver import streams
from minicaffe.solver.diagnosis import first_fault
from minicaffe.solver.earlier import Earlier
from minicaffe.solver.losses import Losses
from minicaffe.solver.plateau import Plateau
from minicaffe.solver.settings import snapshot_prefix
from minicaffe.solver.update import Updater

logger = logging.getLogger(__name__)

_NOTE = "note:"
_START_OVER = "To start a new run from its weights, give the caffemodel to -weights."


class Resumable(Protocol):
    """The parts of a solver that a snapshot is made from, and restored into."""

    param: pb.SolverParameter
    source: Path | None
    context: Context
    net: Net
    test_nets: list[Net]
    updater: Updater
    losses: Losses
    earlier: Earlier
    notes: dict[str, bytes]
    iter: int


def paths(solver: Resumable, iteration: int) -> tuple[Path, Path]:
    """The weights and the state of a snapshot."""
    stem = f"{snapshot_prefix(solver.param, solver.source)}_iter_{iteration}"
    suffix = ".h5" if solver.param.snapshot_format == pb.SolverParameter.HDF5 else ""
    return Path(f"{stem}.caffemodel{suffix}"), Path(f"{stem}.solverstate{suffix}")


def prepare(solver: Resumable) -> None:
    """Find out now, and not after the work is done, whether snapshots can be written."""
    if "\0" in solver.param.snapshot_prefix:
        raise SolverError("snapshot_prefix holds a NUL character")
    try:
        last = paths(solver, solver.param.max_iter)[1]
        files.ensure_writable(last.parent)
        with suppress(FileNotFoundError):
            last.stat()
    except OSError as error:
        raise FileError(f"Cannot use this snapshot_prefix: {error}") from None


def save(solver: Resumable, workers: list[streams.Streams]) -> Path:
    """Write a snapshot, on the first worker, and return the path of its weights.

    Two files cannot be replaced at one stroke. So over an older pair, both new files are written
    under hidden names, and the older pair is kept if it is another run's. Then the state takes its
    name, and until the weights have theirs it finds them by their checksum.
    """
    weights, state = paths(solver, solver.iter)
    if solver.context.rank:
        return weights
    learned = [learnable.blob for learnable in solver.net.learnables]
    if any(map(first_fault, (*learned, *solver.updater.history))):
        raise NumericError("the weights or their history are not finite")
    files.ensure_writable(weights.parent)
    hdf5 = weights.suffix == ".h5"
    kind = "HDF5" if hdf5 else "binary proto"
    older = [path for path in (weights, state) if os.path.isfile(path)]
    token = os.urandom(4).hex()
    # The state's name must end as before, since that chooses its format.
    hidden = (
        _waiting_name(weights, token),
        state.with_name(f".{token}.partial{state.suffix * hdf5}"),
    )
    first, second = hidden if older else (weights, state)
    logger.info("Snapshotting to %s file %s", kind, weights)
    try:
        (stored.save_hdf5 if hdf5 else stored.save)(solver.net, first, solver.param.snapshot_diff)
        logger.info("Snapshotting solver state to %s file %s", kind, state)
        history = [blob.read() for blob in solver.updater.history]
        extras = _extras(solver, workers, checksum_of(first))
        write_state(second, State(solver.iter, str(weights), history, solver.updater.drops, extras))
        new = {weights: first, state: second}
        if not solver.earlier.owns(older) and not all(_same(path, new[path]) for path in older):
            killed = [path for path in _waiting(weights) if path != first]  # An older state's own.
            solver.earlier.keep([*older, *killed], snapshot_prefix(solver.param, solver.source))
        if older:
            _settle(second, state)
    except FileError as error:
        for path in hidden:
            path.unlink(missing_ok=True)
        message = str(error).replace(str(first), str(weights)).replace(str(second), str(state))
        raise FileError(message) from None
    if older:
        _settle(first, weights)
        for stale in _waiting(weights):
            stale.unlink(missing_ok=True)
    solver.earlier.claim([weights, state])
    return weights


def _same(path: Path, other: Path) -> bool:
    with files.reading(path, "earlier snapshot"):
        return filecmp.cmp(path, other, shallow=False)


def _waiting_name(weights: Path, token: str) -> Path:
    return weights.with_name(f".{weights.name}.{token}.new")


def _waiting(weights: Path) -> list[Path]:
    return sorted(weights.parent.glob(_waiting_name(Path(glob.escape(weights.name)), "*").name))


def _settle(hidden: Path, path: Path) -> None:
    with suppress(OSError):
        shutil.copymode(path, hidden)
    try:
        hidden.replace(path)
    except OSError as error:
        raise FileError(f'Cannot write "{path}": {error}.') from None
    files.flush(path.parent)


def checksum_of(path: Path) -> bytes:
    value = 0
    with files.reading(path, "weights"), path.open("rb") as file:
        while block := file.read(1 << 20):
            value = zlib.crc32(block, value)
    return b"%08x" % value


def _outline(net: Net) -> list[str]:
    """The layers that learn or lead to a loss. Data layers and metrics may change on resume."""
    needed, lines = {blob for _, blob, _ in net.losses}, []
    for step in reversed(net.steps):
        if step.layer.blobs or needed.intersection(step.top):
            needed.update(step.bottom)
            if step.layer.blobs or (step.bottom and step.type != "Split"):
                shapes = "".join(f" {format_shape(blob.shape)}" for blob in step.layer.blobs)
                lines.append(f"{step.name!a} ({step.type}{shapes})")
    return lines[::-1]


def _extras(solver: Resumable, workers: list[streams.Streams], checksum: bytes) -> Extras:
    extras: Extras = {
        "type": solver.param.type.encode(),
        "net": "\n".join(_outline(solver.net)).encode(),
        "weights": checksum,
        "losses": solver.losses.recent(),
        "workers": b"%d" % len(workers),
    }
    if solver.updater.follows_loss:
        extras["plateau"] = solver.updater.plateau.state()
    extras.update((_NOTE + name, note) for name, note in solver.notes.items())
    for rank, theirs in enumerate(workers):
        extras.update((f"{rank}:{name}", array) for name, array in theirs.items())
    return extras


def _text(state: State, name: str) -> str | None:
    value = state.extras.get(name)
    return files.decode(value) if isinstance(value, bytes) else None


def restore(solver: Resumable, path: Path) -> None:
    """Check that a state belongs to this solver, and then load it and its weights."""
    state, context = read_state(path), solver.context
    if problem := _misfit(solver, state):
        raise SolverError(f'Cannot resume from "{path}": {problem}. {_START_OVER}')
    stored.load(solver.net, _find_weights(path, state), resuming=True)
    for blob, array in zip(solver.updater.history, state.history, strict=True):
        blob.data = array.reshape(blob.shape)
    solver.updater.note_history()
    solver.earlier = Earlier()  # What follows may differ from what this solver saved before.
    solver.iter, solver.updater.drops = state.iter, state.current_step
    plateau = state.extras.get("plateau")
    solver.updater.plateau.restore(None if plateau is None else np.asarray(plateau), state.iter)
    solver.losses.restart(np.asarray(state.extras.get("losses", ())))
    solver.notes = {
        name.removeprefix(_NOTE): note
        for name, note in state.extras.items()
        if name.startswith(_NOTE) and isinstance(note, bytes)
    }
    workers = _text(state, "workers")
    if workers == str(context.world):
        entries = ((name.partition(":"), np.asarray(array)) for name, array in state.extras.items())
        mine = {name: array for (rank, _, name), array in entries if rank == str(context.rank)}
        streams.restore(context.random, [solver.net, *solver.test_nets], mine)
    elif context.rank == 0:
        why = f"is from a run with {workers} worker(s)" if workers else "holds no data position"
        logger.warning('"%s" %s, so the data and random streams start afresh.', path, why)
    if context.rank == 0:
        logger.info("Resuming from %s at iteration %d", path, state.iter)


def _misfit(solver: Resumable, state: State) -> str | None:
    kind, history = solver.param.type, solver.updater.history
    if state.extras:
        losses = state.extras.get("losses")
        if not (isinstance(losses, np.ndarray) and losses.ndim == 1 and losses.dtype.kind == "f"):
            return "it is damaged"
        if "plateau" in state.extras and not Plateau.is_state(state.extras["plateau"]):
            return "it is damaged"
        if _text(state, "type") != kind:
            return f"it was written by type {_text(state, 'type')}, and this solver is {kind}"
        saved = (_text(state, "net") or "").splitlines()
        for theirs, ours in zip_longest(saved, _outline(solver.net), fillvalue="nothing"):
            if theirs != ours:
                return f"it is from another net, which has {theirs} where this one has {ours}"
    if len(state.history) != len(history):
        return (
            f"it has {len(state.history)} history blobs, and {kind} needs {len(history)} for this "
            "net, so it is from another solver type or net"
        )
    roles = [role for role in solver.updater.rule.history for _ in solver.net.learnables]
    for blob, array, role in zip(history, state.history, roles, strict=True):
        if [n for n in array.shape if n != 1] != [n for n in blob.shape if n != 1]:
            return (
                f'its history for "{blob.name}" has shape {format_shape(array.shape)}, not '
                f"{format_shape(blob.shape)}, so it is from another net"
            )
        if not np.isfinite(array).all():
            return f'its history for "{blob.name}" is not finite'
        if role == "squares" and array.min(initial=0) < 0:
            return f"{kind} keeps squares, and its history is negative, so it is of another type"
    return None


def _find_weights(path: Path, state: State) -> Path:
    """Look beside the state first, since the pair may have been moved, copied or renamed."""
    named = Path(state.learned_net.replace("\0", ""))
    twin = path.with_name(path.name.replace(".solverstate", ".caffemodel"))
    beside = path.parent / (named.name or twin.name)
    places = [p for p in dict.fromkeys((beside, twin, named)) if p != path]
    found = [p for p in (*places, *_waiting(beside)) if os.path.isfile(p)]
    if not found:
        raise FileError(f'Cannot resume from "{path}": its weights, "{beside}", are missing.')
    checksum = state.extras.get("weights")
    for candidate in found:
        if not isinstance(checksum, bytes) or checksum_of(candidate) == checksum:
            return candidate
    raise SolverError(
        f'Cannot resume from "{path}": "{found[0]}" is not the file that was saved with it; it '
        f"has been cut short, edited or replaced. {_START_OVER}"
    )
