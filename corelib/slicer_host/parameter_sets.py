"""Saved parameter sets. Each is a params.json, as results have it and as --params takes it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import slicer

from corelib.errors import ChronoRegError
from corelib.files import AnyPath, naming
from corelib.settings.flow import parameter_values
from corelib.settings.registration import RegistrationSettings


def set_names() -> list[str]:
    return sorted((file.stem for file in _folder().glob("*.json")), key=str.casefold)


def set_path(name: str) -> Path:
    if not re.fullmatch(r"\w[\w .,+()-]{0,79}", name):
        raise ChronoRegError(f"{name!r} cannot name a parameter set.", "Use letters, digits, spaces and -.")
    return _folder() / f"{name}.json"


def read_set(source: AnyPath, preset: str) -> dict[str, Any]:
    """A saved set's name, or any file's path."""
    from corelib.io.params import read_params

    return read_params(set_path(str(source)) if source in set_names() else Path(source).expanduser(), preset)


def save_set(name: str, params: Mapping[str, Any], preset: str) -> Path:
    """Every value is stored, so that the set outlasts a change of the preset."""
    from corelib.io.params import write_params

    write_params(parameter_values(RegistrationSettings(preset, params=params).parameters), path := set_path(name))
    return path


def delete_set(name: str) -> None:
    if name not in set_names():
        raise ChronoRegError(f"There is no parameter set {name!r}.")
    with naming(path := set_path(name), "deleted"):
        path.unlink()


def _folder() -> Path:
    return Path(slicer.app.slicerUserSettingsFilePath).parent / "ChronoReg" / "parameters"
