"""Matching stored weights to a net."""

import h5py
import numpy as np
import pytest

from minicaffe import TEST, Net
from minicaffe.errors import WeightsError
from minicaffe.net import weights
from minicaffe.schema import pb
from tests.schema.samples import MODERN

SHARED = 'param { name: "w" } param { name: "b" }'


def chain(*layers, shape=(2, 3)):
    """A net of layers given as a name (an InnerProduct) or as (name, type, settings)."""
    text = f'layer {{ type: "Input" top: "0" input_param {{ shape {{ dim: {list(shape)} }} }} }}'
    for index, layer in enumerate(layers):
        name, kind, settings = fc(layer) if isinstance(layer, str) else layer
        wiring = f'bottom: "{index}" top: "{index + 1}"'
        text += f'layer {{ name: "{name}" type: "{kind}" {wiring} {settings} }}'
    return Net(text, TEST)


def fc(name, more="", size=3):
    settings = f'inner_product_param {{ num_output: {size} weight_filler {{ type: "xavier" }} }}'
    return name, "InnerProduct", f"{settings} {more}"


def values(net):
    return [blob.data.tolist() for layer in net.layers for blob in layer.blobs]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights"


@pytest.mark.parametrize("save", [weights.save, weights.save_hdf5])
def test_round_trip(save, path, caplog):
    first, second = chain("a", "b"), chain("a", "b")
    save(first, path)
    second.copy_from(path)
    assert values(first) == values(second) and not second.untrained and not caplog.text


def test_a_caffemodel_is_a_net_too(path):
    first = chain("a", "b")
    first.save(path)
    assert values(Net(path, TEST)) == values(first)


def test_stored_diffs_are_loaded(path):
    first, second = chain("a"), chain("a")
    first.params["a"][1].diff = 4
    weights.save(first, path, diffs=True)
    second.copy_from(path)
    assert second.params["a"][1].diff.tolist() == [4, 4, 4]


def test_a_partial_load_lists_both_sides(path, caplog):
    chain("a", "old").save(path)
    net = chain("a", "new")
    net.copy_from(path)
    assert (
        'at their fillers: "new". Layers in the file that the net does not use: "old"'
        in caplog.text
    )
    with pytest.raises(WeightsError, match='have none: "new"'):
        weights.require_trained(net)
    with pytest.raises(WeightsError, match='no weights for "new"'):
        weights.load(net, path, resuming=True)
    chain("new").save(path)
    net.copy_from(path)
    weights.require_trained(net)


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (["x"], r'matches no layer.*without weights: "a", "b".*does not use: "x"'),
        (["a", fc("b", size=4)], 'Blob 0 of layer "b" .* shape 3x3 in the net and 4x3 in'),
        (["a", ("b", "Scale", "")], '"b" .* has 2 blob.* and 1 in'),
        (["a", ("b", "ReLU", "")], '"b" .* has 2 blob.* and 0 in'),
        (["a", "b", "b"], '"b" is repeated in ".*weights"'),
    ],
)
def test_a_failed_load_changes_nothing(stored, message, path):
    chain(*stored).save(path)
    net = chain("a", "b")
    before = values(net)
    with pytest.raises(WeightsError, match=message):
        net.copy_from(path)
    assert values(net) == before and net.untrained == {1, 2}


@pytest.mark.parametrize(
    ("shape", "fits"),
    [
        ({"num": 1, "channels": 1, "height": 3, "width": 3}, True),
        ({"num": 3, "channels": 3, "height": 1, "width": 1}, False),
        ({"shape": {"dim": [1, 1, 3, 3]}}, False),
    ],
)
def test_only_legacy_shapes_are_padded(shape, fits, path):
    blobs = [{**shape, "data": range(9)}, {"shape": {"dim": [3]}, "data": [0] * 3}]
    path.write_bytes(pb.NetParameter(layer=[{"name": "a", "blobs": blobs}]).SerializeToString())
    net = chain("a")
    if fits:
        net.copy_from(path)
        assert values(net)[0] == [[0, 1, 2], [3, 4, 5], [6, 7, 8]]
    else:
        with pytest.raises(WeightsError, match="shape 3x3 in the net"):
            net.copy_from(path)


@pytest.mark.parametrize("save", [weights.save, weights.save_hdf5])
def test_repeated_names(save, path):
    for layers in ([fc("a", SHARED)] * 2, [("a", "ReLU", ""), "a"]):
        first, second = chain(*layers), chain(*layers)
        save(first, path)
        second.copy_from(path)
        assert values(first) == values(second) and not second.untrained
    first, second = chain("a", "a"), chain("a", "a")
    save(first, path)
    with pytest.raises(WeightsError, match=r'"a" is repeated in the net .* not shared'):
        second.copy_from(path)
    weights.load(second, path, resuming=True)
    assert values(first) == values(second)


def test_hdf5_may_leave_out_only_shared_blobs(path):
    layers = [fc(name, 'param { name: "w" }') for name in "ab"]
    first, second = chain(*layers), chain(*layers)
    first.params["b"][1].data = 5
    first.save_hdf5(path)
    with h5py.File(path, "a") as file:
        del file["data/b/0"]
    second.copy_from(path)
    assert values(first) == values(second) and not second.untrained
    with pytest.raises(WeightsError, match='"b"'):
        chain("a", "b").copy_from(path)


def test_sharing_is_live_and_reaches_tied_layers(caplog):
    first, second = chain("a"), chain(fc("a", SHARED), fc("tied", SHARED), "alone")
    second.share_with(first)
    second.share_with(first)
    first.params["a"][1].data = 9
    assert second.params["tied"][1].data.tolist() == [9, 9, 9]
    assert caplog.text.count('keep their fillers: "alone".') == 1
    with pytest.raises(WeightsError, match="shape 4x3"):
        chain(fc("a", size=4)).share_with(first)


def deconvolution(filler):
    return f"convolution_param {{ num_output: 1 kernel_size: 4 bias_term: false {filler} }}"


FROZEN = "param { lr_mult: 0 }"
BILINEAR = deconvolution('weight_filler { type: "bilinear" }')


@pytest.mark.parametrize(
    ("kind", "settings", "needs_weights"),
    [
        ("Deconvolution", FROZEN + BILINEAR, False),
        ("Deconvolution", BILINEAR, True),
        ("Deconvolution", FROZEN + deconvolution(""), True),
        ("Deconvolution", FROZEN + deconvolution('weight_filler { type: "msra" }'), True),
        ("Scale", FROZEN + "scale_param { filler { value: 0.017 } }", False),
        ("Scale", FROZEN + "scale_param { filler { value: 1 } }", True),
        ("BatchNorm", FROZEN * 3, True),
    ],
)
def test_which_frozen_layers_need_weights(kind, settings, needs_weights):
    net = chain(("a", kind, settings), shape=(1, 1, 2, 2))
    if needs_weights:
        with pytest.raises(WeightsError, match='"a"'):
            weights.require_trained(net)
    else:
        weights.require_trained(net)


def test_real_caffe_computes_the_same_from_what_we_save(in_real_caffe, tmp_path):
    net = Net(MODERN, TEST)
    for learnable in net.learnables:
        learnable.blob.data += 0.5
    (tmp_path / "net").write_text(MODERN)
    net.save(tmp_path / "ours")
    net.save_hdf5(tmp_path / "ours.h5")
    in_real_caffe("""
for name in ('ours', 'ours.h5'):
    net = caffe.Net('net', caffe.TEST, weights=name)
    net.blobs['x'].data[...] = 1
    np.save(name + '.npy', net.forward()['z'])
net.save('theirs')""")
    ours = net.forward(x=np.ones((2, 3, 6, 6)))["z"]
    for name in ("ours.npy", "ours.h5.npy"):
        np.testing.assert_allclose(np.load(tmp_path / name), ours, rtol=1e-5)
    assert values(Net(MODERN, TEST, weights=tmp_path / "theirs")) == values(net)
