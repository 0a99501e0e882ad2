import numpy as np
import pytest

from minicaffe.data.convert import write_mean
from minicaffe.data.datums import encoded_datum
from minicaffe.schema import pb
from tests.data import samples


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def data_folder(tmp_path_factory):
    folder, images = tmp_path_factory.mktemp("data"), samples.pixels(7)
    samples.write_images(folder, images)
    planes = images.transpose(0, 3, 1, 2)
    samples.write_database(folder / "raw", images)
    files = [(folder / f"{index}.png").read_bytes() for index in range(7)]
    samples.write_records(folder / "encoded", map(encoded_datum, files, range(7)))
    floats = [
        pb.Datum(channels=3, height=9, width=11, float_data=plane.ravel() / 4, label=index)
        for index, plane in enumerate(planes)
    ]
    samples.write_records(folder / "floats", [datum.SerializeToString() for datum in floats])
    samples.write_h5(folder / "a.h5", data=planes[:4], label=np.arange(4))
    samples.write_h5(folder / "b.h5", data=planes[4:], label=np.arange(4, 7))
    (folder / "h5.txt").write_text("a.h5\nb.h5\n")
    write_mean(folder / "mean", planes.mean(axis=0, dtype=np.float32), False)
    (folder / "voc").mkdir()
    samples.write_windows(folder / "voc", samples.pixels(3, 30, 41))
    return folder


@pytest.fixture
def data_sets(data_folder, monkeypatch):
    """A working directory with the same seven images in every form. Returns them as planes."""
    monkeypatch.chdir(data_folder)
    return samples.pixels(7).transpose(0, 3, 1, 2).astype(np.float32)
