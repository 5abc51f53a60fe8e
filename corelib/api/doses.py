"""Reading and writing doses, and their dose-volume histograms."""

from __future__ import annotations

import logging
import os

import numpy as np

from corelib.api.origins import ImageRecord, image_record, origin_of, remember
from corelib.api.structures import StructuresLike, record_from, require_series, structures_from
from corelib.api.wording import in_python_words
from corelib.errors import ChronoRegError
from corelib.files import AnyPath, checked_path, reading, writing
from corelib.geometry import Volume
from corelib.geometry.structure_set import members_of
from corelib.geometry.volume import GridLike, ImageLike, volume_from
from corelib.radiotherapy.histograms import DVH, histogram_of
from corelib.settings.checking import checked

_log = logging.getLogger(__name__)


@checked
def read_dose(path: AnyPath, image: GridLike | None = None, *, any_series: bool = False) -> Volume:
    """Read an RTDOSE, in Gy and on its own grid, or a dose in any format of `read_volume`.

    With the `image` that it was computed on, one whose UIDs name another series is refused, unless `any_series`
    says that it holds for this one too.

        dose = corelib.read_dose("rtdose.dcm", "planning_ct")
    """
    from corelib.io import doses

    source, record = checked_path(path), {} if image is None else record_from(image)
    dose, header = doses.read_dose_volume(source)
    with in_python_words(), reading(source):
        if record and header is not None:
            remedy = None if any_series else "If it holds for that one too, pass --any-series."
            doses.require_dose_on(header, source.parent, record, "the image", remedy)
    if header is not None:
        del header.PixelData
        if (units := str(header.get("DoseUnits") or "GY")) != "GY":
            _log.warning("%s is not in Gy: its units are %s.", source.name, units.lower())
    remember(dose, image=record, header=header, path=source)
    return dose


@checked
def write_dose(dose: ImageLike, path: AnyPath, image: GridLike | None = None) -> None:
    """Write a dose in Gy as an RTDOSE (.dcm), or in any format of `write_volume`.

    An RTDOSE refers to a DICOM series: the one that the dose was read on or propagated to, or `image`. It keeps the
    plan and the summation type of the RTDOSE that the dose came from; any other is labelled as a plan's.

        corelib.write_dose(total, "sum.dcm", "planning_ct")
    """
    from corelib.io import write_volume
    from corelib.io.dicom import doses

    volume, target = _dose_from(dose), checked_path(path)
    origin = origin_of(volume)
    if target.suffix.lower() != ".dcm":
        write_volume(volume, target, verdict=origin.verdict)
        return
    require_series(record := origin.image if image is None else record_from(image), target)
    _require_one_frame(volume, record, "image")
    with writing(target) as draft:
        if volume.grid.ndim != 3 or not np.isfinite(volume.array).all():
            raise ChronoRegError("An RTDOSE is 3D, and cannot hold unknown doses (NaN).", "Use .nrrd.")
        comment = str((origin.header and origin.header.get("DoseComment")) or "Written by ChronoReg")
        doses.write_dose(volume, record, origin.header, draft, comment, origin.verdict)


@checked
def dvh(dose: ImageLike, structures: StructuresLike) -> dict[str, DVH]:
    """The dose-volume histogram of each structure, by its name. The dose may lie on any grid in their coordinates.

    What the dose does not cover is never counted as 0 Gy: a warning names the structure.

        target = corelib.dvh("rtdose.dcm", corelib.read_structures("rtss.dcm", "planning_ct"))["GTV"]
        print(target.figure("D95"), target.figure("V20"))
    """
    volume = _dose_from(dose)
    image, is_file = origin_of(volume).image, isinstance(structures, str | os.PathLike)
    taken = structures_from(structures, "structures", image if image and is_file else None, "the dose")
    _require_one_frame(volume, image_record(taken, taken.grid), "structures")
    if volume.grid.ndim != taken.grid.ndim:
        raise ChronoRegError(f"dose is {volume.grid.ndim}D, and structures are {taken.grid.ndim}D.")
    if (unknown := origin_of(volume).unknown) is not None:
        volume = Volume(np.where(unknown, np.float32(np.nan), volume.array), volume)
    found = {
        name: histogram_of(name, one, taken.grid, volume) for name, one in zip(taken, members_of(taken), strict=True)
    }
    if not any(one and one.covered_percent for one in found.values()):
        raise ChronoRegError("The dose covers none of the structures.", "Check that they are in its coordinates.")
    return {name: one for name, one in found.items() if one}


def _dose_from(given: ImageLike) -> Volume:
    dose = read_dose(given) if isinstance(given, str | os.PathLike) else volume_from(given, "dose")
    known = dose.array[np.isfinite(dose.array)]
    if known.min(initial=0) < -0.05 * float(known.max(initial=0)):
        raise ChronoRegError(f"dose goes down to {known.min():g}, as a CT does.", "Give a dose.")
    return dose


def _require_one_frame(dose: Volume, image: ImageRecord, name: str) -> None:
    origin = origin_of(dose)
    frame = origin.image.get("frame_uid") or (
        origin.path and origin.header and origin.header.get("FrameOfReferenceUID")
    )
    if frame and image.get("frame_uid") not in (None, "", frame):
        raise ChronoRegError(
            f"dose and {name} lie in different frames of reference.",
            "Propagate the dose first or, if it holds there too, pass read_dose(path, image, any_series=True).",
        )
