"""`minicaffe finetune` beside the same job in PyTorch: python -m benchmarks.finetune

PyTorch takes the split, starting weights, batch size, steps and rates from the folder that
minicaffe wrote. Each accuracy is on the held-out pictures that also chose the weights, and each
time is that of a whole process. A run of one step comes first, to compile minicaffe's kernels.
"""

import argparse
import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import minicaffe
from minicaffe.schema import pb, read_net, read_solver, read_weights, to_text

LENET = "corpus/ethereon+caffe-tensorflow/examples/mnist"
GROUPS = {
    "animal": ["bird", "cat", "cow", "dog", "horse", "sheep"],
    "indoor": ["bottle", "chair", "diningtable", "pottedplant", "sofa", "tvmonitor"],
    "vehicle": ["aeroplane", "bicycle", "boat", "bus", "car", "motorbike", "train"],
}
IMAGENET = ["--channels=rgb", "--mean=123.675,116.28,103.53", "--std=58.395,57.12,57.375"]


def write_fashion(source, folder, each):
    images, labels = (
        np.frombuffer(gzip.decompress((source / name).read_bytes()), np.uint8, offset=offset)
        for name, offset in (("train-images-idx3-ubyte.gz", 16), ("train-labels-idx1-ubyte.gz", 8))
    )
    for label in range(10):
        (folder / str(label)).mkdir(parents=True)
        for row in np.flatnonzero(labels == label)[:each]:
            Image.fromarray(images.reshape(-1, 28, 28)[row]).save(folder / f"{label}/{row}.png")


def write_voc(voc, folder):
    """The photographs that show things of just one group."""
    groups = {}
    for group, kinds in GROUPS.items():
        (folder / group).mkdir(parents=True)
        for kind in kinds:
            for line in (voc / f"ImageSets/Main/{kind}_trainval.txt").read_text().splitlines():
                if line.split()[1] == "1":
                    groups.setdefault(line.split()[0], set()).add(group)
    for name, found in groups.items():
        if len(found) == 1 and (path := voc / f"JPEGImages/{name}.jpg").exists():
            shutil.copy(path, folder / found.pop())


def convert_resnet(state, folder):
    """timm's ResNet-18 as resnet.prototxt and resnet.caffemodel, checked against PyTorch."""
    net, weights = pb.NetParameter(name="ResNet-18"), {}
    net.layer.add(name="data", type="Input", top=["data"]).input_param.shape.add(
        dim=[1, 3, 224, 224]
    )

    def add(name, kind, bottoms, top=None, **blocks):
        net.layer.add(name=name, type=kind, bottom=bottoms, top=[top or name], **blocks)
        return top or name

    def unit(x, conv, norm, stride):
        weights[conv] = [kernel := state[f"{conv}.weight"]]
        side = kernel.shape[2]
        window = {"kernel_size": [side], "pad": [side // 2], "stride": [stride]}
        settings = {"num_output": len(kernel), "bias_term": False, **window}
        add(conv, "Convolution", [x], convolution_param=settings)
        add(norm, "BatchNorm", [conv], conv)
        weights[norm] = [state[f"{norm}.running_mean"], state[f"{norm}.running_var"], 1]
        weights[f"{norm}.scale"] = [state[f"{norm}.weight"], state[f"{norm}.bias"]]
        return add(f"{norm}.scale", "Scale", [conv], conv, scale_param={"bias_term": True})

    def relu(x):
        return add(f"{x}.relu", "ReLU", [x], x)

    # Rounding up, as Caffe does by default, would make one row more than PyTorch does.
    window = {"kernel_size": 3, "stride": 2, "pad": 1, "round_mode": "FLOOR"}
    x = add("pool1", "Pooling", [relu(unit("data", "conv1", "bn1", 2))], pooling_param=window)
    for block, stride in resnet_blocks():
        y = relu(unit(x, f"{block}.conv1", f"{block}.bn1", stride))
        y = unit(y, f"{block}.conv2", f"{block}.bn2", 1)
        if stride > 1:
            x = unit(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = relu(add(block, "Eltwise", [x, y]))
    add("pool5", "Pooling", [x], pooling_param={"pool": "AVE", "global_pooling": True})
    add("fc", "InnerProduct", ["pool5"], inner_product_param={"num_output": 1000})
    weights["fc"] = [state["fc.weight"], state["fc.bias"]]

    built = minicaffe.Net(net)
    for name, arrays in weights.items():
        for blob, values in zip(built.params[name], arrays, strict=True):
            blob.data[...] = values
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    found = built.forward(data=image)["fc"]
    np.testing.assert_allclose(found, resnet_in_torch(state, image), rtol=1e-4, atol=1e-4)
    (folder / "resnet.prototxt").write_text(to_text(net))
    built.save(folder / "resnet.caffemodel")


def resnet_blocks():
    return [(f"layer{n}.{m}", 2 if n > 1 and not m else 1) for n in range(1, 5) for m in range(2)]


def resnet_in_torch(state, image):
    import torch
    from torch.nn import functional as f

    state = {name: torch.tensor(values) for name, values in state.items()}

    def unit(x, conv, norm, stride):
        kernel = state[f"{conv}.weight"]
        parts = [state[f"{norm}.{p}"] for p in ("running_mean", "running_var", "weight", "bias")]
        return f.batch_norm(f.conv2d(x, kernel, None, stride, kernel.shape[2] // 2), *parts)

    x = f.max_pool2d(unit(torch.tensor(image), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block, stride in resnet_blocks():
        y = unit(x, f"{block}.conv1", f"{block}.bn1", stride).relu()
        if stride > 1:
            x = unit(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + unit(y, f"{block}.conv2", f"{block}.bn2", 1)).relu()
    return f.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"]).numpy()


def torch_layers(run, specs, rate):
    """The run's deploy net up to its scores, with the starting weights, and Adam's groups."""
    import torch

    from benchmarks.torch_peer import Model

    deploy = read_net(run / "deploy.prototxt")
    del deploy.layer[-1]  # the Softmax
    model, groups, norm = Model(deploy, minicaffe.TEST), [], None  # BatchNorm keeps its statistics.
    stored = {layer.name: layer.blobs for layer in read_weights(run / "start.caffemodel")}
    for name, part in zip(model.names, model.parts, strict=True):
        arrays = [torch.tensor(blob.data) for blob in stored.get(name, ())]
        if isinstance(part, torch.nn.BatchNorm2d):
            norm = part
            norm.running_mean, norm.running_var = (each / arrays[2] for each in arrays[:2])
        elif name in specs:
            owner = norm if specs[name].type == "Scale" else part
            for slot, tensor in enumerate(owner.parameters()):
                tensor.data = arrays[slot] if arrays else torch.zeros_like(tensor)
                if multiplier := specs[name].param[slot].lr_mult:
                    groups.append({"params": [tensor], "lr": rate * multiplier})
                tensor.requires_grad_(bool(multiplier))
    return model.to(memory_format=torch.channels_last), groups


def torch_pictures(reader):
    """All of a data layer's pictures, decoded once, and their labels."""
    import torch

    reading, transform = reader.image_data_param, reader.transform_param
    rows = [line.rsplit(" ", 1) for line in Path(reading.source).read_text().splitlines()]
    mode, size = "RGB" if reading.is_color else "L", (reading.new_width, reading.new_height)
    images = [Image.open(name).convert(mode).resize(size, Image.BILINEAR) for name, _ in rows]
    pixels = np.stack([np.atleast_3d(image)[..., ::-1] for image in images]).astype(np.float32)
    pixels = (pixels - np.float32(list(transform.mean_value) or 0)) * transform.scale
    return torch.from_numpy(pixels).permute(0, 3, 1, 2), torch.tensor([int(r[1]) for r in rows])


def train_in_torch(run):
    import torch

    torch.manual_seed(0)
    solver, layers = (
        read_solver(run / "solver.prototxt"),
        read_net(run / "train_val.prototxt").layer,
    )
    model, groups = torch_layers(run, {spec.name: spec for spec in layers}, solver.base_lr)
    (x, y), (held_x, held_y) = map(torch_pictures, layers[:2])
    size = layers[0].image_data_param.batch_size
    if len(groups) == 2:  # Only the head learns, so its features are computed once here too.
        head, model.parts[-1] = model.parts[-1], torch.nn.Identity()
        with torch.no_grad():
            x, held_x = (torch.cat([model(b)[0] for b in v.split(size)]) for v in (x, held_x))
        model = torch.nn.Sequential(head)
        model.register_forward_hook(lambda module, inputs, scores: (scores,))
    adam = torch.optim.Adam(groups, fused=True)
    schedule = torch.optim.lr_scheduler.PolynomialLR(adam, solver.max_iter)
    order = torch.cat([torch.randperm(len(x)) for _ in range(solver.max_iter * size // len(x) + 1)])
    best = 0
    for step, rows in enumerate(order.split(size)[: solver.max_iter], 1):
        adam.zero_grad()
        torch.nn.functional.cross_entropy(model(x[rows])[0], y[rows]).backward()
        adam.step()
        schedule.step()
        if step % solver.test_interval == 0:
            with torch.no_grad():
                chosen = torch.cat([model(batch)[0].argmax(1) for batch in held_x.split(size)])
            if (accuracy := (chosen == held_y).float().mean().item()) > best:
                best = accuracy
                torch.save(model.state_dict(), run / "best.pth")
    print(json.dumps({"accuracy": best}))


def compare(title, run, *arguments):
    commands = {
        "minicaffe": ["minicaffe", "finetune", *arguments, "-o", run, "--json", "--minloglevel=1"],
        "PyTorch": ["benchmarks.finetune", "--in-torch", run],
    }
    first = [*commands["minicaffe"], "--set=max_iter=1", "-o", f"{run}-first"]
    subprocess.run([sys.executable, "-m", *map(str, first)], check=True, capture_output=True)
    for name, command in commands.items():
        start = time.perf_counter()
        printed = subprocess.check_output([sys.executable, "-m", *map(str, command)])
        seconds, accuracy = time.perf_counter() - start, json.loads(printed)["accuracy"]
        print(f"{title:<28}{name:<11}accuracy {accuracy:.4f} {seconds:6.1f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add, jobs = parser.add_argument, ["lenet", "resnet", "frozen"]
    add("--jobs", nargs="+", choices=jobs, default=jobs)
    text = "the folder with corpus/ and voc/; default: MINICAFFE_TEST_DATA"
    add("--data", type=Path, default=os.environ.get("MINICAFFE_TEST_DATA"), help=text)
    add("--fashion", type=Path, help="the folder of Fashion-MNIST's .gz files")
    add("--each", type=int, default=300, help="its pictures for each class")
    add("--resnet", help="timm/resnet18.a1_in1k's model.safetensors; default: download it")
    add("--resnet-epochs", default="5")
    add("--in-torch", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.in_torch:
        return train_in_torch(args.in_torch)
    if not args.data or ("lenet" in args.jobs and not args.fashion):
        parser.error("give --data or set MINICAFFE_TEST_DATA, and give --fashion for lenet")
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        if "lenet" in args.jobs:
            write_fashion(args.fashion, work / "fashion", args.each)
            net, weights = (
                args.data / LENET / name
                for name in ("lenet.prototxt", "lenet_iter_10000.caffemodel")
            )
            flags = ["-weights", weights, "--scale=0.00390625"]
            compare("LeNet, Fashion-MNIST", work / "lenet", net, work / "fashion", *flags)
        if {"resnet", "frozen"}.intersection(args.jobs):
            from huggingface_hub import hf_hub_download
            from safetensors.numpy import load_file

            path = args.resnet or hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
            convert_resnet(load_file(path), work)
            write_voc(args.data / "voc/VOCdevkit/VOC2007", work / "voc")
            job = [work / "resnet.prototxt", work / "voc", "-weights", work / "resnet.caffemodel"]
            job += [*IMAGENET, "--antialias"]
            if "resnet" in args.jobs:
                compare("ResNet-18, VOC", work / "whole", *job, "--epochs", args.resnet_epochs)
            if "frozen" in args.jobs:
                compare("ResNet-18, VOC, head only", work / "frozen", *job, "--head-only")


if __name__ == "__main__":
    main()
