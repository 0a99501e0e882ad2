"""Giving OpenCV 5 its Caffe functions back."""

from types import ModuleType

from minicaffe.pycaffe.opencv.net import readNetFromCaffe


def restore_caffe(cv2: ModuleType) -> None:
    """Let `cv2.dnn` read Caffe models. An OpenCV that can is left alone."""
    if hasattr(cv2, "dnn") and not hasattr(cv2.dnn, "readNetFromCaffe"):
        cv2.dnn.readNetFromCaffe = readNetFromCaffe
