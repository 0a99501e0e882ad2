"""The message classes, built from the compiled form of proto/caffe.proto.

They live in a private pool, so they never clash with another caffe.proto in the same process.
"""

from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

Message: TypeAlias = Any


def _load() -> ModuleType:
    compiled = Path(__file__).with_name("caffe.binpb").read_bytes()
    pool = descriptor_pool.DescriptorPool()
    pool.Add(descriptor_pb2.FileDescriptorSet.FromString(compiled).file[0])
    file = pool.FindFileByName("caffe.proto")
    module = ModuleType("caffe_pb2", "Caffe's message classes.")
    phase = EnumTypeWrapper(file.enum_types_by_name["Phase"])
    vars(module).update(phase.items(), Phase=phase, DESCRIPTOR=file)
    for name, descriptor in file.message_types_by_name.items():
        message_class = message_factory.GetMessageClass(descriptor)
        message_class.__module__ = __name__  # With __getattr__ below, lets messages be pickled.
        setattr(module, name, message_class)
    return module


pb: Any = _load()


def __getattr__(name: str) -> Any:
    if name not in pb.DESCRIPTOR.message_types_by_name:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(pb, name)


def is_repeated(field: Any) -> bool:
    """Whether a field descriptor is of a repeated field, on any protobuf release."""
    return field.is_repeated if hasattr(field, "is_repeated") else field.label == 3
