"""Small synthetic data sets, and nets that read them."""

import h5py
import numpy as np
from PIL import Image

from minicaffe.data.datums import raw_datum
from minicaffe.data.lmdb_file import Lmdb
from minicaffe.layers.base import TRAIN, Context
from minicaffe.net import Net
from minicaffe.random import Random


def pixels(count, height=9, width=11, channels=3, seed=0):
    shape = (count, height, width, channels)
    return np.random.RandomState(seed).randint(0, 256, shape).astype(np.uint8)


def write_images(folder, images, name="list.txt"):
    """PNG files of BGR images, and their list. Image i has label i."""
    for index, image in enumerate(images):
        Image.fromarray(image[..., ::-1]).save(folder / f"{index}.png")
    (folder / name).write_text("".join(f"{i}.png {i}\n" for i in range(len(images))))
    return folder / name


def write_records(path, records, store=Lmdb):
    store.write(path, ((b"%08d" % index, record) for index, record in enumerate(records)))
    return path


def write_database(path, images, store=Lmdb):
    return write_records(path, map(raw_datum, images, range(len(images))), store)


def write_h5(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file[name] = array
    return path


def write_windows(folder, images, seed=0):
    random, lines = np.random.RandomState(seed), []
    write_images(folder, images)
    for index, image in enumerate(images):
        height, width, _ = image.shape
        lines += [f"# {index}", f"{index}.png", 3, height, width, 12]
        for _ in range(12):
            (x1, x2), (y1, y2) = (sorted(random.randint(0, size, 2)) for size in (width, height))
            lines.append(f"{random.randint(1, 21)} {random.rand():.2f} {x1} {y1} {x2} {y2}")
    (folder / "windows.txt").write_text("".join(f"{line}\n" for line in lines))


_BLOCKS = {
    "HDF5Data": "hdf5_data_param",
    "Data": "data_param",
    "ImageData": "image_data_param",
    "WindowData": "window_data_param",
    "MemoryData": "memory_data_param",
    "DummyData": "dummy_data_param",
}


def layer(kind, settings, transform="", tops=("data", "label")):
    names = " ".join(f'top: "{top}"' for top in tops)
    transform = transform and f"transform_param {{ {transform} }}"
    block = f"{_BLOCKS[kind]} {{ {settings} }}"
    return f'layer {{ name: "feed" type: "{kind}" {names} {block} {transform} }}\n'


def build(text, phase=TRAIN, seed=1, **context):
    return Net(text, phase, context=Context(stream=Random(seed), **context))


def read(net, batches):
    """Each output over some batches, joined. The blobs are looked at without taking views."""
    results = {name: [] for name in net.outputs}
    for _ in range(batches):
        net.run_forward()
        for name, found in results.items():
            found.append(np.array(net.blobs[name].value))
    return {name: np.concatenate(found) for name, found in results.items()}


def assert_same(first, second):
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], err_msg=name, strict=True)
