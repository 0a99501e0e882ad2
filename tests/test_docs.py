"""The examples in README.md and docs/ run, on small synthetic stand-ins for the files they name.

Each page runs in a process and a folder of its own. Its Python blocks share a namespace. Of its
shell blocks, the lines that start with `minicaffe` or `cd` are run. A comment before a block
changes that: `<!-- not run: REASON -->` skips it, and `<!-- file: NAME -->` saves it as NAME.
"""

import contextlib
import importlib.util
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import minicaffe
from minicaffe.cli import main
from minicaffe.data.voc import CLASSES
from minicaffe.errors import MissingExtraError
from tests.export import nets

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^(?: *<!-- (.*?) -->\s*\n)?( *)```(\w*)\n((?s:.*?))^\2```$", re.MULTILINE)
EXTRAS = {"onnx", "onnxruntime", "torch", "matplotlib", "pydot", "plyvel", "cv2"}
LACKS_EXTRA = 77

DATA = """layer {{ name: "data" type: "Data" top: "data" top: "label" include {{ phase: {} }}
    transform_param {{ mean_file: "mean.binaryproto" scale: 0.004 }}
    data_param {{ source: "{}" batch_size: 2 backend: LMDB }} }}
"""
SOLVER = """net: "train_val.prototxt" test_iter: 1 test_interval: 10 base_lr: 0.01
lr_policy: "fixed" random_seed: 1
display: 5 max_iter: 20 snapshot: 10 snapshot_prefix: "snapshots/model"
"""
SCRIPT = """import caffe
print(caffe.Net("deploy.prototxt", "model.caffemodel", caffe.TEST).forward()["prob"].argmax())
"""


def examples(page):
    """(kind, text) for each thing to do, where kind is "python", "shell" or a file's name."""
    for note, _, language, text in BLOCK.findall(page.read_text("utf-8")):
        text = textwrap.dedent(text)
        if note.startswith("file: "):
            yield note.removeprefix("file: "), text
        elif note.startswith("not run: "):
            continue
        elif language == "python":
            yield "python", text
        elif language in ("sh", "bash", "shell"):
            lines = text.replace("\\\n", " ").splitlines()
            yield from (("shell", line) for line in lines if re.match(r"(minicaffe|cd) ", line))


def run_line(line):
    words = shlex.split(line, comments=True)
    if words[0] == "cd" and len(words) == 2:
        os.chdir(words[1])
    elif words[1] == "run" or re.search(r"[|&<>$*;]", " ".join(words)):
        command = f'minicaffe() {{ {shlex.quote(sys.executable)} -m minicaffe "$@"; }}; {line}'
        subprocess.run(["bash", "-eo", "pipefail", "-c", command], check=True)
    else:
        assert main(["--debug", *words[1:]]) == 0


def run_page(page):
    namespace = {"__name__": "__main__"}
    sys.path.insert(0, os.getcwd())
    for kind, text in examples(page):
        print(f"--- {text}", file=sys.stderr)
        try:
            if kind == "python":
                exec(compile(text, page.name, "exec"), namespace)
            elif kind == "shell":
                run_line(text)
            else:
                Path(kind).write_text(text, "utf-8")
        except ImportError as error:
            if isinstance(error, MissingExtraError) or error.name in EXTRAS:
                sys.exit(LACKS_EXTRA)
            raise


def write_pictures(folder):
    rng, voc = np.random.default_rng(0), folder / "VOCdevkit" / "VOC2007"
    for inner in (folder / "images", voc / "JPEGImages", voc / "ImageSets" / "Main"):
        inner.mkdir(parents=True)
    names = [f"{index:06}" for index in range(4)]
    paths = [inner / f"{n}.jpg" for inner in (folder / "images", voc / "JPEGImages") for n in names]
    for path in (*paths, folder / "cat.jpg", folder / "dog.jpg"):
        Image.fromarray(rng.integers(0, 256, (32, 32, 3), np.uint8)).save(path)
    for name, kind, index in np.ndindex(2, 2, 5):
        path = folder / ("photos", "unseen")[name] / ("cat", "dog")[kind] / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 128, (32, 32, 3), np.uint8) + 127 * kind).save(path)
    listed = "".join(f"{name}.jpg {index}\n" for index, name in enumerate(names))
    for path in (folder / "list.txt", folder / "images" / "list.txt"):
        path.write_text(listed)
    for kind in CLASSES:
        for split in ("train", "val", "trainval"):
            labels = rng.permutation([1, -1, -1, 0])
            lines = [f"{name} {label}\n" for name, label in zip(names, labels, strict=True)]
            (voc / "ImageSets" / "Main" / f"{kind}_{split}.txt").write_text("".join(lines))


def write_vgg16(folder):
    """Synthetic weights in timm's layout, with few channels, through the real converter."""
    spec = importlib.util.spec_from_file_location("timm", ROOT / "models" / "vgg16_from_timm.py")
    converter = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(converter)
    shapes = {f"features.{n}": (3, 3, 3, 3) for n in range(29)}
    shapes |= {"pre_logits.fc1": (8, 3, 7, 7), "pre_logits.fc2": (8, 8, 1, 1), "head.fc": (10, 8)}
    table, data = {}, b""
    for name, shape in shapes.items():
        for kind, array in (("weight", nets.noise(*shape) / 5), ("bias", nets.noise(shape[0]))):
            span = [len(data), len(data := data + array.astype("<f4").tobytes())]
            table[f"{name}.{kind}"] = {"dtype": "F32", "shape": array.shape, "data_offsets": span}
    header = json.dumps(table).encode()
    (folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + data)
    converter.convert(folder / "model.safetensors", folder)


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-ins")
    write_pictures(folder)
    write_vgg16(folder)
    sources = DATA.format("TRAIN", "train_lmdb") + DATA.format("TEST", "val_lmdb")
    texts = {
        "deploy.prototxt": nets.deploy_text((1, 3, 32, 32), nets.CLASSIFIER),
        "train_val.prototxt": sources + nets.BODY + nets.HEAD + nets.JUDGES,
        "solver.prototxt": SOLVER,
        "script.py": SCRIPT,
        "labels.txt": "".join(f"class {index}\n" for index in range(10)),
    }
    for name, text in texts.items():
        (folder / name).write_text(text)
    nets.seeded(minicaffe.Net(texts["deploy.prototxt"])).save(folder / "model.caffemodel")
    with pytest.MonkeyPatch.context() as patch, open(folder / "train.log", "w") as log:
        patch.chdir(folder)
        for name in ("train_lmdb", "val_lmdb"):
            run_line(f"minicaffe convert images images/ list.txt {name}")
        run_line("minicaffe convert mean train_lmdb mean.binaryproto")
        with contextlib.redirect_stderr(log):
            run_line("minicaffe train solver.prototxt")
    return folder


PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if any(examples(page))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, stand_ins, tmp_path):
    folder = shutil.copytree(stand_ins, tmp_path / "work")
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, "-m", "tests.test_docs", page],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode == LACKS_EXTRA:
        pytest.skip("an example needs an extra that is not installed")
    assert done.returncode == 0, done.stderr[-3000:]


if __name__ == "__main__":
    run_page(Path(sys.argv[1]))
