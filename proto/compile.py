"""Compile caffe.proto into the descriptor that the package loads, and a stub for type checkers.

Needs the [test] extra.
"""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    EnumDescriptorProto,
    FieldDescriptorProto,
    FileDescriptorSet,
)

HERE = Path(__file__).resolve().parent
DESCRIPTOR = HERE.parent / "minicaffe" / "schema" / "caffe.binpb"
STUB = DESCRIPTOR.with_name("pb.pyi")

_HEAD = """\
# Generated from proto/caffe.proto by proto/compile.py. Do not edit.

from collections.abc import Iterable, Mapping
from typing import Final

from google.protobuf.descriptor import FileDescriptor
from google.protobuf.internal.containers import RepeatedCompositeFieldContainer as _Messages
from google.protobuf.internal.containers import RepeatedScalarFieldContainer as _Scalars
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper
from google.protobuf.message import Message

DESCRIPTOR: Final[FileDescriptor]"""
_SCALARS = {  # All others are whole numbers.
    FieldDescriptorProto.TYPE_BOOL: "bool",
    FieldDescriptorProto.TYPE_BYTES: "bytes",
    FieldDescriptorProto.TYPE_DOUBLE: "float",
    FieldDescriptorProto.TYPE_FLOAT: "float",
    FieldDescriptorProto.TYPE_STRING: "str",
}


def compile_schema(target: Path) -> None:
    protoc = [sys.executable, "-m", "grpc_tools.protoc"]
    subprocess.run([*protoc, "-I.", f"-o{target}", "caffe.proto"], cwd=HERE, check=True)


def stub_of(descriptor: Path) -> str:
    """protoc's own stub changes with its version, and calls enums classes, which they are not."""
    file = FileDescriptorSet.FromString(descriptor.read_bytes()).file[0]
    lines = [_HEAD, *(line for enum in file.enum_type for line in _enum(enum))]
    for message in file.message_type:
        lines += ["", f"class {message.name}(Message):", *(f"    {x}" for x in _members(message))]
    return "\n".join(lines) + "\n"


def _enum(enum: EnumDescriptorProto) -> list[str]:
    return [f"{enum.name}: Final[EnumTypeWrapper]", *(f"{v.name}: Final[int]" for v in enum.value)]


def _members(message: DescriptorProto) -> Iterator[str]:
    for enum in message.enum_type:
        yield from _enum(enum)
    keywords = []
    for field in message.field:
        held, given = _types(field)
        keywords.append(f"{field.name}: {given} | None = ...")
        yield f"{field.name}: {held}"
    yield f"def __init__(self, *, {', '.join(keywords)}) -> None: ..."


def _types(field: FieldDescriptorProto) -> tuple[str, str]:
    """What a field holds, and what the constructor takes. Only single scalars can be assigned."""
    is_message = field.type == field.TYPE_MESSAGE
    held = given = _SCALARS.get(field.type, "int")
    if is_message:
        held = field.type_name.removeprefix(".caffe.")
        given = f"{held} | Mapping[str, object]"
    elif field.type == field.TYPE_ENUM:
        given = "int | str"
    if field.label == field.LABEL_REPEATED:
        return f"Final[{'_Messages' if is_message else '_Scalars'}[{held}]]", f"Iterable[{given}]"
    return f"Final[{held}]" if is_message else held, given


if __name__ == "__main__":
    compile_schema(DESCRIPTOR)
    STUB.write_text(stub_of(DESCRIPTOR))
