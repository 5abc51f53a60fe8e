"""Parameter files."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from corelib.errors import ChronoRegError
from corelib.files import AnyPath, reading
from corelib.json_files import read_record, write_record
from corelib.settings.registration import RegistrationSettings

_PARAMS_FORMAT_VERSION = 1


def read_params(path: AnyPath, preset: str) -> dict[str, Any]:
    """The values of a parameter file, checked as replacements for those of `preset`."""
    settings = RegistrationSettings(preset)
    values = read_record(path, _PARAMS_FORMAT_VERSION).get("params")
    with reading(path):
        if not isinstance(values, dict):
            raise ChronoRegError('It needs a "params" object, as in the params.json of any result folder.')
        replace(settings, params=values)
    return values


def write_params(values: Mapping[str, Any], path: AnyPath) -> None:
    write_record({"params": dict(values)}, path, _PARAMS_FORMAT_VERSION)
