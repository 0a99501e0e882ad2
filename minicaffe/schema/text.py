"""Protobuf's text format, as Caffe's C++ parser reads it.

Python's own parser stops at the first unknown field and differs on some spellings. This one
collects every unknown field, with its line, and reads on.
"""

import logging
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from difflib import get_close_matches
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from google.protobuf import text_format
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.internal.containers import RepeatedCompositeFieldContainer
from google.protobuf.message import Message

from minicaffe.errors import FormatError, LimitError, suggest
from minicaffe.schema import pb
from minicaffe.schema.compiled import descriptor_of, is_repeated
from minicaffe.schema.limits import MAX_FIELDS, MAX_LAYERS, MAX_NESTING
from minicaffe.schema.upgrade import modern_type

log = logging.getLogger(__name__)

_TOKEN = re.compile(
    r"""\#[^\n]* | [\w.+-]+ | "[^"\\\n]*(?:\\.[^"\\\n]*)*" | '[^'\\\n]*(?:\\.[^'\\\n]*)*'
    | [^\s\ufeff\u200b]""",
    re.VERBOSE,
)
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_INTEGER = re.compile(r"[+-]?(?:(0[xX][0-9a-fA-F]+)|(0[0-7]+)|0|[1-9][0-9]{0,30})")
_FLOAT = re.compile(
    r"([+-]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?|inf|infinity|nan))f?", re.I
)
_BOOLS = {"true": 1, "t": 1, "false": 0, "f": 0}
CLOSERS = {"{": "}", "<": ">"}
_CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb\udc91\udc92\udc93\udc94"
_RANGES = {
    FieldDescriptor.TYPE_INT32: range(-(2**31), 2**31),
    FieldDescriptor.TYPE_UINT32: range(2**32),
    FieldDescriptor.TYPE_INT64: range(-(2**63), 2**63),
}
_Layer = pb.LayerParameter | pb.V1LayerParameter


class Unknown(NamedTuple):
    """A field, or a value of an enum field, that the schema lacks."""

    offset: int
    what: str
    choices: Collection[str]  # the fields (a dict) or values (a list) that are known there
    word: str

    def suggestion(self) -> str:
        """Name a near spelling. The ending that all blocks share does not make two of them near."""
        word = self.word[:80]
        if isinstance(self.choices, list) and len(self.choices) < 8:
            return f" (choose from {', '.join(self.choices)})"
        if not word.endswith("_param"):
            return suggest(word, self.choices)
        stems = {choice.removesuffix("_param"): choice for choice in self.choices}
        near = get_close_matches(word.removesuffix("_param").lower(), stems, cutoff=0.78)
        return suggest(word, [stems[stem] for stem in near])


@cache
def _fields(descriptor: Descriptor) -> dict[str, tuple[FieldDescriptor, bool]]:
    return {field.name: (field, is_repeated(field)) for field in descriptor.fields}


_LAYER_FIELDS = {
    name: found
    for name, found in _fields(pb.LayerParameter.DESCRIPTOR).items()  # type: ignore[arg-type]
    if name.endswith("_param")
}
_C3D_BLOCKS = {  # Its first release had no blocks of their own for these.
    ("Convolution3D", "convolution_param"): "convolution3d_param",
    ("Pooling3D", "pooling_param"): "pooling3d_param",
}
_POOLING_SIZES = {"kernel_size": "kernel_shape", "stride": "stride_shape", "pad": "pad_shape"}


def _tokens(text: str, start: int = 0) -> Iterator[tuple[str, int]]:
    """Yield each token and its offset. The end of the text is an endless run of empty tokens."""
    for match in _TOKEN.finditer(text, start):
        token = match[0]
        if token[0] != "#":
            yield token, match.start()
    while True:
        yield "", len(text)


def decode_text(data: bytes | memoryview) -> str:
    """Decode a prototxt. To Caffe a CR is a space, or part of a string or comment, so it ends
    lines only in a file that has no LF. Bytes that are not UTF-8 survive as surrogates."""
    text = str(data, "utf-8-sig", "surrogateescape")
    return text if "\n" in text else text.replace("\r", "\n")


def top_level_words(text: str, start: int = 0) -> Iterator[str]:
    """Yield the tokens that are at the depth of `start`, up to the end of its block."""
    depth = 0
    for token, _ in _tokens(text, start):
        depth += (token in CLOSERS) - (token in CLOSERS.values())
        if token in ("", '"', "'") or depth < 0:
            return
        if depth == 0:
            yield token


def value_of(name: str, text: str, start: int = 0) -> str:
    """The first value of a field among the `top_level_words`, as it is spelt, or ""."""
    words = (word for word in top_level_words(text, start) if word != ":")
    return next(words, "") if name in words else ""


class Parser:
    """Reads one text into a message. `where` names the text in errors.

    In a layer whose type is `foreign`, a block that the schema cannot take is kept as text.
    """

    def __init__(
        self,
        text: str,
        where: str,
        *,
        numbered: bool = True,
        foreign: Callable[[str], bool] = lambda name: False,
    ) -> None:
        self._numbered, self._foreign = numbered, foreign
        self.text = text
        self.where = where
        self.unknown: list[Unknown] = []
        self.layers: list[tuple[int, _Layer]] = []  # each with its offset
        self._stream = _tokens(text)
        self.token, self.offset = next(self._stream)

    def parse(self, message: Message) -> Message:
        self._block(message, "", 0, 0)
        return message

    def _advance(self) -> str:
        token = self.token
        self.token, self.offset = next(self._stream)
        return token

    def _accept(self, token: str) -> bool:
        return self.token == token and bool(self._advance())

    def _place(self, offset: int) -> str:
        if not self._numbered:
            return self.where
        line = self.text.count("\n", 0, offset) + 1
        column = offset - self.text.rfind("\n", 0, offset)
        return f"{self.where}, line {line}, column {column}"

    def _expected(self, what: str) -> FormatError:
        if not self.token:
            found = "the end of the text"
        elif self.token in _CURLY_QUOTES:
            found = 'a curly quote. Replace curly quotes with straight ones (")'
        elif self.token in "\"'":
            found = "a quote that is not closed on its line"
        else:
            found = repr(self.token[:40])
        return FormatError(f"{self._place(self.offset)}: expected {what}, found {found}.")

    def _block(self, message: Message | None, closer: str, start: int, depth: int) -> int:
        """Read fields up to `closer`, and return its offset. Without a message, only skip them."""
        if depth > MAX_NESTING:
            raise LimitError(f"{self._place(start)}: blocks nest more than {MAX_NESTING} deep.")
        fields = {} if message is None else _fields(descriptor_of(message))
        kind = self._type_ahead() if isinstance(message, _Layer) else ""
        keeps_blocks = kind and self._foreign(kind)
        sizes: dict[str, pb.BlobShape] = {}
        while self.token != closer:
            name, target = _C3D_BLOCKS.get((kind, self.token), self.token), message
            field, repeated = fields.get(name, (None, True))
            if isinstance(message, pb.V1LayerParameter) and not field and name in _LAYER_FIELDS:
                target, (field, repeated) = message.newer, _LAYER_FIELDS[name]
            if keeps_blocks and name.endswith("_param") and isinstance(message, _Layer):
                self._keep_block(message, depth)
            else:
                if field is None:
                    self._unknown_field(message, start)
                elif isinstance(message, pb.PoolingParameter) and self._has_list(name, start):
                    target, repeated = sizes.setdefault(name, pb.BlobShape()), True
                self._advance()
                self._accept(":")
                if self._accept("["):
                    self._list(target, field, repeated, depth)
                else:
                    self._value(target, field, repeated, depth)
            if self.token in (",", ";"):
                self._advance()
        for name, given in sizes.items():
            if len(set(given.dim)) > 1:
                getattr(message, _POOLING_SIZES[name]).CopyFrom(given)
            elif given.dim:
                setattr(message, name, given.dim[0])
        if isinstance(message, pb.ClipParameter) and not message.IsInitialized():
            missing = " and ".join(name for name in ("min", "max") if not message.HasField(name))
            raise FormatError(f"{self._place(start)}: this block must give {missing}.")
        end = self.offset
        self._advance()
        return end

    def _has_list(self, name: str, start: int) -> bool:
        """Whether the pooling_param at `start` gives a size for each axis, as in ECO's fork."""
        if name not in _POOLING_SIZES:
            return False
        words = [word for word in top_level_words(self.text, start + 1) if word != ":"]
        return words.count(name) == 3 or (name, "[") in pairwise(words)

    def _type_ahead(self) -> str:
        """Today's name for the type of the layer whose fields start here."""
        word = value_of("type", self.text, self.offset)
        return word[1:-1] if word.startswith(('"', "'")) else modern_type(word)

    def _keep_block(self, layer: _Layer, depth: int) -> None:
        """Take from a block what the schema has, and keep its text if that is not all."""
        start, name = self.offset, self._advance()
        self._accept(":")
        if self.token not in CLOSERS:
            raise self._expected(f'"{{" after {name}')
        inside = self.offset + 1
        end = self._block(None, CLOSERS[self._advance()], start, depth + 1)
        target = layer.newer if isinstance(layer, pb.V1LayerParameter) else layer
        parser = Parser(self.text[start : end + 1], self.where)
        with suppress(FormatError):
            parser.parse(known := pb.LayerParameter())
            target.MergeFrom(known)
            if not parser.unknown:
                return
        target.own_block.add(name=name, text=decode_name(_raw(self.text[inside:end])))

    def _unknown_field(self, message: Message | None, start: int) -> None:
        name = self.token
        if not name:
            raise FormatError(
                f"{self._place(start)}: this block is never closed. "
                "A closing brace is missing, or the file is cut short."
            )
        if not _NAME.fullmatch(name):
            raise self._expected("a field name")
        if message is not None and len(self.unknown) < MAX_FIELDS:
            what = f'unknown field "{name[:80]}" in {message.DESCRIPTOR.name}'
            self.unknown.append(Unknown(self.offset, what, _fields(descriptor_of(message)), name))

    def _list(
        self, message: Message | None, field: FieldDescriptor | None, repeated: bool, depth: int
    ) -> None:
        if field is not None and not repeated and field.name != "device_id":
            raise self._expected(f"one value for {field.name}, not a list")
        while not self._accept("]"):
            self._value(message, field, repeated, depth)
            if self.token != "]" and not self._accept(","):
                raise self._expected('"," or "]"')
            if not repeated and self.token != "]":  # The TSN fork lists its GPUs here.
                log.warning("%s: only the first device_id is used.", self.where)
                field, repeated = None, True

    def _value(
        self, message: Message | None, field: FieldDescriptor | None, repeated: bool, depth: int
    ) -> None:
        start = self.offset
        if message is None or field is None:
            if self.token in CLOSERS:
                self._block(None, CLOSERS[self._advance()], start, depth + 1)
            else:
                self._skip_scalar()
        elif field.message_type is not None:
            if self.token not in CLOSERS:
                raise self._expected(f'"{{" after {field.name}')
            child = getattr(message, field.name)
            if repeated:
                child = child.add()
            child.SetInParent()
            if isinstance(child, _Layer):
                self.layers.append((start, child))
                if len(self.layers) > MAX_LAYERS:
                    raise LimitError(f"{self.where} has more than {MAX_LAYERS:,} layers.")
            self._block(child, CLOSERS[self._advance()], start, depth + 1)
        elif isinstance(message, pb.V1LayerParameter) and field.name == "type" and self._is_new():
            message.newer.type = self._advance()
        elif (value := self._scalar(field)) is None:
            pass
        elif repeated:
            getattr(message, "dim" if isinstance(message, pb.BlobShape) else field.name).append(
                value
            )
        else:
            before = getattr(message, field.name) if message.HasField(field.name) else None
            setattr(message, field.name, value)
            if before is not None and before != getattr(message, field.name):
                raise FormatError(
                    f"{self._place(start)}: {field.name} is given twice, with different values. "
                    "Remove one."
                )

    def _is_new(self) -> bool:
        """Whether the token looks like an old-style type, and is not one of BVLC's."""
        known = pb.V1LayerParameter.LayerType.keys()
        return self.token.isupper() and self.token.isidentifier() and self.token not in known

    def _at_string(self) -> bool:
        return len(self.token) > 1 and self.token[0] in "\"'"

    def _skip_scalar(self) -> None:
        self._accept("-")
        if self._at_string():
            while self._at_string():
                self._advance()
        elif _NAME.fullmatch(self.token) or re.match(r"[0-9.+-]", self.token):
            self._advance()
        else:
            raise self._expected("a value")

    def _scalar(self, field: FieldDescriptor) -> str | bytes | float | None:
        """Read a value of the field's type. An unknown enum value is noted and gives None."""
        kind = field.type
        if kind in (field.TYPE_STRING, field.TYPE_BYTES):
            data = self._text(field.name)
            return data if kind == field.TYPE_BYTES else decode_name(data)
        if enum := field.enum_type:
            value = self._enum(field, {choice.name: choice.number for choice in enum.values})
            self._advance()
            return value
        if kind in _RANGES:
            return self._number(int, field.name, _RANGES[kind])
        return self._number(bool if kind == field.TYPE_BOOL else float, field.name)

    def _number(self, kind: type, name: str, allowed: range = range(-(2**63), 2**63)) -> float:
        if self._accept("-"):
            self.token = "-" + self.token
        value: float | None
        if kind is bool:
            if (number := _BOOLS.get(self.token.lower(), _integer(self.token))) not in (0, 1):
                raise self._expected(f"true or false for {name}")
            value = bool(number)
        elif kind is int:
            if (value := _integer(self.token)) is None:
                raise self._expected(f"a whole number for {name}")
            if value not in allowed:
                raise self._expected(f"a number from {allowed[0]} to {allowed[-1]} for {name}")
        elif match := _FLOAT.fullmatch(self.token):
            value = float(match[1])
        else:
            raise self._expected(f"a number for {name}")
        self._advance()
        return value

    def _enum(self, field: FieldDescriptor, names: dict[str, int]) -> int | None:
        number = names.get(self.token, _integer(self.token))
        if number in names.values():
            return number
        if _NAME.fullmatch(self.token):
            what = f"unknown value {self.token[:80]} for {field.name}"
            self.unknown.append(Unknown(self.offset, what, list(names), self.token))
            return None
        if field.containing_type is pb.V1LayerParameter.DESCRIPTOR and field.name == "type":
            raise self._expected(
                'a type such as RELU (a type in quotes needs "layer", not "layers")'
            )
        raise self._expected(f"one of {', '.join(names)} for {field.name}")

    def _text(self, name: str) -> bytes:
        if not self._at_string():
            raise self._expected(f"text in quotes for {name}")
        parts = []
        while self._at_string():
            try:
                text = self.token[1:-1]
                parts.append(
                    text.encode() if text.isascii() and "\\" not in text else _unescape(text)
                )
            except ValueError:
                raise FormatError(
                    f"{self._place(self.offset)}: the text of {name} holds a backslash that "
                    "starts no escape. In a path, use / or double each backslash."
                ) from None
            self._advance()
        return b"".join(parts)


def _integer(token: str) -> int | None:
    if match := _INTEGER.fullmatch(token):
        return int(token, 16 if match[1] else 8 if match[2] else 10)
    match = _FLOAT.fullmatch(token)  # 1e5 and 3.0 can mean only one thing.
    return int(float(match[1])) if match and float(match[1]).is_integer() else None


_ESCAPE = re.compile(
    rb"\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})"
    rb"|(?:u|U0000)((?i:d[89ab][0-9a-f]{2}))\\u((?i:d[c-f][0-9a-f]{2}))"  # a surrogate pair
    rb"|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|(.))"
)
_SIMPLE_ESCAPES = dict(zip(b"abfnrtv\\?'\"", b"\a\b\f\n\r\t\v\\?'\"", strict=True))


def _unescape(text: str) -> bytes:
    def replace(match: re.Match[bytes]) -> bytes:
        octal, byte, high, low, short, long, letter = match.groups()
        if high:
            return bytes.fromhex((high + low).decode()).decode("utf-16-be").encode()
        if short or long:
            return chr(min(int(short or long, 16), 0x110000)).encode("utf-8", "surrogatepass")
        if letter and letter[0] not in _SIMPLE_ESCAPES:
            raise ValueError(letter)
        code = _SIMPLE_ESCAPES[letter[0]] if letter else int(octal, 8) if octal else int(byte, 16)
        return bytes([code & 255])

    return _ESCAPE.sub(replace, _raw(text))


def _raw(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def decode_name(data: bytes) -> str:
    """Bytes that are not UTF-8 are spelt out, the same way in a prototxt and in its weights."""
    return data.decode("utf-8", "backslashreplace")


def set_field(message: Message, assignment: str) -> None:
    """Apply "field=value" to a message. The value replaces the field's earlier ones.

    Text needs no quotes, "a.b=1" reaches into a block, "a.0.b=1" into the first of several,
    and "stepvalue=10,20" gives a list.
    """
    path, equals, value = (part.strip() for part in assignment.partition("="))
    if not equals or not path:
        raise FormatError(f'Expected field=value, such as max_iter=1000, found "{assignment}".')
    name, _, rest = path.partition(".")
    fields = _fields(descriptor_of(message))
    if name not in fields:
        raise FormatError(
            f'{message.DESCRIPTOR.name} has no field "{name}"{suggest(name, fields)}.'
        )
    field, repeated = fields[name]
    if rest and repeated and field.message_type is not None:
        return _set_in_list(getattr(message, name), name, rest, value)
    if rest:
        if repeated or field.message_type is None:
            raise FormatError(f'Cannot set "{path}": {name} is not a single block.')
        return set_field(getattr(message, name), f"{rest}={value}")
    if field.type == field.TYPE_STRING and not value.startswith(('"', "'", "[")):
        value = '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    if repeated and not value.startswith("["):
        value = f"[{value}]"
    parser = Parser(f"{name}: {value}", f'"{assignment}"', numbered=False)
    change = parser.parse(type(message)())
    for unknown in parser.unknown:
        raise FormatError(f'"{assignment}": {unknown.what}{unknown.suggestion()}.')
    message.ClearField(name)
    message.MergeFrom(change)


def _set_in_list(
    blocks: "RepeatedCompositeFieldContainer[Message]", name: str, path: str, value: str
) -> None:
    """`path` starts with an index. Blocks up to it are added if they are missing."""
    index, _, rest = path.partition(".")
    if not (index.isdecimal() and rest) or int(index) > len(blocks) + 8:
        example = f"{name}.0.{rest if index.isdecimal() else path}"
        raise FormatError(
            f'Cannot set "{name}.{path}": {name} is not a single block. Choose one by its index, '
            f"as in {example}."
        )
    while len(blocks) <= int(index):
        blocks.add()
    set_field(blocks[int(index)], f"{rest}={value}")


def to_text(message: Message) -> str:
    """Write a message as a prototxt, with users' own blocks as they were written."""
    kept: list[pb.OwnBlock] = []

    def number(block: Message, indent: int, one_line: bool) -> str | None:
        if not isinstance(block, pb.OwnBlock):
            return None
        kept.append(block)
        return str(len(kept) - 1)

    def restore(match: re.Match[str]) -> str:
        block = kept[int(match[1])]
        return f"{block.name} {{{block.text}}}"

    text = text_format.MessageToString(message, as_utf8=True, message_formatter=number)
    return re.sub(r"own_block \{\n *(\d+)\n *\}", restore, text)
