"""The commands' options and errors, in the words of Python."""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from corelib.errors import ChronoRegError, OccupiedError
from corelib.settings.declaring import Option
from corelib.tasks import TASKS

Function = TypeVar("Function", bound=Callable[..., Any])
_FLAG = re.compile(r"(?<!\S)--(no-)?([a-z]+(?:-[a-z]+)*)(?: ([\w-]+))?")


def listing(options: Mapping[str, Option], command: str) -> Callable[[Function], Function]:
    """Adds to a function's docstring those of the options that the command offers."""

    def described(function: Function) -> Function:
        lines = [inspect.getdoc(function) or "", f"\nOptions, as of `chronoreg {command}`:"]
        for name in filter(TASKS[command].options.__contains__, options):
            option = TASKS[command].options[name]
            choices = f" One of {', '.join(option.choices)}." if option.choices else ""
            lines += textwrap.wrap(
                f"    {name}={option.default!r}: {option.help}{choices}", 110, subsequent_indent=" " * 8
            )
        function.__doc__ = "\n".join(lines)
        return function

    return described


@contextmanager
def in_python_words(copies: Mapping[Path, str] | None = None) -> Iterator[None]:
    """Flags become keywords, and the `copies` of what was given in memory get the names of their arguments."""

    def worded(text: str) -> str:
        for path, name in (copies or {}).items():
            text = text.replace(str(path), name).replace(path.name, name)
        return in_keywords(text)

    try:
        yield
    except ChronoRegError as error:
        is_occupied = isinstance(error, OccupiedError)
        remedy = f"{error.remedy[:-1]}, or pass --overwrite." if is_occupied else error.remedy
        kind = ChronoRegError if is_occupied else type(error)
        raise kind(worded(error.cause), worded(remedy)).with_traceback(error.__traceback__) from error.__cause__


def in_keywords(text: str) -> str:
    return re.sub(r"chronoreg (phases|course|accumulate|export)\b", r"corelib.\1", _FLAG.sub(_keyword, text))


def _keyword(found: re.Match[str]) -> str:
    negated, name, following = found[1], found[2].replace("-", "_"), found[3]
    if not (options := [task.options[name] for task in TASKS.values() if name in task.options]):
        return found[0]
    if any(following in option.choices for option in options):
        return f'{name}="{following}"'
    return name + (f"={not negated}" if options[0].kind is bool else "") + (f" {following}" if following else "")
