import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from minicaffe.errors import NetError
from tests.export.nets import BODY, CLASSIFIER, DETECTOR, build, noise

pytest.importorskip("onnxruntime")

SHAPE = (2, 3, 10, 12)


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, rtol=1e-4, atol=1e-5)


@pytest.fixture
def net():
    return build(SHAPE, CLASSIFIER)


@pytest.mark.parametrize("engine", ["onnxruntime", "minicaffe"])
def test_the_same_calls_give_the_same_results(net, engine):
    frozen = net.freeze(engine)
    calls = [
        {"data": noise(*SHAPE)},
        {"data": noise(*SHAPE, seed=1)},
        {},
        {"data": noise(5, 3, 10, 12)},
        {"data": noise(5, 3, 10, 12, seed=2)[..., ::-1]},
        {"data": noise(5, 1, 10, 12)},
        {"data": noise(*SHAPE).astype(np.float64)},
        {"data": noise(*SHAPE, seed=3).tolist()},
        {"data": noise(*SHAPE, seed=4)},
        {"blobs": ["conv1", "fc7"]},
        {"end": "conv1"},
        {"start": "conv1", "data": noise(*SHAPE, seed=5)},
    ]
    for call in calls:
        assert_same(frozen.forward(**call), net.forward(**call))
    many = noise(7, 3, 10, 12)
    assert_same(frozen.forward_all(data=many), net.forward_all(data=many))


@pytest.mark.parametrize("engine", ["onnxruntime", "minicaffe"])
def test_blobs_work_as_in_pycaffe(net, engine):
    frozen = net.freeze(engine)
    for seed in range(3):
        frozen.forward(data=noise(*SHAPE, seed=seed))
    data, prob = frozen.blobs["data"], frozen.blobs["prob"]
    assert_same({"prob": prob.data}, net.forward(data=noise(*SHAPE, seed=2)))
    data.reshape(1, 3, 10, 12)
    frozen.reshape()
    assert prob.shape == (1, 10)
    data.data[...] = x = noise(1, 3, 10, 12)
    frozen.forward()
    assert_same({"prob": prob.data}, net.forward(data=x))


@pytest.mark.parametrize("layers", [BODY, DETECTOR])
def test_other_sizes_share_one_model(layers):
    net = build(SHAPE, layers)
    frozen = net.freeze("onnxruntime")
    for size in [*range(8, 30, 3)] * 2:
        x = noise(1, 3, size, size + 2)
        assert_same(frozen.forward(data=x), net.forward(data=x))
    assert len(frozen._engine.plans) == 2


@pytest.mark.parametrize("settings", ["", "beta: 0.4 k: 2 local_size: 3"])
def test_lrn_in_its_faster_form(settings):
    layer = f'layer {{ type: "LRN" bottom: "data" top: "y" lrn_param {{ alpha: 3 {settings} }} }}'
    net, x = build((1, 7, 3, 3), layer), noise(1, 7, 3, 3)
    assert_same(net.freeze("onnxruntime").forward(data=x), net.forward(data=x))


def test_it_does_not_follow_the_net():
    net, x = build((1, 3, 150, 150), CLASSIFIER), noise(3, 3, 150, 150)
    frozen, expected = net.freeze("onnxruntime"), net.forward(data=x)["prob"].copy()
    net.params["fc7"][0].data[...] = 0
    assert_same(frozen.forward(data=x), {"prob": expected})


@pytest.mark.parametrize("engine", ["onnxruntime", "minicaffe"])
def test_threads_get_their_own_results(net, engine):
    frozen = net.freeze(engine)
    inputs = [noise(1 + seed % 3, 3, 10, 12, seed=seed) for seed in range(60)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: frozen.forward(data=x), inputs))
    for x, found in zip(inputs, results, strict=True):
        assert_same(found, net.forward(data=x))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ({"data": noise(2, 3, 20, 20)}, 'layer "fc7"'),
        ({"image": noise(*SHAPE)}, "inputs are"),
        ({"blobs": ["fc9"], "data": noise(*SHAPE)}, "no blob"),
        ({"start": "fc7", "data": noise(*SHAPE)}, "no inner blobs"),
        ({"start": "cnv1", "data": noise(*SHAPE)}, 'did you mean "conv1"'),
    ],
)
@pytest.mark.parametrize("engine", ["onnxruntime", "minicaffe"])
def test_mistakes_are_explained_and_do_no_harm(net, call, message, engine):
    frozen = net.freeze(engine)
    with pytest.raises(NetError, match=message):
        frozen.forward(**call)
    assert_same(frozen.forward(data=noise(*SHAPE)), net.forward(data=noise(*SHAPE)))


def test_threads_do_not_wait_for_each_other(net):
    frozen, both_inside = net.freeze("onnxruntime"), threading.Barrier(2, timeout=30)
    [plan] = frozen._engine.plans

    class Meeting:
        def run(self, *arguments):
            both_inside.wait()
            return plan.session.run(*arguments)

    frozen._engine.plans[0] = plan._replace(session=Meeting())
    inputs = [noise(*SHAPE, seed=seed) for seed in range(2)]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda x: frozen.forward(data=x), inputs))
    for x, found in zip(inputs, results, strict=True):
        assert_same(found, net.forward(data=x))


def test_the_engine_is_fixed(net):
    assert net.freeze().engine == "minicaffe"
    assert net.freeze("onnxruntime").engine == "onnxruntime"
    with pytest.raises(NetError, match="engine must be"):
        net.freeze("auto")
    with pytest.raises(NetError, match="for the default engine"):
        net.freeze("onnxruntime", "bfloat16")


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_it_cannot_be_copied(net, duplicate):
    with pytest.raises(NetError, match="cannot be copied or pickled"):
        duplicate(net.freeze())
