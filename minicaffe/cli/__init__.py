"""The command line: thin layers over the library, and the only code that prints."""

from minicaffe.cli.main import COMMANDS, main

__all__ = ["COMMANDS", "main"]
