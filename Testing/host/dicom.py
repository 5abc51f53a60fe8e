"""Slicer's DICOM database, and the nodes that its own plugins and SlicerRT's make of a series."""

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support


class DicomDatabase:
    """As ctkDICOMDatabase: what it does not know is empty."""

    def __init__(self):
        self._headers = {}

    def insert(self, file):
        import pydicom

        self._headers[str(file)] = pydicom.dcmread(file, stop_before_pixels=True)
        return self._headers[str(file)]

    def fileForInstance(self, uid, /):
        return next((file for file, header in self._headers.items() if header.SOPInstanceUID == uid), "")

    def filesForSeries(self, uid, /):
        return tuple(file for file, header in self._headers.items() if header.SeriesInstanceUID == uid)

    def fileValue(self, file, tag, /):
        element = self._headers[file].get(int(tag.replace(",", ""), 16))
        return "" if element is None else str(element.value or "")


def _insert_series(node, header):
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = hierarchy.CreateItem(hierarchy.GetSceneItemID(), node)
    hierarchy.SetItemUID(item, "DICOM", header.SeriesInstanceUID)
    slicer.vtkSlicerSubjectHierarchyModuleLogic.InsertDicomSeriesInHierarchy(
        hierarchy, header.PatientID, header.StudyInstanceUID, header.SeriesInstanceUID
    )
    patient = hierarchy.GetItemAncestorAtLevel(item, "Patient")
    for tag in ("PatientID", "PatientName"):
        hierarchy.SetItemAttribute(patient, f"DICOM.{tag}", str(header.get(tag)))
    return hierarchy, item


def load_series(folder, name):
    """As the scalar volume plugin: ITK reads the files."""
    files, names = sorted(folder.iterdir()), vtk.vtkStringArray()
    headers = list(map(slicer.dicomDatabase.insert, files))
    for file in files:
        names.InsertNextValue(str(file))
    node = slicer.modules.volumes.logic().AddArchetypeScalarVolume(str(files[0]), name, 0, names)
    node.SetAttribute("DICOM.instanceUIDs", " ".join(header.SOPInstanceUID for header in headers))
    _insert_series(node, headers[0])
    return node


def load_dose(file, name):
    """As SlicerRT: the scaling is applied, and the unit goes to the study."""
    import pydicom

    header, node = (
        slicer.dicomDatabase.insert(file),
        slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", name),
    )
    slicer.util.updateVolumeFromArray(node, (pydicom.dcmread(file).pixel_array * header.DoseGridScaling).astype("f4"))
    assert list(header.ImageOrientationPatient) == [1, 0, 0, 0, 1, 0]
    node.SetIJKToRASDirections(-1, 0, 0, 0, -1, 0, 0, 0, 1)
    node.SetSpacing(*header.PixelSpacing[::-1], header.GridFrameOffsetVector[1] - header.GridFrameOffsetVector[0])
    node.SetOrigin(np.multiply(header.ImagePositionPatient, (-1, -1, 1)))
    node.SetAttribute("DicomRtImport.DoseVolume", "1")
    node.CreateDefaultDisplayNodes()
    hierarchy, item = _insert_series(node, header)
    for name, value in (("Name", header.DoseUnits), ("Value", header.DoseGridScaling)):
        hierarchy.SetItemAttribute(hierarchy.GetItemParent(item), f"DicomRtImport.DoseUnit{name}", str(value))
    return node


def load_structure_set(file, name):
    """As SlicerRT: each segment is closed lines in RAS. Its rules that convert those are not here."""
    header, node = (
        slicer.dicomDatabase.insert(file),
        slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", name),
    )
    node.GetSegmentation().SetSourceRepresentationName("Planar contour")
    names, images = {roi.ROINumber: roi.ROIName for roi in header.StructureSetROISequence}, set()
    for roi in header.ROIContourSequence:
        points, lines, shape, segment = vtk.vtkPoints(), vtk.vtkCellArray(), vtk.vtkPolyData(), slicer.vtkSegment()
        contours = [np.reshape(contour.ContourData, (-1, 3)) * (-1, -1, 1) for contour in roi.ContourSequence]
        points.SetData(numpy_support.numpy_to_vtk(np.concatenate(contours).astype("f4"), deep=True))
        for contour, first in zip(contours, np.cumsum([0, *map(len, contours)]).tolist(), strict=False):
            lines.InsertNextCell(len(contour) + 1, [*range(first, first + len(contour)), first])
        shape.SetPoints(points)
        shape.SetLines(lines)
        segment.SetName(names[roi.ReferencedROINumber])
        segment.SetColor(np.divide(roi.ROIDisplayColor, 255))
        segment.AddRepresentation("Planar contour", shape)
        node.GetSegmentation().AddSegment(segment)
        images |= {one.ContourImageSequence[0].ReferencedSOPInstanceUID for one in roi.ContourSequence}
    node.CreateDefaultDisplayNodes()
    hierarchy, item = _insert_series(node, header)
    series = header.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0].RTReferencedSeriesSequence[0]
    hierarchy.SetItemAttribute(item, "DicomRtImport.RoiReferencedSeriesUid", series.SeriesInstanceUID)
    hierarchy.SetItemAttribute(item, "DICOM.ReferencedInstanceUIDs", " ".join(images))
    return node
