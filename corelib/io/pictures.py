"""Any image that can be compared over time: a scan, a photograph or an array."""

import tokenize
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from corelib.errors import ChronoRegError
from corelib.files import AnyPath, reading
from corelib.geometry.cohort import Image
from corelib.io import dicom, itk_images, nifti, raw
from corelib.io.integrity import check_size, damaged
from corelib.io.volumes import read_volume

_PICTURES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp")
_SCANS = (*itk_images.READ_SUFFIXES, *nifti.SUFFIXES, *raw.SUFFIXES, ".hdr")
SUFFIXES = (*itk_images.READ_SUFFIXES, *nifti.SUFFIXES, *_PICTURES, ".npy")


def read_image(path: AnyPath) -> Image:
    """What `read_volume` reads, as a Volume; and PNG, JPEG, TIFF, BMP and .npy, which have no scale, as an array.

    The array is (y, x), (y, x, colour) or, for a TIFF of several pages, (z, y, x).

        photograph = corelib.read_image("day 3.jpg")
    """
    with reading(path) as source:
        name = source.name.lower() if source.is_file() else ""
        if name.endswith(_PICTURES):
            return _read_picture(source)
        if name.endswith(".npy"):
            return _read_array(source)
        if not name.endswith(_SCANS):
            if name and not dicom.is_dicom(source):
                raise ChronoRegError("The format is unknown. Use NIfTI, NRRD, DICOM, PNG, JPEG, TIFF or .npy.")
            if (flat := dicom.read_projection(source)) is not None:
                return flat
    return read_volume(source)


def _read_picture(path: Path) -> NDArray[Any]:
    """Turned as viewers show it."""
    from PIL import Image, ImageOps, ImageSequence

    pages: list[NDArray[Any]] = []
    try:
        with Image.open(path) as file:
            # Further pictures in a JPEG are previews or depth maps, and so is a TIFF's page of another size.
            size = file.size
            check_size((getattr(file, "n_frames", 1), *size), 4)
            for page in ImageSequence.Iterator(file) if file.format == "TIFF" else [file]:
                if page.size == size or not pages:
                    plain = page if page.mode[0] in "1IF" else page.convert("L" if page.mode[0] == "L" else "RGB")
                    pages.append(np.asarray(ImageOps.exif_transpose(plain)))
            if file.format == "TIFF" and "channels=" in str(getattr(file, "tag_v2", {}).get(270)) and len(pages) > 3:
                raise ChronoRegError("Its pages mix channels with slices or times. Save one channel for each file.")
    except Image.DecompressionBombError as error:
        raise ChronoRegError(f"It has over {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels. Save it smaller.") from error
    except ChronoRegError:
        raise
    except (OSError, SyntaxError, ValueError, TypeError) as error:
        if isinstance(error, PermissionError):
            raise
        raise damaged("it is cut short, or not a picture of a known kind") from error
    if len(pages) == 1:
        return pages[0]
    return np.stack([page.mean(axis=-1, dtype=np.float32) if page.ndim == 3 else page for page in pages])


def _read_array(path: Path) -> NDArray[Any]:
    try:
        mapped = np.lib.format.open_memmap(path, "r")
    except (ValueError, EOFError, tokenize.TokenError) as error:
        raise damaged("it is cut short, or not an array of numbers") from error
    check_size(mapped.shape, mapped.itemsize)
    return np.array(mapped)
