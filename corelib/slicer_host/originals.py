"""The DICOM files behind a node. A job gets them in its place only while the node still holds what they hold."""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry import Volume
from corelib.io.flipping import on_lattice
from corelib.json_files import read_record, write_record
from corelib.results.names import RESULT_FILE
from corelib.results.records import FORMAT_VERSION
from corelib.slicer_host.hierarchy import file_of, files_of_series, instance_uids


def slice_files(node: Any) -> list[Path]:
    """Empty unless the database has them all."""
    files = list(map(file_of, dict.fromkeys(instance_uids(node))))
    return list(filter(None, files)) if all(files) else []


def link_files(files: Sequence[Path], folder: Path) -> None:
    """The database may keep many series in one folder."""
    folder.mkdir(parents=True)
    for number, file in enumerate(files):
        try:
            (folder / f"{number:04d}.dcm").symlink_to(file.absolute())
        except OSError:
            # Windows allows links only to some users.
            shutil.copyfile(file, folder / f"{number:04d}.dcm")


def point_at_originals(result: Path) -> None:
    """A result's folder that the user keeps must not name our links, which go with the job."""
    record = read_record(path := result / RESULT_FILE, FORMAT_VERSION)
    for image in record["inputs"].get("images") or [own for own in record["inputs"].values() if isinstance(own, dict)]:
        if (files := list(map(file_of, image.get("instance_uids", ())))) and all(files):
            # On Windows, files on two drives have no common path.
            with suppress(ValueError):
                image |= {"first_file": str(files[0]), "image": os.path.commonpath(list(map(str, files)))}
            write_record(record, path, FORMAT_VERSION)


def label_of(node: Any) -> dict[str, str] | None:
    """What a report says of its series."""
    if not (file := next(map(file_of, instance_uids(node)), None)):
        return None
    from corelib.io.dicom.naming import series_label

    return series_label(file)


def holds(folder: Path, volume: Volume) -> bool:
    from corelib.io.dicom import read_series

    with suppress(ChronoRegError, OSError):
        return _is_same(read_series(folder, None)[0], volume)
    return False


def sources_within(study: Path, phases: Mapping[str, Any]) -> list[str]:
    """The values of --phase for nodes that share a series. Empty unless we part it as Slicer has."""
    from corelib.io.phases import find_phases

    with suppress(ChronoRegError, KeyError):
        found = {frozenset(phase.uids["instance_uids"]): phase.name for phase in find_phases(study)}
        return [f"{name}={found[frozenset(instance_uids(node))]}" for name, node in phases.items()]
    return []


def dose_file(node: Any, dose: Volume) -> Path | None:
    """A series may hold the doses of several beams."""
    from corelib.io.dicom import doses, objects

    for file in files_of_series(node):
        with suppress(ChronoRegError, OSError):
            if _is_same(doses.dose_in(objects.read_object(file, "RTDOSE")), dose):
                return file
    return None


def _is_same(stored: Volume, shown: Volume) -> bool:
    if not (turned := on_lattice(stored, shown.grid)):
        return False
    ours, theirs = turned.array, shown.array
    return np.array_equal(ours, theirs) or all(
        np.allclose(one, other, rtol=1e-4, atol=1e-6) for one, other in zip(ours, theirs, strict=True)
    )
