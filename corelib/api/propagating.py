"""Taking structures, doses, images and points through a result, and its field to other programs."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, overload

import numpy as np

from corelib.api.commands import check_keywords, run, with_options_of
from corelib.api.fields import FieldLike
from corelib.api.images import about, taken_volume
from corelib.api.origins import origin_of, remember
from corelib.api.propagating_structures import propagated_structures
from corelib.api.result_folders import folder_of
from corelib.api.staging import Copies, copies_in
from corelib.api.structures import holds_structures, require_on
from corelib.files import AnyPath, checked_path
from corelib.geometry import Landmarks, Volume
from corelib.geometry.foreign import NibabelImage, SimpleITKImage
from corelib.geometry.structure_set import Structures
from corelib.geometry.volume import ImageLike
from corelib.io import read_field, read_landmarks, read_volume
from corelib.io.stored_registration import registration_record_in
from corelib.io.structures import ANY_SERIES
from corelib.jobs.apply import POINT_SUFFIXES
from corelib.results import names
from corelib.settings.checking import checked

Mappable = Structures | Landmarks | ImageLike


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
        folder, inverse = folder_of(result, copies, options, source), bool(options.get("inverse"))
        if isinstance(source, Structures) or (not target and isinstance(source, Path) and holds_structures(source)):
            return propagated_structures(folder, source, target, options)
        if isinstance(source, Volume) and not origin_of(source).path:
            _require_on_source(source, folder, options)
        path, series = copies.scan(source, "source")
        are_points = path.is_file() and path.suffix.lower() in POINT_SUFFIXES
        written = target or copies.folder / ("mapped.mrk.json" if are_points else "mapped.nrrd")
        run("apply", copies, None, {"result": folder, "source": path, "out": written, "series": series, **options})
        if target:
            return target
        record = registration_record_in(folder)
        if are_points or isinstance(source, Landmarks):
            remember(points := read_landmarks(written), verdict=record.verdict)
            return points
        facts = _dose_facts(source, mapped := read_volume(written), folder, inverse=inverse)
        remember(mapped, image=record.inputs["moving" if inverse else "fixed"], verdict=record.verdict, **facts)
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
        folder = folder_of(result, copies, options)
        return run("export", copies, None, {"result": folder, "out": out, **options})


@contextmanager
def _scratch() -> Iterator[Copies]:
    with TemporaryDirectory(prefix="chronoreg-") as folder, copies_in(Path(folder)) as copies:
        yield copies


def _require_on_source(source: Volume, folder: Path, options: Mapping[str, Any]) -> None:
    """One that came out of a result has no file whose UIDs the task could check."""
    role, remedy = "fixed" if options.get("inverse") else "moving", f"Check inverse. {ANY_SERIES}"
    if not options.get("any_series"):
        with about("source"):
            require_on(source, registration_record_in(folder).inputs[role], f"the {role} image", remedy)


def _dose_facts(source: Volume | Path, mapped: Volume, folder: Path, *, inverse: bool) -> dict[str, Any]:
    """Of what may be a dose: its RTDOSE's header, and where it is 0 only because its source ends."""
    if mapped.array.dtype.kind != "f" or mapped.array.min() < 0 or (isinstance(source, Path) and source.is_dir()):
        return {}
    source, field = taken_volume(source, "source"), read_field(folder / names.FIELD_FILE)
    known = np.ones(source.grid.shape, np.float32)
    if (unknown := origin_of(source).unknown) is not None:
        known[unknown] = 0
    reached = (field.inverse(mapped) if inverse else field).warp(Volume(known, source), outside=0.0, labels=False)
    return {"header": origin_of(source).header, "unknown": reached.array < 0.999}
