"""Caffe's files: the schema, prototxts and their upgrades, weights and solver state."""

from minicaffe.schema import pb
from minicaffe.schema.blobs import StoredBlob, array_to_blob, blob_to_array, read_blob
from minicaffe.schema.definitions import (
    REGISTER_HINT,
    LayerTypes,
    NetSource,
    SolverSource,
    is_solver,
    read_net,
    read_solver,
    source_path,
)
from minicaffe.schema.state import State, read_state, write_state
from minicaffe.schema.text import set_field, to_text
from minicaffe.schema.weights import StoredLayer, read_weights, write_weights, write_weights_hdf5

__all__ = [
    "REGISTER_HINT",
    "LayerTypes",
    "NetSource",
    "SolverSource",
    "State",
    "StoredBlob",
    "StoredLayer",
    "array_to_blob",
    "blob_to_array",
    "is_solver",
    "pb",
    "read_blob",
    "read_net",
    "read_solver",
    "read_state",
    "read_weights",
    "set_field",
    "source_path",
    "to_text",
    "write_state",
    "write_weights",
    "write_weights_hdf5",
]
