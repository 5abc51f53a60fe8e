"""A folder for a result in memory, so that the commands' code and refusals serve for it too."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from corelib.api.fields import FieldLike, field_from
from corelib.api.images import taken_volume
from corelib.api.origins import origin_of
from corelib.api.staging import Copies
from corelib.api.structures import holds_structures, own_grid
from corelib.errors import ChronoRegError
from corelib.files import checked_path
from corelib.geometry import DisplacementField, Grid, Volume
from corelib.geometry.grid import grid_record
from corelib.geometry.structure_set import Structures
from corelib.geometry.volume import lowest_value
from corelib.io import write_field, write_volume
from corelib.jobs.apply import POINT_SUFFIXES
from corelib.json_files import write_record
from corelib.results import names
from corelib.results.records import FORMAT_VERSION, RegistrationRecord
from corelib.settings.radiotherapy import ENERGY_MASS


def folder_of(result: FieldLike, copies: Copies, options: Mapping[str, Any], source: object = None) -> Path:
    """It holds only what the tasks read with these `options`. A bare field takes `source` for its moving image."""
    if isinstance(result, str | os.PathLike) and Path(result).is_dir():
        return checked_path(result)
    field, folder = field_from(result, "result"), copies.folder / "result"
    if options.get("margin"):
        raise ChronoRegError("A margin needs the uncertainty of a result folder.", "Give that folder as result.")
    content = dict(origin_of(field).registration or _of_a_bare(field, options, source))
    if options.get("mapping") == ENERGY_MASS:
        images, content["inputs"] = origin_of(field).images, dict(content["inputs"])
        for role, image in images.items():
            content["inputs"][role] = {**content["inputs"][role], "image": str(copies.scan(image, role)[0])}
        warped = field.warp(images["moving"], outside=lowest_value(images["moving"]), labels=False)
        write_volume(warped, folder / names.WARPED_FILE)
    write_field(field, folder / names.FIELD_FILE)
    content |= {"task": RegistrationRecord.task, "initial_matrix": field.initial_matrix.tolist()}
    write_record(content | {"settings": {"landmark_coordinates": None}}, folder / names.RESULT_FILE, FORMAT_VERSION)
    copies.names[folder] = "result"
    return folder


def _of_a_bare(field: DisplacementField, options: Mapping[str, Any], source: object) -> dict[str, Any]:
    if options.get("inverse"):
        raise ChronoRegError(
            "This field does not know its moving image, so it has no inverse.", "Pass field.inverse(moving)."
        )
    if options.get("mapping") == ENERGY_MASS:
        raise ChronoRegError("Mass comes from the CT, which this field does not know.", "Give what register returns.")
    grids = {"fixed": field.grid, "moving": _grid_of(source) or field.grid}
    return {"inputs": {role: {"image": "", "grid": grid_record(grid)} for role, grid in grids.items()}}


def _grid_of(source: object) -> Grid | None:
    if isinstance(source, Path) and source.suffix.lower() not in POINT_SUFFIXES:
        return own_grid(source) if holds_structures(source) else taken_volume(source, "source").grid
    return source.grid if isinstance(source, Volume | Structures) else None
