"""Finding the command, parsing its flags, and turning what it raises into an exit status."""

import argparse
import io
import logging
import os
import sys
import traceback
from contextlib import ExitStack
from importlib import import_module
from types import ModuleType

import minicaffe
from minicaffe import __version__
from minicaffe.cli import flags, output
from minicaffe.errors import MinicaffeError, suggest

COMMANDS = (
    *("train", "test", "tune", "finetune", "examples", "time", "compare", "run", "summary"),
    *("draw", "plot", "predict", "extract", "export", "convert", "device_query"),
)
_INTRODUCTION = """usage: minicaffe COMMAND [flags]

Run, train and convert Caffe models.

Example:
    minicaffe train models/fc8voc.prototxt
"""
_EPILOG = """--plugin MODULE loads layers of your own, from a module or a .py file.
--python2 takes scripts and layers for Python 2 even if they are valid Python 3.
--dialect FORK settles a net that forks read differently.
--debug shows the traceback of an error. -name, --name and --name=value all work."""
# An error in a helper of translated code belongs to the line that called it.
_TRANSLATION = os.path.join(minicaffe.__path__[0], "pycaffe", "python2")
_LOG_LEVELS = {"1": logging.WARNING, "2": logging.ERROR, "3": logging.CRITICAL}


def main(argv: list[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Names may be outside the console's code page.
        sys.stdout.reconfigure(errors="backslashreplace")
    words = list(sys.argv[1:] if argv is None else argv)
    position = flags.first_operand(words)
    command = words.pop(position) if position < len(words) else None
    # Whatever follows a script's name is the script's.
    end = flags.first_operand(words) + 1 if command == "run" else len(words)
    try:
        args, own = _global_parser().parse_known_args(flags.normalise(words[:end]))
        if args.version:
            print(f"minicaffe {__version__}")
            return 0
        if command in (None, "help"):
            asked = command == "help" or "--help" in own or "-h" in own
            print(_overview(), file=sys.stdout if asked else sys.stderr)
            return 0 if asked else 2
        if command not in COMMANDS:
            near = suggest(command, COMMANDS)
            output.error(f'no command "{command}"{near}; see minicaffe --help')
            return 2
        _parse(command, own, args)
    except SystemExit as stop:
        return int(stop.code or 0)
    args.argv = [command, *words]
    if command == "run":
        args.arguments = words[end:]
    return _run(_module(command), args)


def _module(command: str) -> ModuleType:
    return import_module(f"minicaffe.cli.commands.{command}")


def _global_parser() -> argparse.ArgumentParser:
    """The flags that every command accepts. Of glog's, only the level and the folder matter."""
    parser = argparse.ArgumentParser(
        "minicaffe", "minicaffe COMMAND [flags]", add_help=False, allow_abbrev=False
    )
    for name in ("debug", "version", "logtostderr", "alsologtostderr", "colorlogtostderr"):
        flags.add_switch(parser, name, "")
    flags.add_switch(parser, "python2", "")
    parser.add_argument("--minloglevel", default=os.environ.get("GLOG_minloglevel"))  # noqa: SIM112
    parser.add_argument("--plugin", action="append", default=[])
    for option in (
        "--dialect",
        "--log-dir",
        "--stderrthreshold",
        "--logbufsecs",
        "-v",
        "--vmodule",
    ):
        parser.add_argument(option)
    return parser


def _parse(command: str, words: list[str], args: argparse.Namespace) -> None:
    parser = argparse.ArgumentParser(
        prog=f"minicaffe {command}",
        description=_module(command).__doc__,
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    _module(command).configure(parser)
    # Files may come both before and after flags, but argparse cannot do that for subcommands, and
    # in doing it forgets a "--".
    if command == "convert" or "--" in words:
        parser.parse_args(words, args)
    else:
        parser.parse_intermixed_args(words, args)


def _run(module: ModuleType, args: argparse.Namespace) -> int:
    try:
        with ExitStack() as stack:
            level = _LOG_LEVELS.get(args.minloglevel, logging.INFO)
            stack.enter_context(output.showing_log(level, args.log_dir))
            if args.python2:
                minicaffe.install_as_caffe(python2=True)
            if args.plugin or args.dialect:
                from minicaffe.layers.plugins import load_plugin
                from minicaffe.net.dialects import default_dialect

                stack.enter_context(default_dialect(args.dialect))
                for plugin in args.plugin:
                    load_plugin(plugin)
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
    if isinstance(error, SyntaxError) and error.filename:
        return f"SyntaxError in {error.filename}, line {error.lineno}: {error.msg}."
    frames = traceback.extract_tb(error.__traceback__)
    frame = next(x for x in reversed(frames) if not x.filename.startswith(_TRANSLATION))
    where = f"{frame.filename}, line {frame.lineno}"
    text = f"{type(error).__name__} in {where}: {error}. --debug shows the traceback."
    if "caffe" not in sys.modules:  # No Python layer has been loaded.
        return text
    from minicaffe.pycaffe.python2.advice import advice

    return f"{text} {advice(error)}".rstrip()


def _overview() -> str:
    lines = [_INTRODUCTION, "Commands:"]
    for command in COMMANDS:
        lines.append(f"    {command:<14}{str(_module(command).__doc__).splitlines()[0]}")
    hint = "minicaffe COMMAND --help describes one. minicaffe --version prints the version."
    return "\n".join([*lines, "", hint, _EPILOG])
