"""Type names that forks share are read from evidence, or refused with both readings."""

import numpy as np
import pytest

import minicaffe
from minicaffe import schema
from minicaffe.cli import main
from minicaffe.errors import NetError, WeightsError
from minicaffe.net.definition import read_definition
from minicaffe.net.rewrite import inference_part
from minicaffe.schema import pb, wire

RANDOM = np.random.RandomState(0)


def given(*shape, name="x"):
    return f'input: "{name}" input_shape {{ {" ".join(f"dim: {n}" for n in shape)} }}\n'


def layer(name, kind, bottoms, rest=""):
    wiring = " ".join(f'bottom: "{bottom}"' for bottom in bottoms.split())
    return f'layer {{ name: "{name}" type: "{kind}" {wiring} top: "{name}" {rest} }}\n'


def conv(name, bottom, rest, kind="Convolution", outputs=1):
    return layer(name, kind, bottom, f"convolution_param {{ num_output: {outputs} {rest} }}")


def store(path, **layers):
    net = pb.NetParameter(layer=[pb.LayerParameter(name=name) for name in layers])
    arrays = [[np.array(blob, np.float32) for blob in blobs] for blobs in layers.values()]
    schema.write_weights(path, net, arrays)
    return str(path)


def readings(text, dialect=None):
    layers = read_definition(text, dialect=dialect).layer
    return {spec.name: spec.dialect for spec in layers if spec.dialect}


# Crop

VALID = given(1, 1, 8, 9) + conv("small", "x", "kernel_h: 3 kernel_w: 5")
X = np.arange(72, dtype=np.float32).reshape(1, 1, 8, 9)


def cropped(text, **options):
    return minicaffe.Net(text, **options).forward(x=X)["crop"]


def test_a_bare_crop_with_two_readings_stops_and_names_both():
    text = VALID + layer("crop", "Crop", "x small")
    with pytest.raises(NetError, match=r"(?s)\"crop\".*bvlc.*offset 0.*fcn.*offset 1 and 2"):
        minicaffe.Net(text)
    assert np.array_equal(cropped(text, dialect="bvlc"), X[..., :6, :5])
    assert np.array_equal(cropped(text, dialect="fcn"), X[..., 1:7, 2:7])
    assert np.array_equal(cropped('dialect: "hed"\n' + text), X[..., 1:7, 2:7])
    opencv = minicaffe.readNetFromCaffe(text.encode())
    opencv.net.untrained.clear()
    opencv.setInput(X)
    assert np.array_equal(opencv.forward(), X[..., :6, :5])


def test_the_switch_serves_every_command_and_is_then_forgotten(tmp_path, capsys):
    (path := tmp_path / "net.prototxt").write_text(VALID + layer("crop", "Crop", "x small"))
    assert main(["time", str(path), "-iterations", "1", "--dialect", "fcn"]) == 0
    assert main(["--dialect=bvlc", "summary", str(path)]) == 0
    assert main(["summary", str(path)]) == 1
    assert "--dialect fcn" in capsys.readouterr().err
    assert main(["summary", str(path), "--dialect", "fnc"]) == 1
    assert "choose from" in capsys.readouterr().err
    assert minicaffe.summary(path, dialect="fcn").layers[-1].tops == {"crop": (1, 1, 6, 5)}


@pytest.mark.parametrize(
    ("rest", "window"),
    [
        (layer("crop", "AutoCrop", "x small"), np.s_[..., 1:7, 2:7]),
        (layer("crop", "Crop", "x small", "crop_param { }"), np.s_[..., :6, :5]),
        (  # One crop_param shows that the net is BVLC's.
            layer("crop", "Crop", "x small") + layer("b", "Crop", "x small", "crop_param { }"),
            np.s_[..., :6, :5],
        ),
        (  # The strides differ, so no offset can be derived.
            conv("half", "x", "kernel_size: 3 stride: 2") + layer("crop", "Crop", "x half"),
            np.s_[..., :3, :4],
        ),
        (conv("pad", "x", "kernel_size: 3 pad: 1") + layer("crop", "Crop", "x pad"), np.s_[...]),
    ],
)
def test_evidence_settles_a_crop(rest, window):
    assert np.array_equal(cropped(VALID + rest), X[window])


def test_the_old_format_always_derives():
    text = given(1, 1, 8, 9) + (
        'layers { name: "small" type: CONVOLUTION bottom: "x" top: "small" '
        "convolution_param { num_output: 1 kernel_size: 3 hole: 2 } }"
        'layers { name: "crop" type: CROP bottom: "x" bottom: "small" top: "crop" }'
    )
    assert np.array_equal(cropped(text), X[..., 2:6, 2:7])


def test_a_derived_crop_lines_up_an_impulse():
    """Through padding, pooling, a deconvolution and an earlier crop, a peak stays where it was."""
    text = given(1, 1, 16, 16) + conv("a", "x", "kernel_size: 3 pad: 6")
    text += layer("p", "Pooling", "a", "pooling_param { pool: AVE kernel_size: 3 stride: 2 }")
    text += conv("up", "p", "kernel_size: 5 stride: 2", "Deconvolution")
    text += layer("once", "Crop", "up a") + layer("crop", "Crop", "once x")
    net = minicaffe.Net(text, dialect="fcn")
    net.params["a"][0].data[0, 0, 1, 1] = 1
    net.params["up"][0].data[0, 0] = np.outer(*[[1, 2, 3, 2, 1]] * 2)
    x = np.zeros((1, 1, 16, 16))
    x[0, 0, 6, 10] = 1
    assert net.forward(x=x)["crop"].argmax() == x.argmax()


def test_an_offset_between_pixels_is_refused():
    text = given(1, 1, 8, 9) + conv("even", "x", "kernel_size: 2")
    with pytest.raises(NetError, match="between pixels"):
        minicaffe.Net(text + layer("crop", "AutoCrop", "x even"))


# Evidence in the rest of the net

EDGES = 'layer { name: "d" type: "ImageLabelmapData" top: "x" top: "t" }\n'
LOSS = layer("loss", "SigmoidCrossEntropyLoss", "x t")


def test_a_forks_data_layer_vouches_for_its_loss():
    assert readings(EDGES + LOSS) == {"d": "hed", "loss": "hed"}
    assert readings(EDGES + layer("c", "AutoCrop", "x t") + LOSS) == {"d": "rcf", "loss": "rcf"}
    assert readings(given(1) + LOSS) == {}
    assert readings(given(1) + LOSS, "rcf") == {"loss": "rcf"}
    overruled = read_definition(EDGES + LOSS, dialect="bvlc")
    assert readings(overruled)["loss"] == "bvlc"


def detector(offsets, priors, output=""):
    text = given(1, 1, 4, 4) + conv("loc", "x", "kernel_size: 1", outputs=offsets)
    text += layer("turned", "Permute", "loc") + layer("flat", "Flatten", "turned")
    text += layer("priors", "PriorBox", "x x", f"prior_box_param {{ {priors} }}")
    return text + layer("out", "DetectionOutput", "flat flat priors", output)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (detector(12, "min_size: 3 aspect_ratio: 2"), {}),
        (detector(24, "min_size: 3 aspect_ratio: 2"), {"priors": "textboxes"}),
        (detector(84, "min_size: [32, 64, 128]"), {"priors": "faceboxes"}),
        (detector(24, "min_size: 3 denser_prior_boxes: true"), {"out": "textboxes++"}),
        (detector(4, "min_size: 3", "detection_output_param { biases: 1 }"), {"out": "yolo"}),
        (detector(4, "min_size: 3", 'bottom: "x" bottom: "x"'), {"out": "refinedet"}),
    ],
)  # fmt: skip
def test_the_predictions_tell_whose_priors_they_are(text, expected):
    assert readings(text) == expected


def test_a_reading_outlives_the_layers_that_showed_it():
    part = inference_part(read_definition(detector(24, "min_size: 3 aspect_ratio: 2")), ["priors"])
    assert readings(part) == {"priors": "textboxes"}


# Normalize

FEATURES = given(2, 3) + layer("fc", "Scale", "x") + layer("unit", "Normalize", "fc")


@pytest.mark.parametrize(("stored", "gain"), [({"unit": []}, 1), ({}, 1), ({"unit": [5.0]}, 5)])
def test_the_weights_tell_whether_there_is_a_gain(tmp_path, stored, gain):
    net, x = minicaffe.Net(FEATURES), RANDOM.randn(2, 3)
    net.forward(x=x)
    net.copy_from(store(tmp_path / "w.caffemodel", fc=[np.ones(3)], **stored))
    expected = gain * x / np.linalg.norm(x, axis=1, keepdims=True)
    np.testing.assert_allclose(net.forward(x=x)["unit"], expected, rtol=1e-5)
    assert ("unit" in net.params) == (gain != 1)
    assert not net.untrained
    net.save(tmp_path / "again.caffemodel")
    assert len(schema.read_weights(tmp_path / "again.caffemodel")[-1].blobs) == (gain != 1)


def test_a_failed_load_keeps_the_gain(tmp_path):
    net = minicaffe.Net(FEATURES)
    with pytest.raises(WeightsError):
        net.copy_from(store(tmp_path / "w.caffemodel", fc=[np.ones(4)], unit=[]))
    assert len(net.layer_dict["unit"].blobs) == len(net.params["unit"]) == 1


def test_a_map_without_a_gain_has_two_readings(tmp_path):
    text = FEATURES.replace("dim: 3", "dim: 3 dim: 2 dim: 2")
    path, x = store(tmp_path / "w.caffemodel", fc=[np.ones(3)], unit=[]), RANDOM.randn(2, 3, 2, 2)
    with pytest.raises(NetError, match=r"(?s)dialect face.*dialect person-search"):
        minicaffe.Net(text, weights=path)
    for dialect, axes in (("face", 1), ("person-search", (1, 2, 3))):
        found = minicaffe.Net(text, weights=path, dialect=dialect).forward(x=x)["unit"]
        expected = x / np.sqrt((x * x).sum(axes, keepdims=True))
        np.testing.assert_allclose(found, expected, rtol=1e-4)


# BatchNorm

MEAN, VARIANCE, GAIN, SHIFT = np.array([[1, 2], [4, 9], [2, -1], [0.5, 3]], np.float32)
FILLERS = "batch_norm_param { scale_filler { value: 1 } }"
XILINX = "param { } param { } param { lr_mult: 0 } param { lr_mult: 0 } " + FILLERS


@pytest.mark.parametrize("rest", ["", FILLERS, XILINX, "batch_norm_param { scale_bias: true }"])
@pytest.mark.parametrize(
    "blobs",
    [
        [MEAN, VARIANCE, [1], GAIN, SHIFT],
        [MEAN, VARIANCE, [0], GAIN, SHIFT],
        [*(v.reshape(1, 2, 1, 1) for v in (GAIN, SHIFT, MEAN, VARIANCE)), [[[[0]]]]],
        [GAIN, SHIFT, MEAN, VARIANCE, [7]],
    ],
)
def test_five_blobs_load_in_either_order(tmp_path, rest, blobs):
    net, x = minicaffe.Net(given(3, 2) + layer("bn", "BatchNorm", "x", rest)), RANDOM.randn(3, 2)
    net.forward(x=x)
    net.copy_from(store(tmp_path / "w.caffemodel", bn=blobs))
    expected = (x - MEAN) / np.sqrt(VARIANCE + 1e-5) * GAIN + SHIFT
    np.testing.assert_allclose(net.forward(x=x)["bn"], expected, rtol=1e-5)
    np.testing.assert_allclose(net.freeze("minicaffe").forward(x=x)["bn"], expected, rtol=1e-5)


def test_training_five_blobs_that_the_text_does_not_show(tmp_path):
    text = given(3, 2) + layer("bn", "BatchNorm", "x")
    path = store(tmp_path / "w.caffemodel", bn=[GAIN, SHIFT, MEAN, VARIANCE, [0]])
    with pytest.raises(WeightsError, match="--dialect nvcaffe15"):
        minicaffe.Net(text, minicaffe.TRAIN, weights=path)
    net = minicaffe.Net(text, minicaffe.TRAIN, weights=path, dialect="nvcaffe15")
    assert [each.lr_mult for each in net.learnables] == [1, 1, 0, 0, 0]


def test_nvcaffes_statistics_are_plain_averages():
    rest = "batch_norm_param { moving_average_fraction: 0.75 bias_filler { } }"
    net = minicaffe.Net(given(5, 2) + layer("bn", "BatchNorm", "x", rest), minicaffe.TRAIN)
    first, second = RANDOM.randn(2, 5, 2)
    for x in (first, second):
        net.forward(x=x)
    mean, _, count, *_ = (blob.data for blob in net.params["bn"])
    np.testing.assert_allclose(mean, 0.75 * first.mean(0) + 0.25 * second.mean(0), rtol=1e-5)
    assert count == 1


def test_intels_filler_adds_no_blobs():
    rest = "batch_norm_param { filler { value: 1 } bias_filler { } engine: MKLDNN }"
    net = minicaffe.Net('engine: "MKL2017"' + given(3, 2) + layer("bn", "BatchNorm", "x", rest))
    assert len(net.params["bn"]) == 3


def test_a_solver_does_not_learn_a_gain_that_may_not_exist():
    text = FEATURES.replace('top: "unit"', 'top: "unit" loss_weight: 1')
    solver = f'base_lr: 0.1 lr_policy: "fixed" net_param {{ {text} }}'
    with pytest.raises(NetError, match=r"(?s)dialect ssd.*dialect face"):
        minicaffe.get_solver(solver).step(1)
    for dialect, blobs in (("ssd", 1), ("face", 0)):
        built = minicaffe.get_solver(solver, dialect=dialect)
        built.step(1)
        assert len(built.net.layer_dict["unit"].blobs) == blobs


def test_segnets_accuracy_leaves_out_the_losss_void_label():
    text = 'layer { type: "DenseImageData" top: "x" top: "t" }' + layer("a", "Accuracy", "x t")
    text += layer("loss", "SoftmaxWithLoss", "x t", "loss_param { ignore_label: 11 }")
    assert read_definition(text).layer[1].accuracy_param.ignore_label == 11


def test_the_first_release_of_c3d(tmp_path):
    """Its layers reuse the plain blocks, and its blobs have a fifth length before their data."""
    text = given(1, 1, 2, 1, 1) + (
        'layers { name: "c" type: CONVOLUTION3D bottom: "x" top: "c" '
        "convolution_param { num_output: 1 kernel_size: 1 kernel_depth: 2 } }"
        'layers { name: "fc" type: INNER_PRODUCT bottom: "c" top: "fc" '
        "inner_product_param { num_output: 1 bias_term: false } }"
    )

    def blob(depth, *values):
        sizes = bytes([8, 1, 16, 1, 24, depth, 32, 1, 40, 1])
        return wire.nested(6, [sizes, *wire.nested(6, [np.array(values, "<f4")])])

    chunks = wire.nested(2, [*wire.nested(4, [b"c"]), *blob(2, 2, 3), *blob(1, 4)])
    chunks += wire.nested(2, [*wire.nested(4, [b"fc"]), *blob(1, 10)])
    (path := tmp_path / "w.caffemodel").write_bytes(b"".join(map(bytes, chunks)))
    net = minicaffe.Net(text, weights=path)
    assert net.forward(x=np.reshape([1, 2], (1, 1, 2, 1, 1)))["fc"] == (2 + 6 + 4) * 10
