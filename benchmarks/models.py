"""Turning any deploy definition into files that every peer can run."""

from pathlib import Path

import numpy as np

import minicaffe
from benchmarks import zoo
from minicaffe.export import write_onnx
from minicaffe.layers import Context
from minicaffe.schema import pb, read_net, to_text

# The rate is small enough that the weights, and so the work, stay as they are.
SOLVER = 'base_lr: 1e-6 lr_policy: "fixed" momentum: 0.9 weight_decay: 0.0005 solver_mode: CPU\n'


def lookup(spec):
    """(name, definition, training batch) for NAME[:BATCH] or FILE[:BATCH]."""
    source, _, batch = spec.rpartition(":")
    if not batch.isdigit():
        source, batch = spec, None
    if Path(source).is_file():
        return Path(source).stem, read_net(source), int(batch or 8)
    definition, usual = zoo.definition(source)
    return source, definition, int(batch or usual)


def deploy(definition, batch):
    """A copy at another batch size, with fillers that keep activations near 1."""
    net = pb.NetParameter()
    net.CopyFrom(definition)
    for layer in net.layer:
        for shape in layer.input_param.shape:
            shape.dim[0] = batch
        for block in ("convolution_param", "inner_product_param"):
            if layer.HasField(block):
                getattr(layer, block).weight_filler.CopyFrom(pb.FillerParameter(type="xavier"))
    return net


def training(definition, batch):
    """The deploy net with a loss in place of its Softmax, and BatchNorm on batch statistics."""
    net = deploy(definition, batch)
    if net.layer[-1].type == "Softmax":
        del net.layer[-1]
    for layer in net.layer:
        if layer.HasField("batch_norm_param"):
            layer.batch_norm_param.ClearField("use_global_stats")
    scores = net.layer[-1].top[0]
    shape = minicaffe.Net(net, context=Context(dry=True)).blobs[scores].shape
    label = net.layer.add(name="label", type="Input", top=["label"])
    label.input_param.shape.add(dim=[shape[0], *shape[2:]] if shape[1] > 1 else shape)
    kind = "SoftmaxWithLoss" if shape[1] > 1 else "EuclideanLoss"
    net.layer.add(name="loss", type=kind, bottom=[scores, "label"], top=["loss"])
    return net


def write_step(definition, batch, folder):
    """Write a training net and its solver. Returns the job's files."""
    net, solver = folder / "train.prototxt", folder / "solver.prototxt"
    net.write_text(to_text(training(definition, batch)))
    solver.write_text(f'net: "{net.as_posix()}" random_seed: 1 {SOLVER}')
    return {"work": "step", "net": str(net), "solver": str(solver)}


def write_forward(definition, folder, batch=1, exported=False):
    """Write a deploy net and weights with plausible BatchNorm statistics, and perhaps its ONNX."""
    path, weights = folder / "deploy.prototxt", folder / "deploy.caffemodel"
    path.write_text(to_text(deploy(definition, batch)))
    minicaffe.set_random_seed(1)
    net = minicaffe.Net(path)
    for layer in net.layers:
        if layer.type == "BatchNorm":
            layer.blobs[0].data = np.linspace(-0.1, 0.1, layer.blobs[0].count)
            layer.blobs[1].data = layer.blobs[2].data = 1
    net.save(weights)
    shapes = {name: net.blobs[name].shape for name in net.inputs}
    job = {"work": "forward", "net": str(path), "weights": str(weights), "inputs": shapes}
    if exported:
        job["onnx"] = str(folder / "deploy.onnx")
        write_onnx(net, job["onnx"], dynamic=False)
    return job


def multiply_adds(job):
    """The multiply-adds of a job done directly, without Winograd's savings."""
    training = job["work"] == "step"
    phase = minicaffe.TRAIN if training else minicaffe.TEST
    steps = minicaffe.Net(job["net"], phase, context=Context(dry=True)).steps
    counts = [step.multiply_adds() for step in steps]
    return sum(forward + backward * training for forward, backward in counts)
