"""A `*_param` block that the schema lacks, read into the dataclass that its layer declares."""

from dataclasses import MISSING, fields, is_dataclass
from types import NoneType, UnionType
from typing import Literal, get_args, get_origin, get_type_hints

from google.protobuf.message import Message

from minicaffe.errors import FormatError, UnsupportedError, suggest
from minicaffe.schema import pb
from minicaffe.schema.text import CLOSERS, Parser, decode_name, to_text


class _Reader(Parser):
    def block(self, kind: type, closer: str) -> object:
        hints, given = get_type_hints(kind), dict[str, object]()
        while not (self._accept(closer) if closer else not self.token):
            if (name := self._advance()) not in hints:
                raise UnsupportedError(
                    f'{self.where}: unknown field "{name}"{suggest(name, hints)}; the layer '
                    f"takes {', '.join(hints) or 'none'}"
                )
            self._accept(":")
            hint = hints[name]
            if get_origin(hint) is list:
                found = given.setdefault(name, [])
                assert isinstance(found, list)
                found += self._several(get_args(hint)[0], name)
            elif name in given:
                raise FormatError(f"{self.where}: {name} is given twice. Remove one.")
            else:
                given[name] = self._one(hint, name)
            if self.token in (",", ";"):
                self._advance()
        for field in fields(kind):
            if field.name not in given and field.default is field.default_factory is MISSING:
                raise FormatError(f"{self.where} needs {field.name}")
        return kind(**given)

    def _several(self, hint: type, name: str) -> list[object]:
        if not self._accept("["):
            return [self._one(hint, name)]
        found = []
        while not self._accept("]"):
            found.append(self._one(hint, name))
            self._accept(",")
        return found

    def _one(self, hint: type, name: str) -> object:
        if get_origin(hint) is UnionType:  # X | None
            [hint] = [each for each in get_args(hint) if each is not NoneType]
        if hint is bool or hint is int or hint is float:
            return self._number(hint, name)
        if hint is str or get_origin(hint) is Literal:  # An enum's value has no quotes.
            word = self._advance() if self.token.isidentifier() else decode_name(self._text(name))
            if hint is not str and word not in get_args(hint):
                choices = ", ".join(get_args(hint))
                raise FormatError(f"{self.where}: {name} is {word}; choose from {choices}")
            return word
        if self.token not in CLOSERS:
            raise self._expected(f'"{{" after {name}')
        closer = CLOSERS[self._advance()]
        if is_dataclass(hint):
            return self.block(hint, closer)
        message = hint()
        assert isinstance(message, Message), f"{name} cannot be a {hint}"
        self._block(message, closer, self.offset, 1)
        for unknown in self.unknown:
            raise UnsupportedError(f"{self.where}: {unknown.what}{unknown.suggestion()}")
        return message


def block_text(spec: pb.LayerParameter, name: str) -> str:
    """What stands between a block's braces, whether the schema has the block or not."""
    if own := [block.text for block in spec.own_block if block.name == name]:
        return "\n".join(own)
    return "".join(to_text(value) for field, value in spec.ListFields() if field.name == name)


def read_block(spec: pb.LayerParameter, name: str, kind: type) -> object:
    """A block as an instance of a dataclass, whose defaults stand for what the block leaves out.

    Fields may be bool, int, float, str, a Literal of names, a dataclass, one of the schema's
    messages such as FillerParameter, `X | None`, or a list of any of those.
    """
    return _Reader(block_text(spec, name), name, numbered=False).block(kind, "")


def block_problem(block: pb.OwnBlock) -> str:
    """Why the schema could not take a block."""
    parser = Parser(f"{block.name} {{{block.text}\n}}", block.name, numbered=False)
    try:
        parser.parse(pb.LayerParameter())
    except FormatError as error:
        return str(error).rstrip(".")
    return "; ".join(f"{unknown.what}{unknown.suggestion()}" for unknown in parser.unknown)
