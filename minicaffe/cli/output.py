"""What commands show: the log, errors, tables and progress bars.

Names from users' files pass through here, so no text is read as markup or as terminal escapes.
"""

import logging
import math
import os
import sys
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from minicaffe.progress import Progress
from minicaffe.reports.text import plain

if TYPE_CHECKING:
    from minicaffe.solver.feeding import Records
    from minicaffe.solver.metrics import Precision

_SAMPLES = {
    "TEST": "test samples",
    "SYNTHETIC": "synthetic test samples",
    "TRAINING": "training samples; --test-data scores unseen ones",
}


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
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    sides = align or "l" + "r" * (len(header) - 1)
    for row in cells:
        line = []
        for cell, width, side in zip(row, widths, sides, strict=True):
            gap = " " * (width - _width(cell))
            line.append(cell + gap if side == "l" else gap + cell)
        print("  ".join(line).rstrip())


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def print_precision(found: "Precision", records: "Records") -> None:
    """Print each class's average precision, and their mean."""
    columns = found.positives, found.negatives, found.left_out, map(_figure, found.by_class)
    rows = [(f"class {index}", *row) for index, row in enumerate(zip(*columns, strict=True))]
    print_table(("class", "positives", "negatives", "left out", "AP"), rows)
    notes = [f"{found.samples} {_SAMPLES[records.name]}"]
    for kind, counts in (("positive", found.positives), ("negative", found.negatives)):
        if empty := int((counts == 0).sum()):
            notes.append(f"classes with no {kind} sample, left out: {empty}")
    if (share := found.left_out.mean() / found.samples) > 0.5:
        notes.append(f"{share:.0%} of the labels are left out; for -1/+1 labels, use signed_labels")
    say(f"mAP = {_figure(found.mean)} ({'; '.join(notes)})")


def _figure(value: float) -> str:
    return "n/a" if math.isnan(value) else f"{value:.4f}"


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


class _Glog(logging.Formatter):
    """The prefix that Caffe's log parsers expect."""

    def format(self, record: logging.LogRecord) -> str:
        stamp = time.strftime("%m%d %H:%M:%S", time.localtime(record.created))
        micros = int(record.created % 1 * 1e6)
        where = f"{record.process:5d} {record.filename}:{record.lineno}"
        prefix = f"{record.levelname[0]}{stamp}.{micros:06d} {where}] "
        return "\n".join(prefix + line for line in plain(record.getMessage()).split("\n"))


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
        handler.setFormatter(_Glog())
    logger.setLevel(level)
    logger.propagate, logger.handlers = False, handlers
    try:
        yield
    finally:
        logger.setLevel(before[0])
        logger.propagate, logger.handlers = before[1:]
        for handler in handlers:
            handler.close()
