"""Where a net's records come from, which training and testing both tell the user."""

from enum import Enum, auto
from pathlib import Path

from minicaffe import files
from minicaffe.data.examples import is_example
from minicaffe.net.definition import in_state
from minicaffe.net.roles import waits_for_arrays
from minicaffe.schema import pb


class Records(Enum):
    """What a score was measured on."""

    TEST = auto()
    SYNTHETIC = auto()
    TRAINING = auto()
    VALIDATION = auto()
    """Kept out of training, but used to choose the weights."""


def sample_tops(definition: pb.NetParameter, source: Path | None) -> list[str]:
    """The blobs that the net in the file `source` reads from the examples' synthetic sample."""
    folder = source.parent if source else None
    layers = [layer for layer in in_state(definition) if layer.hdf5_data_param.source]
    found = [s for s in layers if is_example(files.resolve(s.hdf5_data_param.source, folder))]
    return [name for layer in found for name in layer.top]


def lacks_data(definition: pb.NetParameter) -> bool:
    """Whether the net has layers that wait for a program to fill them."""
    return any(map(waits_for_arrays, in_state(definition)))
