"""One peer doing one job, in a process of its own. It also runs under real Caffe's Python 3.6.

Each line of input is a job and a number of seconds to spend on it, as JSON. It is answered with
the median seconds a call took and the peak memory so far.
"""

import itertools
import json
import os
import sys
import threading
import time

import numpy as np


def noise(shape):
    return np.random.RandomState(0).standard_normal(shape).astype(np.float32)


def given(job):
    if "data" in job:
        return dict(np.load(job["data"]))
    return {name: noise(shape) for name, shape in job["inputs"].items()}


def fill(net, job):
    """Whole numbers below a bound where the job gives one, and otherwise noise."""
    bounds = dict({"label": 1}, **job.get("bounds", {}))
    for name in net.inputs:
        data = net.blobs[name].data
        if name in bounds:
            data[...] = np.random.RandomState(0).randint(bounds[name], size=data.shape)
        else:
            data[...] = abs(noise(data.shape)) + 0.1 if job.get("positive") else noise(data.shape)


def pycaffe(job):
    if job["peer"] == "caffe":
        import caffe
    else:
        import minicaffe.pycaffe as caffe
    if job["work"] == "step":
        solver = caffe.get_solver(job["solver"])
        fill(solver.net, job)
        return lambda: solver.step(job.get("repeat", 1))
    if job["work"] == "load":
        return lambda: caffe.Net(job["net"], caffe.TEST, weights=job["weights"])
    net = caffe.Net(job["net"], job.get("phase", caffe.TEST), weights=job.get("weights"))
    fill(net, job)
    if job["peer"] == "frozen":
        net = net.freeze(precision=job.get("precision", "float32"))
    if job["work"] == "pyramid":
        return pyramid(net, job)
    if job["work"] == "backward":
        for output in net.forward():
            net.blobs[output].diff[...] = 1
        return lambda: net._backward(len(net.layers) - 1, 0)
    if "inputs" not in job:
        return lambda: [net._forward(0, len(net.layers) - 1) for _ in range(job.get("repeat", 1))]
    inputs = given(job)
    return lambda: net.forward(**inputs)


def sizes(job):
    """Lists of images, whose sizes differ from one list to the next."""
    image = noise((1, 3, 700, 900))
    for extra in itertools.count():
        shapes = [(int(480 * s) + extra % 23, int(640 * s) + extra % 19) for s in job["scales"]]
        yield [image[:, :, :height, :width].copy() for height, width in shapes]


def pyramid(net, job):
    """An image at some scales, whose size differs at every call."""
    images, blob = sizes(job), net.blobs[net.inputs[0]]

    def run():
        for image in next(images):
            blob.reshape(*image.shape)
            blob.data[...] = image
            net.forward()

    return run


def pytorch(job):
    import torch

    from benchmarks.torch_peer import stepper

    step, inputs = stepper(job["net"], job["channels_last"])
    batches = itertools.repeat(inputs)
    if "data" in job:
        size = len(inputs[0])
        arrays = [torch.from_numpy(array) for array in np.load(job["data"]).values()]
        starts = range(0, len(arrays[0]) - size + 1, size)
        batches = itertools.cycle([[array[i : i + size] for array in arrays] for i in starts])
    return lambda: [step(*next(batches)) for _ in range(job.get("repeat", 1))]


def opencv(job):
    import cv2

    net = cv2.dnn.readNetFromCaffe(job["net"], job.get("weights", ""))
    outputs = net.getUnconnectedOutLayersNames()
    if job["work"] == "pyramid":
        calls = ([{"": image} for image in images] for images in sizes(job))
    else:
        calls = itertools.repeat([given(job)])

    def run():
        for inputs in next(calls):
            for name, array in inputs.items():
                net.setInput(array, name)
            net.forward(outputs)

    return run


def onnx_runtime(job):
    import onnxruntime

    session, inputs = onnxruntime.InferenceSession(job["onnx"]), given(job)
    return lambda: session.run(None, inputs)


def open_vino(job):
    import openvino

    precision = {"float32": "f32", "bfloat16": "bf16"}[job.get("precision", "float32")]
    settings = {"INFERENCE_PRECISION_HINT": precision, "PERFORMANCE_HINT": "LATENCY"}
    request = openvino.Core().compile_model(job["onnx"], "CPU", settings).create_infer_request()
    inputs = given(job)
    return lambda: request.infer(inputs)


def count_until(stop):
    """Pure Python, which gives up the GIL only when it is made to."""
    while time.perf_counter() < stop:
        pass


def peak_bytes():
    """Unlike `ru_maxrss`, this does not start at the parent's size."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))


def main():
    answers = os.fdopen(os.dup(1), "w", 1)
    os.dup2(2, 1)
    peers = {
        "pytorch": pytorch,
        "opencv": opencv,
        "onnxruntime": onnx_runtime,
        "openvino": open_vino,
    }
    job = None
    for line in sys.stdin:
        asked, seconds = json.loads(line)
        if asked != job:
            job, run = asked, peers.get(asked["peer"], pycaffe)(asked)
            run()
        times, stop = [], time.perf_counter() + seconds
        if job.get("busy"):
            threading.Thread(target=count_until, args=(stop,)).start()
        while not times or time.perf_counter() < stop:
            start = time.perf_counter()
            run()
            times.append((time.perf_counter() - start) / job.get("repeat", 1))
        answers.write(json.dumps([float(np.median(times)), peak_bytes()]) + "\n")


if __name__ == "__main__":
    main()
