"""Printing, `str` and files, where Python 2 had one type for text and bytes."""

import io
import os
import sys
from contextlib import suppress

from minicaffe.pycaffe.python2.operators import Function, Value

_SNIFFED = 1024


def as_bytes(value: Value) -> Value:
    return value.encode(errors="surrogateescape") if isinstance(value, str) else value


def _as_text(data: bytes) -> str | bytes:
    """The text that bytes hold, or else the bytes."""
    with suppress(UnicodeDecodeError):
        return data if b"\0" in data else data.decode()
    return data


def old_str(value: Value = "", *decoding: str) -> str | bytes:
    """`str` gave the contents of bytes, and 12 digits of a float."""
    if decoding:
        return value if isinstance(value, str) else str(value, *decoding)
    if isinstance(value, bytes | bytearray):
        return _as_text(bytes(value))
    return format(value, ".12") if type(value) is float else str(value)


def converter(function: Function) -> Function:
    """What to call for the name `str`, which the program may have given another meaning."""
    return old_str if function is str else function


def print_statement(file: Value, ends_line: bool = True, *values: Value) -> None:
    """After `print a,` the file's `softspace` says that it is owed a space before the next item."""
    file = sys.stdout if file is None else file
    owed = getattr(file, "softspace", False)
    for value in values:
        text = str(old_str(value))
        file.write(" " + text if owed else text)
        owed = not text.endswith(tuple("\t\n\r\v\f"))
    if ends_line:
        file.write("\n")
    with suppress(AttributeError):
        file.softspace = owed and not ends_line


class _BinaryWriter(io.BufferedWriter):
    is_buffered = True

    def write(self, data: Value) -> int:
        count = super().write(as_bytes(data))
        if not self.is_buffered:
            self.flush()
        return count


class _TextWriter(io.TextIOWrapper):
    def write(self, data: Value) -> int:
        self.buffer.write(data)
        return len(data)


def old_open(name: Value, mode: str = "r", buffering: int = -1, **options: Value) -> Value:
    """Open a file. One that is written takes text or bytes, and a binary one is read as bytes."""
    mode = mode.replace("U", "").replace("t", "").replace("rw", "r") or "r"
    if options or "+" in mode:
        return open(name, mode, buffering, **options)
    if "r" not in mode:
        file = _BinaryWriter(io.FileIO(name, mode))
        file.is_buffered = buffering not in (0, 1)
        return file if "b" in mode else _TextWriter(file, "utf-8")
    if "b" in mode or _is_binary(name):
        return open(name, "rb")
    return open(name, encoding="utf-8", errors="surrogateescape")


def _is_binary(name: Value) -> bool:
    if not os.path.isfile(name):  # A pipe would lose what is read.
        return False
    with open(name, "rb") as file:
        return b"\0" in file.read(_SNIFFED)


class StringIO(io.BytesIO):
    """Takes text and bytes alike, and gives text until it has been given bytes."""

    def __init__(self, start: Value = "") -> None:
        super().__init__(as_bytes(start))
        self._is_text = isinstance(start, str)

    def write(self, data: Value) -> int:
        self._is_text &= isinstance(data, str)
        return super().write(as_bytes(data))

    def writelines(self, lines: Value) -> None:
        for line in lines:
            self.write(line)

    def _given(self, data: bytes) -> Value:
        return data.decode(errors="surrogateescape") if self._is_text else data

    def getvalue(self) -> Value:
        return self._given(super().getvalue())

    def read(self, size: int | None = -1) -> Value:
        return self._given(super().read(size))

    def readline(self, size: int | None = -1) -> Value:
        return self._given(super().readline(size))

    def readlines(self, hint: int | None = -1) -> Value:
        return list(self)

    def __next__(self) -> Value:
        return self._given(super().__next__())
