"""A 4D study as its phases: a folder of DICOM, a folder of volumes, or one 4D file."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from corelib.errors import ChronoRegError
from corelib.files import naming, reading
from corelib.geometry import Volume
from corelib.io import itk_images, nifti
from corelib.io.dicom.phases import phase_name, sorted_phases
from corelib.io.dicom.reading import read_slices, series_uids
from corelib.io.volumes import read_volume

_SUFFIXES = (*itk_images.READ_SUFFIXES, *nifti.SUFFIXES)


@dataclass(frozen=True)
class Phase:
    """`name` can be a folder's. `load` reads it, and gives what result.json says of it beside its grid."""

    name: str
    load: Callable[[], tuple[Volume, dict[str, Any]]]
    uids: dict[str, Any] = field(default_factory=dict)


def find_phases(path: Path) -> list[Phase]:
    """In the order of the breathing cycle. They are loaded one at a time, unless they are one NRRD or MetaImage."""
    with reading(path) as source:
        if source.is_dir():
            phases = _in_folder(source)
        elif source.name.lower().endswith(nifti.SUFFIXES):
            phases = _in_nifti(source)
        elif source.suffix.lower() in itk_images.READ_SUFFIXES:
            phases = _in_itk_file(source)
        else:
            raise ChronoRegError("Give the study's folder, or a 4D file as NIfTI, NRRD or MetaImage.")
        if len(phases) < 2:
            raise ChronoRegError("It holds only one volume. Give the folder that has all phases, or a 4D file.")
    return phases


def file_phases(paths: Sequence[Path], names: Sequence[str]) -> list[Phase]:
    def load(path: Path) -> tuple[Volume, dict[str, Any]]:
        return read_volume(path), {"image": str(path.absolute())}

    return [Phase(name, partial(load, path)) for path, name in zip(paths, safe_names(names), strict=True)]


def safe_names(names: Sequence[str]) -> list[str]:
    """Those given where they are distinct numbers, and otherwise a count from 0."""
    fit = all(re.fullmatch(r"\d{1,8}(\.\d{1,6})?", name, re.ASCII) for name in names)
    numbers = list(map(float, names)) if fit and len(set(map(float, names))) == len(names) else range(len(names))
    return list(map(phase_name, numbers))


def _in_folder(folder: Path) -> list[Phase]:
    def load(slices: Any, more: dict[str, Any]) -> tuple[Volume, dict[str, Any]]:
        with naming(folder, "read"):
            volume, uids = read_slices(slices)
        return volume, {"image": str(Path(os.path.commonpath([one.path for one in slices])).absolute()), **uids, **more}

    if found := sorted_phases(folder):
        parted = len({slices[0].text("SeriesInstanceUID") for slices in found.values()}) < len(found)
        more = {"is_part": True} if parted else {}
        return [Phase(name, partial(load, slices, more), series_uids(slices) | more) for name, slices in found.items()]
    files = [file for file in folder.glob("[!.]*") if file.name.lower().endswith(_SUFFIXES)]
    patterns = {re.sub(r"\d+", "#", file.name) for file in files}
    if len(patterns) != 1:
        present = "volumes whose names differ in more than a number" if files else "no volumes"
        raise ChronoRegError(
            f"It holds no DICOM images, and {present}. "
            "Put the phases alone in a folder, as in phase_00.nrrd, phase_10.nrrd."
        )
    numbers = {file: re.findall(r"\d+", file.name) for file in files}
    varying = [column for column in zip(*numbers.values(), strict=True) if len(set(column)) > 1]
    files.sort(key=lambda file: list(map(int, numbers[file])))
    return file_phases(files, sorted(varying[0], key=int) if len(varying) == 1 else [""] * len(files))


def _numbered(path: Path, names: Sequence[str], volume_at: Callable[[int], Volume]) -> list[Phase]:
    def load(time: int) -> tuple[Volume, dict[str, Any]]:
        with naming(path, "read"):
            return volume_at(time), {"image": str(path.absolute()), "frame": time}

    return [Phase(name, partial(load, time)) for time, name in enumerate(safe_names(names))]


def _in_nifti(path: Path) -> list[Phase]:
    image = nifti.checked_image(path)
    count = image.shape[3] if len(image.shape) > 3 and np.prod(image.shape[4:]) == 1 else 1
    return _numbered(path, [""] * count, partial(nifti.volume_of, path, image))


def _in_itk_file(path: Path) -> list[Phase]:
    """Slicer saves a sequence as several values for each voxel."""
    image, header = itk_images.read_itk_series(path)
    if image.GetDimension() < 3:
        return []
    in_voxels = image.GetDimension() == 3
    count = image.GetNumberOfComponentsPerPixel() if in_voxels else image.GetSize()[3]
    indices = next((value.split() for key, value in header.items() if key.endswith("indexvalues")), [])

    def volume_at(time: int) -> Volume:
        own = sitk.VectorIndexSelectionCast(image, time) if in_voxels else image[:, :, :, time]
        return Volume(sitk.GetArrayViewFromImage(own), itk_images.grid_of(own))

    return _numbered(path, indices if len(indices) == count else [""] * count, volume_at)
