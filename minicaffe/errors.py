"""Every exception that minicaffe raises on purpose, and the wording they share."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class MinicaffeError(RuntimeError):
    """Base class. It is a RuntimeError because that is what pycaffe scripts catch."""


class FileError(MinicaffeError):
    """A file is missing, or cannot be read or written."""


class FormatError(MinicaffeError):
    """A file's content is not what it should be."""


class NetError(MinicaffeError):
    """A net or one of its layers is defined or called wrongly."""


class UnsupportedError(NetError):
    """A definition uses layers or fields that minicaffe does not have."""


class WeightsError(MinicaffeError):
    """Stored weights do not fit the net."""


class DataError(MinicaffeError):
    """A record, label or index is unusable."""


class NumericError(MinicaffeError):
    """A value is NaN or infinite."""


class SolverError(MinicaffeError):
    """Solver settings or solver state cannot be used."""


class LimitError(MinicaffeError):
    """A stated limit, or the memory available, would be exceeded."""


class ExportError(MinicaffeError):
    """A net cannot be exported, or the export disagrees with it."""


class DeviceError(MinicaffeError):
    """A GPU or a fellow worker failed."""


class MissingExtraError(MinicaffeError, ImportError):
    """An optional package is not installed."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional package, or say which extra provides it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs the [{extra}] extra ({error}). "
            f'In minicaffe\'s folder, run: pip install ".[{extra}]"'
        ) from error


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return ' (did you mean "x"?)' for the nearest choice, or nothing if none is near."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    near = get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.7)
    return f' (did you mean "{by_lower_case[near[0]]}"?)' if near else ""


def format_shape(shape: Iterable[int]) -> str:
    """Write a shape as 2x3x4."""
    return "x".join(map(str, shape)) or "scalar"


def format_axes(shape: Sequence[int], axes: str = "NCHW") -> str:
    """Write a shape as NxCxHxW = 1x3x8x8, if it has those axes."""
    names = f"{'x'.join(axes)} = " if len(shape) == len(axes) else ""
    return names + format_shape(shape)


def channels_last_hint(found: Sequence[int], expected: Sequence[int]) -> str:
    """Advice for an array whose channels seem to be on its last axis, or else nothing."""
    if min(len(found), len(expected)) < 3 or not found[-1] == expected[-3] != found[-3]:
        return ""
    order = "2, 0, 1" if len(found) == 3 else "0, 3, 1, 2"
    return f"; it looks like height x width x channels, so use array.transpose({order})"
