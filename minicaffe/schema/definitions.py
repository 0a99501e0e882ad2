"""Reading nets and solvers, from files, text or messages."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar, cast

from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet

from minicaffe import files
from minicaffe.errors import FormatError, LimitError, UnsupportedError
from minicaffe.schema import kinds, pb, wire
from minicaffe.schema.compiled import is_repeated
from minicaffe.schema.limits import MAX_LAYERS, MAX_TEXT_BYTES
from minicaffe.schema.text import Parser, decode_text, top_level_words
from minicaffe.schema.upgrade import modern_type, upgrade_net, upgrade_solver

REGISTER_HINT = (
    'To add a layer, write it in a module with @minicaffe.register_layer("Type"), and load that '
    "with --plugin MODULE, or import it in Python. It can read its own *_param block: see "
    "docs/writing-layers.md."
)
FIELD_HINT = (
    "An unknown field is misspelt, or belongs to a fork that minicaffe does not cover. If it "
    "changes no result, delete it; otherwise the layer needs a type name and a plugin of its own."
)
NetSource = files.PathLike | bytes | pb.NetParameter
SolverSource = files.PathLike | bytes | pb.SolverParameter
"""A file's path, a prototxt's text, or a message."""
M = TypeVar("M", bound=Message)


class LayerTypes(NamedTuple):
    """What the registry knows of a type name."""

    problem: Callable[[str], str | None] = lambda name: None
    """Why it cannot be used."""
    is_foreign: Callable[[str], bool] = lambda name: False
    """It is not built in, so its blocks need not be the schema's."""


_ANY_TYPES = LayerTypes()
_NET_FIELDS = set(pb.NetParameter.DESCRIPTOR.fields_by_name)
_SOLVER_FIELDS = set(pb.SolverParameter.DESCRIPTOR.fields_by_name)
_MOST_LISTED = 100  # distinct problems in one error


def source_path(source: NetSource | SolverSource) -> Path | None:
    """The file that a source names, or None if it is a message or the text itself."""
    if isinstance(source, str) and re.search(r"[{\n]", source) and not os.path.exists(source):
        return None
    return Path(os.fsdecode(source)) if isinstance(source, str | bytes | os.PathLike) else None


def read_net(
    source: NetSource, *, name: str | None = None, types: LayerTypes = _ANY_TYPES
) -> pb.NetParameter:
    """Return the upgraded NetParameter of a text or binary file, a text or a message.

    `name` stands for the source in errors. One UnsupportedError lists all unknown fields, and
    with them what `types` says of each layer type.
    """
    where = name or str(source_path(source) or "The net")
    net = _read(source, pb.NetParameter, "net", where, types)
    if len(net.layer) + len(net.layers) > MAX_LAYERS:
        raise LimitError(f"{where} has more than {MAX_LAYERS:,} layers.")
    upgrade_net(net, where)
    return net


def read_solver(
    source: SolverSource, *, name: str | None = None, types: LayerTypes = _ANY_TYPES
) -> pb.SolverParameter:
    """Return the upgraded SolverParameter of a source, as `read_net` does for nets."""
    where = name or str(source_path(source) or "The solver")
    solver = _read(source, pb.SolverParameter, "solver", where, types)
    upgrade_solver(solver, where)
    return solver


def is_solver(path: files.PathLike) -> bool:
    """Whether a file defines a solver rather than a net."""
    data = wire.read_file(path, "solver or net", MAX_TEXT_BYTES, head=True)
    return _role(decode_text(data)) == "solver"


def _role(text: str) -> str | None:
    """Tell a net from a solver by the first field that only one of them has."""
    for word in top_level_words(text):
        if word != "name" and (word in _NET_FIELDS) != (word in _SOLVER_FIELDS):
            return "net" if word in _NET_FIELDS else "solver"
    return None


def _read(
    source: NetSource | SolverSource,
    kind: type[M],
    what: str,
    where: str,
    types: LayerTypes,
) -> M:
    path = source_path(source)
    if path is None and not isinstance(source, str):
        if getattr(getattr(source, "DESCRIPTOR", None), "name", None) != kind.__name__:
            raise FormatError(
                f"Expected a {what} as a path, a prototxt's text or a {kind.__name__}, "
                f"found {type(source).__name__}."
            )
        if isinstance(source, kind):
            return kind.FromString(source.SerializePartialToString())
        source = str(source)  # Another schema's numbers may differ. Its names do not.
    if path is None:
        return _parse(str(source), kind(), what, where, types)
    data = wire.read_file(path, what, MAX_TEXT_BYTES + 1, head=True)
    found = kinds.identify(data)
    if found == kinds.WEIGHTS and kind is pb.NetParameter:
        return cast(M, _read_binary_net(wire.read_file(path, what), where))
    # A prototxt with a stray control character goes to the parser, which says where it is.
    stray = found == kinds.OTHER and _role(decode_text(data[: 2**16]))
    if found != kinds.TEXT and not stray:
        raise kinds.wrong_file(path, f"a {what} definition", found)
    return _parse(decode_text(data), kind(), what, where, types, len(data))


def _parse(
    text: str,
    message: M,
    what: str,
    where: str,
    types: LayerTypes,
    size: int = 0,
) -> M:
    if max(size, len(text)) > MAX_TEXT_BYTES:
        raise LimitError(f"{where} is over the limit of {MAX_TEXT_BYTES >> 20} MiB for a prototxt.")
    parser = Parser(text, where, foreign=types.is_foreign)
    parser.parse(message)
    if not parser.unknown:
        return message
    if (role := _role(text)) not in (what, None) and not message.ListFields():
        raise FormatError(f"{where} defines a {role}, but a {what} is needed here.")
    unknown_types = _unknown_types(parser, types)
    lines = "".join(f"\n  {problem}" for problem in _problems(parser, unknown_types))
    hints = [FIELD_HINT] * bool(parser.layers) + [REGISTER_HINT] * bool(unknown_types)
    raise UnsupportedError(
        "\n".join([f"{where} uses what minicaffe does not have:{lines}", *hints])
    )


def _unknown_types(parser: Parser, types: LayerTypes) -> dict[str, list[int]]:
    """The problem with each type that has one, and the offsets of its layers."""
    offsets: dict[str, list[int]] = {}
    for offset, layer in parser.layers:
        if isinstance(layer, pb.LayerParameter):
            offsets.setdefault(layer.type, []).append(offset)
        elif layer.newer.type:
            offsets.setdefault(modern_type(layer.newer.type), []).append(offset)
    some = list(offsets.items())[: 10 * _MOST_LISTED]
    return {problem: found for name, found in some if (problem := types.problem(name))}


def _problems(parser: Parser, unknown_types: dict[str, list[int]]) -> Iterator[str]:
    """Describe each unknown field and type once, with the lines that it is on."""
    offsets: dict[str, list[int]] = {}
    for unknown in parser.unknown:
        offsets.setdefault(unknown.what, []).append(unknown.offset)
    examples = {unknown.what: unknown for unknown in parser.unknown}
    offsets.update(unknown_types)
    for what, found in sorted(offsets.items(), key=lambda item: item[1])[:_MOST_LISTED]:
        lines = ", ".join(str(parser.text.count("\n", 0, offset) + 1) for offset in found[:3])
        more = f" and {len(found) - 3} more" if len(found) > 3 else ""
        near = examples[what].suggestion() if what in examples else ""
        yield f"line{'s' * (len(found) > 1)} {lines}{more}: {what}{near}"
    if len(offsets) > _MOST_LISTED:
        yield f"and {len(offsets) - _MOST_LISTED} more"


def _read_binary_net(data: memoryview, where: str) -> pb.NetParameter:
    with wire.decoding(where):
        fields = wire.whole_fields(data)
        if sum(field.number in (2, 100) for field in fields) > MAX_LAYERS:
            raise LimitError(f"{where} has more than {MAX_LAYERS:,} layers.")
        try:
            net = pb.NetParameter.FromString(bytes(data))
        except (DecodeError, UnicodeDecodeError) as error:
            raise wire.DamageError("its layer settings cannot be read") from error
    for layer in list(net.layer) + list(net.layers):
        if not _is_understood(layer):
            raise UnsupportedError(
                f"{where}: layer {layer.name!r} has settings that cannot be read from a binary "
                "file. Give the prototxt as the net, and this file as its weights."
            )
    if not _is_understood(net, ignore=wire.SIZE):
        raise UnsupportedError(f"{where} has unknown settings. Give the prototxt as the net.")
    net.DiscardUnknownFields()
    return net


def _is_understood(message: Message, ignore: int = 0) -> bool:
    """Whether a decoded message holds no unknown field, and no text that is not UTF-8."""
    unknown = UnknownFieldSet(message)
    if any(unknown[i].field_number != ignore for i in range(len(unknown))):
        return False
    for field, value in message.ListFields():
        values = value if is_repeated(field) else [value]
        if field.type == field.TYPE_STRING and not all(isinstance(v, str) for v in values):
            return False
        if field.message_type is not None and not all(map(_is_understood, values)):
            return False
    return True
