"""RT structure sets."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, uid

from corelib.errors import ChronoRegError
from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles, finite_array
from corelib.geometry.contours import outlined, traced
from corelib.geometry.planar import coverage_of
from corelib.geometry.slabs import slab_edges, slab_overlaps
from corelib.geometry.structures import Structure, usual_colour
from corelib.io.dicom import objects
from corelib.io.dicom.objects import ImageRecord, References, item
from corelib.results.verdict import Verdict

_CLOSED, _EXCLUSIVE = "CLOSED_PLANAR", "CLOSEDPLANAR_XOR"
_KIND = "RTROIInterpretedType"
_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"

_log = logging.getLogger(__name__)


def structure_references(dataset: Dataset) -> References:
    """The contours' own images come first: the list at the top may name every phase of a series."""
    with objects.parsing():
        frames = dataset.get("ReferencedFrameOfReferenceSequence") or []
        studies = [study for frame in frames for study in frame.get("RTReferencedStudySequence") or ()]
        series = [one for study in studies for one in study.get("RTReferencedSeriesSequence") or ()]
        contours = [one for roi in dataset.get("ROIContourSequence") or () for one in roi.get("ContourSequence") or ()]
        drawn, listed = (
            objects.image_uids(image for one in holders for image in one.get("ContourImageSequence") or ())
            for holders in (contours, series)
        )
        own_frames = objects.uids_in(dataset.get("StructureSetROISequence"), "ReferencedFrameOfReferenceUID")
        frame_uids = own_frames or objects.uids_in(frames, "FrameOfReferenceUID")
        if len(frame_uids) > 1:
            raise ChronoRegError("Its structures lie in several frames of reference.", "Export those of one series.")
        return References(frame_uids, objects.uids_in(series, "SeriesInstanceUID"), drawn or listed)


def structures_in(dataset: Dataset, grid: Grid, slices: Doubles) -> list[Structure]:
    """`grid` and `slices` are those of the series that they were drawn on."""
    with objects.parsing():
        drawn = defaultdict(list)
        for roi in dataset.ROIContourSequence:
            drawn[int(roi.ReferencedROINumber)].append(roi)
        kinds = {int(one.ReferencedROINumber): one.get(_KIND) for one in dataset.get("RTROIObservationsSequence") or ()}
        structures = []
        for roi in dataset.StructureSetROISequence:
            number, name = int(roi.ROINumber), str(roi.get("ROIName") or roi.ROINumber)
            shapes = _shapes(name, [one for roi in drawn[number] for one in roi.get("ContourSequence") or ()])
            closed, points = shapes[_CLOSED] + shapes[_EXCLUSIVE], shapes["POINT"]
            colour = [part for roi in drawn[number][:1] for part in roi.get("ROIDisplayColor") or ()]
            structure = Structure(
                name=name,
                number=number,
                colour=tuple(float(part) / 255 for part in colour) if len(colour) == 3 else usual_colour(number),
                coverage=coverage_of(name, closed, grid, slices, exclusive=bool(shapes[_EXCLUSIVE])),
                points_mm=np.concatenate(points) if points else None,
                notes={_KIND: str(kinds.get(number) or "")},
            )
            structures.append(structure)
    return structures


def _shapes(name: str, contours: Sequence[Dataset]) -> dict[str, list[Doubles]]:
    """By their kind. A vendor's own kind, such as INTERPOLATED_PLANAR, counts as closed."""
    shapes = defaultdict(list)
    for contour in contours:
        # As they are stored, since pydicom would make an object of each number.
        data = contour.get_item("ContourData").value if "ContourData" in contour else None
        if not (data := data.strip(b" \0") if isinstance(data, bytes) else data):
            continue
        numbers = data.split(b"\\") if isinstance(data, bytes) else data
        points = finite_array(f"A contour of {name!r}", np.array(numbers, float).reshape(-1, 3), (None, 3))
        kind = str(contour.get("ContourGeometricType") or "").upper()
        shapes[kind if kind in ("POINT", _EXCLUSIVE) else "OPEN" if "OPEN" in kind else _CLOSED].append(points)
    if shapes["OPEN"]:
        _log.warning("The open contours of %r enclose nothing, and are left out.", name)
    return shapes


def write_structure_set(
    structures: Sequence[Structure],
    series: ImageRecord,
    source: Dataset | None,
    path: Path,
    verdict: Verdict | None = None,
    label: str = "",
) -> None:
    """The structures lie on the slices of `series`. `source` is the object that they came from."""
    images, frame, (date, time) = objects.slice_items(series), series["frame_uid"], objects.now()
    listed = item(SeriesInstanceUID=series["series_uid"], ContourImageSequence=objects.image_items(series))
    study = item(
        ReferencedSOPClassUID=_STUDY_CLASS,
        ReferencedSOPInstanceUID=series["study_uid"],
        RTReferencedSeriesSequence=[listed],
    )
    rois, drawn, observations = [], [], []
    for structure in structures:
        # DICOM reads a backslash as the start of another value.
        name = structure.name.replace("\\", "/")[:64]
        rois.append(
            item(
                ROINumber=structure.number,
                ReferencedFrameOfReferenceUID=frame,
                ROIName=name,
                ROIGenerationAlgorithm="AUTOMATIC",
            )
        )
        contours = list(_contours(structure, Grid(**series["grid"]), objects.slice_places(series), images))
        colour = [round(255 * part) for part in structure.colour]
        shapes = {"ContourSequence": contours} if contours else {}
        drawn.append(item(ReferencedROINumber=structure.number, ROIDisplayColor=colour, **shapes))
        kind = {_KIND: structure.notes.get(_KIND)}
        observations.append(
            item(ObservationNumber=structure.number, ReferencedROINumber=structure.number, ROIInterpreter=None, **kind)
        )
    values = {
        **objects.identity(series, source),
        "SOPClassUID": uid.RTStructureSetStorage,
        "Modality": "RTSTRUCT",
        "OperatorsName": None,
        "SeriesDescription": f"ChronoReg {label[:22] or 'structures'}, for research",
        "StructureSetLabel": label[:16] or "ChronoReg",
        "StructureSetDate": date,
        "StructureSetTime": time,
        "ApprovalStatus": "UNAPPROVED",
        "ReferencedFrameOfReferenceSequence": [item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])],
        "StructureSetROISequence": rois,
        "ROIContourSequence": drawn,
        "RTROIObservationsSequence": observations,
    }
    objects.save(path, values, implicit=True, verdict=verdict)


def _contours(structure: Structure, grid: Grid, slices: Doubles, images: Sequence[Dataset]) -> Iterator[Dataset]:
    def contour(kind: str, points: Doubles, **more: Any) -> Dataset:
        text = "\\".join(map(str, points.round(3).ravel().tolist()))
        drawn = item(ContourGeometricType=kind, NumberOfContourPoints=len(points), **more)
        # pydicom would make an object of each number. The file's VR is implicit, so the bytes are the same.
        drawn.add_new("ContourData", "OB", (text + " " * (len(text) % 2)).encode())
        return drawn

    for point in () if structure.points_mm is None else structure.points_mm:
        yield contour("POINT", point[None])
    if not (coverage := structure.coverage):
        return
    first = round(grid.to_index(coverage.grid.origin_mm)[2])
    edges = slab_edges(slices) - first
    shares = slab_overlaps(edges, coverage.grid.shape[0]).T / np.diff(edges)
    for image, place, share in zip(images, slices - first, shares, strict=True):
        if not share.any():
            continue
        values = np.einsum("z,zyx->yx", share[share > 0], coverage.array[share > 0]).astype(np.float32)
        for line in outlined(values > 0) if structure.is_blocky else traced(values):
            points = coverage.grid.to_world(np.c_[line, np.full(len(line), place)])
            yield contour(_CLOSED, points, ContourImageSequence=[image])
