"""The command line. Commands import their jobs when they run, so that --help is quick."""

import atexit
import gc
import io
import sys
from typing import Annotated

import typer

from corelib.cli.commands import command_of
from corelib.tasks import TASKS
from corelib.version import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for task in TASKS.values():
    app.command(task.name, help=task.help)(command_of(task))


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"chronoreg {__version__}")
        raise typer.Exit


@app.callback()
def _chronoreg(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Align medical images, and measure how they change. For research; not a medical device."""


def main() -> None:
    # A user's names must not end a finished job in an error, whatever the terminal can show.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Otherwise Python searches all modules for garbage as it exits.
    atexit.register(gc.freeze)
    # Building all commands would take a tenth of a second.
    asked = [command for command in app.registered_commands if [command.name] == sys.argv[1:2]]
    app.registered_commands = asked or app.registered_commands
    app(prog_name="chronoreg")
