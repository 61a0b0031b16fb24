"""Progress on standard error, summaries on standard output."""

import operator
import threading
import time
from collections.abc import Iterable, Iterator

import rich.box
import rich.progress
import rich.table
from rich.console import Console

from experiments.common.tables import Table

_SECONDS_BETWEEN_LOG_LINES = 10
_WIDTH_WHEN_PIPED = 200


def say(message: str) -> None:
    """Prints a line of progress on standard error."""
    _console(stderr=True).print(message, soft_wrap=True)


def track[T](items: Iterable[T], description: str | None, total: int | None = None) -> Iterator[T]:
    """Yields `items` and shows progress: as a bar or, in a log, as an occasional line.

    Without a `description` nothing is shown. Items that have no length need their `total`.
    """
    console, total = _console(stderr=True), total or operator.length_hint(items)
    if threading.current_thread() is not threading.main_thread():
        description = None  # Bars side by side would overwrite each other.
    if description and console.is_terminal:
        label = f"  {description}"
        yield from rich.progress.track(items, label, total, console=console, transient=True)
        return
    last_line = time.monotonic()
    for done, item in enumerate(items):
        if description and time.monotonic() - last_line > _SECONDS_BETWEEN_LOG_LINES:
            say(f"  {description}: {done / total:.0%}")
            last_line = time.monotonic()
        yield item


def show(summary: Iterable[str | Table]) -> None:
    """Prints a command's summary, of sentences and tables, on standard output."""
    console = _console(stderr=False)
    if not console.is_terminal:
        console.width = _WIDTH_WHEN_PIPED
    for part in summary:
        console.print(part if isinstance(part, str) else _draw(part, console.width))


def _draw(table: Table, width: int) -> rich.table.Table:
    drawn = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(table.headings):
        # A narrow terminal gets a word on each line, before any word is broken.
        narrow = "\n".join(heading.split()) if len(table.headings) > 6 and width < 120 else heading
        drawn.add_column(narrow, justify="right" if index else "left", overflow="fold")
    for cells in table.cells:
        drawn.add_row(*cells)
    return drawn


def _console(stderr: bool) -> Console:
    # Without markup, brackets in users' file and class names stay text.
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)
