"""The copy of a net that is exported or frozen."""

import logging
from collections.abc import Sequence

from minicaffe.errors import ExportError
from minicaffe.layers.base import TEST, Context
from minicaffe.net import Net
from minicaffe.net.rewrite import inference_part, with_inputs
from minicaffe.net.roles import has_onnx_form, reads_data, takes_samples
from minicaffe.net.step import Step
from minicaffe.net.stored_forms import fit_blob_count
from minicaffe.ops.cpu import CpuOps
from minicaffe.random import Random
from minicaffe.runtime import Device
from minicaffe.schema import pb

logger = logging.getLogger(__name__)

_BORROW_ABOVE = 2**16  # Smaller blobs may be running statistics, which a forward pass changes.


def require_exportable(definition: pb.NetParameter) -> None:
    """Name every layer that has no ONNX form, before anything is built."""
    computing = [spec for spec in definition.layer if spec.top and not takes_samples(spec)]
    if stuck := [spec for spec in computing if not has_onnx_form(spec)]:
        listed = ", ".join(f'"{spec.name}" ({spec.type})' for spec in stuck[:10])
        raise ExportError(
            f"these layers have no ONNX form: {listed}. Export the net up to them by naming "
            "earlier blobs, with --blobs or `outputs`"
        )


def report_transforms(part: pb.NetParameter) -> None:
    """Say which preprocessing leaves with the data layers."""
    for spec in filter(reads_data, part.layer):
        if fields := [field.name for field, _ in spec.transform_param.ListFields()]:
            logger.warning(
                'The result starts after data layer "%s", so apply its transform_param (%s) to '
                "the input yourself.",
                *(spec.name, ", ".join(fields)),
            )


def _identity(step: Step) -> tuple[str, ...]:
    return step.name, step.type, *step.layer_param.top


def inference_copy(
    net: Net, blobs: Sequence[str] = (), *, independent: bool = False, steady: bool = False
) -> Net:
    """A net of its own on the CPU, in the TEST phase, with `net`'s weights, shapes and inputs.

    Unless `independent`, it reads the large weights where they are, so they must not change.
    If `steady`, no Dropout samples.
    """
    part = inference_part(net.definition, blobs)
    report_transforms(part)
    for spec in part.layer:
        spec.ClearField("blobs")
        if steady and spec.HasField("dropout_param"):
            spec.dropout_param.ClearField("sample_weights_test")
    definition = with_inputs(part, {name: blob.shape for name, blob in net.blobs.items()}, blobs)
    require_exportable(definition)
    context = Context(Device(CpuOps()), Random(1), net.context.source, fill=False)
    copy = Net(definition, TEST, context=context)
    originals = iter(net.steps)  # in the same order, and names may repeat
    for step in [step for step in copy.steps if step.layer.blobs]:
        original = next(s for s in originals if _identity(s) == _identity(step))
        if len(original.layer.blobs) != len(step.layer.blobs):
            fit_blob_count(step, len(original.layer.blobs))
            step.accept_parameters()
        for blob, source in zip(step.layer.blobs, original.layer.blobs, strict=True):
            if independent or blob.count <= _BORROW_ABOVE:
                blob.data = source.read()
            else:
                blob.bind(source.read())
    copy.untrained.clear()
    for name in copy.inputs:
        copy.blobs[name].data = net.blobs[name].read()
    return copy
