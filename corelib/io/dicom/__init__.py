"""DICOM image series. pydicom is slow to import, so it waits until one of these is used."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from corelib.io.dicom.reading import read_projection, read_series
    from corelib.io.dicom.slices import is_dicom
    from corelib.io.dicom.writing import write_series

__all__ = ["is_dicom", "read_projection", "read_series", "write_series"]

_MODULES = {"is_dicom": "slices", "read_projection": "reading", "read_series": "reading", "write_series": "writing"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
