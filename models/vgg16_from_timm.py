"""Write vgg16.prototxt and vgg16.caffemodel from the weights of timm/vgg16.tv_in1k.

    python vgg16_from_timm.py model.safetensors [FOLDER]

The net takes what Oxford's VGG-16 takes: BGR pixels from 0 to 255, less a mean, which here is
103.53, 116.28, 123.675. The channel order and the division by ImageNet's deviation go into conv1_1.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import minicaffe
from minicaffe import files

DEVIATION = 255 * np.array([0.229, 0.224, 0.225], np.float32)  # RGB
CONVOLUTIONS = (2, 2, 3, 3, 3)  # in each block
CLASSIFIER = {"fc6": "pre_logits.fc1", "fc7": "pre_logits.fc2", "fc8": "head.fc"}


def read_safetensors(path: Path) -> dict[str, np.ndarray]:
    """The file is a length, a JSON table of that length, and the tensors' bytes."""
    raw = np.memmap(path, np.uint8, "r")
    start = 8 + int(raw[:8].view("<u8")[0])
    tensors = {}
    for name, entry in json.loads(raw[8:start].tobytes()).items():
        if entry.get("dtype") == "F32":
            first, last = entry["data_offsets"]
            tensors[name] = raw[start + first : start + last].view("<f4").reshape(entry["shape"])
    return tensors


def layer(name: str, kind: str, bottom: str, top: str, settings: str = "") -> str:
    fields = [f'name: "{name}"', f'type: "{kind}"', f'bottom: "{bottom}"', f'top: "{top}"']
    return "\n  ".join(["layer {", *fields, *[settings] * bool(settings)]) + "\n}"


def vgg16(tensors: dict[str, np.ndarray]) -> tuple[str, dict[str, str]]:
    """The prototxt, and timm's name for each layer that has weights."""
    text = ['name: "VGG-16"', 'layer {\n  name: "data"\n  type: "Input"\n  top: "data"']
    text.append("  input_param { shape { dim: 8 dim: 3 dim: 224 dim: 224 } }\n}")
    sources, last, position = {}, "data", 0
    for block, count in enumerate(CONVOLUTIONS, 1):
        for index in range(1, count + 1):
            name = f"conv{block}_{index}"
            sources[name] = f"features.{position}"
            width = len(tensors[f"{sources[name]}.bias"])
            settings = f"convolution_param {{ num_output: {width} kernel_size: 3 pad: 1 }}"
            text.append(layer(name, "Convolution", last, name, settings))
            text.append(layer(f"relu{block}_{index}", "ReLU", name, name))
            last, position = name, position + 2
        settings = "pooling_param { pool: MAX kernel_size: 2 stride: 2 }"
        text.append(layer(f"pool{block}", "Pooling", last, f"pool{block}", settings))
        last, position = f"pool{block}", position + 1
    for name, source in CLASSIFIER.items():
        settings = f"inner_product_param {{ num_output: {len(tensors[f'{source}.bias'])} }}"
        text.append(layer(name, "InnerProduct", last, name, settings))
        if name != "fc8":
            text.append(layer(f"relu{name[2]}", "ReLU", name, name))
            text.append(layer(f"drop{name[2]}", "Dropout", name, name))
        last = name
    text.append(layer("prob", "Softmax", last, "prob"))
    return "\n".join(text) + "\n", sources | CLASSIFIER


def convert(source: Path, folder: Path) -> None:
    try:
        tensors = read_safetensors(source)
        text, sources = vgg16(tensors)
    except (KeyError, ValueError) as error:
        raise SystemExit(f'"{source}" is not model.safetensors of timm\'s vgg16: {error}') from None
    first = tensors["features.0.weight"] / DEVIATION[:, None, None]
    tensors["features.0.weight"] = first[:, ::-1]
    net = minicaffe.Net(text)
    for name, prefix in sources.items():
        for blob, kind in zip(net.params[name], ("weight", "bias"), strict=True):
            blob.data = tensors[f"{prefix}.{kind}"].reshape(blob.shape)
    files.ensure_writable(folder)
    with (
        files.atomic_path(folder / "vgg16.prototxt", replace=False) as prototxt,
        files.atomic_path(folder / "vgg16.caffemodel", replace=False) as caffemodel,
    ):
        prototxt.write_text(text)
        net.save(caffemodel)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("safetensors", type=Path)
    parser.add_argument("folder", type=Path, nargs="?", default=Path())
    args = parser.parse_args()
    try:
        convert(args.safetensors, args.folder)
    except (minicaffe.MinicaffeError, OSError) as error:
        raise SystemExit(str(error)) from None
    print(f"Wrote vgg16.prototxt and vgg16.caffemodel in {args.folder.absolute()}")
