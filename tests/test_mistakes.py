"""Ordinary mistakes and faults. Each gets the right result, or one clear message."""

import os
import shutil
import signal
from pathlib import Path

import lmdb
import numpy as np
import pytest
from PIL import Image

import minicaffe
from minicaffe.schema import pb, read_state
from tests.solver import support
from tests.solver.support import (
    DATA,
    DROPOUT,
    HEAD,
    NET,
    arrays,
    loss,
    read_until,
    start,
    weights,
    write_h5,
    write_job,
)

command = support.command
pytestmark = pytest.mark.usefixtures("command")
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")
both_losses = pytest.mark.parametrize("kind", ["HingeLoss", "SoftmaxWithLoss"])
FINAL = "run_iter_20.caffemodel"


def trained(command, *flags):
    command.train(*flags)
    return weights(FINAL)


def changed(name, index, value):
    values = arrays()[name]
    values[index] = value
    return {name: values}


# Labels and numbers


@both_losses
def test_labels_counted_from_one(command, kind):
    write_job(DATA + HEAD + loss(kind), label=arrays()["label"] + 1)
    command.refuses(naming=['layer "loss"', "label 3", "row 2", "0..2"])


@both_losses
def test_one_huge_label(command, kind):
    write_job(DATA + HEAD + loss(kind), **changed("label", 20, 1e8))
    command.refuses(naming=['layer "loss"', "1e+08", "row 4"])


@both_losses
def test_fractional_labels(command, kind):
    write_job(DATA + HEAD + loss(kind), label=arrays()["label"] + 0.9)
    command.refuses(naming=['layer "loss"', "0.9", "row 0", "whole numbers"])


def test_multi_hot_labels_into_a_single_label_loss(command):
    write_job(DATA + HEAD + loss("HingeLoss"), label=np.ones((50, 3)))
    command.refuses(naming=['layer "loss"', "8x3", "HingeLossMultiLabel"])


@both_losses
def test_one_nan_feature(command, kind):
    write_job(DATA + HEAD + loss(kind), **changed("x", (19, 1), np.nan))
    command.refuses(naming=['"x"', "nan", "row"])


def test_a_rate_far_too_high(command):
    write_job(DATA + HEAD + loss("HingeLoss", "hinge_loss_param { norm: L2 }"))
    words = ("train", "solver.prototxt", "--set", "base_lr=1e6")
    command.refuses(*words, naming=["first blob affected", "lower base_lr"])


def test_dropping_everything(command):
    write_job(DATA + DROPOUT.replace("}", "dropout_param { dropout_ratio: 1 } }") + HEAD + loss())
    command.refuses(naming=['layer "drop"', "dropout_ratio"])


# Weights

TEST_WEIGHTS = ("test", "net.prototxt", "-weights", "given")


@pytest.fixture
def model(command):
    """The bytes of a trained caffemodel with two learned layers."""
    write_job(DATA + HEAD + 'layer { name: "b" type: "Bias" bottom: "fc" top: "fc" }' + loss())
    command.train()
    return Path(FINAL).read_bytes()


def test_weights_that_match_no_layer(command, model):
    Path("given").write_bytes(model)
    write_job(NET.replace('name: "fc"', 'name: "fc_new"'))
    command.refuses(*TEST_WEIGHTS, naming=["matches no layer", '"fc_new"', '"fc"'])


def test_weights_cut_in_half(command, model):
    Path("given").write_bytes(model[: len(model) // 2])
    command.refuses(*TEST_WEIGHTS, naming=["given", "cut short"])
    with pytest.raises(minicaffe.MinicaffeError, match="cut short"):
        minicaffe.Net("net.prototxt", weights="given")


def test_weights_that_are_empty_or_end_between_layers(command, model):
    Path("given").write_bytes(b"")
    command.refuses(*TEST_WEIGHTS, naming=["given", "empty"])
    shorter = pb.NetParameter.FromString(model)
    shorter.DiscardUnknownFields()
    del shorter.layer[2:]
    Path("given").write_bytes(shorter.SerializeToString())
    command.refuses(*TEST_WEIGHTS, naming=['"b"', "weights"])


def test_another_kind_of_file_as_weights(command, model):
    shutil.copy("run_iter_20.solverstate", "given")
    command.refuses(*TEST_WEIGHTS, naming=["given", "solver state"])
    Path("given").write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\n")
    command.refuses(*TEST_WEIGHTS, naming=["given", "Git LFS"])


def test_missing_weights_on_the_command_line(command):
    write_job()
    command.refuses(*TEST_WEIGHTS, naming=["given", "No such file"])


def test_missing_weights_in_python():
    write_job()
    with pytest.raises(RuntimeError, match="given"):
        minicaffe.Net("net.prototxt", "given", minicaffe.TEST)


# Prototxts


@pytest.mark.parametrize(
    "save",
    [lambda data: b"\xef\xbb\xbf" + data, lambda data: data.replace(b"\n", b"\r\n")],
    ids=["byte-order mark", "CRLF"],
)
def test_prototxts_as_editors_save_them(command, save):
    write_job()
    expected = trained(command)
    for path in Path().glob("*.prototxt"):
        path.write_bytes(save(path.read_bytes()))
    assert np.array_equal(trained(command), expected)


def test_curly_quotes(command):
    write_job("\nname: \u201cnet\u201d\n" + NET)
    command.refuses(naming=["net.prototxt", "2", "7", "quote"])


@pytest.mark.parametrize(
    ("right", "wrong"),
    [("num_output", "num_ouptut"), ("InnerProduct", "InerProduct"), ('m: "label"', 'm: "labell"')],
)
def test_a_misspelt_word(command, right, wrong):
    write_job(NET.replace(right, wrong))
    words = [word.removeprefix("m: ") for word in (right, wrong)]
    command.refuses(naming=["net.prototxt", "did you mean", *words])


def test_an_empty_net_file(command):
    write_job("")
    command.refuses(naming=["net.prototxt", "empty"])


def test_an_option_in_another_types_block(command):
    write_job()
    expected = trained(command)
    write_job(DATA + HEAD + loss(extra="accuracy_param { ignore_label: 1 }"))
    assert np.array_equal(trained(command), expected)
    assert "accuracy_param" in command.err and "ignored" in command.err


# Lists and data sets


def listed(text):
    """The brightness and the labels of the first two pictures of an image list."""
    for name, level in (("a.png", 10), ("b.png", 20), ("my b.png", 20)):
        Image.new("RGB", (2, 2), (level,) * 3).save(name)
    Path("images.txt").write_bytes(text.encode())
    source = 'image_data_param { source: "images.txt" batch_size: 2 }'
    net = minicaffe.Net(f'layer {{ name: "data" type: "ImageData" top: "x" top: "y" {source} }}')
    batches = [{name: a.tolist() for name, a in net.forward().items()} for _ in range(3)]
    assert batches[0] == batches[1] == batches[2]
    return net.blobs["x"].data[:, 0, 0, 0].tolist(), batches[0]["y"]


@pytest.mark.parametrize(
    "text",
    ["a.png 1\r\nb.png 2\r\n", "a.png 1\nmy b.png 2\n", "a.png 1\nb.png 2\n\n"],
    ids=["CRLF", "space in a name", "blank last line"],
)
def test_image_lists_as_people_write_them(text):
    assert listed(text) == ([10, 20], [1, 2])


def test_an_image_list_with_tabs_trailing_spaces_or_several_labels():
    assert listed("a.png\t1\nb.png 2 \n") == ([10, 20], [1, 2])
    assert listed("a.png 1 0\nb.png 0 1\n") == ([10, 20], [[1, 0], [0, 1]])


def test_an_image_list_whose_labels_are_not_integers():
    with pytest.raises(minicaffe.MinicaffeError, match=r"images\.txt.*2.*cat"):
        listed("a.png 1\nb.png cat\n")
    assert listed("a.png 0.7\nb.png 2.9\n")[1] == pytest.approx([0.7, 2.9])


@pytest.mark.parametrize(
    ("source", "text"),
    [("list.txt", b"data.h5\r\n\r\n"), ("list.txt", b"my data.h5\n"), ("data.h5", b"")],
    ids=["CRLF and a blank line", "space in a name", "no list"],
)
def test_hdf5_sources_as_people_write_them(command, source, text):
    write_job()
    expected = trained(command)
    write_job(NET.replace("list.txt", source))
    shutil.copy("data.h5", "my data.h5")
    Path("list.txt").write_bytes(text)
    assert np.array_equal(trained(command), expected)


def test_hdf5_files_of_different_widths(command):
    write_job()
    write_h5("wide.h5", **arrays(width=7))
    Path("list.txt").write_text("data.h5\nwide.h5\n")
    command.refuses(naming=["wide.h5", '"x"', "6", "7"])


def test_an_lmdb_whose_backend_is_not_named():
    with lmdb.open("records") as database, database.begin(write=True) as writer:
        record = pb.Datum(channels=1, height=1, width=2, data=b"\1\2", label=4)
        writer.put(b"0", record.SerializeToString())
    before = {path: path.read_bytes() for path in Path("records").iterdir()}
    source = 'data_param { source: "records" batch_size: 1 }'
    net = minicaffe.Net(f'layer {{ name: "data" type: "Data" top: "x" top: "y" {source} }}')
    assert [array.ravel().tolist() for array in net.forward().values()] == [[1, 2], [4]]
    assert {path: path.read_bytes() for path in Path("records").iterdir()} == before


# Snapshots, signals and resuming


@pytest.mark.parametrize("interval", [10, 0])
def test_a_missing_snapshot_folder(command, interval):
    write_job(settings=f"snapshot: {interval}")
    command.train("--set", "snapshot_prefix=not/yet/run")
    assert weights(f"not/yet/{FINAL}").size == 21


@posix
def test_a_write_that_fails(command):
    write_job()
    command.train()
    before = {path: path.read_bytes() for path in Path().iterdir()}
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    with start("train", "solver.prototxt", "--set", "base_lr=0.5", before=limit) as process:
        text = process.communicate()[0]
    assert process.returncode == 1
    assert f'error: Cannot write "{FINAL}"' in text and "Optimization Done" not in text
    Path("run_earlier_1/run.log").replace("run.log")  # It made way for the new run's log.
    Path("run_earlier_1").rmdir()
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("renames", [1, 2])
def test_a_kill_while_a_rerun_replaces_a_snapshot(command, renames):
    write_job(settings="snapshot: 7")
    finals = {rate: trained(command, "--set", f"base_lr={rate}") for rate in (0.5, 0.05)}
    state = Path("run_iter_7.solverstate")
    older = state.read_bytes()
    dying = f"""
import os
left, replace = [{renames}], os.replace
def counted(source, target):
    replace(source, target)
    left[0] -= "run_iter" in str(target)
    if not left[0]:
        os._exit(9)
os.replace = counted
"""
    with start("train", "solver.prototxt", "--set", "base_lr=0.5", before=dying) as process:
        process.communicate()
    assert process.returncode == 9
    assert (state.read_bytes() == older) == (renames == 1)
    rate = 0.05 if renames == 1 else 0.5
    resumed = trained(command, "-snapshot", state, "--set", f"base_lr={rate}")
    assert np.array_equal(resumed, finals[rate])


@posix
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_during_training(command, number):
    write_job(settings="display: 1")
    with start("train", "solver.prototxt", "--set", "max_iter=1000000") as process:
        read_until(process, "Iteration 3,")
        process.send_signal(number)
        text = process.stdout.read()
    (state,) = Path().glob("*.solverstate")
    assert process.returncode == 0 and f"-snapshot {state}" in text
    saved = weights(state.with_suffix(".caffemodel"))
    command.train("--set", f"max_iter={read_state(state).iter}")
    assert np.array_equal(weights(state.with_suffix(".caffemodel")), saved)


@pytest.mark.parametrize(
    ("net", "rows"),
    [(NET, 40), (NET, 50), (DATA + DROPOUT + HEAD + loss(), 40)],
    ids=["after an epoch", "within an epoch", "with Dropout"],
)
def test_resuming(command, net, rows):
    write_job(net, "snapshot: 10 momentum: 0.9", **arrays(rows))
    unbroken = trained(command)
    assert np.array_equal(trained(command, "-snapshot", "run_iter_10.solverstate"), unbroken)


def test_resuming_after_the_pair_has_moved(command):
    write_job(settings="snapshot: 10")
    unbroken = trained(command)
    os.mkdir("moved")
    for path in list(Path().glob("run_iter_10.*")):
        shutil.move(path, "moved")
    assert np.array_equal(trained(command, "-snapshot", "moved/run_iter_10.solverstate"), unbroken)


def test_resuming_with_another_solver_type(command):
    write_job(settings="snapshot: 10")
    command.train()
    flags = ("-snapshot", "run_iter_10.solverstate", "--set", "type=RMSProp")
    command.refuses("train", "solver.prototxt", *flags, naming=["SGD", "RMSProp"])


# Settings and shapes


@pytest.mark.parametrize(
    ("policy", "missing"),
    [
        ('lr_policy: "step" gamma: 0.1', "stepsize"),
        ('lr_policy: "step" stepsize: 5', "gamma"),
        ("", "lr_policy"),
    ],
)
def test_an_incomplete_rate_policy(command, policy, missing):
    write_job(settings="display: 1", policy=policy)
    command.refuses(naming=["solver.prototxt", missing])
    assert "Iteration" not in command.err


def test_asking_for_a_gpu_that_is_not_there():
    write_job(settings="solver_mode: GPU")
    with start("train", "solver.prototxt", before="sys.modules['torch'] = None") as process:
        text = process.communicate()[0]
    assert text.count("Running on the CPU") == 1
    assert process.returncode == 0 and Path(FINAL).exists()


def with_input(*dims):
    shape = " ".join(f"dim: {size}" for size in dims)
    return f'layer {{ name: "in" type: "Input" top: "x" input_param {{ shape {{ {shape} }} }} }}\n'


def test_a_shape_with_too_many_elements():
    with pytest.raises(minicaffe.MinicaffeError, match=r'layer "in".*"x".*65536x65536'):
        minicaffe.Net(with_input(65536, 65536))


@posix
def test_a_blob_larger_than_the_memory_allowed():
    write_job(NET.replace("num_output: 3", "num_output: 340000000"))
    limit = "import resource; resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))"
    with start("train", "solver.prototxt", before=limit) as process:
        text = process.communicate()[0]
    assert process.returncode == 1
    assert 'layer "fc"' in text and "8.16 GB" in text and "Traceback" not in text


def windowed(kind, settings):
    block = f"{kind.lower()}_param {{ {settings} }}"
    layer = f'layer {{ name: "window" type: "{kind}" bottom: "x" top: "y" {block} }}'
    return minicaffe.Net(with_input(1, 1, 4, 4) + layer)


def test_a_window_that_cannot_slide():
    with pytest.raises(minicaffe.MinicaffeError, match=r'layer "window".*kernel'):
        windowed("Convolution", "num_output: 1 kernel_size: 9")
    with pytest.raises(minicaffe.MinicaffeError, match=r'layer "window".*stride'):
        windowed("Pooling", "kernel_size: 2 stride: 0")


def test_a_stride_for_one_axis_only():
    with pytest.raises(minicaffe.MinicaffeError, match=r'layer "window".*stride_w'):
        windowed("Convolution", "num_output: 1 kernel_size: 2 stride_h: 2")
