import subprocess
import sys

import numpy as np
import pytest
from google.protobuf import text_format

from minicaffe.errors import FormatError, NetError
from minicaffe.fillers import fill
from minicaffe.random import Random
from minicaffe.schema import pb


def words(seed, count):
    return np.random.RandomState(seed).randint(0, 2**32, count, np.uint32)


def filled(settings, shape, random=None):
    array = np.empty(shape, np.float32)
    fill(array, text_format.Parse(settings, pb.FillerParameter()), random or Random(1701))
    return array


def test_the_first_values_are_real_caffes():
    assert Random(1701).integers(3).tolist() == [384112814, 2227967492, 495543390]
    for kind, expected in {
        "uniform": [0.0894332379, 0.518739164, 0.115377702],
        "gaussian": [-0.109265924, -1.67194021, -0.204776242],
    }.items():
        assert np.array_equal(filled(f'type: "{kind}"', 3), np.float32(expected))


def test_all_draws_continue_one_stream():
    random, expected, mask = Random(5), words(5, 3500), np.empty((2, 700))[:, ::-1]
    assert [random.integer() for _ in range(700)] == expected[:700].tolist()
    random.bernoulli(mask, 0)  # draws nothing
    random.bernoulli(mask, 0.3)
    assert np.array_equal(mask.ravel(), expected[700:2100] <= 0.3 * (2**32 - 1))
    assert np.array_equal(random.integers(1400), expected[2100:])


def test_uniform_redraws_values_that_round_up():
    low, end = np.float32(2**20), np.float32(2**20 + 0.625)
    values = words(3, 3000).astype("f") / np.float32(2**32) * (end - low) + low
    out = np.empty(2000, "f")
    Random(3).uniform(out, 2**20, 2**20 + 0.5)
    assert (values >= end).any() and np.array_equal(out, values[values < end][:2000])


def test_normal_values_do_not_depend_on_how_they_are_asked_for():
    whole, parts, random = np.empty(100_000, "f"), np.empty((1000, 100), "f"), Random(2)
    Random(2).normal(whole, 0, 1)
    for part in parts:
        random.normal(part, 0, 1)
    assert np.array_equal(whole, parts.ravel())
    assert abs(whole.mean()) < 0.01 and abs(whole.std() - 1) < 0.01 and whole.max() > 3.5


def test_shuffle():
    expected, stream = list(range(1000)), iter(words(9, 2000).tolist())
    for i in range(999, 0, -1):
        j = next(j for word in stream if (j := word // (2**32 // (i + 1))) <= i)
        expected[i], expected[j] = expected[j], expected[i]
    for items in (list(range(1000)), np.arange(1000)):
        Random(9).shuffle(items)
        assert list(items) == expected


def test_state():
    first, second = Random(), Random()
    assert not np.array_equal(first.integers(10), second.integers(10))
    second.load_state(first.state())
    assert np.array_equal(first.integers(1000), second.integers(1000))
    for damaged in (np.zeros(625, "u4"), np.full(625, 700, "u4"), np.ones(3, "u4")):
        with pytest.raises(FormatError):
            first.load_state(damaged)


def test_seeds_and_integers_need_no_compiler():
    script = "from minicaffe.random import Random; Random(1).integer(); import sys; "
    subprocess.run([sys.executable, "-c", script + "assert 'numba' not in sys.modules"], check=True)


@pytest.mark.parametrize(("norm", "fan"), [("FAN_IN", 120), ("FAN_OUT", 60), ("AVERAGE", 90)])
def test_fans(norm, fan):
    shape = (5, 10, 2, 2, 3)
    xavier = filled(f'type: "xavier" variance_norm: {norm}', shape)
    np.testing.assert_allclose(
        xavier, (2 * filled('type: "uniform"', shape) - 1) * (3 / fan) ** 0.5, atol=1e-7
    )
    msra = filled(f'type: "msra" variance_norm: {norm}', shape)
    np.testing.assert_allclose(
        msra, filled('type: "gaussian"', shape) * (2 / fan) ** 0.5, rtol=1e-6
    )


@pytest.mark.parametrize("taps", [[1], [0.5, 0.5], [0.5, 1, 0.5], [0.25, 0.75, 0.75, 0.25]])
def test_bilinear_is_symmetric(taps):
    assert (filled('type: "bilinear"', (2, 1, len(taps), len(taps))) == np.outer(taps, taps)).all()


def test_other_fillers():
    assert filled("value: 2", ()) == 2
    assert filled('type: "uniform" min: 0 max: 0', 100).tolist() == [0] * 100
    np.testing.assert_allclose(filled('type: "positive_unitball"', (3, 4, 5)).sum((1, 2)), 1, 1e-6)
    assert 0.09 < (filled('type: "gaussian" sparse: 5', (50, 400)) != 0).mean() < 0.11


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('type: "Xavier"', 'did you mean "xavier"'),
        ('type: "xavier" sparse: 1', "takes sparse"),
        ('type: "gaussian" sparse: 3', "cannot exceed"),
        ('type: "gaussian" std: 0', "std above 0"),
        ('type: "uniform" min: 2', "min <= max"),
        ('type: "uniform" max: inf', "finite"),
        ('type: "uniform" max: nan', "finite"),
        ('type: "bilinear"', "square kernel"),
    ],
)
def test_bad_fillers(settings, message):
    with pytest.raises(NetError, match=message):
        filled(settings, (2, 3))


def test_fillers_and_dropout_equal_real_caffes_bit_for_bit(in_real_caffe, tmp_path):
    cases = [
        ('type: "uniform" min: -3 max: 0.7', (50, 1001)),
        ('type: "gaussian" mean: 0.3 std: 0.01', (2000, 1000)),
        ('type: "gaussian" sparse: 7', (300, 1000)),
        ('type: "positive_unitball"', (70, 5001)),
        ('type: "bilinear"', (2, 1, 4, 4)),
        ('type: "bilinear"', (2, 1, 9, 9)),
        *[
            (f'type: "{kind}" variance_norm: {norm}', shape)
            for kind in ("xavier", "msra")
            for norm in ("FAN_IN", "FAN_OUT", "AVERAGE")
            for shape in ((7, 11, 3, 3), (13, 6), (29,))
        ],
        ("value: 1", (100_000,)),
    ]
    layers = [
        f'layer {{ type: "DummyData" top: "{index}" dummy_data_param {{ '
        f"shape {{ dim: {list(shape)} }} data_filler {{ {settings} }} }} }}"
        for index, (settings, shape) in enumerate(cases)
    ]
    dropout = f'type: "Dropout" bottom: "{len(cases) - 1}" top: "mask"'
    layers.append(f"layer {{ {dropout} dropout_param {{ dropout_ratio: 0.3 }} }}")
    (tmp_path / "net").write_text("\n".join(layers))
    in_real_caffe(
        "net = caffe.Net('net', caffe.TRAIN); caffe.set_random_seed(11); net.forward()\n"
        "np.savez('out', **{name: blob.data for name, blob in net.blobs.items()})"
    )
    random, mask = Random(11), np.empty(100_000, "f")
    with np.load(tmp_path / "out.npz") as real:
        for index, (settings, shape) in enumerate(cases):
            assert np.array_equal(filled(settings, shape, random), real[str(index)]), settings
        random.bernoulli(mask, 1 - float(np.float32(0.3)))
        assert np.array_equal(mask, real["mask"] != 0)
