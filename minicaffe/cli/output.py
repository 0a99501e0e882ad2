"""What commands show: the log, errors, tables and progress bars.

Names from users' files pass through here, so no text is read as markup or as terminal escapes.
"""

import logging
import os
import sys
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from minicaffe.glog import Glog
from minicaffe.progress import Progress
from minicaffe.reports.text import plain


def say(text: object = "") -> None:
    """Print a result."""
    print(plain(text))


def error(text: str) -> None:
    print(f"minicaffe: error: {plain(text)}", file=sys.stderr)


def on_terminal() -> bool:
    """Whether a person is watching stderr, where the log and progress bars go."""
    return sys.stderr.isatty()


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], align: str | None = None
) -> None:
    """Print columns. `align` has "l" or "r" for each; by default all but the first go right."""
    cells = [[plain(cell).replace("\n", "\\n") for cell in row] for row in (header, *rows)]
    widths = [max(map(width_of, column)) for column in zip(*cells, strict=True)]
    sides = align or "l" + "r" * (len(header) - 1)
    for row in cells:
        line = []
        for cell, width, side in zip(row, widths, sides, strict=True):
            gap = " " * (width - width_of(cell))
            line.append(cell + gap if side == "l" else gap + cell)
        print("  ".join(line).rstrip())


def width_of(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


@contextmanager
def progress(label: str, total: int | None, done: int = 0) -> Iterator[Callable[..., None]]:
    """A bar with the time left, shown only on a terminal.

    It yields `advance(count=1, note=None)`; the note is shown beside the bar.
    """
    if not on_terminal():
        yield lambda count=1, note=None: None
        return
    from rich import progress as rich
    from rich.console import Console

    bar = rich.Progress(
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(bar_width=20),
        rich.MofNCompleteColumn(),
        rich.TextColumn("{task.fields[note]}", markup=False),
        rich.TimeRemainingColumn(compact=True, elapsed_when_finished=True),
        console=Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True),
        refresh_per_second=5,
        redirect_stdout=sys.stdout.isatty(),
    )
    task = bar.add_task(plain(label), total=total, completed=done, note="")

    def advance(count: int = 1, note: str | None = None) -> None:
        bar.advance(task, count)
        if note is not None:
            bar.update(task, note=plain(note))

    with bar:
        yield advance


@contextmanager
def tracking(label: str) -> Iterator[Progress]:
    """A `progress` argument for the library. Each run that it reports from 0 gets a bar."""
    with ExitStack() as bars:
        advance: Callable[..., None]
        shown = 0

        def show(done: int, total: int) -> None:
            nonlocal advance, shown
            if done == 0:
                bars.close()
                advance, shown = bars.enter_context(progress(label, total)), 0
            advance(done - shown)
            shown = done

        yield show


_hidden: set[str] = set()


@contextmanager
def hiding(logger_name: str) -> Iterator[None]:
    """Keep a logger's lines off a terminal, where a progress bar tells the same."""
    _hidden.add(logger_name)
    try:
        yield
    finally:
        _hidden.discard(logger_name)


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if on_terminal():
            if record.name in _hidden:
                return
            lead = "Warning: " if record.levelno >= logging.WARNING else ""
            text = lead + plain(record.getMessage())
        else:
            text = self.format(record)
        try:
            print(text, file=sys.stderr, flush=True)  # A progress bar swaps sys.stderr.
        except OSError:
            self.handleError(record)  # A closed terminal or pipe must not end a training run.


@contextmanager
def showing_log(level: int, folder: str | None = None) -> Iterator[None]:
    """Show the library's log on stderr, and copy it to a file in `folder` if there is one."""
    handlers: list[logging.Handler] = [_Stderr()]
    if folder:
        os.makedirs(folder, exist_ok=True)
        name = f"minicaffe.log.INFO.{time.strftime('%Y%m%d-%H%M%S')}.{os.getpid()}"
        handlers.append(logging.FileHandler(os.path.join(folder, name), encoding="utf-8"))
    logger = logging.getLogger("minicaffe")
    before = logger.level, logger.propagate, logger.handlers
    for handler in handlers:
        handler.setFormatter(Glog())
    logger.setLevel(level)
    logger.propagate, logger.handlers = False, handlers
    try:
        yield
    finally:
        logger.setLevel(before[0])
        logger.propagate, logger.handlers = before[1:]
        for handler in handlers:
            handler.close()
