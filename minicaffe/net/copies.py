"""The copy of a net that is exported or frozen."""

import logging
from collections.abc import Iterator, Sequence

from minicaffe.blob import Blob
from minicaffe.layers.base import TEST, Context
from minicaffe.net.net import Net
from minicaffe.net.rewrite import inference_part, with_inputs
from minicaffe.net.roles import reads_data
from minicaffe.net.step import Step
from minicaffe.net.stored_forms import take_blob_count
from minicaffe.ops.cpu import CpuOps
from minicaffe.random import Random
from minicaffe.runtime import Device
from minicaffe.schema import pb

logger = logging.getLogger(__name__)


def report_transforms(part: pb.NetParameter) -> None:
    """Say which preprocessing leaves with the data layers."""
    for spec in filter(reads_data, part.layer):
        if fields := [field.name for field, _ in spec.transform_param.ListFields()]:
            logger.warning(
                'The result starts after data layer "%s", so apply its transform_param (%s) to '
                "the input yourself.",
                *(spec.name, ", ".join(fields)),
            )


def deploy_definition(net: Net, blobs: Sequence[str] = ()) -> pb.NetParameter:
    """The net's `inference_part`, with inputs of its present shapes."""
    part = inference_part(net.definition, blobs)
    report_transforms(part)
    for spec in part.layer:
        spec.ClearField("blobs")
    return with_inputs(part, {name: blob.shape for name, blob in net.blobs.items()}, blobs)


def _identity(step: Step) -> tuple[str, ...]:
    return step.name, step.type, *step.layer_param.top


def blank_copy(net: Net, definition: pb.NetParameter) -> tuple[Net, list[tuple[Blob, Blob]]]:
    """A part of a net, built anew on the CPU in the TEST phase, and each of its learned blobs with
    the original. The caller gives those their values."""
    context = Context(Device(CpuOps()), Random(1), net.context.source, fill=False)
    copy = Net(definition, TEST, context=context)
    copy.untrained.clear()
    return copy, list(_pairs(copy, net))


def _pairs(copy: Net, net: Net) -> Iterator[tuple[Blob, Blob]]:
    originals = iter(net.steps)  # in the same order, and names may repeat
    for step in [step for step in copy.steps if step.layer.blobs]:
        original = next(s for s in originals if _identity(s) == _identity(step))
        take_blob_count(step, len(original.layer.blobs))
        yield from zip(step.layer.blobs, original.layer.blobs, strict=True)
