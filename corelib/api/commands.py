"""Running a command's task with its options as keywords."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

from corelib.api.staging import Copies
from corelib.api.structures import StructuresLike
from corelib.api.wording import Function, listing
from corelib.files import AnyPath, checked_path
from corelib.geometry.arrays import finite_array
from corelib.geometry.volume import ImageLike
from corelib.progress import Progress, silent
from corelib.settings.checking import check, check_options
from corelib.settings.declaring import REQUIRED, Option
from corelib.settings.registration import RegistrationSettings
from corelib.tasks import TASKS

# Any other option that is a file holds an image.
_KINDS = {"structures": StructuresLike, "params": Mapping[str, Any] | AnyPath, "model": AnyPath}


def with_options_of(task: str) -> Callable[[Function], Function]:
    """The options that `**options` takes are shown by `help()`, and offered by a console that completes names."""

    def described(function: Function) -> Function:
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        options = {name: one for name, one in _optional(task).items() if name not in signature.parameters}
        more = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=one.default)
            for name, one in options.items()
        ]
        vars(function)["__signature__"] = signature.replace(parameters=[*own, *more])
        return listing(options, task)(function)

    return described


def check_keywords(task: str, options: Mapping[str, Any]) -> None:
    """Before anything is copied."""
    declared = _optional(task)
    for name, value in options.items():
        if name in declared and declared[name].kind is Path:
            check(name, value, _KINDS.get(name, ImageLike) | None)
        else:
            check_options({name: value}, declared)


def run(task: str, copies: Copies, progress: Progress | None, options: Mapping[str, Any]) -> Any:
    declared = TASKS[task].options
    values = {name: _converted(name, value, declared[name], copies) for name, value in options.items()}
    if isinstance(values.get("params"), Path):
        from corelib.io.params import read_params

        values["params"] = read_params(values["params"], values.get("preset", RegistrationSettings.preset))
    arguments = TASKS[task].bind(**{name: value for name, value in values.items() if value is not None})
    return TASKS[task].load()(**arguments, progress=progress or silent)


def _optional(task: str) -> dict[str, Option]:
    return {name: option for name, option in TASKS[task].options.items() if option.default is not REQUIRED}


def _converted(name: str, value: Any, option: Option, copies: Copies) -> Any:
    """To what the command line would have made of it."""
    if value is None:
        return None
    if option.kind is Path:
        return value if name == "params" and isinstance(value, Mapping) else copies.file(value, name)
    if option.kind == list[Path]:
        return tuple(value)
    if get_origin(option.kind) is list:
        if isinstance(value, Mapping):
            return tuple(f"{key}={item}" for key, item in value.items())
        if isinstance(value, str):
            return option.parse(value) if option.parse else (value,)
        return tuple(map(str, value if isinstance(value, Iterable) else [value]))
    if get_origin(option.kind) is tuple:
        return tuple(finite_array(name, value, (len(get_args(option.kind)),)).tolist())
    if isinstance(value, os.PathLike):
        return checked_path(value)
    return str(value) if option.kind is str else value
