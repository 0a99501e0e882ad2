"""ContinuationIndicator: the flags with which LSTM and RNN start each batch afresh."""

import numpy as np

from minicaffe.layers.base import Blobs, OpsLayer, Reads, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.schema import pb


@register_layer("ContinuationIndicator")
class ContinuationIndicator(OpsLayer):
    """A top of (`time_step`, `batch_size`) that is 0 in its first row, and 1 after."""

    bottom_count = (0, 0)
    backward_reads = Reads.NOTHING
    param_blocks = ("continuation_indicator_param",)
    settings: pb.ContinuationIndicatorParameter

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape = self.settings.time_step, self.settings.batch_size
        require(all(shape), "continuation_indicator_param needs a time_step and a batch_size")
        top[0].reshape(*shape)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self.ops.fill(top[0].value, 1.0)
        self.ops.fill(top[0].value[0])

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        graph.fix_batch()
        flags = np.ones(top[0].shape, np.float32)
        flags[0] = 0
        return [graph.node("Identity", flags)]
