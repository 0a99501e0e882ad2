"""`to_torch`, as PyTorch's users drive it. All data is synthetic."""

import copy
import io
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minicaffe
from minicaffe import TEST, TRAIN, to_torch
from minicaffe.errors import NetError
from minicaffe.layers.base import Context
from minicaffe.ops.cpu import CpuOps
from minicaffe.runtime import Device
from tests.export.nets import noise, seeded

torch = pytest.importorskip("torch")
close = torch.testing.assert_close
cross_entropy = torch.nn.functional.cross_entropy


def layer(name, kind, bottoms, top=None, more=""):
    wiring = " ".join(f'bottom: "{each}"' for each in bottoms.split())
    return f'layer {{ name: "{name}" type: "{kind}" {wiring} top: "{top or name}" {more} }}\n'


def dense(name, bottom, size=3, more="", top=None):
    settings = f"inner_product_param {{ num_output: {size} }} {more}"
    return layer(name, "InnerProduct", bottom, top, settings)


def inputs(**shapes):
    return "".join(
        layer(name, "Input", "", more=f"input_param {{ shape {{ dim: {list(shape)} }} }}")
        for name, shape in shapes.items()
    )


CONV = "convolution_param { num_output: 3 kernel_size: 3 } "
SHARED = 'param { name: "w" lr_mult: 0.5 decay_mult: 3 } param { name: "b" }'
BODY = (
    layer("conv", "Convolution", "data", more=CONV + "param {} param { lr_mult: 2 decay_mult: 0 }")
    + layer("bn", "BatchNorm", "conv", "conv")
    + layer("scale", "Scale", "conv", "conv", "scale_param { bias_term: true }")
    + layer("tanh", "TanH", "conv", "conv")
    + dense("fixed", "conv", 4, "param { lr_mult: 0 } param { lr_mult: 0 }")
    + dense("once", "fixed", 4, SHARED)
    + dense("again", "once", 4, SHARED)
)
DROP = layer("drop", "Dropout", "again", "again")
HEAD = dense("fc", "again") + layer("loss", "SoftmaxWithLoss", "fc label")
INPUTS = inputs(data=(4, 2, 5, 5), label=(4,))
PLAIN, DROPPING = INPUTS + BODY + HEAD, INPUTS + BODY + DROP + HEAD


def build(text=PLAIN, phase=TRAIN, dtype=np.float32):
    return seeded(minicaffe.Net(text, phase, context=Context(Device(CpuOps(dtype)))))


def batch(seed=0, size=4):
    return torch.from_numpy(noise(size, 2, 5, 5, seed=seed)), (torch.arange(size) + seed) % 3


def gradients(model, loss, **options):
    return torch.autograd.grad(loss, [p for p in model.parameters() if p.requires_grad], **options)


def in_new_thread(function):
    """Where Caffe's random stream has not been seeded."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@pytest.mark.parametrize("own_loss", [False, True])
@pytest.mark.parametrize("iter_size", [1, 2])
def test_a_training_loop_gives_the_solvers_weights(own_loss, iter_size, tmp_path):
    solver = minicaffe.get_solver(
        f"""base_lr: 0.05 lr_policy: "fixed" momentum: 0.9 weight_decay: 0.01 max_iter: 100
        iter_size: {iter_size} net_param {{ {DROPPING} }}"""
    )
    seeded(solver.net)
    minicaffe.set_random_seed(1)
    for step in range(10):
        solver.net.blobs["data"].data, solver.net.blobs["label"].data = batch(step)
        solver.step(1)

    net = build(DROPPING)
    model = to_torch(net, "loss" if own_loss else ())
    optimiser = torch.optim.SGD(model.param_groups(0.05, 0.01), momentum=0.9)
    minicaffe.set_random_seed(1)
    for x, y in map(batch, range(10)):
        optimiser.zero_grad(set_to_none=True)
        for _ in range(iter_size):
            loss = model(x, y) if own_loss else cross_entropy(model(x), y)
            (loss / iter_size).backward()
        optimiser.step()

    net.save(tmp_path / "trained.caffemodel")
    saved = minicaffe.Net(DROPPING, TEST, weights=tmp_path / "trained.caffemodel")
    assert abs(saved.params["fc"][0].data - build().params["fc"][0].data).max() > 0.05
    for name, blobs in solver.net.params.items():
        for ours, theirs in zip(saved.params[name], blobs, strict=True):
            np.testing.assert_allclose(ours.data, theirs.data, rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("phase", [TRAIN, TEST])
def test_gradients_pass_finite_differences(phase):
    """Two of the outputs also feed later layers. `gradcheck` runs each backward twice."""
    model = to_torch(build(DROPPING, phase, np.float64), ["loss", "conv", "fc"]).requires_grad_()
    x, y = batch()

    def run(x, *parameters):
        minicaffe.set_random_seed(1)
        return model(x, y)

    given = (x.double().requires_grad_(), *model.parameters())
    assert torch.autograd.gradcheck(run, given, atol=1e-7, rtol=1e-5)


def test_names_sharing_and_buffers():
    net = build()
    model = to_torch(net)
    assert (model.inputs, model.outputs, model.net) == (("data",), ("fc",), net)
    layers = ["conv", "scale", "fixed", "once", "fc"]
    named = dict(model.named_parameters())
    assert list(named) == [f"{name}.{kind}" for name in layers for kind in ("weight", "bias")]
    assert [n for n, p in named.items() if not p.requires_grad] == ["fixed.weight", "fixed.bias"]
    assert list(dict(model.named_buffers())) == ["bn.mean_sum", "bn.variance_sum", "bn.count"]
    assert np.shares_memory(model.once.weight.detach().numpy(), net.params["again"][0].data)


def test_awkward_layer_names():
    names = ["a.b", "train", "net", "x/y", "same", "same"]
    chain = [dense(name, f"b{i}", top=f"b{i + 1}") for i, name in enumerate(names)]
    net = build(inputs(b0=(2, 3)) + "".join(chain))
    model = to_torch(net)
    assert list(dict(model.named_children())) == ["a_b", "train_", "net_", "x/y", "same", "same_"]
    close(model(noise(2, 3)).detach().numpy(), net.forward(b0=noise(2, 3))["b6"])


def test_several_inputs_and_outputs():
    text = inputs(a=(2, 3), b=(2, 3)) + layer("sum", "Eltwise", "a b")
    model = to_torch(build(text + layer("max", "Eltwise", "a b", more=MAX)))
    a, b = torch.ones(5, 3, requires_grad=True), torch.full((5, 3), 2)
    total, larger = model(a, b=b)
    close((total, larger), (a + b, b.float()))
    total.sum().backward()
    close(a.grad, torch.ones(5, 3))
    for given, named in [((a,), {}), ((a, b, b), {}), ((a, b), {"a": a}), ((a,), {"c": b})]:
        with pytest.raises(NetError, match=r"from \['a', 'b'\]"):
            model(*given, **named)


MAX = "eltwise_param { operation: MAX }"


def test_data_layers_become_inputs_and_phases_choose_layers(tmp_path):
    np.savez(tmp_path / "set.npz", data=noise(8, 3), label=np.arange(8) % 3)
    source = """layer {{ name: "d" type: "HDF5Data" top: "data" top: "label" include {{ phase: {} }}
        hdf5_data_param {{ source: "{}" batch_size: 4 }} }}"""
    text = source.format("TRAIN", (tmp_path / "set.npz").as_posix()) + source.format("TEST", "none")
    text += dense("fc", "data")
    text += layer("twice", "Power", "fc", "fc", "power_param { scale: 2 } include { phase: TEST }")
    text += layer("loss", "SoftmaxWithLoss", "fc label", more=TRAINING + " loss_weight: 3")
    net = build(text)
    model, x, y = to_torch(net, ["fc", "loss"]), torch.ones(2, 3), torch.tensor([0, 2])
    (scores, loss), (doubled, _) = model(x, y), model.eval()(x, y)
    close((doubled, loss), (2 * scores, cross_entropy(scores, y)))
    assert model.loss_weights == {"loss": 3}
    assert net.layers[0].position == 0
    close(copy.deepcopy(model)(x, y)[0], doubled)


TRAINING = "include { phase: TRAIN }"


@pytest.mark.parametrize(
    ("last", "problem"),
    [(dense("y", "fc", more=TRAINING), 'no blob "y"'), (dense("y", "fc"), "no weights.*extra")],
)
def test_a_phase_that_cannot_run_is_refused(last, problem):
    extra = dense("extra", "fc", more="include { phase: TEST }", top="fc")
    model = to_torch(build(inputs(x=(2, 3)) + dense("fc", "x") + extra + last))
    with pytest.raises(NetError, match=f"cannot run as TEST.*{problem}"):
        model.eval()(torch.ones(2, 3))


def test_modes_and_short_batches():
    net = build(DROPPING, TEST)
    model = to_torch(net)
    assert not model.training
    for size in (4, 1, 7):
        x, y = batch(size=size)
        close(model(x).detach().numpy(), net.forward(["fc"], data=x, label=y)["fc"])
    count = model.bn.count.item()
    with torch.no_grad():
        first, second = model.train()(x), model(x)
    assert not first.requires_grad and not torch.equal(first, second)
    assert net.params["bn"][2].data.item() == pytest.approx((count * 0.999 + 1) * 0.999 + 1)


def test_a_frozen_module_passes_gradients_to_earlier_ones():
    model, (x, y) = to_torch(build()), batch()
    before = torch.nn.Conv2d(2, 2, 1)
    both = torch.nn.Sequential(before, model)
    expected = gradients(before, cross_entropy(both(x), y))
    model.requires_grad_(False)
    cross_entropy(both(x), y).backward()
    close((before.weight.grad, before.bias.grad), expected)
    assert all(p.grad is None for p in model.parameters()) and not model(x).requires_grad


def test_unfreezing():
    model = to_torch(build())
    assert sum(len(group["params"]) for group in model.param_groups(0.1)) == 8
    model.fixed.requires_grad_()
    assert sum(len(group["params"]) for group in model.param_groups(0.1)) == 10
    model(batch()[0]).square().sum().backward()
    assert model.fixed.weight.grad.any()


def test_several_forwards_before_a_backward():
    model, batches = to_torch(build(DROPPING)), [batch(0), batch(1, 3), batch(2)]
    minicaffe.set_random_seed(1)
    apart = [gradients(model, cross_entropy(model(x), y)) for x, y in batches]
    for _ in range(2):
        minicaffe.set_random_seed(1)
        outputs = [model(x) for x, _ in batches]
        kept = [each.detach().clone() for each in outputs]
        with torch.no_grad():
            model(batch(5)[0])
        model.net.forward(data=batch(6)[0], label=batch(6)[1])
        loss = sum(cross_entropy(each, y) for each, (_, y) in zip(outputs, batches, strict=True))
        for retain in (True, False):
            close(
                gradients(model, loss, retain_graph=retain), [*map(sum, zip(*apart, strict=True))]
            )
        close(outputs, kept, rtol=0, atol=0)
    assert sorted(map(len, model._runner._replicas.values())) == [1, 3]  # They are reused.
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


def test_a_step_between_forward_and_backward_is_refused():
    model, (x, y) = to_torch(build()), batch()
    first, second = cross_entropy(model(x), y), cross_entropy(model(x), y)
    first.backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        second.backward()


def test_what_cannot_be_done_is_refused():
    model, x = to_torch(build()), batch()[0].requires_grad_()
    outer = torch.nn.Sequential(model)
    assert outer.to("cpu", torch.float32).float().cpu() is outer
    for change in (outer.double, model.fc.half, model.share_memory, lambda: model.to("meta")):
        with pytest.raises(NetError, match="the net's own"):
            change()
    with pytest.raises(NetError, match="second derivatives"):
        torch.autograd.grad(model(x).sum(), x, create_graph=True)
    with pytest.raises(NetError, match="is on meta"):
        model(x.to("meta"))
    with pytest.raises(NetError, match='no blob "fd"'):
        to_torch(model.net, "fd")
    model.load_state_dict(copy.deepcopy(model.state_dict()), assign=True)
    with pytest.raises(NetError, match="assign=True"):
        model(x)


def test_every_way_to_set_weights_reaches_both_sides():
    source, x = build(phase=TEST), batch()[0]
    given = to_torch(source)
    vector = torch.nn.utils.parameters_to_vector(given.parameters())
    for change in (
        lambda model: model.load_state_dict(given.state_dict()),
        lambda model: torch.nn.utils.vector_to_parameters(vector, model.parameters()),
        lambda model: model.net.share_with(source),
    ):
        model = to_torch(build(phase=TEST))
        torch.nn.init.zeros_(model.fc.weight)
        assert not torch.equal(model(x), given(x))
        change(model)
        close(model(x), given(x))
        assert np.shares_memory(model.fc.weight.detach().numpy(), model.net.params["fc"][0].data)


def test_weights_can_be_swapped_out_and_back():
    """As is done to score a moving average of the weights."""
    model, x = to_torch(build(phase=TEST)), batch()[0]
    before, backup = model(x), model.fc.bias.data
    model.fc.bias.data = backup + 1
    close(model(x), before + 1)
    model.fc.bias.data = backup
    close(model(x), before)


def pickled(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
def test_a_copy_has_a_net_of_its_own(duplicate):
    model, x = to_torch(build()).eval(), batch()[0]
    before, other = model(x), duplicate(model)
    close(other(x), before)
    close(gradients(other, other(x).sum()), gradients(model, model(x).sum()))
    torch.nn.init.zeros_(other.fc.weight)
    assert not other.net.params["fc"][0].data.any()
    close(model(x), before)


def test_dropout_follows_pytorchs_seed_and_its_checkpoints():
    from torch.utils.checkpoint import checkpoint

    model, x = to_torch(build(DROPPING)), batch()[0]

    def run(function, seed=1):
        torch.manual_seed(seed)
        return gradients(model, (function(x) * function(x)).sum())

    def checkpointed(x):
        return checkpoint(model, x, use_reentrant=False)

    expected = in_new_thread(lambda: run(model))
    close(in_new_thread(lambda: run(checkpointed)), expected)
    assert not torch.equal(in_new_thread(lambda: run(model, 2))[0], expected[0])
    minicaffe.set_random_seed(1)
    with pytest.raises(NetError, match="checkpointing"):
        run(checkpointed)


def test_a_recurrent_state_goes_from_call_to_call():
    text = inputs(x=(3, 2, 4), go_on=(3, 2))
    net = build(text + layer("h", "LSTM", "x go_on", more="recurrent_param { num_output: 2 }"))
    model, go_on = to_torch(net), np.ones((3, 2))
    found = [model(noise(3, 2, 4, seed=seed), go_on) for seed in range(3)]
    for seed, ours in enumerate(found):
        close(ours.detach().numpy(), net.forward(x=noise(3, 2, 4, seed=seed), go_on=go_on)["h"])


class HalfSquares(minicaffe.Layer):
    """Like many Python losses, it keeps its own arrays and ignores its top's diff."""

    def reshape(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        self.x = bottom[0].data.copy()
        top[0].data[...] = (self.x**2).sum() / 2

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = self.x


def test_python_layers(monkeypatch):
    monkeypatch.setitem(sys.modules, "own_losses", sys.modules[__name__])
    settings = 'loss_weight: 1 python_param { module: "own_losses" layer: "HalfSquares" }'
    net = build(inputs(x=(2, 3)) + dense("fc", "x") + layer("loss", "Python", "fc", more=settings))
    model, scores = to_torch(net, "loss"), to_torch(net)
    a, b = torch.ones(2, 3), torch.arange(12.0).reshape(4, 3)
    expected = (3 * scores(a).square().sum() - scores(b).square().sum()) / 2
    close(gradients(model, 3 * model(a) - model(b)), gradients(scores, expected))
