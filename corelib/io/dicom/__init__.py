"""DICOM image series."""

from corelib.io.dicom.reading import read_projection, read_series
from corelib.io.dicom.slices import is_dicom
from corelib.io.dicom.writing import write_series

__all__ = ["is_dicom", "read_projection", "read_series", "write_series"]
