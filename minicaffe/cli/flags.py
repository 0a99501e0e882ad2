"""How flags are spelt, those that several commands share, and what they select."""

import argparse
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import minicaffe
from minicaffe import files
from minicaffe.data.examples import find_model
from minicaffe.errors import FileError, NetError
from minicaffe.outputs import Format, check_name

if TYPE_CHECKING:
    from minicaffe.inference.preprocessing import Preprocessing
    from minicaffe.net.model import Model

DATA_HELP = "arrays, a table, an image list, a folder of classes, or TOP=FILE[:ARRAY],..."

Gpus = list[int] | Literal["all"] | None

# Every flag that takes no value. Flags may precede the command, which cannot be told from a
# flag's value without knowing them.
_SWITCHES = {
    *("h", "help", "debug", "version", "logtostderr", "alsologtostderr", "colorlogtostderr"),
    *("antialias", "backward", "check-size", "csv", "display-lrm", "encoded", "gray", "json"),
    *("check-label", "head-only", "keep-best", "merge", "mirror", "multi-label"),
    *("check", "int8", "overwrite", "python2", "shuffle", "static", "tf32"),
}
_FLAG = re.compile(r"--?(?P<name>[A-Za-z][\w-]*)(?P<value>=.*)?", re.DOTALL)
_TRUE, _FALSE = ("", "=1", "=t", "=true", "=y", "=yes"), ("=0", "=f", "=false", "=n", "=no")


def normalise(words: list[str]) -> list[str]:
    """Respell Caffe's flags as argparse knows them.

    -a_b becomes --a-b. For a switch, -a=true becomes --a, and -a=false and -noa become --no-a.
    """
    end = words.index("--") if "--" in words else len(words)
    return [*map(_respelt, words[:end]), *words[end:]]


def _respelt(word: str) -> str:
    if not (found := _FLAG.fullmatch(word)):
        return word
    name, value = found["name"].replace("_", "-"), found["value"] or ""
    if name in _SWITCHES and value.lower() in _TRUE:
        value = ""
    elif name in _SWITCHES and value.lower() in _FALSE:
        name, value = f"no-{name}", ""
    elif name.startswith("no") and name[2:] in _SWITCHES:
        name = f"no-{name[2:]}"
    return f"{'--' if len(name) > 1 else '-'}{name}{value}"


def first_operand(words: list[str]) -> int:
    """The position of the first word that is neither a flag nor a flag's value."""
    position = 0
    while position < len(words) and words[position].startswith("-"):
        name = _respelt(words[position]).lstrip("-")
        takes_next = name and "=" not in name and name.removeprefix("no-") not in _SWITCHES
        position += 2 if takes_next else 1
    return position


def add_switch(
    parser: "argparse._ActionsContainer", name: str, text: str, default: bool | None = False
) -> None:
    """Add --name, and a hidden --no-name."""
    assert name in _SWITCHES, f"add {name} to _SWITCHES"
    dest = name.replace("-", "_")
    parser.add_argument(f"--{name}", action="store_true", default=default, help=text)
    parser.add_argument(f"--no-{name}", dest=dest, action="store_false", help=argparse.SUPPRESS)


# Types of values


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected a whole number above 0, found {text!r}")
    return int(text)


def comma_list(text: str) -> list[str]:
    return [item for item in text.split(",") if item]


def _lengths(text: str) -> tuple[int, ...]:
    """From 3,224,224 or 3x224x224 or (3, 224, 224), and () from anything else."""
    parts = re.split(r"\s*[,x×]\s*|\s+", text.strip("()[] "))
    return tuple(map(int, parts)) if all(p.isdecimal() and int(p) for p in parts) else ()


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, lengths = text.rpartition("=")
    if not (shape := _lengths(lengths)):
        raise ArgumentTypeError(f"expected a shape like data=1,3,224,224, found {text!r}")
    return name, shape


def _sides(text: str) -> tuple[int, int]:
    if len(found := _lengths(text)) not in (1, 2):
        raise ArgumentTypeError(f"expected a side, or height,width; found {text!r}")
    return found[0], found[-1]


def _size(text: str) -> tuple[int, int] | str:
    return text if text == "own" else _sides(text)


def _numbers(text: str) -> list[float]:
    try:
        return [float(word) for word in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(f"expected numbers such as 58,57,57, found {text!r}") from None


def _numbers_or_file(text: str) -> list[float] | str:
    try:
        return _numbers(text)
    except ArgumentTypeError:
        return text


def _gpus(text: str) -> Gpus:
    if text == "all":
        return "all"
    if not all(item.isdecimal() for item in comma_list(text)):
        raise ArgumentTypeError(f'expected numbers such as 0,1 or "all", found {text!r}')
    return [int(item) for item in comma_list(text)]


# The net


def add_model_flags(
    parser: ArgumentParser, phase: str | None = "TEST", settable: bool = True
) -> None:
    """Add MODEL or -model, -weights, -level, -stage, --set, and -phase if it is given a default."""
    add_model_name(parser)
    add_weights_flag(parser)
    if phase:
        add_phase_flag(parser, f"default {phase}", phase)
    else:
        parser.set_defaults(phase="TEST")
    add_state_flags(parser)
    if settable:
        add_set_flag(parser)


def add_set_flag(parser: ArgumentParser, what: str = "a layer's field") -> None:
    text = f"change {what}, as in fc8.inner_product_param.num_output=4; may be repeated"
    parser.add_argument("--set", action="append", default=[], metavar="FIELD=VALUE", help=text)


def add_labels_flag(parser: ArgumentParser) -> None:
    text = 'a file with a class name on each line, or "voc" for those of PASCAL VOC'
    parser.add_argument("--labels", metavar="FILE", help=text)


def add_model_name(parser: ArgumentParser) -> None:
    parser.add_argument("model_file", nargs="?", metavar="MODEL", help="the net's prototxt")
    parser.add_argument("--model", metavar="FILE", help="the same as MODEL")
    parser.set_defaults(then=None)


def add_list_flag(parser: ArgumentParser, name: str, metavar: str, text: str) -> None:
    """Add a flag whose values are separated by commas, and which may be repeated."""
    parser.add_argument(
        f"--{name}", type=comma_list, action="extend", default=[], metavar=metavar, help=text
    )


def add_weights_flag(parser: ArgumentParser) -> None:
    add_list_flag(parser, "weights", "FILE", "caffemodels, separated by commas and loaded in order")


def add_phase_flag(parser: ArgumentParser, text: str, default: str | None = None) -> None:
    phases = ("TRAIN", "TEST")
    parser.add_argument("--phase", type=str.upper, choices=phases, default=default, help=text)


def add_state_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--level", type=int, help="the level that include and exclude rules see")
    add_list_flag(parser, "stage", "STAGE", "the stages that they see, separated by commas")


def add_then_flag(parser: ArgumentParser) -> None:
    text = "a second net, whose inputs are blobs of MODEL; add its weights to -weights"
    parser.add_argument("--then", type=find_model, metavar="NET", help=text)


def add_shape_flag(parser: ArgumentParser, text: str) -> None:
    """Add --shape, which gives pairs of a name, "" if there is none, and a shape."""
    parser.add_argument(
        "--shape",
        type=_named_shape,
        action="append",
        default=[],
        metavar="[BLOB=]N,C,H,W",
        help=f"{text}; may be repeated",
    )


def add_survey_flags(parser: ArgumentParser, default_phase: str) -> None:
    """Add MODEL or -model, -level, -stage, -phase and --shape."""
    add_model_name(parser)
    add_state_flags(parser)
    add_phase_flag(parser, f"default: {default_phase}")
    add_shape_flag(parser, "the shape of a top of an Input, data or Python layer")


def model_path(args: Namespace) -> Path:
    """The net that MODEL or -model names."""
    if bool(args.model) == bool(args.model_file):
        raise NetError("name one net, either as MODEL or with -model")
    return find_model(args.model or args.model_file)


def phase(args: Namespace) -> int | None:
    from minicaffe.schema import pb

    return pb.Phase.Value(args.phase) if args.phase else None


def model(args: Namespace) -> "Model":
    """What the model flags describe."""
    from minicaffe.net.model import Model
    from minicaffe.schema import pb

    chosen = pb.Phase.Value(args.phase)
    state, labels = (chosen, args.level, args.stage), getattr(args, "labels", None)
    return Model(model_path(args), args.weights, *state, args.then, labels, args.set)


# Samples


def add_sample_flags(parser: ArgumentParser) -> None:
    """Add INPUT or --data, --root, --batch-size and the preprocessing."""
    add = parser.add_argument
    text = "images, folders or lists of them, arrays, tables, or TOP=FILE[:ARRAY],..."
    add("inputs", nargs="*", metavar="INPUT", help=text)
    add("--data", action="append", default=[], metavar="FILE", help="the same as INPUT")
    add("--root", default="", metavar="DIR", help="what a list's names are relative to")
    add("--batch-size", type=positive, metavar="N", help="default: the net's")
    add_preprocessing_flags(parser)


def add_preprocessing_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group(
        "preprocessing",
        "The net gets (pixel - mean) * scale / std, from pixels of 0 to 255. What is not given\n"
        "comes from the data layer's transform_param, if the net has one.",
    )
    text = "a value, one for each channel in the net's order, or a .binaryproto or .npy image"
    group.add_argument("--mean", type=_numbers_or_file, help=text)
    group.add_argument("--scale", type=float, help="default 1")
    group.add_argument("--std", type=_numbers, help="a value, or one for each channel; default 1")
    text = "the net's order; default bgr"
    group.add_argument("--channels", type=str.lower, choices=("bgr", "rgb"), help=text)
    text = "what the net gets, or \"own\" for each image's size; default: its input's size"
    group.add_argument("--size", type=_size, metavar="H,W", help=text)
    text = "resize to this and crop the centre; default: the mean image's size, or no crop"
    group.add_argument("--resize", type=_sides, metavar="H,W", help=text)
    text = "resize as Pillow and PyTorch's models do; the default is OpenCV's and Caffe's way"
    add_switch(group, "antialias", text)


def input_paths(args: Namespace) -> list[str]:
    """The INPUT files. With -model the first operand is one, so call this before `model_path`."""
    if args.model and args.model_file:
        args.inputs, args.model_file = [args.model_file, *args.inputs], None
    return [*args.inputs, *args.data]


def preprocessing(args: Namespace) -> "Preprocessing":
    from minicaffe.inference.preprocessing import Preprocessing

    return Preprocessing(
        mean=args.mean,
        scale=args.scale,
        std=args.std,
        channels=args.channels,
        size=args.size,
        resize=args.resize,
        antialias=args.antialias,
    )


# The output


def add_output_flags(parser: ArgumentParser, text: str) -> None:
    """Add -o and --overwrite."""
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help=text)
    add_switch(parser, "overwrite", "replace the file if it exists")


def add_folder_flags(parser: ArgumentParser) -> None:
    """Add -o and --overwrite, for a run's folder."""
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="the folder to write")
    add_switch(parser, "overwrite", "replace an earlier run's files in it")


def check_output(args: Namespace, kind: Format) -> None:
    """Fail before the work, not after it."""
    path = Path(args.output)
    if path.is_dir():
        raise FileError(f'"{path}" is a folder; name a file to write')
    check_name(path, kind)
    if path.is_file() and not args.overwrite:
        raise FileError(f'"{path}" already exists. Add --overwrite, or choose another name.')
    files.ensure_writable(path.parent)


# The device


def add_device_flags(parser: ArgumentParser) -> None:
    """Add -gpu, --tf32 and --threads."""
    text = 'run on a GPU; train takes 0,1 or "all"'
    parser.add_argument("--gpu", type=_gpus, metavar="ID", help=text)
    add_switch(parser, "tf32", "let the GPU round products to TF32")
    text = "CPU threads; default: all allowed"
    parser.add_argument("--threads", type=positive, metavar="N", help=text)


def use_device(args: Namespace) -> None:
    """Act on the device flags. Of several GPUs, the first is used, as in Caffe."""
    if args.threads:
        minicaffe.set_num_threads(args.threads)
    if args.tf32:
        minicaffe.set_tf32(True)
    if args.gpu:
        minicaffe.set_device(0 if args.gpu == "all" else args.gpu[0])
