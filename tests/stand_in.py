"""Synthetic data for public training nets, read through their own data layers."""

import h5py
import lmdb
import numpy as np
import pytest
from PIL import Image

from minicaffe.schema import array_to_blob, pb
from tests import synthetic_boxes


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    """A function that points a net's data layers at synthetic files, with small batches."""
    folders = {}

    def edit(net, shape, batch=2):
        if shape not in folders:
            folders[shape] = write_data(tmp_path_factory.mktemp("data"), shape)
        for layer in net.layer:
            if layer.transform_param.mean_file:
                layer.transform_param.mean_file = str(folders[shape] / "mean")
            if layer.type in DATA_BLOCKS:
                block = getattr(layer, DATA_BLOCKS[layer.type])
                block.source, block.batch_size = str(folders[shape] / layer.type), batch
                if hasattr(block, "root_folder"):
                    block.ClearField("root_folder")
            if layer.type == "ImageLabelmapData":
                block.batch_size = 1
            if layer.type == "DetectionEvaluate":
                layer.detection_evaluate_param.ClearField("name_size_file")
            if layer.type == "Data":
                layer.data_param.backend = layer.data_param.LMDB
            if layer.python_param.module == "voc_layers":
                layer.type = "Input"
                layer.ClearField("python_param")
                for channels in (3, 1):
                    layer.input_param.shape.add(dim=(1, channels, 32, 32))

    return edit


DATA_BLOCKS = {
    "Data": "data_param",
    "HDF5Data": "hdf5_data_param",
    "ImageData": "image_data_param",
    "WindowData": "window_data_param",
    "AnnotatedData": "data_param",
    "DenseImageData": "dense_image_data_param",
    "ImageLabelmapData": "image_data_param",
    "ImageSegData": "image_data_param",
}


def write_data(folder, shape):
    pixels = np.random.RandomState(0).randint(0, 256, (4, *shape), np.uint8)
    with h5py.File(folder / "rows.h5", "w") as file:
        file["data"] = pixels / 255
        file["label"] = pixels[::-1] / 255 if shape[1:] else [0, 1, 1, 0]
    (folder / "HDF5Data").write_text(f"{folder / 'rows.h5'}\n")
    if len(shape) < 3:
        return folder
    (folder / "mean").write_bytes(array_to_blob(np.full((1, *shape), 128.0)).SerializeToString())
    with lmdb.open(str(folder / "Data"), **LMDB) as database, database.begin(write=True) as records:
        for index, image in enumerate(pixels):
            sizes = dict(zip(("channels", "height", "width"), shape, strict=True))
            datum = pb.Datum(**sizes, data=image.tobytes(), label=index % 2)
            records.put(b"%d" % index, datum.SerializeToString())
    Image.fromarray(pixels[0, 0]).convert("RGB").save(image := folder / "image.png")
    (folder / "ImageData").write_text(f"{image} 1\n")
    for kind in ("DenseImageData", "ImageLabelmapData", "ImageSegData"):
        level = 255 if kind == "ImageLabelmapData" else 1
        Image.fromarray((pixels[1, 0] > 200).astype(np.uint8) * level).save(folder / f"{kind}.png")
        (folder / kind).write_text(f"{image} {folder / kind}.png\n")
    synthetic_boxes.write(folder / "boxes", 4, 64, seed=0, classes=1).rename(
        folder / "AnnotatedData"
    )
    windows = "1 0.9 2 3 20 25\n0 0.1 5 1 25 20"
    (folder / "WindowData").write_text(f"# 0\n{image}\n3\n{shape[1]}\n{shape[2]}\n2\n{windows}\n")
    return folder


LMDB = {"lib_version": 0} if int(lmdb.__version__.split(".")[0]) >= 3 else {}
