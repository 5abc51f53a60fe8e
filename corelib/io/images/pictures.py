"""Any image that can be compared over time: a scan, a photograph or an array."""

import re
import shutil
import tokenize
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from corelib.errors import ChronoRegError
from corelib.files import AnyPath, reading
from corelib.geometry import Grid, Volume
from corelib.io import dicom
from corelib.io.images import itk_images, nifti, raw
from corelib.io.images.volumes import read_volume
from corelib.io.integrity import check_size, damaged
from corelib.preprocessing.cohort import Image

_PICTURES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp")
_SCANS = (*itk_images.READ_SUFFIXES, *nifti.SUFFIXES, *raw.SUFFIXES, ".hdr")
_DESCRIPTION, _RESOLUTIONS = 270, (282, 283)
# Otherwise micrometres, in one of their many spellings.
_MM_PER = {"cm": 10.0, "mm": 1.0, "nm": 1e-6}
SUFFIXES = (*itk_images.READ_SUFFIXES, *nifti.SUFFIXES, *_PICTURES, ".npy")


def read_image(path: AnyPath) -> Image:
    """What `read_volume` reads, as a Volume; and PNG, JPEG, TIFF, BMP and .npy, which have no scale, as an array.

    The array is (y, x), (y, x, colour) or, for a TIFF stack that states no voxel size, (z, y, x).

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
                raise ChronoRegError("The format is unknown.", "Use NIfTI, NRRD, DICOM, PNG, JPEG, TIFF or .npy.")
            if (flat := dicom.read_projection(source)) is not None:
                return flat
    return read_volume(source)


def _read_picture(path: Path) -> Image:
    """Turned as viewers show it."""
    from PIL import Image as Pillow
    from PIL import ImageOps, ImageSequence

    pages: list[NDArray[Any]] = []
    try:
        with Pillow.open(path) as file:
            size, tags = file.size, dict(getattr(file, "tag_v2", {}))
            check_size((getattr(file, "n_frames", 1), *size), 4)
            if file.mode.startswith("RGB") and ";16" in str(file.tile):
                return _read_deep_colour(path, file)
            # Further pictures in a JPEG are previews or depth maps, and so is a TIFF's page of another size.
            for page in ImageSequence.Iterator(file) if file.format == "TIFF" else [file]:
                if page.size == size or not pages:
                    plain = page if page.mode[0] in "1IF" else page.convert("L" if page.mode[0] == "L" else "RGB")
                    pages.append(np.asarray(ImageOps.exif_transpose(plain)))
    except Pillow.DecompressionBombError as error:
        raise ChronoRegError(
            f"It has over {2 * (Pillow.MAX_IMAGE_PIXELS or 0):,} pixels.", "Save it smaller."
        ) from error
    except (ChronoRegError, PermissionError):
        raise
    except (OSError, SyntaxError, ValueError, TypeError) as error:
        raise damaged("it is cut short, or of a rare kind, such as colour in floating point") from error
    return pages[0] if len(pages) == 1 else _stack(pages, tags)


def _read_deep_colour(path: Path, file: Any) -> NDArray[Any]:
    """Pillow would drop the low byte. It still notices a file that is cut short."""
    file.load()
    # On Windows, ITK opens a TIFF only under a plain name.
    with (
        TemporaryDirectory() as folder,
        itk_images.itk_reading(Path(shutil.copyfile(path, Path(folder, "picture")))) as name,
    ):
        return sitk.GetArrayFromImage(sitk.ReadImage(name, imageIO=f"{file.format}ImageIO"))


def _stack(pages: list[NDArray[Any]], tags: dict[int, Any]) -> Image:
    """ImageJ and OME say in the description what the pages are."""
    stated = dict(re.findall(r'(\w+)="?([^\s"]+)', str(tags.get(_DESCRIPTION))))
    stack = np.stack([page.mean(axis=-1, dtype=np.float32) if page.ndim == 3 else page for page in pages])
    if (stated.get("channels") or stated.get("SizeC", "1")) != "1" and pages[0].ndim == 2 and len(pages) > 3:
        raise ChronoRegError(
            "It has over three channels, or mixes them with slices.", "Save one channel for each file."
        )
    with suppress(KeyError, ValueError, ZeroDivisionError):
        if "PhysicalSizeZ" in stated:
            unit, sizes = stated.get("PhysicalSizeZUnit"), [stated[f"PhysicalSize{axis}"] for axis in "XYZ"]
        else:
            unit, sizes = stated["unit"], [*(1 / float(tags[tag]) for tag in _RESOLUTIONS), stated["spacing"]]
        return Volume(stack, Grid(shape=stack.shape, spacing_mm=np.array(sizes, float) * _MM_PER.get(str(unit), 1e-3)))
    return stack


def _read_array(path: Path) -> NDArray[Any]:
    try:
        mapped = np.lib.format.open_memmap(path, "r")
    # Windows refuses to map more than a file holds.
    except (ValueError, EOFError, tokenize.TokenError, OSError) as error:
        if isinstance(error, PermissionError):
            raise
        raise damaged("it is cut short, or not an array of numbers") from error
    check_size(mapped.shape, mapped.itemsize)
    return np.array(mapped)
