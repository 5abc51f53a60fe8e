"""Make a result folder of another program's field, so that it can be assessed and applied."""

import glob
import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from corelib.errors import ChronoRegError
from corelib.files import reading
from corelib.geometry import DisplacementField
from corelib.geometry.field import field_on
from corelib.geometry.grid import centred_grid, slabs_mm
from corelib.io import read_field
from corelib.io.dicom import objects, registrations
from corelib.io.pairs import LoadedPair, load_pair, result_at
from corelib.outputs.registration import RegistrationFiles, registration_record
from corelib.progress import Progress, portion, silent
from corelib.registration.methods.imported import ImportedField
from corelib.registration.qa.assessing import assess
from corelib.results.folder import ResultFolder
from corelib.results.passed_verdicts import worst_verdict
from corelib.results.records import ImportRecord
from corelib.results.warning_log import collecting_warnings
from corelib.settings.inputs import PairInputs
from corelib.settings.quality import QualitySettings
from corelib.settings.registration import RegistrationSettings

_LEAST_COVERED = 0.9

_log = logging.getLogger(__name__)


def import_files(
    field: Path,
    inputs: PairInputs,
    quality: QualitySettings,
    out: Path,
    *,
    then: Sequence[Path] = (),
    data_term: str | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> ImportRecord:
    """Fixed points go through `field`, and then through each of `then`."""
    folder = ResultFolder(out, ImportRecord, overwrite=overwrite)
    with folder.claimed([field, *then, *inputs.paths]), collecting_warnings() as warnings:
        progress(0, "Reading")
        pair = load_pair(inputs, RegistrationSettings(data_term=data_term))
        # A result of ours says what it is.
        if earlier := result_at(field):
            pair = replace(pair, earlier_guides=earlier.guides)
        first = _on_fixed_grid(_read(field, pair), pair, field)
        transform = earlier.transform if earlier and earlier.is_linear and not then else "deformable"
        traits = {"transform": transform, "data_term": data_term or (earlier and earlier.data_term)}
        solution = ImportedField(_chained(first, then) if then else first, "imported", **traits).solve(
            pair.images, silent
        )
        _warn_of_lone_warp(field, then)
        asked = {"field": str(field.absolute()), "then": [str(path.absolute()) for path in then], **vars(quality)}
        with folder.drafting() as draft:
            files = RegistrationFiles(draft, solution)
            assessment = assess(solution, quality, portion(progress, 0.3, 0.9), files=files)
            if earlier and (verdict := worst_verdict({"": assessment.verdict, "Imported result": earlier.verdict})):
                assessment = replace(assessment, verdict=verdict)
            record = registration_record(ImportRecord, pair, asked, assessment, warnings=warnings)
            record = folder.finish(record, files.finish(record, assessment))
            progress(1, "Finished")
    return record


def _read(source: Path, pair: LoadedPair) -> DisplacementField:
    with reading(source):
        if objects.modality_of(source):
            images = pair.fixed.record, pair.moving.record
            field, of_fixed, of_moving = registrations.read_registration(source, pair.fixed.volume.grid, images)
            remedy = "FIXED is the image in the object's own frame, and MOVING its source. They may be swapped."
            of_moving.require_on(pair.moving.record, "the moving image", remedy)
            if of_fixed.is_on(pair.fixed.record) is False:
                of_fixed.require_on(pair.fixed.record, "the fixed image", remedy)
            return field
    return read_field(source, grid=pair.fixed.volume.grid)


def _chained(field: DisplacementField, paths: Sequence[Path]) -> DisplacementField:
    grid, vectors = field.grid, field.vectors_mm.copy()
    for path in paths:
        # A matrix is sampled where the points have got to, which may be outside the fixed image.
        reach_mm = np.sqrt(np.square(vectors).sum(axis=-1).max())
        around = centred_grid(grid.centre_mm, grid.extent_mm + 2 * reach_mm, grid.spacing_mm, grid.direction)
        if (step := read_field(path, grid=around)).grid.ndim != grid.ndim:
            raise ChronoRegError(f"{path}: It is {step.grid.ndim}D, and the images are not.")
        for rows, points in slabs_mm(grid):
            reached = (points + vectors[rows]).reshape(-1, grid.ndim)
            vectors[rows] = step.to_moving(reached).reshape(points.shape) - points
    return DisplacementField(vectors, grid)


def _warn_of_lone_warp(source: Path, then: Sequence[Path]) -> None:
    """ANTs writes a registration as two files, and neither is the whole."""
    if (found := re.fullmatch(r"(.*?)\d+Warp\.nii(\.gz)?", source.name)) and not then:
        for affine in source.parent.glob(f"{glob.escape(found[1])}[0-9]GenericAffine.mat"):
            _log.warning("The warp of ANTs lacks its affine part, which lies beside it. Add --then %s.", affine.name)


def _on_fixed_grid(field: DisplacementField, pair: LoadedPair, source: Path) -> DisplacementField:
    grid = pair.fixed.volume.grid
    if field.grid.ndim != grid.ndim or pair.moving.volume.grid.ndim != grid.ndim:
        raise ChronoRegError(f"{source}: The field and both images must be all 2D or all 3D.")
    lattice = np.stack(np.meshgrid(*(np.linspace(0, side - 1, 20) for side in grid.shape[::-1])), axis=-1)
    if not (covered := field.grid.contains(grid.to_world(lattice)).mean()):
        raise ChronoRegError(
            f"{source}: It lies outside the fixed image.", "Check that FIXED and MOVING are not swapped."
        )
    if covered < _LEAST_COVERED:
        _log.warning(
            "The field covers only %.0f %% of the fixed image. Elsewhere its faces are continued.", 100 * covered
        )
    return field_on(field, grid)
