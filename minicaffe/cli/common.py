"""The flags that several commands share, and what they select."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from minicaffe.cli.output import on_terminal, plain, print_table, progress, say
from minicaffe.errors import NetError

if TYPE_CHECKING:
    from minicaffe.net import Net

__all__ = ["on_terminal", "plain", "print_table", "progress", "say"]

Parser = argparse.ArgumentParser


def _spellings(name: str) -> list[str]:
    names = dict.fromkeys([name, name.replace("_", "-"), name.replace("-", "_")])
    return [dashes + spelling for spelling in names for dashes in ("--", "-")]


def flag(parser: Any, name: str, *aliases: str, **options: Any) -> None:
    """Add a flag as --name and -name, with - or _ inside. `aliases` are further ones, like "-o".

    With `action="store_true"` it also takes Caffe's -name=true, -name=false and -noname.
    """
    spellings = _spellings(name)
    if options.get("action") == "store_true":
        dest = options.get("dest", name.replace("-", "_"))
        off = [f"{s}={no}" for s in spellings for no in ("false", "0")] + _spellings(f"no{name}")
        hidden = {"default": argparse.SUPPRESS, "help": argparse.SUPPRESS}
        parser.add_argument(*off, dest=dest, action="store_false", **hidden)
        spellings += [f"{s}={yes}" for s in spellings for yes in ("true", "1")]
    action = parser.add_argument(*spellings, *aliases, **options)
    action.option_strings = [*aliases, spellings[0]]  # Help shows these. The rest still parse.


def positive(text: str) -> int:
    """An argparse type."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, found {text!r}")
    return int(text)


def comma_list(text: str) -> list[str]:
    """An argparse type."""
    return [item for item in text.split(",") if item]


def add_model_flags(parser: Parser, phase: str | None = "TEST", weights: bool = True) -> None:
    """Add MODEL or -model, -weights, -phase with the default given, -level and -stage."""
    parser.add_argument("model_file", nargs="?", metavar="MODEL", help="the net's prototxt")
    flag(parser, "model", metavar="FILE", help="the same as MODEL")
    if weights:
        add_weights_flag(parser)
    if phase:
        choices = ("TRAIN", "TEST")
        flag(
            parser, "phase", type=str.upper, choices=choices, default=phase, help=f"default {phase}"
        )
    add_state_flags(parser)


def add_weights_flag(parser: Parser) -> None:
    """Add -weights, which gives a list of paths."""
    text = "caffemodels, separated by commas and loaded in order"
    flag(parser, "weights", type=comma_list, action="extend", default=[], metavar="FILE", help=text)


def add_state_flags(parser: Parser) -> None:
    flag(parser, "level", type=int, help="the level that include and exclude rules see")
    text = "the stages that they see, separated by commas"
    flag(parser, "stage", type=comma_list, action="extend", default=[], help=text)


def bundled_models() -> Path:
    """The examples' folder: inside an installed package, or beside the package in a checkout."""
    package = Path(__file__).parents[1]
    return package / "models" if (package / "models").is_dir() else package.parent / "models"


def find_model(name: str) -> Path:
    """A path, or the bundled copy if it names an example under models/ that is not here."""
    path = Path(name)
    bundled = bundled_models() / path.name
    missing = path.parent == Path("models") and not os.path.lexists(path)
    return bundled if missing and os.path.isfile(bundled) else path


def model_path(args: argparse.Namespace) -> str:
    """The net that MODEL or -model names."""
    if bool(args.model) == bool(args.model_file):
        raise NetError("name one net, either as MODEL or with -model")
    return str(find_model(args.model or args.model_file))


def load_net(
    args: argparse.Namespace, *, trained: bool = False, definition: Any = None, **context: Any
) -> "Net":
    """Build the net that the model flags describe, and load its weights.

    With `trained`, a layer that needs weights and got none is an error. `definition` is a
    rewritten NetParameter to build in place of the file's. `context` holds fields of Context.
    """
    from minicaffe.layers.base import TEST, TRAIN, Context
    from minicaffe.net import Net
    from minicaffe.net import weights as stored

    path = Path(model_path(args))
    phase = TRAIN if getattr(args, "phase", None) == "TRAIN" else TEST
    source = path if definition is None else definition
    net = Net(source, phase, args.level, args.stage, context=Context(source=path, **context))
    for weights in getattr(args, "weights", ()):
        net.copy_from(weights)
    if trained:
        stored.require_trained(net)
    return net


def _gpu_list(text: str) -> list[int] | str:
    if text != "all" and not all(item.isdecimal() for item in comma_list(text)):
        raise argparse.ArgumentTypeError(f'expected numbers such as 0,1 or "all", found {text!r}')
    return text if text == "all" else [int(item) for item in comma_list(text)]


def add_device_flags(parser: Parser) -> None:
    """Add -gpu, which gives None, a list of numbers or "all", and --tf32 and --threads."""
    flag(parser, "gpu", type=_gpu_list, metavar="ID", help='run on a GPU; train takes 0,1 or "all"')
    flag(parser, "tf32", action="store_true", help="let the GPU round products to TF32")
    flag(parser, "threads", type=positive, metavar="N", help="CPU threads; default: all allowed")


def use_device(args: argparse.Namespace) -> None:
    """Act on the device flags. Of several GPUs, the first is used, as in Caffe."""
    import minicaffe

    if args.threads:
        minicaffe.set_num_threads(args.threads)
    if args.tf32:
        minicaffe.set_tf32(True)
    if args.gpu:
        minicaffe.set_device(0 if args.gpu == "all" else args.gpu[0])
