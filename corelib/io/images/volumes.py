"""Reading and writing an image in whichever format its name says."""

import logging
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError
from corelib.files import AnyPath, reading, writing
from corelib.geometry import Grid, Volume
from corelib.geometry.grid import is_sheared
from corelib.geometry.volume import adopt_volume
from corelib.io import dicom
from corelib.io.images import itk_images, nifti, raw
from corelib.io.verdicts import verdict_header
from corelib.results.verdict import Verdict

_log = logging.getLogger(__name__)


def read_volume(path: AnyPath, *, series: str | None = None, raw_grid: Grid | None = None) -> Volume:
    """Read NRRD, NIfTI, MetaImage, a DICOM folder or a raw 16-bit volume.

    `series` picks one of several DICOM series by its number or UID. `raw_grid` gives the geometry of a raw
    volume; DIR-Lab's files are known by their names.

        ct = corelib.read_volume("study/", series="4")
    """
    return read_volume_and_uids(path, series, raw_grid)[0]


def read_volume_and_uids(path: AnyPath, series: str | None, raw_grid: Grid | None) -> tuple[Volume, dict[str, Any]]:
    uids: dict[str, Any] = {}
    with reading(path) as source:
        name = source.name.lower() if source.is_file() else ""
        is_pair = name.endswith((".hdr", ".img")) and source.with_suffix(".hdr").exists()
        if name.endswith(itk_images.READ_SUFFIXES):
            volume = _read_itk_volume(source)
        elif name.endswith(nifti.SUFFIXES) or is_pair:
            volume = nifti.read_nifti(source)
        elif source.is_dir() or (not name.endswith(raw.SUFFIXES) and dicom.is_dicom(source)):
            volume, uids = dicom.read_series(source, None if series is None else str(series))
        elif name.endswith(raw.SUFFIXES):
            volume = raw.read_raw(source, raw_grid)
        else:
            raise ChronoRegError(
                "The format is unknown.", "Use .nrrd, .nii, .nii.gz, .mha, .mhd, .img or a DICOM folder."
            )
    if is_sheared(volume.grid):
        # Warnings reach the report, and a DICOM folder is often named after the patient.
        subject = "A DICOM series" if uids else source.name
        _log.warning(
            "%s has sheared axes, as from a tilted gantry. They are kept; other programs may drop them.", subject
        )
    return volume, uids


def files_of(path: Path) -> list[Path]:
    """All that reading it may read: what is in a folder, and the data behind a header."""
    if path.is_file() and path.suffix.lower() in itk_images.READ_SUFFIXES:
        return [path, *itk_images.data_files(path)]
    if path.suffix.lower() in (".hdr", ".img"):
        return [path.with_suffix(".hdr"), path.with_suffix(".img")] if path.with_suffix(".hdr").exists() else [path]
    return [path, *sorted(path.rglob("*"))]


def write_volume(
    volume: Volume, path: AnyPath, *, dicom_modality: str | None = None, verdict: Verdict | None = None
) -> None:
    """Write .nrrd, .mha, .nii, .nii.gz or raw .img; or, with `dicom_modality` "CT" or "MR", a new DICOM folder.

    corelib.write_volume(result.field.warp(moving), "warped.nii.gz")
    """
    with writing(path) as target:
        name = target.name.lower()
        if dicom_modality is not None:
            dicom.write_series(volume, target, dicom_modality, verdict=verdict)
        elif name.endswith(itk_images.WRITE_SUFFIXES):
            itk_images.write_itk(volume.array, volume.grid, target, verdict_header(verdict))
        elif name.endswith(nifti.SUFFIXES):
            nifti.write_nifti(volume, target, verdict)
        elif name.endswith(raw.SUFFIXES):
            raw.write_raw(volume, target)
        else:
            raise ChronoRegError("End the name in .nrrd, .mha, .nii, .nii.gz or .img, or give dicom_modality.")


def _read_itk_volume(path: Path) -> Volume:
    voxels, grid, header = itk_images.read_itk(path)
    if voxels.shape != grid.shape or voxels.dtype.kind == "c":
        raise ChronoRegError(
            "It holds several values per voxel: colour, vectors or time points.", "Save one grey image per file."
        )
    sizes = " ".join(header.get(key, "") for key in ("spacedirections", "spacings", "elementspacing", "elementsize"))
    if not sizes.strip() or "nan" in sizes.lower():
        _log.warning("%s gives no voxel size, so 1 mm is assumed.", path.name)
    return adopt_volume(voxels, grid)
