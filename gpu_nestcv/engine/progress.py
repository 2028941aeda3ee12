"""A bar with the time left. It never writes to standard output."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(show: bool | str, total: float) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the guessed seconds of each piece of work that ends."""
    if show == "auto":
        show = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not show:
        yield lambda seconds: None
        return
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True, force_jupyter=False, force_terminal=True)
    columns = (
        progress.TextColumn("Nested CV"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    bar = progress.Progress(
        *columns, console=console, transient=True, redirect_stdout=False, redirect_stderr=False
    )
    with bar:
        task = bar.add_task("", total=total)
        yield lambda seconds: bar.advance(task, seconds)
