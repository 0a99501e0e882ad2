"""Rewriting old prototxts and weights in the current format."""

import logging
from pathlib import Path

from minicaffe import files
from minicaffe.errors import FormatError, UnsupportedError
from minicaffe.outputs import PROTOTXT, WEIGHTS, check_name
from minicaffe.schema import kinds, pb, wire
from minicaffe.schema.blobs import array_to_blob, legacy_blob
from minicaffe.schema.definitions import is_solver, read_net, read_solver
from minicaffe.schema.text import to_text
from minicaffe.schema.weights import read_weights

logger = logging.getLogger(__name__)


def upgrade_file(source: Path, target: Path, replace: bool) -> str:
    """Upgrade a "net", a "solver" or "weights", whichever the file holds, and return which."""
    found = kinds.identify(wire.read_file(source, "file", 2**16, head=True))
    check_name(target, PROTOTXT if found == kinds.TEXT else WEIGHTS)
    with files.atomic_path(target, replace=replace) as temporary:
        if found != kinds.TEXT:
            wire.write_file(temporary, [_weights(source, found).SerializeToString()])
            return "weights"
        solver = is_solver(source)
        message = read_solver(source) if solver else read_net(source)
        if not message.ListFields():
            raise FormatError(f'"{source}" defines nothing.')
        temporary.write_text(to_text(message), "utf-8")
        return "solver" if solver else "net"


def _weights(source: Path, found: str) -> pb.NetParameter:
    stored = [layer for layer in read_weights(source) if layer.blobs]
    net = pb.NetParameter(layer=[pb.LayerParameter(name=layer.name) for layer in stored])
    specs = list(net.layer)
    if found == kinds.WEIGHTS:
        try:
            net = read_net(source)
            specs = [spec for spec in net.layer if spec.blobs]
        except UnsupportedError:
            logger.warning('"%s" has a fork\'s settings; only names and weights are kept.', source)
    for spec, layer in zip(specs, stored, strict=True):
        if layer.slots not in (None, list(range(len(layer.blobs)))):
            raise FormatError(
                f'In "{source}", layer "{layer.name}" lacks the blobs that it shares. Load the '
                "file into its net, and call net.save()."
            )
        del spec.blobs[:]
        for blob in layer.blobs:
            # Only the net can tell which of the four old axes are padding, so they stay.
            spec.blobs.append((legacy_blob if blob.legacy else array_to_blob)(blob.data))
    return net
