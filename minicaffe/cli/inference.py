"""What `predict`, `extract` and `export` share: their flags, and the trained net that they run."""

import argparse
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from minicaffe.cli import common
from minicaffe.cli.common import flag
from minicaffe.errors import FileError, MinicaffeError

if TYPE_CHECKING:
    from minicaffe.net import Net
    from minicaffe.ops import Shape
    from minicaffe.schema import Message


def sizes(text: str) -> tuple[int, ...]:
    """An argparse type: 224,224 or 224x224."""
    return tuple(map(common.positive, text.replace("x", ",").split(",")))


def _square(text: str) -> tuple[int, ...]:
    found = sizes(text)
    if len(found) > 2:
        raise argparse.ArgumentTypeError(f"expected a side, or height,width; found {text!r}")
    return (found * 2)[:2]


def _size(text: str) -> tuple[int, ...]:
    return () if text == "own" else _square(text)


def add_net_flags(parser: argparse.ArgumentParser, phase: str | None = None) -> None:
    common.add_model_flags(parser, phase)
    text = "a second net, whose inputs are blobs of MODEL; add its weights to -weights"
    flag(parser, "then", metavar="NET", help=text)


def add_sample_flags(parser: argparse.ArgumentParser) -> None:
    text = "images, folders of them, lists of them (.txt), or arrays (.npy, .npz, .h5)"
    parser.add_argument("inputs", nargs="*", metavar="INPUT", help=text)
    flag(parser, "data", action="append", default=[], metavar="FILE", help="the same as INPUT")
    flag(parser, "root", default="", metavar="DIR", help="what a list's names are relative to")
    flag(parser, "batch-size", type=common.positive, metavar="N", help="default: the net's")
    group = parser.add_argument_group(
        "preprocessing",
        "The net gets (pixel - mean) * scale / std, from pixels of 0 to 255. What is not given\n"
        "comes from the data layer's transform_param, if the net has one.",
    )
    text = "a value, one for each channel in the net's order, or a .binaryproto or .npy image"
    flag(group, "mean", help=text)
    flag(group, "scale", type=float, help="default 1")
    flag(group, "std", help="a value, or one for each channel; default 1")
    choices = ("bgr", "rgb")
    flag(group, "channels", type=str.lower, choices=choices, help="the net's order; default bgr")
    text = "what the net gets, or \"own\" for each image's size; default: its input's size"
    flag(group, "size", type=_size, metavar="H,W", help=text)
    text = "resize to this and crop the centre; default: the mean image's size, or no crop"
    flag(group, "resize", type=_square, metavar="H,W", help=text)
    text = "resize as Pillow and PyTorch's models do; the default is OpenCV's and Caffe's way"
    flag(group, "antialias", action="store_true", default=None, help=text)
    common.add_device_flags(parser)
    # Files may come both before and after the flags.
    parser.parse_args = parser.parse_intermixed_args  # type: ignore[assignment]


def input_paths(args: argparse.Namespace) -> list[str]:
    """The INPUT files. With -model, the first operand is one of them."""
    if args.model and args.model_file:
        args.inputs, args.model_file = [args.model_file, *args.inputs], None
    return [*args.inputs, *args.data]


def _read(path: str, args: argparse.Namespace) -> "Message":
    from minicaffe.layers.registry import type_problem
    from minicaffe.schema import pb, read_net

    definition = read_net(Path(path), type_problem=type_problem)
    definition.state.phase = pb.Phase.Value(getattr(args, "phase", "TEST"))
    definition.state.level = args.level or 0
    definition.state.stage.extend(args.stage)
    return definition


def read_whole(args: argparse.Namespace) -> "Message":
    """MODEL's definition, with that of --then joined on."""
    from minicaffe.net.rewrite import joined

    definition = _read(common.model_path(args), args)
    return joined(definition, _read(args.then, args)) if args.then else definition


def data_shapes(part: "Message", args: argparse.Namespace) -> "dict[str, Shape]":
    """The shapes of the inputs and of the data layers' tops, as far as they can be found out."""
    from minicaffe.layers.base import Context
    from minicaffe.net import Net
    from minicaffe.net.roles import reads_data

    shapes = {}
    for spec in part.layer:
        if spec.type == "Input" or (reads_data(spec) and spec.type != "Python"):
            with suppress(MinicaffeError):
                context = Context(source=Path(common.model_path(args)), dry=True)
                alone = Net(type(part)(layer=[spec]), context=context)
                shapes.update(
                    {name: blob.shape for name, blob in alone.blobs.items() if blob.count}
                )
    return shapes


def trained_net(args: argparse.Namespace, definition: "Message") -> "Net":
    """Build it for inference. A layer that needs weights and got none is an error."""
    from minicaffe.net import weights

    options: dict[str, Any] = {**vars(args), "phase": "TEST"}
    # One file leaves gaps that the next one fills, and any that remain are named in the error.
    before, weights.logger.disabled = weights.logger.disabled, True
    try:
        return common.load_net(argparse.Namespace(**options), trained=True, definition=definition)
    finally:
        weights.logger.disabled = before


def refuse_existing(args: argparse.Namespace) -> None:
    """Fail before the work, not after it."""
    from minicaffe import files

    path = Path(args.output)
    if path.is_dir():
        raise FileError(f'"{path}" is a folder; name a file to write')
    if path.is_file() and not args.overwrite:
        raise FileError(f'"{path}" already exists. Add --overwrite, or choose another name.')
    files.ensure_writable(path.parent)
