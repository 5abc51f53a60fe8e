"""Structures through a result, in memory."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from corelib.api.images import about
from corelib.api.origins import origin_of, remember
from corelib.api.structures import read_on, require_on, write_structures
from corelib.errors import ChronoRegError
from corelib.geometry import Grid
from corelib.geometry.structure_set import Structures, adopt_structures, members_of
from corelib.io.stored_registration import check_output, read_radius, read_registration
from corelib.settings.radiotherapy import ENERGY_MASS
from corelib.tasks import TASKS

_log = logging.getLogger(__name__)


def propagated_structures(folder: Path, source: Structures | Path, out: Path | None, options: Mapping[str, Any]) -> Any:
    """As the task does it, but without the files, which would round them to voxels or slices."""
    settings = TASKS["apply"].bind(**options)["settings"]
    if settings.mapping == ENERGY_MASS:
        raise ChronoRegError("source holds structures, and only a dose has energy to transfer.", "Leave out mapping.")
    if out:
        read_from = origin_of(source).path or folder
        check_output(out, folder, read_from, overwrite=options.get("overwrite", False))
    registration = read_registration(folder, inverse=settings.inverse)
    registration.say_verdict()
    radius = read_radius(folder, registration.record) if settings.margin else None
    remedy, role = registration.remedy(settings.any_series), registration.source_name
    if isinstance(source, Path):
        source = read_on(source, registration.source, role, not remedy, remedy or "")
    elif remedy:
        with about("source"):
            require_on(source, registration.source, role, remedy)
    if source.grid.ndim != (grid := registration.resampling.grid).ndim:
        raise ChronoRegError(f"source is {source.grid.ndim}D, and the field {grid.ndim}D.")
    if Grid(**registration.source["grid"]) != source.grid == grid:
        _log.warning("The structures have the %s image's grid, but are mapped from the other.", registration.roles[1])
    moved = registration.structures(members_of(source))
    if not any(one.coverage or one.points_mm is not None for one in moved):
        raise ChronoRegError(f"source: None of its structures lies in {role}.", "Check that it was drawn on that one.")
    grown, last = registration.margins(moved, radius) if radius else [], max(one.number for one in moved)
    mapped = adopt_structures([*moved, *(replace(one, number=last + one.number) for one in grown)], grid)
    remember(mapped, image=registration.target, header=origin_of(source).header, verdict=registration.record.verdict)
    if out:
        write_structures(mapped, out)
    return out or mapped
