"""RT dose, through pydicom: SimpleITK ignores its scaling."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset, uid

from corelib.errors import ChronoRegError
from corelib.geometry import Grid, Volume
from corelib.geometry.arrays import finite_array
from corelib.io.dicom import objects
from corelib.io.dicom.objects import ImageRecord, References
from corelib.io.dicom.structure_sets import structure_references
from corelib.io.integrity import check_size
from corelib.results.verdict import Verdict

_MOST_STORED = 65535
_SAME_PLACE_MM = 0.05
_MOST_NEIGHBOURS = 2000


def dose_in(dataset: Dataset) -> Volume:
    """In its own DoseUnits. Frames that are unevenly spaced are interpolated to the finest step."""
    with objects.parsing():
        if int(dataset.get("NumberOfFrames") or 1) < 2 or "PixelData" not in dataset:
            raise ChronoRegError("It holds no 3D dose grid.", "Export the dose as one multi-frame file.")
        check_size((int(dataset.NumberOfFrames), dataset.Rows, dataset.Columns), 8)
        if not (scaling := float(dataset.DoseGridScaling)) > 0:
            raise ChronoRegError(f"Its DoseGridScaling is {scaling:g}, so it holds no dose.", "Export the dose again.")
        values = dataset.pixel_array.astype(np.float32) * np.float32(scaling)
        offsets = finite_array("GridFrameOffsetVector", dataset.GridFrameOffsetVector, (len(values),))
        axes = objects.axes_of(dataset)
        offsets = _from_first_frame(offsets, np.array(dataset.ImagePositionPatient, float), axes[:, 2])
        steps = np.diff(offsets) * np.sign(offsets[-1])
        if steps.min() <= 0:
            raise ChronoRegError("Its frames are not in order.", "Export the dose again.")
        if np.ptp(steps) > 0.01 * steps.mean():
            from scipy import interpolate

            even = np.linspace(0, offsets[-1], round(steps.sum() / steps.min()) + 1)
            check_size((len(even), *values.shape[1:]), 8)
            values = interpolate.make_interp_spline(abs(offsets), values, k=1)(abs(even)).astype(np.float32)
        spacing = [*map(float, dataset.PixelSpacing[::-1]), steps.sum() / (len(values) - 1)]
        direction = axes * (1, 1, np.sign(offsets[-1]))
        origin = dataset.ImagePositionPatient
        return Volume(values, Grid(shape=values.shape, spacing_mm=spacing, origin_mm=origin, direction=direction))


def _from_first_frame(offsets: np.ndarray, origin: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Along the normal. The standard's offsets either start at 0, or are the z of axial frames."""
    if abs(offsets[0]) < _SAME_PLACE_MM:
        return offsets - offsets[0]
    if abs(offsets[0] - origin[2]) < _SAME_PLACE_MM and abs(normal[2]) > 0.9999:
        return (offsets - offsets[0]) * np.sign(normal[2])
    raise ChronoRegError(
        f"Its GridFrameOffsetVector starts at {offsets[0]:g} mm, which is neither 0 nor the z of its first frame, "
        f"{origin[2]:g} mm. So the place of its frames is unclear.",
        "Export the dose again.",
    )


def frame_of(dataset: Dataset) -> References:
    return References(objects.uids_in([dataset], "FrameOfReferenceUID"))


def dose_references(dataset: Dataset, folder: Path, neighbours: dict[str, Path] | None = None) -> References:
    """A dose seldom names its images. Its plan names the structure set, which does; they are looked for in `folder`,
    unless the `neighbours` are known already.
    """
    with objects.parsing():
        series, frames = dataset.get("ReferencedSeriesSequence"), frame_of(dataset).frames
        listed = [image for one in series or () for image in one.get("ReferencedInstanceSequence") or ()]
        listed = [one for one in listed if "Image Storage" in uid.UID(one.get("ReferencedSOPClassUID") or "").name]
        if images := objects.image_uids([*listed, *(dataset.get("ReferencedImageSequence") or ())]):
            return References(frames, images=images)
        neighbours = neighbours_in(folder) if neighbours is None else neighbours
        for keyword in ("ReferencedRTPlanSequence", "ReferencedStructureSetSequence"):
            for known in objects.image_uids(dataset.get(keyword)) & neighbours.keys():
                dataset = pydicom.dcmread(neighbours[known], force=True)
    found = structure_references(dataset) if dataset.get("Modality") == "RTSTRUCT" else References()
    return References(frames, found.series, found.images)


def neighbours_in(folder: Path) -> dict[str, Path]:
    return by_uid(sorted(folder.iterdir())[:_MOST_NEIGHBOURS])


def by_uid(files: Iterable[Path]) -> dict[str, Path]:
    """The plans and structure sets among them."""
    found = {}
    for file in files:
        with suppress(ChronoRegError, OSError), objects.parsing():
            if objects.modality_of(file) in ("RTPLAN", "RTSTRUCT"):
                found[pydicom.dcmread(file, specific_tags=["SOPInstanceUID"], force=True).SOPInstanceUID] = file
    return found


def with_plans_of(dose: Dataset, added: Dataset) -> Dataset:
    """`dose`, changed to describe a sum. One of several beams or plans is no longer that of its first."""
    with objects.parsing():
        known, other = (list(one.get("ReferencedRTPlanSequence") or ()) for one in (dose, added))
        if known != other:
            plans = sorted(objects.image_uids([*known, *other]))
            kind = next(iter(objects.uids_in([*known, *other], "ReferencedSOPClassUID")), uid.RTPlanStorage)
            dose.ReferencedRTPlanSequence = [
                objects.item(ReferencedSOPClassUID=kind, ReferencedSOPInstanceUID=one) for one in plans
            ]
            dose.DoseSummationType = "MULTI_PLAN" if len(plans) > 1 else "PLAN"
    return dose


def write_dose(
    dose: Volume,
    series: ImageRecord | None,
    source: Dataset | None,
    path: Path,
    comment: str,
    verdict: Verdict | None = None,
    **tags: Any,
) -> None:
    """In 16 bits, on a grid of `series`; without that, anonymous and in a study of its own.

    Its units and plan are those of `source`, or by default Gy. `tags` replace any others.
    """
    grid, values = dose.grid, dose.array
    objects.require_square(grid)
    signed = bool(values.min() < 0)
    scaling = float(objects.decimals(float(abs(values).max()) / (_MOST_STORED // (1 + signed) - 1) or 1)[0])
    with objects.parsing():
        copied = objects.kept(source, "DoseUnits", "DoseType", "DoseSummationType", "ReferencedRTPlanSequence")
    # A plan without a UID would make the object invalid, as would a summation type without its plan.
    for plan in copied.setdefault("ReferencedRTPlanSequence", [objects.item(ReferencedSOPClassUID=uid.RTPlanStorage)]):
        plan.ReferencedSOPInstanceUID = plan.get("ReferencedSOPInstanceUID") or uid.generate_uid(None)
    content = {
        **_belonging(series, source),
        **{"DoseUnits": "GY", "DoseType": "PHYSICAL", "DoseSummationType": "PLAN"},
        **copied,
        **objects.placement(grid),
        "SOPClassUID": uid.RTDoseStorage,
        "Modality": "RTDOSE",
        "OperatorsName": None,
        "SeriesDescription": "ChronoReg dose, for research",
        "DoseComment": comment,
        "SliceThickness": None,
        "PixelSpacing": objects.decimals(grid.spacing_mm[1::-1]),
        "GridFrameOffsetVector": objects.decimals(grid.spacing_mm[2] * np.arange(grid.shape[0])),
        "FrameIncrementPointer": pydicom.tag.Tag("GridFrameOffsetVector"),
        **dict(zip(("NumberOfFrames", "Rows", "Columns"), grid.shape, strict=True)),
        **objects.GREY_16_BITS,
        "PixelRepresentation": int(signed),
        "DoseGridScaling": objects.decimals(scaling),
        "PixelData": np.round(values / scaling).astype("<i2" if signed else "<u2").tobytes(),
    }
    objects.save(path, content | tags, verdict=verdict)


def new_study() -> dict[str, str]:
    return {name: uid.generate_uid(None) for name in ("StudyInstanceUID", "FrameOfReferenceUID")}


def _belonging(series: ImageRecord | None, source: Dataset | None) -> dict[str, Any]:
    if series is None:
        unknown = "PatientName PatientID PatientBirthDate PatientSex StudyDate StudyTime StudyID AccessionNumber"
        return {
            **dict.fromkeys([*unknown.split(), "ReferringPhysicianName", "PositionReferenceIndicator"]),
            **new_study(),
        }
    return {
        **objects.identity(series, source),
        "ReferencedSeriesSequence": [objects.series_item(series)],
        "ReferencedImageSequence": objects.image_items(series),
    }
