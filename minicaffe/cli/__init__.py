"""Run, train and convert Caffe models.

Example:
    minicaffe train models/fc8voc.prototxt
"""

import argparse
import logging
import os
import sys
import traceback
from importlib import import_module
from types import ModuleType

from minicaffe import __version__
from minicaffe.cli import output
from minicaffe.errors import MinicaffeError, suggest

COMMANDS = (
    *("train", "test", "examples", "time", "compare", "run", "summary", "draw", "plot"),
    *("predict", "extract", "export", "convert", "device_query"),
)
_GLOG_SWITCHES = {
    no + name
    for name in ("logtostderr", "alsologtostderr", "colorlogtostderr")
    for no in ("", "no")
}
_GLOG_VALUES = {"minloglevel", "log_dir", "stderrthreshold", "logbufsecs", "v", "vmodule"}
_SWITCHES = {"debug", "version", "help", "h", "tf32", *_GLOG_SWITCHES}
_GLOBAL = {"debug", "version", *_GLOG_SWITCHES, *_GLOG_VALUES}
_EPILOG = "--debug shows the traceback of an error. -name, --name and --name=value all work."


def main(argv: list[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    position = _first_operand(words)
    command = words.pop(position) if position < len(words) else None
    # Whatever follows a script's name is the script's.
    end = _first_operand(words) + 1 if command == "run" else len(words)
    options, own = _take_global_flags(words[:end])
    if "version" in options:
        print(f"minicaffe {__version__}")
        return 0
    if command in (None, "help"):
        asked = command == "help" or any(_name(word) in ("h", "help") for word in own)
        print(_overview(), file=sys.stdout if asked else sys.stderr)
        return 0 if asked else 2
    if command not in COMMANDS:
        output.error(f'no command "{command}"{suggest(command, COMMANDS)}; see minicaffe --help')
        return 2
    module = import_module(f"minicaffe.cli.{command}")
    try:
        args = _parser(command, module).parse_args(own)
    except SystemExit as stop:
        return int(stop.code or 0)
    args.debug, args.argv = "debug" in options, [command, *words]
    if command == "run":
        args.arguments = words[end:]
    return _run(module, args, options)


def _run(module: ModuleType, args: argparse.Namespace, options: dict[str, str]) -> int:
    quiet = options.get("minloglevel", os.environ.get("GLOG_minloglevel"))  # noqa: SIM112
    levels = {"1": logging.WARNING, "2": logging.ERROR, "3": logging.CRITICAL}
    try:
        with output.showing_log(levels.get(quiet or "0", logging.INFO), options.get("log_dir")):
            status = module.run(args) or 0
            sys.stdout.flush()
            return status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        return 141
    except (Exception, KeyboardInterrupt) as error:
        if args.debug:
            raise
        if isinstance(error, KeyboardInterrupt):
            return 130
        output.error(_describe(error))
        return 1


def _describe(error: Exception) -> str:
    if isinstance(error, MinicaffeError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"out of memory; use a smaller batch or input. {error}"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{frame.filename}, line {frame.lineno}"
    return f"{type(error).__name__} in {where}: {error}. --debug shows the traceback."


def _name(word: str) -> str:
    """The name of a flag, in any of its spellings. Other words have none."""
    return word.lstrip("-").partition("=")[0] if word.startswith("-") else ""


def _takes_next(word: str) -> bool:
    return bool(_name(word)) and "=" not in word and _name(word) not in _SWITCHES


def _first_operand(words: list[str]) -> int:
    """The position of the first word that is neither a flag nor a flag's value."""
    position = 0
    while position < len(words) and words[position].startswith("-"):
        position += 1 + _takes_next(words[position])
    return position


def _take_global_flags(words: list[str]) -> tuple[dict[str, str], list[str]]:
    """Separate the flags that every command accepts, glog's among them, from the rest."""
    options, rest = {}, []
    stream = iter(words)
    for word in stream:
        if _name(word) in _GLOBAL:
            options[_name(word)] = next(stream, "") if _takes_next(word) else word.partition("=")[2]
        else:
            rest.append("--help" if word == "-help" else word)
    return options, rest


def _parser(command: str, module: ModuleType) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"minicaffe {command}",
        description=module.__doc__,
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    module.configure(parser)
    return parser


def _overview() -> str:
    lines = ["usage: minicaffe COMMAND [flags]", "", __doc__, "Commands:"]
    for command in COMMANDS:
        summary = str(import_module(f"minicaffe.cli.{command}").__doc__).splitlines()[0]
        lines.append(f"    {command:<14}{summary}")
    hint = "minicaffe COMMAND --help describes one. minicaffe --version prints the version."
    return "\n".join([*lines, "", hint, _EPILOG])
