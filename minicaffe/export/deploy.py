"""The copy of a net that is exported."""

from collections.abc import Sequence

import numpy as np

from minicaffe.blob import Blob
from minicaffe.errors import ExportError
from minicaffe.net import Net
from minicaffe.net.copies import blank_copy, deploy_definition
from minicaffe.net.roles import has_onnx_form, takes_samples
from minicaffe.schema import pb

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


def lend(values: np.ndarray, blob: Blob) -> None:
    """Give a learned blob its values. It reads large ones where they are."""
    if blob.count <= _BORROW_ABOVE:
        blob.data = values
    else:
        blob.bind(values)


def settled(blob: Blob) -> np.ndarray:
    """A learned blob's values, which no later pass changes."""
    return blob.read().copy() if blob.count <= _BORROW_ABOVE else blob.read()


def inference_copy(
    net: Net,
    blobs: Sequence[str] = (),
    *,
    independent: bool = False,
    steady: bool = False,
    for_onnx: bool = True,
) -> Net:
    """A net of its own on the CPU, in the TEST phase, with `net`'s weights, shapes and inputs.

    Unless `independent`, it reads the large weights where they are, so they must not change.
    If `steady`, no Dropout samples.
    """
    definition = deploy_definition(net, blobs)
    for spec in definition.layer:
        if steady and spec.HasField("dropout_param"):
            spec.dropout_param.ClearField("sample_weights_test")
    if for_onnx:
        require_exportable(definition)
    copy, pairs = blank_copy(net, definition)
    for blob, source in pairs:
        if independent:
            blob.data = source.read()
        else:
            lend(source.read(), blob)
    for name in copy.inputs:
        copy.blobs[name].data = net.blobs[name].read()
    return copy
