"""HDF5Output: saving two blobs."""

from pathlib import Path

from minicaffe.data.hdf5_writer import GrowingFile
from minicaffe.layers.base import Blobs, OpsLayer, Reads, describe, require
from minicaffe.layers.registry import register_layer
from minicaffe.outputs import HDF5_BLOBS, check_name
from minicaffe.schema import pb


@register_layer("HDF5Output")
class HDF5Output(OpsLayer):
    """Writes its bottoms as "data" and "label", with at least 4 axes. The first forward makes
    the file and each further one adds rows, where Caffe would abort. It replaces only a file that
    a layer of its name wrote."""

    bottom_count = (2, 2)
    top_count = (0, 0)
    traced = False
    backward_reads = Reads.NOTHING
    param_blocks = ("hdf5_output_param",)
    settings: pb.HDF5OutputParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        require(self.settings.file_name, "hdf5_output_param needs a file_name")
        check_name(self.settings.file_name, HDF5_BLOBS)
        self._file = GrowingFile(
            Path(self.settings.file_name).absolute(), ascii(self.layer_param.name)
        )

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        require(
            bottom[0].shape[:1] == bottom[1].shape[:1],
            f"{describe(bottom[0])} and {describe(bottom[1])} must have the same batch size",
        )

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        data, label = (b.read().reshape(b.shape + (1,) * (4 - len(b.shape))) for b in bottom)
        self._file.append({"data": data, "label": label})

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        for blob, wanted in zip(bottom, propagate_down, strict=True):
            if wanted:
                self.ops.fill(blob.grad)
