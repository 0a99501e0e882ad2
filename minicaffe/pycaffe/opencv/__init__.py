"""The Caffe half of OpenCV 4's `cv2.dnn`, which OpenCV 5 removed."""

from minicaffe.pycaffe.opencv import models
from minicaffe.pycaffe.opencv.custom import dnn_registerLayer, dnn_unregisterLayer
from minicaffe.pycaffe.opencv.net import OpenCVNet
from minicaffe.pycaffe.opencv.reading import readNet, readNetFromCaffe
from minicaffe.pycaffe.opencv.restore import restore_caffe

dnn_Model = models.Model
dnn_ClassificationModel = models.ClassificationModel
dnn_DetectionModel = models.DetectionModel
dnn_KeypointsModel = models.KeypointsModel
dnn_SegmentationModel = models.SegmentationModel

__all__ = [
    "OpenCVNet",
    "dnn_ClassificationModel",
    "dnn_DetectionModel",
    "dnn_KeypointsModel",
    "dnn_Model",
    "dnn_SegmentationModel",
    "dnn_registerLayer",
    "dnn_unregisterLayer",
    "readNet",
    "readNetFromCaffe",
    "restore_caffe",
]
