"""Uses all of pycaffe on synthetic data and prints the results. It also runs on Python 3.6.

It writes into the working directory. To record real Caffe, run in an empty folder:

    $MINICAFFE_REAL_CAFFE -B path/to/tour.py > path/to/recorded.txt
"""

import os
import sys

import caffe
import caffe.io
import numpy as np
from caffe import layers as L
from caffe import params as P
from caffe._caffe import Net
from caffe.coord_map import coord_map_from_to, crop
from caffe.proto import caffe_pb2
from google.protobuf import text_format
from PIL import Image

rng = np.random.RandomState(0)
XAVIER = {"weight_filler": {"type": "xavier"}, "bias_filler": {"type": "gaussian", "std": 0.1}}


def show(label, array):
    """The shape, the size of the values, and a sum that changes if they change places."""
    values = np.asarray(array, np.float64).ravel()
    mixed = np.dot(values, np.linspace(1, 2, len(values)) * np.cos(np.arange(len(values))))
    print(label, list(np.shape(array)), f"{np.abs(values).sum():.4f} {mixed:.4f}")


def show_all(label, arrays):
    for name in sorted(arrays):
        show(f"{label} {name}", arrays[name])


def write(path, text):
    with open(path, "w") as file:
        file.write(str(text))
    return path


def normal(*shape):
    return rng.randn(*shape).astype(np.float32)


def add_body(n):
    n.conv = L.Convolution(n.data, kernel_size=3, num_output=4, param=[{"lr_mult": 2}], **XAVIER)
    n.relu = L.ReLU(n.conv, in_place=True)
    n.pool = L.Pooling(n.relu, pool=P.Pooling.AVE, kernel_size=3, stride=2)
    n["gain"] = L.Python(n.pool, module="tour_layers", layer="Gain", param_str="1.5")
    n.fc = L.InnerProduct(n.gain, num_output=3, **XAVIER)


def write_nets():
    n = caffe.NetSpec()
    n.data = L.Input(shape={"dim": [2, 3, 8, 8]})
    add_body(n)
    n.prob = L.Softmax(n.fc)
    n.extra = L.TanH(n.fc, include={"stage": "extra", "min_level": 1})
    write("deploy.prototxt", f"force_backward: true\n{n.to_proto()}")
    n = caffe.NetSpec()
    n.data, n.label = L.MemoryData(batch_size=2, channels=3, height=8, width=8, ntop=2)
    add_body(n)
    n.loss = L.SoftmaxWithLoss(n.fc, n.label, loss_weight=0.5)
    write("train.prototxt", n.to_proto())


def net_specs():
    left, right = L.Slice(L.DummyData(shape={"dim": [1, 4]}), ntop=2, name="cut")
    total = L.Eltwise(L.ReLU(left, in_place=True), L.ReLU(right), coeff=[1, -1])
    for net in (total.to_proto(), caffe.to_proto(right, total)):
        print("anonymous", text_format.MessageToString(net, as_one_line=True).replace(".0", ""))
    n = caffe.NetSpec()
    n.data = L.Input(shape={"dim": [1, 1, 30, 30]})
    n.conv = L.Convolution(n.data, kernel_size=[5, 3], stride=2, pad=[10, 7], num_output=1)
    n.pool = L.Pooling(L.ReLU(n.conv, in_place=True), kernel_size=2, stride=2)
    n.up = L.Deconvolution(n.pool, convolution_param={"kernel_size": 9, "stride": 4})
    n.up.fn.params["convolution_param"]["num_output"] = 1
    n.cut = crop(n.up, n.data)
    n.silence = L.Silence(n.cut, ntop=0)
    for source, target in ((n.data, n.pool), (n.up, n.conv), (n.cut, n.data)):
        axis, scale, shift = coord_map_from_to(source, target)
        print("map", axis, [float(x) for x in scale], [float(x) + 0 for x in shift])
    net = caffe.Net(write("fcn.prototxt", n.to_proto()), caffe.TEST)
    print("crop", list(n.to_proto().layer[-2].crop_param.offset), list(net.blobs["cut"].shape))


def nets():
    net = caffe.Net("deploy.prototxt", caffe.TRAIN)
    print(list(net.blobs), list(net.params), net.inputs, net.outputs, list(net._layer_names))
    print([layer.type for layer in net.layers], list(net.layer_dict), isinstance(net, Net))
    print(list(net.top_names.items()), list(net.bottom_names.items()))
    for name in ("conv", "fc"):
        blob = net.blobs[name]
        print(name, list(blob.shape), blob.num, blob.channels, blob.height, blob.width, blob.count)
    net.params["fc"][1].data.flat = np.arange(3) / 10
    show_all("forward", net.forward(blobs=["pool"], data=normal(2, 3, 8, 8)))
    show_all("backward", net.backward(diffs=["pool"], prob=normal(2, 3)))
    net.blobs["pool"].data[...] *= 2
    show_all("part", net.forward(start="gain", end="fc"))
    show_all("part", net.backward(start="fc", end="gain"))
    show_all("gradient", {name: blobs[0].diff for name, blobs in net.params.items()})
    net.clear_param_diffs()
    show("cleared", net.params["gain"][0].diff)
    show_all("all", net.forward_all(blobs=["fc"], data=normal(5, 3, 8, 8)))
    for part in net.forward_backward_all(data=normal(3, 3, 8, 8), prob=normal(3, 3)):
        show_all("both", part)
    net.save("weights.caffemodel")
    net.save_hdf5("weights.h5")

    copies = [
        caffe.Net("deploy.prototxt", "weights.caffemodel", caffe.TEST),
        caffe.Net("deploy.prototxt", caffe.TEST, weights="weights.caffemodel"),
        caffe.Net("deploy.prototxt", caffe.TEST, 1, ["extra"], "weights.h5"),
    ]
    copies += [caffe.Net("deploy.prototxt", phase=caffe.TEST, level=1) for _ in range(3)]
    copies[3].copy_from("weights.caffemodel")
    copies[4].load_hdf5("weights.h5")
    copies[5].share_with(net)
    net.params["gain"][0].data[0] = 0.25
    data = normal(1, 3, 8, 8)
    for index, copy in enumerate(copies):
        copy.blobs["data"].reshape(*data.shape)
        copy.reshape()
        copy.blobs["data"].data[...] = data
        show_all(f"copy{index}", copy.forward())

    with open("weights.caffemodel", "rb") as file:
        stored = caffe_pb2.NetParameter.FromString(file.read())
    show("stored", caffe.io.blobproto_to_array(stored.layer[1].blobs[0]))
    with open("deploy.prototxt") as file:
        parsed = text_format.Merge(file.read(), caffe_pb2.NetParameter())
    print("parsed", parsed.layer[3].pooling_param.pool == caffe_pb2.PoolingParameter.AVE)


def solvers():
    data, labels = normal(6, 3, 8, 8), np.float32([0, 1, 2, 2, 0, 1])
    for kind in ("SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam"):
        settings = caffe_pb2.SolverParameter(
            net="train.prototxt", type=kind, base_lr=0.02, lr_policy="fixed", max_iter=6
        )
        settings.momentum = 0 if kind in ("AdaGrad", "RMSProp") else 0.9
        settings.test_iter.append(1)
        settings.test_interval, settings.snapshot_prefix, settings.random_seed = 3, kind, 7
        path = write("solver.prototxt", settings)
        solver, resumed = getattr(caffe, kind + "Solver")(path), caffe.get_solver(path)
        for net in (solver.net, resumed.net, solver.test_nets[0], resumed.test_nets[0]):
            net.set_input_arrays(data, labels)
        solver.step(3)
        solver.snapshot()
        resumed.restore(f"{kind}_iter_3.solverstate")
        resumed.solve()
        print(kind, solver.iter, resumed.iter, resumed.param.max_iter)
        show("loss", [solver.net.blobs["loss"].data, solver.test_nets[0].blobs["loss"].data])
        show("weights", resumed.net.params["conv"][0].data)
    print(list(solver.net.blob_loss_weights.items()))


def ten_crops(classifier, pictures):
    if "minicaffe" in sys.modules:
        return classifier.predict(pictures)
    # Caffe 1.0 fails on Python 3 at the last step of `predict`, so take its steps here.
    resized = [caffe.io.resize_image(picture, classifier.image_dims) for picture in pictures]
    crops = caffe.io.oversample(resized, classifier.crop_dims)
    data = np.array([classifier.transformer.preprocess("data", piece) for piece in crops])
    return classifier.forward_all(data=data)["prob"].reshape(-1, 10, 3).mean(1)


def images():
    pixels = rng.randint(0, 256, (23, 17, 4)).astype(np.uint8)
    rgb = Image.fromarray(pixels[..., :3].copy())
    pictures = {
        "rgb": rgb,
        "rgba": Image.fromarray(pixels),
        "grey": Image.fromarray(pixels[..., 0].copy()),
        "deep": Image.fromarray(pixels[..., 0].astype(np.uint16) * 250),
        "palette": Image.fromarray(pixels[..., 0].copy()),
    }
    pictures["palette"].putpalette(pixels.ravel()[:768].tolist())
    for name in sorted(pictures):
        pictures[name].save(name + ".png")
        for colour in (True, False):
            show(f"load {name}", caffe.io.load_image(name + ".png", colour))
    image = caffe.io.load_image("rgb.png")
    for source in (image, image[..., :1], normal(23, 17, 2), pixels[..., :3]):
        for order in range(6):
            for size in ((9, 5), (29, 11)):
                resized = caffe.io.resize_image(source, size, order)
                show(f"resize {order}", resized / (255 if source.dtype == np.uint8 else 1))
    show("oversample", caffe.io.oversample([image, image[::-1]], (8, 6)))

    transformer = caffe.io.Transformer({"data": (2, 3, 8, 8)})
    transformer.set_transpose("data", (2, 0, 1))
    transformer.set_channel_swap("data", (2, 0, 1))
    transformer.set_raw_scale("data", 255)
    transformer.set_input_scale("data", 0.01)
    for mean in (np.array([104.0, 117, 123]), normal(3, 8, 8), normal(8, 8)[None].repeat(3, 0)):
        transformer.set_mean("data", mean)
        ready = transformer.preprocess("data", image)
        show("preprocess", ready)
        show("deprocess", transformer.deprocess("data", ready[None]))

    model = ("deploy.prototxt", "weights.caffemodel")
    settings = {"mean": np.ones(3), "raw_scale": 4, "input_scale": 2, "channel_swap": (2, 1, 0)}
    for dims in (None, (11, 12)):
        classifier = caffe.Classifier(*model, image_dims=dims, **settings)
        show("ten crops", ten_crops(classifier, [image, image[4:]]))
        show("centre", classifier.predict([image, image[4:], 1 - image], oversample=False))
    windows = np.array([[0, 0, 9, 9], [3, 2, 20, 15], [5, 5, 13, 13]])
    for found in caffe.Detector(*model, **settings).detect_windows([("rgb.png", windows)]):
        show("{filename} {window}".format(**found), found["prediction"])


def messages():
    array = normal(2, 3, 4)
    blob = caffe.io.array_to_blobproto(array, diff=array * 2)
    show("blob", caffe.io.blobproto_to_array(blob))
    show("diff", caffe.io.blobproto_to_array(blob, return_diff=True))
    old = caffe_pb2.BlobProto(num=1, channels=2, height=1, width=2, data=[1, 2, 3, 4])
    print("old", caffe.io.blobproto_to_array(old).tolist(), caffe.io.blobproto_to_array(old).dtype)
    packed = caffe.io.arraylist_to_blobprotovector_str([array, array[0]])
    show_all("vector", dict(enumerate(caffe.io.blobprotovector_str_to_arraylist(packed))))
    for source in (array, (array > 0).astype(np.uint8)):
        datum = caffe.io.array_to_datum(source, 3)
        print("datum", datum.label, len(datum.SerializeToString()), len(datum.data))
        show(str(caffe.io.datum_to_array(datum).dtype), caffe.io.datum_to_array(datum))


def main():
    caffe.set_mode_cpu()
    caffe.set_random_seed(1701)
    caffe.set_solver_count(1)
    caffe.log("starting in " + os.getcwd())
    timer = caffe.Timer()
    timer.start()
    print(caffe.__version__, caffe.TRAIN, caffe.TEST, "Python" in caffe.layer_type_list())
    print(caffe.has_nccl(), caffe.solver_count(), caffe.solver_rank())
    for part in (write_nets, net_specs, nets, solvers, images, messages):
        part()
    timer.stop()
    print("timed", timer.ms > 0)


if __name__ == "__main__":
    main()
