"""Progress, log messages and errors in the terminal."""

import logging
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import typer

from corelib.errors import ChronoRegError, known_cause
from corelib.progress import Progress, silent

_USER_ERROR = 2
_INTERRUPTED = 130


class _Messages(logging.Handler):
    """Each is shown once: a study's registrations would all say the same."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._shown:
            self._shown.add(message)
            print(("Warning: " if record.levelno >= logging.WARNING else "") + message, file=sys.stderr)


@contextmanager
def running(after_interrupt: str) -> Iterator[Progress]:
    """Show a job's progress and log. A user's mistake ends in one message and exit code 2."""
    logger, handler = logging.getLogger("corelib"), _Messages()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with _stopping_cleanly(), _bar() if sys.stderr.isatty() else nullcontext(silent) as progress:
            yield progress
    except (ChronoRegError, MemoryError, RuntimeError) as error:
        if (cause := known_cause(error)) is None:
            raise
        typer.echo(f"Error: {cause}", err=True)
        raise typer.Exit(_USER_ERROR) from error
    except KeyboardInterrupt as interrupt:
        typer.echo(f"Stopped. {after_interrupt}", err=True)
        raise typer.Exit(_INTERRUPTED) from interrupt
    finally:
        logger.removeHandler(handler)


@contextmanager
def _stopping_cleanly() -> Iterator[None]:
    """`kill`, and a cluster's time limit, end a job as Ctrl-C does: with its drafts removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


@contextmanager
def _bar() -> Iterator[Progress]:
    from rich import console, progress

    columns = progress.TextColumn("{task.description:<34}", markup=False), progress.BarColumn()
    errors = console.Console(stderr=True)
    with progress.Progress(*columns, progress.TimeElapsedColumn(), console=errors, transient=True) as bar:
        task = bar.add_task("Starting", total=1)
        yield lambda fraction, activity: bar.update(task, completed=fraction, description=activity)
