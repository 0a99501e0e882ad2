"""Small nets with synthetic weights."""

import numpy as np

import minicaffe

BODY = """
layer { name: "conv1" type: "Convolution" bottom: "data" top: "conv1"
        convolution_param { num_output: 4 kernel_size: 3 } }
layer { name: "relu1" type: "ReLU" bottom: "conv1" top: "conv1" }
layer { name: "pool1" type: "Pooling" bottom: "conv1" top: "pool1"
        pooling_param { kernel_size: 3 stride: 2 } }
"""
HEAD = """
layer { name: "fc7" type: "InnerProduct" bottom: "pool1" top: "fc7"
        inner_product_param { num_output: 6 } }
layer { name: "drop7" type: "Dropout" bottom: "fc7" top: "fc7" }
layer { name: "fc8" type: "InnerProduct" bottom: "fc7" top: "fc8"
        inner_product_param { num_output: 10 } }
"""
PROB = 'layer { name: "prob" type: "Softmax" bottom: "fc8" top: "prob" }\n'
JUDGES = """
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc8" bottom: "label" top: "loss" }
layer { name: "accuracy" type: "Accuracy" bottom: "fc8" bottom: "label" top: "accuracy" }
"""
CLASSIFIER = BODY + HEAD + PROB
DETECTOR = """
layer { name: "loc" type: "Convolution" bottom: "data" top: "loc"
        convolution_param { num_output: 4 kernel_size: 4 stride: 4 } }
layer { name: "conf" type: "Convolution" bottom: "data" top: "conf"
        convolution_param { num_output: 3 kernel_size: 4 stride: 4 } }
layer { name: "sure" type: "Softmax" bottom: "conf" top: "sure" }
layer { name: "loc_p" type: "Permute" bottom: "loc" top: "loc_p"
        permute_param { order: [0, 2, 3, 1] } }
layer { name: "sure_p" type: "Permute" bottom: "sure" top: "sure_p"
        permute_param { order: [0, 2, 3, 1] } }
layer { name: "loc_f" type: "Flatten" bottom: "loc_p" top: "loc_f" }
layer { name: "sure_f" type: "Flatten" bottom: "sure_p" top: "sure_f" }
layer { name: "priors" type: "PriorBox" bottom: "loc" bottom: "data" top: "priors"
        prior_box_param { min_size: 7 variance: [0.1, 0.1, 0.2, 0.2] } }
layer { name: "boxes" type: "DetectionOutput" bottom: "loc_f" bottom: "sure_f" bottom: "priors"
        top: "boxes" detection_output_param {
          num_classes: 3 background_label_id: 0 share_location: true code_type: CENTER_SIZE
          keep_top_k: 20
          confidence_threshold: 0.4 nms_param { nms_threshold: 0.45 top_k: 10 } } }
"""


def deploy_text(shape, layers):
    return f'input: "data" input_shape {{ dim: {list(shape)} }}\n{layers}'


def seeded(net, seed=0):
    rng = np.random.default_rng(seed)
    for layer in net.layers:
        for blob in layer.blobs:
            fan_in = np.prod(blob.shape[1:])
            draw = rng.standard_normal(blob.shape) / fan_in**0.5
            blob.data = 0.5 + abs(draw) if layer.type == "BatchNorm" else draw
    return net


def build(shape, layers):
    return seeded(minicaffe.Net(deploy_text(shape, layers)))


def save(folder, shape, layers, name="deploy"):
    """Write a prototxt and its weights, and return the net and a command's first arguments."""
    net, model, weights = build(shape, layers), f"{name}.prototxt", f"{name}.caffemodel"
    (folder / model).write_text(deploy_text(shape, layers))
    net.save(folder / weights)
    return net, [str(folder / model), "-weights", str(folder / weights)]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def run_onnx(model):
    """A function from inputs to outputs, by name."""
    import onnx
    import onnxruntime

    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return lambda **inputs: dict(zip(names, session.run(None, inputs), strict=True))


def dims(ends):
    return {
        end.name: [d.dim_param or d.dim_value or None for d in end.type.tensor_type.shape.dim]
        for end in ends
    }
