"""Contours written and measured with pydicom and plain geometry, and none of the product's code."""

from collections import defaultdict
from contextlib import nullcontext

import numpy as np
import pydicom
from matplotlib.path import Path as Polygon
from pydicom import Dataset, uid

import corelib
from corelib.geometry.grid import centred_grid, voxel_centres_mm
from Testing.conftest import without_verdict
from Testing.radiotherapy.tools import chronoreg, headers, save_series
from Testing.scenes import textured

GRID = centred_grid(np.zeros(3), np.array([96.0, 96, 90]), np.array([2, 2, 2.5]), np.eye(3))


def scan(folder, grid=GRID, **tags):
    return save_series(corelib.Volume(textured(grid).array.astype(np.int16), grid), folder, **tags)


def imported(move, fixed, moving, out="run", *options, judged=False):
    """A result whose fixed points go to `move(points)`."""
    points = voxel_centres_mm(grid := corelib.read_volume(fixed).grid)
    corelib.write_field(corelib.DisplacementField(move(points) - points, grid), "field.nrrd")
    with nullcontext() if judged else without_verdict():
        return chronoreg("import", "field.nrrd", fixed, moving, "--out", out, "--overwrite", *options)


def heights_of(series):
    return np.array([float(one.ImagePositionPatient[2]) for one in headers(series)])


def circle(x, y, z, radius):
    angles = np.linspace(0, 2 * np.pi, 90, endpoint=False)
    return np.transpose([x + radius * np.cos(angles), y + radius * np.sin(angles), np.full(90, z)])


def sphere(centre, radius, heights):
    return [
        circle(*centre[:2], z, np.sqrt(radius**2 - (z - centre[2]) ** 2))
        for z in heights
        if abs(z - centre[2]) < radius
    ]


def _item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def save_contours(path, series, structures, kind="CLOSED_PLANAR"):
    first = headers(series)[0]
    on_series = _item(RTReferencedSeriesSequence=[_item(SeriesInstanceUID=first.SeriesInstanceUID)])
    dataset = pydicom.FileDataset("", {}, bytes(128), pydicom.dataset.FileMetaDataset())
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    frame = first.FrameOfReferenceUID
    dataset.update(
        _item(
            SOPClassUID=uid.RTStructureSetStorage,
            SOPInstanceUID=uid.generate_uid(),
            SeriesInstanceUID=uid.generate_uid(),
            Modality="RTSTRUCT",
            PatientID=first.PatientID,
            ReferencedFrameOfReferenceSequence=[
                _item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[on_series])
            ],
            StructureSetROISequence=[
                _item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame)
                for number, name in enumerate(structures, 1)
            ],
            ROIContourSequence=[
                _item(ReferencedROINumber=number, ContourSequence=[_contour(points, kind) for points in contours])
                for number, contours in enumerate(structures.values(), 1)
            ],
        )
    )
    dataset.save_as(path)
    return path


def _contour(points, kind):
    numbers = np.ravel(points).round(4).tolist()
    return _item(ContourGeometricType=kind, NumberOfContourPoints=len(points), ContourData=numbers)


def contours_in(path):
    dataset = pydicom.dcmread(path, force=True)
    names = {roi.ROINumber: roi.ROIName for roi in dataset.StructureSetROISequence}
    return {
        names[roi.ReferencedROINumber]: [
            np.array(own.ContourData, float).reshape(-1, 3) for own in roi.get("ContourSequence", ())
        ]
        for roi in dataset.ROIContourSequence
    }


def _by_height(contours):
    planes = defaultdict(list)
    for contour in contours:
        planes[round(contour[0, 2], 2)].append(contour[:, :2])
    return planes


def measured(contours, thickness=2.5):
    """Millilitres, as area times slice spacing, and the centroid. A contour in an odd number of others is a hole."""
    total, moment = 0, np.zeros(3)
    for z, plane in _by_height(contours).items():
        for own in plane:
            depth = sum(Polygon(other).contains_points(own).mean() > 0.5 for other in plane if other is not own)
            following = np.roll(own, -1, axis=0)
            crosses = own[:, 0] * following[:, 1] - own[:, 1] * following[:, 0]
            if not crosses.sum():
                continue
            area = (-1) ** depth * abs(crosses.sum()) / 2
            total, moment = total + area, moment + area * np.append(crosses @ (own + following) / 3 / crosses.sum(), z)
    return total * thickness / 1000, moment / total


def encloses(contours, points, thickness):
    inside = np.zeros(len(points), bool)
    for z, plane in _by_height(contours).items():
        near = (z - thickness / 2 <= points[:, 2]) & (points[:, 2] < z + thickness / 2)
        for own in plane:
            inside[near] ^= Polygon(own).contains_points(points[near, :2])
    return inside


def points_in(contours, thickness, count=60_000):
    corners = np.concatenate(contours)
    points = np.random.default_rng(0).uniform(corners.min(0) - thickness, corners.max(0) + thickness, (count, 3))
    return points[encloses(contours, points, thickness)]
