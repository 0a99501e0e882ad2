"""A weights file that another program writes while it loads."""

import os

import pytest

import minicaffe
from minicaffe.errors import FileError
from minicaffe.schema import hdf5, wire

NET = """input: "x" input_shape { dim: 1 dim: 300 }
layer { name: "fc" type: "InnerProduct" bottom: "x" top: "y"
  inner_product_param { num_output: 99 } }"""


def saved(path, value):
    net = minicaffe.Net(NET)
    net.params["fc"][0].data = value
    net.save_hdf5(path) if path.suffix == ".h5" else net.save(path)
    os.utime(path, (0, 0))
    return path


def before_calls(monkeypatch, owner, name, action):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: (action(), original(*given))[1])


def test_a_file_cut_short_after_it_was_read_does_no_harm(tmp_path, monkeypatch):
    path, net = saved(tmp_path / "w.caffemodel", 1), minicaffe.Net(NET)
    before_calls(monkeypatch, wire, "whole_fields", lambda: os.truncate(path, 0))
    net.copy_from(path)
    assert (net.params["fc"][0].data == 1).all()


@pytest.mark.parametrize(
    ("suffix", "owner", "name"), [("caffemodel", os, "fstat"), ("h5", hdf5, "Reader")]
)
def test_a_file_written_during_the_read_is_refused(tmp_path, monkeypatch, suffix, owner, name):
    path, other = (saved(tmp_path / f"{value}.{suffix}", value) for value in (1, 2))
    net = minicaffe.Net(NET)
    with (
        monkeypatch.context() as patch,
        pytest.raises(FileError, match="changed while it was read"),
    ):
        before_calls(patch, owner, name, lambda: path.write_bytes(other.read_bytes()))
        net.copy_from(path)
    assert not net.params["fc"][0].data.any()
    net.copy_from(path)
    assert (net.params["fc"][0].data == 2).all()
