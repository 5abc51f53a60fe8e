"""Make a result folder of another program's field, so that it can be assessed and applied."""

import logging
import time
from pathlib import Path
from typing import Any

import numpy as np

from corelib.errors import ChronoRegError
from corelib.files import reading
from corelib.geometry import DisplacementField
from corelib.geometry.field import field_on
from corelib.io import read_field
from corelib.io.dicom import objects, registrations
from corelib.jobs.pair import LoadedPair, input_paths, load_pair
from corelib.jobs.registration_files import IMPORTED_METHOD, write_assessed
from corelib.jobs.result_folder import check_result_folder, filling
from corelib.jobs.warning_log import collecting_warnings
from corelib.progress import Progress, portion, silent
from corelib.registration import Registration
from corelib.settings.inputs import PairInputs
from corelib.settings.quality import QualitySettings

_LEAST_COVERED = 0.9

_log = logging.getLogger(__name__)


def import_files(
    source: Path,
    inputs: PairInputs,
    quality: QualitySettings,
    out: Path,
    *,
    overwrite: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Returns the content of result.json."""
    began = time.perf_counter()
    check_result_folder(out, "import", [source, *input_paths(inputs)], overwrite=overwrite)
    with collecting_warnings() as warnings:
        progress(0, "Reading")
        pair = load_pair(inputs)
        field = _on_fixed_grid(_read(source, pair), pair, source)
        result = Registration(field=field, params={"method": IMPORTED_METHOD}, init="fitted", device="cpu", seconds=0.0)
        settings = {"field": str(source.absolute())}
        with filling(out, "import") as draft:
            return write_assessed(
                draft, "import", pair, settings, result, quality, None, warnings, began, portion(progress, 0.3, 1)
            )


def _read(source: Path, pair: LoadedPair) -> DisplacementField:
    with reading(source):
        if objects.modality_of(source):
            field, of_fixed, of_moving = registrations.read_registration(source)
            remedy = "FIXED is the image in the object's own frame, and MOVING its source. They may be swapped."
            of_moving.require_on(pair.moving.record, "the moving image", remedy)
            if of_fixed.is_on(pair.fixed.record) is False:
                of_fixed.require_on(pair.fixed.record, "the fixed image", remedy)
            return field
    return read_field(source, grid=pair.fixed.volume.grid)


def _on_fixed_grid(field: DisplacementField, pair: LoadedPair, source: Path) -> DisplacementField:
    grid = pair.fixed.volume.grid
    if field.grid.ndim != grid.ndim or pair.moving.volume.grid.ndim != grid.ndim:
        raise ChronoRegError(f"{source}: The field and both images must be all 2D or all 3D.")
    lattice = np.stack(np.meshgrid(*(np.linspace(0, side - 1, 20) for side in grid.shape[::-1])), axis=-1)
    if not (covered := field.grid.contains(grid.to_world(lattice)).mean()):
        raise ChronoRegError(f"{source}: It lies outside the fixed image. Check that FIXED and MOVING are not swapped.")
    if covered < _LEAST_COVERED:
        _log.warning(
            "The field covers only %.0f %% of the fixed image. Elsewhere its faces are continued.", 100 * covered
        )
    return field_on(field, grid)
