"""The compiled form of proto/caffe.proto.

It lives in a private pool, so it never clashes with another caffe.proto in the same process.
"""

from pathlib import Path
from typing import cast

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper
from google.protobuf.message import Message


def load(module: str) -> dict[str, object]:
    """The names that protoc would define. Pickle will look for the classes in `module`."""
    compiled = Path(__file__).with_name("caffe.binpb").read_bytes()
    pool = descriptor_pool.DescriptorPool()
    pool.Add(descriptor_pb2.FileDescriptorSet.FromString(compiled).file[0])
    file = pool.FindFileByName("caffe.proto")
    phase = EnumTypeWrapper(file.enum_types_by_name["Phase"])
    names: dict[str, object] = dict(phase.items(), Phase=phase, DESCRIPTOR=file)
    for name, descriptor in file.message_types_by_name.items():
        names[name] = message_class = message_factory.GetMessageClass(descriptor)
        message_class.__module__ = module
    return names


def descriptor_of(message: Message) -> Descriptor:
    """The cast hides that each of protobuf's implementations has its own descriptor classes."""
    return cast(Descriptor, message.DESCRIPTOR)


def is_repeated(field: FieldDescriptor) -> bool:
    """Whether a field is repeated. Older protobuf releases tell that only by its label."""
    return field.is_repeated if hasattr(field, "is_repeated") else getattr(field, "label", 0) == 3
