"""A 4D study as its phases: a folder of DICOM, a folder of volumes, or one 4D file."""

import logging
import os
import re
from collections.abc import Callable, Collection, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import SimpleITK as sitk

from corelib.errors import ChronoRegError
from corelib.files import naming, reading
from corelib.geometry import Grid, Volume
from corelib.geometry.volume import adopt_volume
from corelib.io.dicom.phases import phase_name, require_phases, sorted_phases, volumes_in
from corelib.io.dicom.reading import read_slices, series_uids
from corelib.io.dicom.slices import Slice, scanned
from corelib.io.images import itk_images, nifti
from corelib.io.images.volumes import read_volume
from corelib.results.warning_log import collecting_warnings
from corelib.settings.radiotherapy import PHASE_NAME

Item = TypeVar("Item")
_SUFFIXES = (*itk_images.READ_SUFFIXES, *nifti.SUFFIXES)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Phase:
    """`name` can be a folder's. `load` reads it, and gives what result.json says of it beside its grid."""

    name: str
    load: Callable[[], tuple[Volume, dict[str, Any]]]
    uids: dict[str, Any] = field(default_factory=dict)


def find_phases(path: Path, chosen: Sequence[str] = ()) -> list[Phase]:
    """In the order of the breathing cycle. They are loaded one at a time, unless they are one NRRD or MetaImage.

    `chosen` has NAME=SOURCE for each phase, where the user names and orders them.
    """
    sources = _sources(chosen)
    with reading(path) as source:
        if source.is_dir():
            phases = _in_folder(source, sources)
        elif source.name.lower().endswith(nifti.SUFFIXES):
            phases = _renamed(_in_nifti(source), sources)
        elif source.suffix.lower() in itk_images.READ_SUFFIXES:
            phases = _renamed(_in_itk_file(source), sources)
        else:
            raise ChronoRegError("Give the study's folder, or a 4D file as NIfTI, NRRD or MetaImage.")
        if len(phases) < 2:
            raise ChronoRegError("It holds only one volume.", "Give the folder that has all phases, or a 4D file.")
    return phases


def read_once(phase: Phase, shelf: MutableMapping[str, np.ndarray]) -> Phase:
    """Decoding DICOM takes as long as registering it. Later loads come from the shelf, and repeat the warnings."""
    key, known = f"image {phase.name}", list[tuple[Grid, dict[str, Any], list[str]]]()

    def load() -> tuple[Volume, dict[str, Any]]:
        if known:
            grid, source, warnings = known[0]
            for text in warnings:
                _log.warning("%s", text)
            return adopt_volume(shelf[key], grid), source
        with collecting_warnings() as warnings:
            volume, source = phase.load()
        shelf[key] = volume.array
        known.append((volume.grid, source, warnings))
        return volume, source

    return replace(phase, load=load)


def file_phases(paths: Sequence[Path], names: Sequence[str]) -> list[Phase]:
    return [_file_phase(name, path) for name, path in zip(safe_names(names), paths, strict=True)]


def _file_phase(name: str, path: Path) -> Phase:
    return Phase(name, lambda: (read_volume(path), {"image": str(path.absolute())}))


def _sources(chosen: Sequence[str]) -> dict[str, str]:
    pairs = [[part.strip() for part in given.split("=", 1)] for given in chosen]
    for given, pair in zip(chosen, pairs, strict=True):
        if len(pair) < 2 or not re.fullmatch(PHASE_NAME, pair[0]):
            raise ChronoRegError(f"--phase takes NAME=SOURCE, with a name of letters, digits, - and _; not {given!r}.")
    if len({name.casefold().lstrip("0") for name, _ in pairs}) < len(pairs):
        raise ChronoRegError("--phase gives one name twice.", "Give each phase its own.")
    return {pair[0]: pair[1] for pair in pairs}


def _picked(sources: dict[str, str], candidates: Sequence[tuple[Collection[str], Item]]) -> dict[str, Item]:
    """Each candidate comes with what it may be called. Empty unless each source is one of them."""
    hits = {
        name: [number for number, (known, _) in enumerate(candidates) if source.casefold() in map(str.casefold, known)]
        for name, source in sources.items()
    }
    if not all(hits.values()):
        return {}
    for name, numbers in hits.items():
        if len(numbers) > 1 or list(hits.values()).count(numbers) > 1:
            raise ChronoRegError(f"--phase {name}={sources[name]} is not one volume of its own.", "Use a series' UID.")
    return {name: candidates[numbers[0]][1] for name, numbers in hits.items()}


def _renamed(phases: list[Phase], sources: dict[str, str]) -> list[Phase]:
    picked = _picked(sources, [({phase.name, phase.name.removeprefix("0")}, phase) for phase in phases])
    if sources and not picked:
        raise ChronoRegError(
            f"--phase names {', '.join(sources.values())}.",
            f"Give all as series or files that are there, or all as the "
            f"phases that were found: {', '.join(phase.name for phase in phases)}.",
        )
    return [replace(phase, name=name) for name, phase in picked.items()] or phases


def _series_names(slices: list[Slice]) -> list[str]:
    first = slices[0]
    return [*map(first.text, ("SeriesNumber", "SeriesInstanceUID", "SeriesDescription")), first.path.parent.name]


def safe_names(names: Sequence[str]) -> list[str]:
    """Those given where they are distinct numbers, and otherwise a count from 0."""
    fit = all(re.fullmatch(r"\d{1,8}(\.\d{1,6})?", name, re.ASCII) for name in names)
    numbers = list(map(float, names)) if fit and len(set(map(float, names))) == len(names) else range(len(names))
    return list(map(phase_name, numbers))


def _in_folder(folder: Path, sources: dict[str, str]) -> list[Phase]:
    def load(slices: Any, more: dict[str, Any]) -> tuple[Volume, dict[str, Any]]:
        with naming(folder, "read"):
            volume, uids = read_slices(slices)
        return volume, {"image": str(Path(os.path.commonpath([one.path for one in slices])).absolute()), **uids, **more}

    content = scanned(folder)
    if (
        named := _picked(sources, [(_series_names(slices), slices) for slices in volumes_in(content)])
        if sources
        else {}
    ):
        require_phases(content, named)
    if found := named or sorted_phases(content):
        parted = len({slices[0].text("SeriesInstanceUID") for slices in found.values()}) < len(found)
        more = {"is_part": True} if parted else {}
        phases = [
            Phase(name, partial(load, slices, more), series_uids(slices) | more) for name, slices in found.items()
        ]
        return phases if named else _renamed(phases, sources)
    files = [file for file in folder.glob("[!.]*") if file.name.lower().endswith(_SUFFIXES)]
    if picked := _picked(sources, [({file.name, file.name.partition(".")[0]}, file) for file in files]):
        return list(map(_file_phase, picked, picked.values()))
    patterns = {re.sub(r"\d+", "#", file.name) for file in files}
    if len(patterns) != 1:
        present = "volumes whose names differ in more than a number" if files else "no volumes"
        raise ChronoRegError(
            f"It holds no DICOM images, and {present}.",
            "Put the phases alone in a folder, as in phase_00.nrrd, phase_10.nrrd, or name them with --phase.",
        )
    numbers = {file: re.findall(r"\d+", file.name) for file in files}
    varying = [column for column in zip(*numbers.values(), strict=True) if len(set(column)) > 1]
    files.sort(key=lambda file: list(map(int, numbers[file])))
    names = sorted(varying[0], key=int) if len(varying) == 1 else [""] * len(files)
    return _renamed(file_phases(files, names), sources)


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
        volume = sitk.VectorIndexSelectionCast(image, time) if in_voxels else image[:, :, :, time]
        return Volume(sitk.GetArrayViewFromImage(volume), itk_images.grid_of(volume))

    return _numbered(path, indices if len(indices) == count else [""] * count, volume_at)


def phase_named(name: str, names: Sequence[str]) -> str | None:
    """0, 00 and 0.0% are one name."""

    def key(text: str) -> str:
        plain = text.lower().replace("%", "").replace(" ", "").replace(",", ".")
        return (plain.rstrip("0").rstrip(".") if "." in plain else plain).lstrip("0")

    return next((known for known in names if name.strip() and key(known) == key(name)), None)
