"""The Caffe half of OpenCV 4's `cv2.dnn`, which OpenCV 5 removed."""

from minicaffe.pycaffe.opencv.net import OpenCVNet, readNetFromCaffe
from minicaffe.pycaffe.opencv.restore import restore_caffe

__all__ = ["OpenCVNet", "readNetFromCaffe", "restore_caffe"]
