"""The values in a DICOM image, as stored. How they are to be shown, as with MONOCHROME1, changes none."""

import tempfile
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import uid

from corelib.io.dicom.objects import item, parsing, save
from corelib.io.images.itk_images import itk_reading

_GE_BIG_ENDIAN_PIXELS = "1.2.840.113619.5.2"
_LAYOUT = ("Rows", "Columns", "NumberOfFrames", "BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation")


def stored_frames(path: Path) -> np.ndarray:
    """Of shape (frames, rows, columns), before any rescaling."""
    with parsing():
        dataset = pydicom.dcmread(path, force=True)
        syntax = uid.UID(dataset.file_meta.setdefault("TransferSyntaxUID", uid.ImplicitVRLittleEndian).value)
        layout = {"BitsStored": dataset.BitsAllocated, "PixelRepresentation": 0}
        layout |= {name: dataset.get(name) for name in _LAYOUT if dataset.get(name) is not None}
        plain = item(**layout, SamplesPerPixel=1, PhotometricInterpretation="MONOCHROME2")
        plain["PixelData"], plain.file_meta = dataset["PixelData"], dataset.file_meta
        if syntax == _GE_BIG_ENDIAN_PIXELS:
            plain.file_meta.TransferSyntaxUID = syntax = uid.ImplicitVRLittleEndian
            plain.PixelData = np.frombuffer(plain.PixelData, f"u{dataset.BitsAllocated // 8}").byteswap().tobytes()
        values = _decompressed(plain) if syntax.is_compressed and syntax != uid.RLELossless else plain.pixel_array
        # The bits beyond those that are stored may hold anything.
        if spare := 8 * values.itemsize - int(layout["BitsStored"]):
            values = values << spare >> spare
        return values.reshape(-1, dataset.Rows, dataset.Columns)


def _decompressed(plain: pydicom.Dataset) -> np.ndarray:
    """ITK has the codecs. It is given no other tags: it would rescale, invert, or stop at a spacing of 0."""
    with tempfile.TemporaryDirectory() as folder:
        save(
            path := Path(folder, "image.dcm"), {"SOPClassUID": uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage}
        )
        copy = pydicom.dcmread(path)
        copy.update(plain)
        copy.file_meta.TransferSyntaxUID = plain.file_meta.TransferSyntaxUID
        copy.save_as(path)
        with itk_reading(path) as name:
            return sitk.GetArrayFromImage(sitk.ReadImage(name, imageIO="GDCMImageIO"))
