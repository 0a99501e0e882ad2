"""The forks' layers, and trained face detectors, against OpenCV 4's Caffe importer."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from minicaffe import Net
from tests.harness import uniform
from tests.layers import test_forks, test_ssd
from tests.layers.small_nets import build

cv2 = pytest.importorskip("cv2")
if not hasattr(cv2.dnn, "readNetFromCaffe"):
    pytest.skip("OpenCV 5 does not read Caffe models", allow_module_level=True)

CASES = {case.id: case for case in (*test_forks.CASES, *test_ssd.CASES)}
CASES["ConvolutionDepthwise"] = replace(
    CASES["ConvolutionDepthwise"],
    layer=test_forks.filters("ConvolutionDepthwise", "num_output: 6 group: 6"),
)
# OpenCV lacks the other layers and options, or follows rules of its own for them.
SHARED_WITH_OPENCV = [
    *("Permute", "Permute-none", "ShuffleChannel", "ConvolutionDepthwise"),
    *("Normalize-False-False", "Interp-zoom", "Interp-outright"),
    *("ROIPooling", "PSROIPooling", "PriorBox-ratios", "PriorBox-several", "PriorBox-explicit"),
    *(f"DetectionOutput-{name}" for name in ("plain", "limits", "roomy", "corner", "ties")),
    *(f"DetectionOutput-{name}" for name in ("clipped", "unshared", "pixels")),
]


def by_score(rows):
    """OpenCV orders rows in its own way, and pads them with zeros."""
    rows = rows.reshape(-1, 7)
    rows = rows[rows[:, 1:].any(axis=1) & (rows[:, 1] >= 0)]
    return rows[np.lexsort((rows[:, 3], -rows[:, 2], rows[:, 1], rows[:, 0]))]


@pytest.mark.parametrize("name", SHARED_WITH_OPENCV)
def test_layer_matches_opencv(name, tmp_path):
    case = CASES[name]
    # Without a keep_top_k, OpenCV writes past the end of its output.
    case = replace(case, layer=case.layer.replace("keep_top_k: -1", "keep_top_k: 200"))
    net = build(case.layer, force=False, **case.inputs)
    for blob in net.params.get("layer", ()):
        blob.data = uniform(blob.shape, 0.5, 2)
    net.save(tmp_path / "net.caffemodel")
    (tmp_path / "net.prototxt").write_text(case.text(case.layer))
    theirs = cv2.dnn.readNetFromCaffe(
        *(str(tmp_path / f"net.{x}") for x in ("prototxt", "caffemodel"))
    )
    for blob, array in case.arrays.items():
        theirs.setInput(array, blob)
    found, expected = net.forward()["y"], theirs.forward()
    if name.startswith("DetectionOutput"):
        found, expected = by_score(found), by_score(expected)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


LINZAER = "Linzaer+Ultra-Light-Fast-Generic-Face-Detector-1MB/caffe/model/"
LIBFACEDETECTION = "ShiqiYu+libfacedetection/models/caffe/yufacedetectnet-open-"
DETECTORS = {  # the mean of each channel, and the scale
    LINZAER + "RFB-320/RFB-320": (127, 1 / 128),
    LINZAER + "Slim-320/slim-320": (127, 1 / 128),
    LIBFACEDETECTION + "v1": ((104, 117, 123), 1),
    LIBFACEDETECTION + "v2": ((104, 117, 123), 1),
}


def photographs_of_people(shared, count=6):
    folder = shared / "voc" / "VOCdevkit" / "VOC2007"
    lines = (folder / "ImageSets" / "Main" / "person_trainval.txt").read_text().splitlines()
    names = [name for name, label in map(str.split, lines) if label == "1"]
    return [Image.open(folder / "JPEGImages" / f"{name}.jpg") for name in names[:count]]


@pytest.mark.parametrize("model", DETECTORS, ids=lambda model: model.rpartition("/")[2])
def test_trained_face_detector_matches_opencv(model, shared):
    files = [str(shared / "corpus" / f"{model}.{kind}") for kind in ("prototxt", "caffemodel")]
    net, theirs = Net(*files), cv2.dnn.readNetFromCaffe(*files)
    (mean, scale), [name], faces = DETECTORS[model], net.inputs, 0
    for photograph in photographs_of_people(shared):
        pixels = np.asarray(photograph.convert("RGB").resize(net.blobs[name].shape[:1:-1]))
        pixels = pixels if model.startswith(LINZAER) else pixels[..., ::-1]
        x = ((pixels.astype(float) - mean) * scale).transpose(2, 0, 1)[None].astype(np.float32)
        theirs.setInput(np.ascontiguousarray(x))
        outputs = theirs.forward(theirs.getUnconnectedOutLayersNames())
        ours = net.forward(**{name: x})
        for layer, expected in zip(theirs.getUnconnectedOutLayersNames(), outputs, strict=True):
            found = ours[net.top_names[layer][0]]
            if found.shape[-1] == 7:
                found, expected = by_score(found), by_score(expected)
                faces += (found[:, 2] > 0.7).sum()
            elif found.shape[-1] == 2:
                faces += (found[..., 1] > 0.7).sum()
            np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)
    assert faces
