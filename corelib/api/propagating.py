"""Taking structures, doses, images and points through a result, and its field to other programs."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, overload

from corelib.api.commands import check_keywords, run, with_options_of
from corelib.api.fields import FieldLike, field_from
from corelib.api.images import about, modality_of, taken_volume
from corelib.api.origins import origin_of, remember
from corelib.api.staging import Copies, copies_in
from corelib.api.structures import holds_structures, own_grid, read_on, require_on, write_structures
from corelib.errors import ChronoRegError
from corelib.files import AnyPath, checked_path
from corelib.geometry import Grid, Landmarks, Volume
from corelib.geometry.field import field_in_3d
from corelib.geometry.foreign import NibabelImage, SimpleITKImage
from corelib.geometry.grid import grid_record
from corelib.geometry.structure_set import Structures, adopt_structures, members_of
from corelib.geometry.structures import pulled
from corelib.geometry.volume import ImageLike
from corelib.io import read_landmarks, read_volume, write_field
from corelib.io.stored_registration import check_output, read_radius, read_registration, registration_record_in
from corelib.io.structures import ANY_SERIES
from corelib.jobs.apply import _LEAST_VOLUME_KEPT, _POINT_SUFFIXES
from corelib.json_files import write_record
from corelib.radiotherapy.margins import with_margin
from corelib.results import names
from corelib.results.records import FORMAT_VERSION, RegistrationRecord
from corelib.settings.checking import checked
from corelib.tasks import TASKS

Mappable = Structures | Landmarks | ImageLike

_log = logging.getLogger(__name__)


@overload
def propagate(result: FieldLike, source: Mappable, out: AnyPath, **options: Any) -> Path: ...
@overload
def propagate(result: FieldLike, source: Structures, out: None = None, **options: Any) -> Structures: ...
@overload
def propagate(result: FieldLike, source: Landmarks, out: None = None, **options: Any) -> Landmarks: ...
@overload
def propagate(result: FieldLike, source: AnyPath, out: None = None, **options: Any) -> Any: ...
@overload
def propagate(
    result: FieldLike, source: Volume | SimpleITKImage | NibabelImage, out: None = None, **options: Any
) -> Volume: ...
@with_options_of("apply")
@checked
def propagate(result: FieldLike, source: Mappable, out: AnyPath | None = None, **options: Any) -> Any:
    """Map structures, a dose, an image or points from the moving image to the fixed one; with `inverse=True`, back.

    `result` is what `register` returned, a result folder, or a field. It returns `Structures`, a `Volume` or
    `Landmarks`; or it writes the file `out`, in the format of its ending, and returns that path.
    Where the images came from DICOM, what belongs to another series or patient is refused.

        on_daily = corelib.propagate(result, "rtss.dcm", inverse=True)
    """
    check_keywords("apply", options)
    source = checked_path(source) if isinstance(source, str | os.PathLike) else source
    source = source if isinstance(source, Path | Structures | Landmarks) else taken_volume(source, "source")
    target = None if out is None else checked_path(out)
    with _scratch() as copies:
        folder = _folder_of(result, copies, None if options.get("inverse") else source)
        if isinstance(source, Structures) or (not target and isinstance(source, Path) and holds_structures(source)):
            return _structures(folder, source, target, options)
        if isinstance(source, Volume) and not origin_of(source).path:
            _require_on_source(source, folder, options)
        path, series = copies.scan(source, "source")
        are_points = path.is_file() and path.suffix.lower() in _POINT_SUFFIXES
        written = target or copies.folder / ("mapped.mrk.json" if are_points else "mapped.nrrd")
        run("apply", copies, None, {"result": folder, "source": path, "out": written, "series": series, **options})
        if target:
            return target
        record = registration_record_in(folder)
        mapped = read_landmarks(written) if are_points else read_volume(written)
        image = record.inputs["moving" if options.get("inverse") else "fixed"]
        remember(mapped, image=image, header=_header_of(source, path), verdict=record.verdict)
        return mapped


@with_options_of("export")
@checked
def export(result: FieldLike, out: AnyPath, **options: Any) -> Path:
    """Write a result's field or matrix for another program, in the format of the ending of `out`.

    With .dcm, it is a DICOM registration, for which both images must have come from DICOM. The other endings are
    .h5, .nii, .nii.gz, .nrrd and .mha, and for a rigid or affine result also .tfm, .txt and .mat.

        corelib.export(corelib.register("planning_ct", "repeat_ct"), "reg.dcm")
    """
    check_keywords("export", options)
    with _scratch() as copies:
        folder = _folder_of(result, copies, None, needs_moving=bool(options.get("inverse")))
        return run("export", copies, None, {"result": folder, "out": out, **options})


@contextmanager
def _scratch() -> Iterator[Copies]:
    with TemporaryDirectory(prefix="chronoreg-") as folder, copies_in(Path(folder)) as copies:
        yield copies


def _folder_of(result: FieldLike, copies: Copies, moving: Mappable | None, *, needs_moving: bool = True) -> Path:
    """A result in memory is written as far as the tasks read it. A bare field takes `moving` for its moving image."""
    if isinstance(result, str | os.PathLike) and Path(result).is_dir():
        return checked_path(result)
    field = field_from(result, "result")
    if not (known := origin_of(field).registration):
        if needs_moving and moving is None:
            raise ChronoRegError(
                "This field does not know its moving image, so it has no inverse.", "Pass field.inverse(moving)."
            )
        grids = {"fixed": field.grid, "moving": _grid_of(moving) or field.grid}
        known = {"inputs": {role: {"image": "", "grid": grid_record(grid)} for role, grid in grids.items()}}
    write_field(field, (folder := copies.folder / "result") / names.FIELD_FILE)
    content = {"task": RegistrationRecord.task, "settings": {"landmark_coordinates": None}, **known}
    write_record(
        content | {"initial_matrix": field.initial_matrix.tolist()}, folder / names.RESULT_FILE, FORMAT_VERSION
    )
    copies.names[folder] = "result"
    return folder


def _grid_of(source: Mappable | None) -> Grid | None:
    if isinstance(source, Path) and source.suffix.lower() not in _POINT_SUFFIXES:
        return own_grid(source) if holds_structures(source) else taken_volume(source, "source").grid
    return source.grid if isinstance(source, Volume | Structures) else None


def _require_on_source(source: Volume, folder: Path, options: Mapping[str, Any]) -> None:
    """One that came out of a result has no file whose UIDs the task could check."""
    role, remedy = "fixed" if options.get("inverse") else "moving", f"Check inverse. {ANY_SERIES}"
    if not options.get("any_series"):
        with about("source"):
            require_on(source, registration_record_in(folder).inputs[role], f"the {role} image", remedy)


def _header_of(source: Mappable, path: Path) -> Any:
    """An RTDOSE's, so that the mapped dose can be written as one of the same plan."""
    if isinstance(source, Path) and modality_of(path) == "RTDOSE":
        source = taken_volume(path, "source")
    return None if isinstance(source, Path) else origin_of(source).header


def _structures(folder: Path, source: Structures | Path, out: Path | None, options: Mapping[str, Any]) -> Any:
    """As the task does it, but without the files, which would round them to voxels or slices."""
    settings = TASKS["apply"].bind(**options)["settings"]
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
    field, moved = field_in_3d(registration.resampling), []
    if source.grid.ndim != (grid := registration.resampling.grid).ndim:
        raise ChronoRegError(f"source is {source.grid.ndim}D, and the field {grid.ndim}D.")
    if Grid(**registration.source["grid"]) != source.grid == grid:
        _log.warning("The structures have the %s image's grid, but are mapped from the other.", registration.roles[1])
    for structure in members_of(source):
        points = None if structure.points_mm is None else registration.points(structure.points_mm)
        moved.append(new := replace(structure, coverage=pulled(structure, field), points_mm=points))
        registration.warn_if_cut_off(structure)
        if new.millilitres < _LEAST_VOLUME_KEPT * structure.millilitres:
            _log.warning("%r has lost most of its volume.", structure.name)
    if not any(one.coverage or one.points_mm is not None for one in moved):
        raise ChronoRegError(f"source: None of its structures lies in {role}.", "Check that it was drawn on that one.")
    to_fixed, last = field if settings.inverse else None, max(one.number for one in moved)
    grown = [with_margin(one, field.grid, radius, to_fixed) for one in moved if radius and one.coverage]
    mapped = adopt_structures([*moved, *(replace(one, number=last + one.number) for one in grown)], grid)
    remember(mapped, image=registration.target, header=origin_of(source).header, verdict=registration.record.verdict)
    if out:
        write_structures(mapped, out)
    return out or mapped
