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
from corelib.geometry.contours import filled, traced
from corelib.geometry.grid import box_round
from corelib.geometry.structures import Structure, boxed, usual_colour
from corelib.geometry.volume import Volume
from corelib.io.dicom import objects
from corelib.io.dicom.objects import References, Series, item

_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
# In slices.
_OFF_PLANE = 0.2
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
            raise ChronoRegError("Its structures lie in several frames of reference. Export those of one series.")
        return References(frame_uids, objects.uids_in(series, "SeriesInstanceUID"), drawn or listed)


def structures_in(dataset: Dataset, grid: Grid) -> list[Structure]:
    """On the 3D grid of the series that they were drawn on."""
    with objects.parsing():
        drawn = {int(roi.ReferencedROINumber): roi for roi in dataset.ROIContourSequence}
        kinds = {int(one.ReferencedROINumber): one.get(_KIND) for one in dataset.get("RTROIObservationsSequence") or ()}
        structures = []
        for roi in dataset.StructureSetROISequence:
            number, name = int(roi.ROINumber), str(roi.get("ROIName") or roi.ROINumber)
            own, shapes = drawn.get(number, Dataset()), defaultdict(list)
            for contour in (one for one in own.get("ContourSequence") or () if one.get("ContourData")):
                points = finite_array(f"A contour of {name!r}", np.reshape(contour.ContourData, (-1, 3)), (None, 3))
                shapes[contour.ContourGeometricType in _CLOSED or contour.ContourGeometricType].append(points)
            if shapes.keys() - {True, "POINT"}:
                _log.warning("The open contours of %r enclose nothing, and are left out.", name)
            colour = tuple(float(part) / 255 for part in own.get("ROIDisplayColor") or ())
            structure = Structure(
                name=name,
                number=number,
                colour=colour if len(colour) == 3 else usual_colour(number),
                coverage=_coverage(name, shapes[True], grid) if shapes[True] else None,
                points_mm=np.concatenate(shapes["POINT"]) if shapes["POINT"] else None,
                notes={_KIND: str(kinds.get(number) or "")},
            )
            structures.append(structure)
    return structures


def _coverage(name: str, contours: Sequence[Doubles], grid: Grid) -> Volume | None:
    points = np.concatenate(contours)
    if not grid.contains(points).all() and not box_round(grid, points, 0)[1].contains(points).mean() > 0.99:
        _log.warning("%r reaches beyond its image, and is cut off there.", name)
    part, by_slice = box_round(grid, points, 2 * grid.spacing_mm.max())[1], defaultdict(list)
    for indices in map(part.to_index, contours):
        if abs(indices[:, 2] - (z := round(indices[0, 2]))).max() > _OFF_PLANE:
            _log.warning("The contours of %r do not lie on the image's slices, and are left out.", name)
            return None
        by_slice[z].append(indices[:, :2])
    steps = np.diff(sorted(by_slice))
    if len(steps) > 2 and np.median(steps) > 1:
        _log.warning(
            "%r is not drawn on every slice, and the gaps stay empty. Interpolate it where it was drawn.", name
        )
    values = np.zeros(part.shape, np.float32)
    for z in by_slice.keys() & range(part.shape[0]):
        values[z] = filled(by_slice[z], part.shape[1:])
    return boxed(values, part)


def write_structure_set(structures: Sequence[Structure], series: Series, source: Dataset | None, path: Path) -> None:
    """The structures lie on the slices of `series`. `source` is the object that they came from."""
    images, frame, (date, time) = objects.image_items(series), series["frame_uid"], objects.now()
    listed = item(SeriesInstanceUID=series["series_uid"], ContourImageSequence=images)
    study = item(
        ReferencedSOPClassUID=_STUDY_CLASS,
        ReferencedSOPInstanceUID=series["study_uid"],
        RTReferencedSeriesSequence=[listed],
    )
    rois, drawn, observations = [], [], []
    for own in structures:
        # DICOM reads a backslash as the start of another value.
        name = own.name.replace("\\", "/")[:64]
        rois.append(
            item(
                ROINumber=own.number,
                ReferencedFrameOfReferenceUID=frame,
                ROIName=name,
                ROIGenerationAlgorithm="AUTOMATIC",
            )
        )
        contours = list(_contours(own, Grid(**series["grid"]), images))
        colour = [round(255 * part) for part in own.colour]
        shapes = {"ContourSequence": contours} if contours else {}
        drawn.append(item(ReferencedROINumber=own.number, ROIDisplayColor=colour, **shapes))
        kind = {_KIND: own.notes.get(_KIND)}
        observations.append(
            item(ObservationNumber=own.number, ReferencedROINumber=own.number, ROIInterpreter=None, **kind)
        )
    values = {
        **objects.identity(series, source),
        "SOPClassUID": uid.RTStructureSetStorage,
        "Modality": "RTSTRUCT",
        "OperatorsName": None,
        "SeriesDescription": "ChronoReg structures, for research",
        "StructureSetLabel": "ChronoReg",
        "StructureSetDate": date,
        "StructureSetTime": time,
        "ApprovalStatus": "UNAPPROVED",
        "ReferencedFrameOfReferenceSequence": [item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])],
        "StructureSetROISequence": rois,
        "ROIContourSequence": drawn,
        "RTROIObservationsSequence": observations,
    }
    objects.save(path, values, implicit=True)


def _contours(structure: Structure, grid: Grid, images: Sequence[Dataset]) -> Iterator[Dataset]:
    def contour(kind: str, points: Doubles, **more: Any) -> Dataset:
        numbers = points.round(3).ravel().tolist()
        return item(ContourGeometricType=kind, NumberOfContourPoints=len(points), ContourData=numbers, **more)

    for point in () if structure.points_mm is None else structure.points_mm:
        yield contour("POINT", point[None])
    if not (coverage := structure.coverage):
        return
    for z, values in enumerate(coverage.array):
        for line in traced(values):
            points = coverage.grid.to_world(np.c_[line, np.full(len(line), z)])
            image = images[round(grid.to_index(points[0])[2])]
            yield contour("CLOSED_PLANAR", points, ContourImageSequence=[image])
