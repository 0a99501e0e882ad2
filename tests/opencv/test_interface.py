"""The same calls, made of OpenCV 4 and of minicaffe, on nets with synthetic weights."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import minicaffe
from minicaffe.errors import NetError, WeightsError
from tests.export import nets
from tests.export.nets import DETECTOR, HEAD, PROB, noise

SHAPE = (1, 3, 12, 12)
X = noise(*SHAPE)
PICTURE = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)
BODY = nets.BODY.replace("stride: 2", "stride: 2 pool: MAX")
CLASSIFIER = BODY + HEAD + PROB


def layer(name, kind, bottoms, tops, rest=""):
    wiring = f"bottom: {bottoms.split()} top: {tops.split()}"
    return f'layer {{ name: "{name}" type: "{kind}" {wiring} {rest} }}\n'


def conv(name, bottom, top, settings="num_output: 2 kernel_size: 3", kind="Convolution"):
    return layer(name, kind, bottom, top, f"convolution_param {{ {settings} }}")


MIXED = CLASSIFIER + "".join(
    [
        layer("cut", "Slice", "fc7", "left right"),
        layer("bend", "TanH", "right", "right"),
        layer("bend", "Sigmoid", "left", "bent"),
        layer("norm", "BatchNorm", "pool1", "normed"),
        layer("gain", "Scale", "normed", "normed", "scale_param { bias_term: true }"),
        conv("second", "data", "maps", "num_output: 2 kernel_size: 3 stride: 2"),
        layer("leak", "PReLU", "maps", "maps"),
        conv("up", "maps", "wide", "num_output: 3 kernel_size: 3 stride: 2", "Deconvolution"),
        layer("lrn", "LRN", "wide", "lrn", "lrn_param { k: 2 }"),
        layer("sum", "Eltwise", "wide lrn", "sum"),
        layer("both", "Concat", "wide sum", "both"),
        layer("mvn", "MVN", "both", "mvn"),
        layer("square", "Power", "mvn", "square", "power_param { power: 2 }"),
        conv(
            "each", "square", "e", "num_output: 6 group: 6 kernel_size: 3", "ConvolutionDepthwise"
        ),
        layer("mean", "Pooling", "e", "mean", "pooling_param { pool: AVE kernel_size: 2 }"),
    ]
)
COLOURS = (
    layer("sharpen", "Scale", "conv1", "sharp")
    + layer("odds", "Softmax", "sharp", "odds")
    + conv("decode", "odds", "decode", "num_output: 2 kernel_size: 1")
    + layer("hush", "Silence", "decode", "")
)


@pytest.fixture
def cv2():
    cv2 = pytest.importorskip("cv2")
    if not hasattr(cv2.dnn, "readNetFromCaffe"):
        pytest.skip("this OpenCV cannot read Caffe models")
    return cv2


def assert_same(found, expected):
    if isinstance(expected, tuple | list):
        assert type(found) is type(expected) and len(found) == len(expected)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
    else:
        assert found == (pytest.approx(expected, 1e-4) if type(expected) is float else expected)


@pytest.fixture
def agree(cv2):
    """Run a program with each library, and compare what it returns."""
    theirs = SimpleNamespace(**vars(cv2), readNet=cv2.dnn.readNet)
    return lambda program: assert_same(program(minicaffe), program(theirs))


@pytest.fixture
def files(tmp_path):
    """Weights for some layers, and a prototxt of those or of another text."""

    def write(layers, text=None):
        model, _, weights = nets.save(tmp_path, SHAPE, layers)[1]
        if text:
            (tmp_path / "deploy.prototxt").write_text(text)
        return weights, model

    return write


def run(net, *names, x=X):
    net.setInput(x)
    return net.forward(*names)


def test_names_types_blobs_and_values(agree, files):
    paths = files(MIXED)

    def program(cv):
        net = cv.readNet(*paths)
        names = net.getLayerNames()
        layers = [net.getLayer(each) for each in (0, *names)]
        return [
            [(each.name, each.type, each.blobs) for each in layers],
            [net.getLayerId(name) for name in (*names, "_input", "data", "left")],
            [each.outputNameToIndex(name) for each in layers[:2] for name in ("data", "im_info")],
            [net.getLayerTypes(), net.getLayersCount("Convolution"), net.getParam("maps", 1)],
            [net.getUnconnectedOutLayers(), net.getUnconnectedOutLayersNames()],
            [run(net), run(net, names), net.forwardAndRetrieve(["conv1", "cut"])],
            net.forward(outputBlobs=None, outputName="cut"),
        ]

    agree(program)


@pytest.mark.parametrize("layers", [MIXED, DETECTOR], ids=["mixed", "detector"])
def test_costs_and_shapes(agree, files, layers):
    paths, shape = files(layers), (2, 3, 12, 12)

    def program(cv):
        net = cv.readNet(*paths)
        net.enableFusion(False), net.enableWinograd(False)
        each = [net.getFLOPS(net.getLayerId(name), shape) for name in net.getLayerNames()]
        memory = net.getMemoryConsumption(shape), net.getMemoryConsumption(1, shape)
        return each, net.getFLOPS([shape]), memory, net.getLayersShapes(shape)

    agree(program)


def test_ways_to_read(agree, files, tmp_path):
    weights, model = files(CLASSIFIER)
    buffers = [np.fromfile(path, np.uint8) for path in (weights, model)]
    others = [str(tmp_path / name) for name in ("weights.bin", "net.txt")]
    for buffer, path in zip(buffers, others, strict=True):
        buffer.tofile(path)
    ways = [(model, weights), (weights, model, None), (*others, "Caffe"), ("caffe", *buffers)]
    agree(lambda cv: [run(cv.readNet(*way)) for way in ways])
    agree(
        lambda cv: run(
            cv.readNet(framework="caffe", bufferModel=buffers[0], bufferConfig=buffers[1])
        )
    )


@pytest.mark.parametrize(
    "head",
    [
        'input: "data"',
        'input: "data" input_dim: 1 input_dim: 1 input_dim: 1 input_dim: 1',
        'input: "data" input_shape { dim: 1 dim: 3 dim: 300 dim: 300 }',
        'layer { name: "in" type: "Input" top: "data" }',
    ],
)
def test_the_input_shape_comes_from_set_input(agree, files, head):
    paths = files(CLASSIFIER, head + CLASSIFIER)
    agree(
        lambda cv: [run(net, x=x) for net in [cv.readNet(*paths)] for x in (X, noise(2, 3, 12, 12))]
    )


def test_inputs_without_shapes_keep_their_order_and_can_be_renamed(agree, files):
    text = 'input: "a" input: "b"'
    _, model = files(BODY, text + layer("y", "Concat", "b a", "y"))

    def program(cv):
        net = cv.readNet(model)
        net.setInputsNames(["first", "second"])
        net.setInput(-X, "second")
        return run(net), net.getLayer(0).outputNameToIndex("second")

    agree(program)


def test_layers_work_in_place_where_caffe_refuses(agree, files):
    more = layer("side", "TanH", "pool1", "side") + layer("late", "Sigmoid", "pool1", "pool1")
    more += layer("sum", "Eltwise", "pool1 side", "pool1") + layer(
        "flat", "Flatten", "pool1", "pool1"
    )
    paths = files(BODY, nets.deploy_text(SHAPE, BODY + more))
    agree(lambda cv: run(cv.readNet(*paths), ["pool1", "side", "late", "sum", "flat"]))


def coloured(cv, paths):
    net = cv.readNet(*paths)
    net.getLayer(net.getLayerId("decode")).blobs = [noise(2, 4, 1, 1)]
    net.getLayer("sharpen").blobs = [np.full((1, 4), 2.5, np.float32)]
    net.setParam("conv1", 1, net.getParam("conv1", 1) + noise(4, 1))
    return net


def test_blobs_can_be_set(agree, files):
    paths = files(BODY, nets.deploy_text(SHAPE, BODY + COLOURS))
    agree(
        lambda cv: [
            (run(n), n.getUnconnectedOutLayersNames(), n.getParam("sharpen"))
            for n in [coloured(cv, paths)]
        ]
    )


def test_edits_reach_later_results_and_the_net_stays_frozen(files):
    net = coloured(minicaffe, files(BODY, nets.deploy_text(SHAPE, BODY + COLOURS)))
    first, passes = run(net), net._backing.passes
    engine = passes._engine
    assert net.getLayer(1).blobs and np.array_equal(run(net), first)
    assert engine and passes._engine is engine and not passes.is_shared
    net.setParam("decode", 0, 2 * net.getParam("decode"))
    assert_same(run(net), 2 * first)
    net.getLayer("decode").blobs = [net.getParam("decode"), np.ones(2)]
    assert_same(run(net), 2 * first + 1)
    net.net.params["decode"][1].data[...] = 3
    assert_same(net.getParam("decode", 1), np.full((2, 1), 3, np.float32))
    net.setParam("decode", 0, net.getParam("decode") / 2)
    assert_same(run(net), first + 3)
    with pytest.raises(WeightsError, match=r"shape 2x4x1x1.*4x2"):
        net.setParam("decode", 0, noise(4, 2))
    assert_same(run(net), first + 3)


@pytest.mark.parametrize("register_first", [True, False])
def test_registered_layers(agree, files, register_first):
    own = layer("own", "Own", "pool1", "pool1", "power_param { shift: 2 }")
    settings = 'num_output: 2 kernel_size: 3 pad: 1 pad: 0 weight_filler { type: "xavier" std: 2 }'
    body = conv("up", "data", "pool1", settings + " engine: CAFFE bias_term: true", "Deconvolution")
    paths = files(body, nets.deploy_text(SHAPE, body + own))

    def program(cv):
        seen = []

        class Thin:
            def __init__(self, params, blobs):
                seen.append((sorted(params.items()), blobs))

            def getMemoryShapes(self, inputs):
                return [[*inputs[0][:3], inputs[0][3] - 1]]

            def forward(self, inputs):
                return [inputs[0][..., 1:].copy()]

        net = None if register_first else cv.readNet(*paths)
        try:
            for kind in ("Own", "Deconvolution"):
                cv.dnn_registerLayer(kind, Thin)
            net = net or cv.readNet(*paths)
            results = run(net), run(net, x=noise(2, 3, 9, 14)), net.getLayer("own").type
        finally:
            for kind in ("Own", "Deconvolution"):
                cv.dnn_unregisterLayer(kind)
        return results, sorted(seen)

    agree(program)


def test_a_registered_layer_gets_its_own_block_and_must_keep_to_its_shapes():
    seen = {}

    def make(params, blobs):
        seen.update(params)
        return SimpleNamespace(getMemoryShapes=list, forward=lambda inputs: [inputs[0][0]])

    block = 'own_param { step: 2 # not: this\n word: "a b" }'
    net = minicaffe.readNetFromCaffe(nets.deploy_text(SHAPE, layer("y", "Own", "data", "y", block)))
    minicaffe.dnn_registerLayer("Own", make)
    with pytest.raises(NetError, match=r'"y".*1x3x12x12; it returned 3x12x12'):
        run(net)
    minicaffe.dnn_unregisterLayer("Own")
    assert seen == {"step": "2", "word": "a b"}


def prepared(model):
    model.setInputParams(1 / 64, (12, 12), (100, 120, 140), swapRB=True, crop=True)
    return model


def test_classification(agree, files):
    paths = files(CLASSIFIER)

    def program(cv):
        model = cv.dnn_ClassificationModel(*paths)
        model.setInputScale((0.01, 0.02, 0.03)).setInputMean(127.5).setInputSwapRB(True)
        first = model.classify(PICTURE)
        prepared(model).setOutputNames(["fc8"])
        model.setEnableSoftmaxPostProcessing(True)
        plain = cv.dnn_Model(cv.readNet(*paths)).setInputSize(12, 12).setInputScale(0.01)
        return first, model.classify(PICTURE), plain.predict(PICTURE)

    agree(program)


def test_segmentation_and_keypoints(agree, files):
    paths = files(BODY)
    agree(
        lambda cv: (
            prepared(cv.dnn_SegmentationModel(*paths)).setInputSize((20, 16)).predict(PICTURE)
        )
    )
    agree(lambda cv: prepared(cv.dnn_SegmentationModel(*paths)).segment(PICTURE))
    for least in (0.1, 1e3):
        agree(lambda cv, t=least: prepared(cv.dnn_KeypointsModel(*paths)).estimate(PICTURE, t))


@pytest.mark.parametrize("least", [0, 0.5, 2])
def test_detection(agree, files, least):
    paths = files(DETECTOR)

    def program(cv):
        found = prepared(cv.dnn_DetectionModel(*paths)).detect(PICTURE, least, 0.1)
        order = np.argsort(found[1], kind="stable")  # OpenCV's order of classes varies.
        return [part[order] if len(part) else part for part in found]

    agree(program)


def test_errors_are_opencvs_too(files):
    cv2 = pytest.importorskip("cv2")
    weights, model = files(CLASSIFIER)
    net = minicaffe.readNet(weights, model)
    mistakes = {
        "getLayerId gives -1": lambda: net.getLayer(net.getLayerId("conv")),
        "has 2 blob": lambda: net.getParam(1, 2),
        "needs its prototxt": lambda: minicaffe.readNet(weights),
        "use cv2.dnn.readNet": lambda: minicaffe.readNet("net.onnx"),
        "ends in a DetectionOutput": lambda: minicaffe.dnn_DetectionModel(net).detect(PICTURE),
    }
    for text, call in mistakes.items():
        with pytest.raises(cv2.error, match=text) as caught:
            call()
        assert isinstance(pickle.loads(pickle.dumps(caught.value)), NetError)
        assert isinstance(caught.value, NetError) and text in caught.value.msg
