"""Each of a frozen net's optimisations gives the plain path's numbers, and really happens."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minicaffe
from minicaffe.frozen import worker
from minicaffe.layers import registry
from minicaffe.ops.cpu import has_bfloat16
from tests.export.nets import DETECTOR, build, deploy_text, noise, save, seeded
from tests.frozen.test_random_nets import assert_close


def layer(kind, bottoms, top, rest=""):
    wiring = f'bottom: {bottoms.split()} top: "{top}"'
    return f'layer {{ name: "{kind} {top}" type: "{kind}" {wiring} {rest} }}\n'


def conv(bottom, top, outputs, kernel=3, more=""):
    settings = f"num_output: {outputs} kernel_size: {kernel} pad: {kernel // 2} {more}"
    return layer("Convolution", bottom, top, f"convolution_param {{ {settings} }}")


def normed(bottom, top, *settings):
    affine = layer("Scale", top, top, "scale_param { bias_term: true }")
    return conv(bottom, top, *settings) + layer("BatchNorm", top, top) + affine


def relu(blob):
    return layer("ReLU", blob, blob)


RESIDUAL = normed("data", "a", 32) + relu("a") + normed("a", "b", 32, 1) + relu("b")
RESIDUAL += normed("b", "c", 32) + layer("Eltwise", "a c", "sum") + relu("sum")
HEAD = layer("Pooling", "sum", "pool", "pooling_param { pool: AVE global_pooling: true }")
HEAD += layer("InnerProduct", "pool", "fc", "inner_product_param { num_output: 50 }")


def workers(frozen):
    return frozen._engine.idle.queue


def plans(frozen):
    pieces = [piece for route in workers(frozen)[0].routes.values() for piece in route]
    return [plan for piece in pieces for plan in getattr(piece, "plans", {}).values()]


def kernels(plan):
    held = [each._variant for each in plan.code._held if hasattr(each, "_variant")]
    return [(body.__module__.split(".")[-1], dict(constants)) for body, _, constants in held]


def checked(shape, layers, **options):
    """A frozen net that has matched the plain path many times, and its plan."""
    plain = seeded(minicaffe.Net(deploy_text(shape, layers), fused=False))
    frozen = plain.freeze(**options)
    for seed in range(12):
        x = noise(*shape, seed=seed % 3)
        assert_close(frozen.forward(data=x), plain.forward(data=x), layers)
    return frozen, plans(frozen)[0]


def names(plan):
    return [op.name for op in plan.ops]


def test_normalisation_sums_and_activations_join_their_convolutions():
    _, plan = checked((1, 3, 20, 20), RESIDUAL + HEAD)
    assert names(plan) == [*["packed_convolve"] * 3, "sum_pool", "packed_convolve"]
    assert {"direct", "winograd", "one_row"} <= {module for module, _ in kernels(plan)}


def test_a_concatenation_is_written_in_place():
    parts = conv("data", "a", 20) + layer("PReLU", "a", "a") + conv("a", "b", 7, 1)
    parts += layer("Pooling", "a", "c", "pooling_param { kernel_size: 3 pad: 1 }")
    parts += layer("Concat", "b a", "inner") + layer("Concat", "inner c", "all")
    _, plan = checked((2, 3, 9, 9), parts + conv("all", "y", 1, 1))
    assert "map" not in names(plan)


def test_priors_are_worked_out_once():
    _, plan = checked((1, 3, 16, 20), DETECTOR)
    [copy] = [op for op in plan.ops if op.writes()[0].size == 2 * 4 * 5 * 4]
    assert copy.reads()[0].read().any()


def test_memory_follows_the_widest_layer_and_weights_are_held_once():
    chain = conv("data", "b0", 32) + "".join(conv(f"b{i}", f"b{i + 1}", 32, 1) for i in range(40))
    frozen, plan = checked((2, 3, 16, 16), chain)
    assert plan.arena < 3 * 2 * 32 * 16 * 16
    net = workers(frozen)[0].net
    assert sum(blob.data_storage.is_allocated for blob in net.blobs.values()) == 2
    assert not any(blobs[0].data_storage.is_allocated for blobs in net.params.values())


def test_a_large_batch_goes_through_in_parts(monkeypatch):
    monkeypatch.setattr("minicaffe.frozen.batches._CACHED", 32 * 12 * 12)
    step = minicaffe.get_num_threads()
    _, plan = checked((3 * step + 1, 3, 12, 12), RESIDUAL + HEAD)
    assert [len(op.outputs[0]) for op in plan.ops[::4]] == [step, step, step, 1, 3 * step + 1]


def test_new_sizes_keep_a_bounded_number_of_plans(monkeypatch):
    monkeypatch.setattr(worker, "_MOST_OPS", 100)
    net = build((1, 3, 8, 8), RESIDUAL)
    frozen = net.freeze()
    for side in [*range(5, 40), 8, 39]:
        x = noise(1, 3, side, side + 1)
        assert_close(frozen.forward(data=x), net.forward(data=x), side)
    assert len(plans(frozen)) == worker._LEAST_PLANS


@pytest.mark.parametrize(("kernel", "side"), [(3, 18), (5, 18), (3, 7)])
@pytest.mark.parametrize("odd", [0, 1e7, np.nan, np.inf])
def test_winograd_keeps_an_odd_pixel_to_its_own_windows(kernel, side, odd):
    shape, layers = (2, 64, side, side), conv("data", "y", 64, kernel, "bias_term: false")
    frozen, plan = checked(shape, layers)
    assert "winograd" in [module for module, _ in kernels(plan)]
    x = noise(*shape)
    x[0, :, : side // 2 + 1] = 0
    clean = frozen.forward(data=x)["y"]
    assert not clean[0, :, : side // 2 + 1 - kernel // 2].any()
    x[1, 5, 3, 4] = odd
    found, reached = frozen.forward(data=x)["y"], np.zeros(shape, bool)
    reached[1, :, 3 - kernel // 2 : 4 + kernel // 2, 4 - kernel // 2 : 5 + kernel // 2] = True
    np.testing.assert_allclose(found[~reached], clean[~reached], atol=2e-4)
    assert np.isfinite(found[reached]).all() == np.isfinite(odd)


def test_max_pooling_skips_nans_as_the_net_does():
    layers = conv("data", "a", 16, 1) + layer(
        "Pooling", "a", "y", "pooling_param { kernel_size: 2 }"
    )
    net, x = build((1, 3, 4, 4), layers), noise(1, 3, 4, 4)
    x[..., :2, :2] = np.nan
    found = net.freeze().forward(data=x)["y"]
    np.testing.assert_allclose(found, net.forward(data=x)["y"], atol=1e-5)
    assert np.isnan(found).sum() == 16


def test_it_does_not_follow_the_net():
    net, x = build((1, 3, 12, 12), RESIDUAL + HEAD), noise(3, 3, 9, 9)
    frozen, expected = net.freeze(), {"fc": net.forward(data=x)["fc"].copy()}
    for blobs in net.params.values():
        for blob in blobs:
            blob.data[...] = np.nan
    assert_close(frozen.forward(data=x), expected, "")


def test_packed_weights_can_be_unpacked():
    frozen = (net := build((1, 6, 5, 5), conv("data", "y", 40, 3, "group: 2"))).freeze()
    [[weights, _]] = workers(frozen)[0].net.params.values()
    frozen._engine._weights.own([weights.data_storage])
    assert np.array_equal(weights.data, net.layers[-1].blobs[0].data)


def test_a_users_layer_runs_between_frozen_stretches(monkeypatch):
    monkeypatch.setattr(registry, "_factories", dict(registry._factories))

    @minicaffe.register_layer("Counting")
    class Counting(minicaffe.Layer):
        passes = 0

        def reshape(self, bottom, top):
            top[0].reshape(*bottom[0].shape[:3], 3 + self.passes % 4)

        def forward(self, bottom, top):
            top[0].data[...] = bottom[0].data[..., : top[0].width] + self.passes
            self.passes += 1

    layers = RESIDUAL + layer("Counting", "sum", "cut") + normed("cut", "y", 16) + relu("y")
    frozen, _ = checked((1, 3, 8, 8), layers)
    assert names(plans(frozen)[-1]).count("packed_convolve") == 1
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: frozen.forward(), range(30)))
    assert [each.net.layer_dict["Counting cut"].passes for each in workers(frozen)] == [42]


def test_threads_have_a_worker_each(monkeypatch):
    net = build((1, 3, 10, 10), RESIDUAL + HEAD)
    frozen, inside, run = net.freeze(), threading.Barrier(2, timeout=30), worker._Stretch.run
    monkeypatch.setattr(worker._Stretch, "run", lambda self: (inside.wait(), run(self)))
    inputs = [noise(1 + seed % 2, 3, 10, 10, seed=seed) for seed in range(20)]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda x: frozen.forward(data=x), inputs))
    for x, found in zip(inputs, results, strict=True):
        assert_close(found, net.forward(data=x), "")
    assert len(workers(frozen)) == 2


@pytest.mark.skipif(not has_bfloat16(), reason="the processor has no bfloat16 products")
@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize(
    "last",
    [
        conv("data", "y", 40, 1),
        conv("data", "y", 6, 3, "stride: 2 group: 2"),
        layer("InnerProduct", "data", "y", "inner_product_param { num_output: 70 }"),
    ],
)
def test_bfloat16_is_float32_on_rounded_factors(last, batch):
    def rounded(values):
        bits = values.view(np.uint32)
        return ((bits + (bits >> 16 & 1) + 0x7FFF) & 0xFFFF0000).view(np.float32)

    net, x = build((batch, 36, 5, 5), last), np.maximum(noise(batch, 36, 5, 5), 0)
    frozen, exact = net.freeze(precision="bfloat16"), net.forward(data=x)["y"].copy()
    weights = net.layers[-1].blobs[0].data
    weights[...] = rounded(weights)
    assert_close(found := frozen.forward(data=x), net.forward(data=rounded(x)), last)
    assert 1e-4 < np.linalg.norm(found["y"] - exact) / np.linalg.norm(exact) < 1e-2


def test_without_the_instruction_it_says_so(monkeypatch, caplog):
    monkeypatch.setattr("minicaffe.frozen.net.has_bfloat16", lambda: False)
    frozen, _ = checked((1, 3, 8, 8), RESIDUAL, precision="bfloat16")
    assert frozen.precision == "float32" and "float32 is used" in caplog.text


def test_extract_freezes_where_that_pays(tmp_path, monkeypatch):
    net, (model, _, weights) = save(tmp_path, (4, 3, 10, 10), RESIDUAL + HEAD)
    x, runs, run = noise(9, 3, 10, 10), [], worker._Stretch.run
    monkeypatch.setattr(worker._Stretch, "run", lambda self: (runs.append(1), run(self)))
    expected = net.forward(["b"], data=x)
    for least, count in ((1e10, 0), (-1e10, 3)):
        monkeypatch.setattr("minicaffe.inference.runner._LEAST_WORK", least)
        found = minicaffe.extract(model, x, blobs=["fc", "b"], weights=weights)
        assert_close(found.blobs, expected, "")
        assert len(runs) == count


def test_opencvs_net_is_frozen_for_other_sizes_only_if_they_are_much_work(tmp_path, monkeypatch):
    net, (model, _, weights) = save(tmp_path, (1, 3, 10, 10), RESIDUAL)
    x = noise(1, 3, 12, 14)
    for least, is_frozen in ((1e9, False), (1e2, True)):
        monkeypatch.setattr("minicaffe.frozen.stand_in._LEAST_WORK", least)
        opencv = minicaffe.readNetFromCaffe(model, weights)
        opencv.setInput(x)
        [(name, expected)] = net.forward(data=x).items()
        assert_close({name: opencv.forward()}, {name: expected}, "")
        assert bool(opencv._backing.passes._engine) == is_frozen


def test_opencvs_net_is_frozen_and_still_shows_and_follows_its_net(tmp_path):
    net, (model, _, weights) = save(tmp_path, (1, 3, 10, 10), RESIDUAL + HEAD)
    opencv, x = minicaffe.readNetFromCaffe(model, weights), noise(1, 3, 10, 10)
    opencv.setInput(x)
    first, before, last = opencv.forward(), *opencv.forward(["Convolution a", "Scale c"])
    assert opencv._backing.passes._engine
    assert_close({"a": before}, net.forward(data=x, end="Convolution a"), "")
    assert_close({"c": last}, net.forward(data=x, end="Scale c"), "")
    assert_close({"c": opencv.net.blobs["c"].data}, {"c": last}, "")
    assert np.array_equal(opencv.forward(), first)
    for each in (net, opencv.net):
        each.params["Convolution b"][0].data[...] *= -1
    assert_close({"fc": opencv.forward()}, net.forward(data=x), "")
