"""What a course is said to consist of, before any image is read."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from corelib.files import naming, reading
from corelib.geometry.grid import grid_record
from corelib.io.dicom.reading import read_slices
from corelib.io.dicom.slices import Slice, series_in, sorted_files
from corelib.io.images.volumes import files_of, read_volume_and_uids
from corelib.io.pairs import LoadedImage
from corelib.io.tables.listings import PLAIN_NAME


@dataclass(frozen=True)
class Scan:
    """A DICOM series that has been found has its `files` and `content`. Its headers are too large to keep."""

    path: Path
    series: str | None = None
    files: tuple[Path, ...] = field(default=(), compare=False, repr=False)
    content: str = field(default="", compare=False)

    def found_as(self, slices: Sequence[Slice]) -> "Scan":
        content = digest_of(
            sorted((one.text("SOPInstanceUID"), one.text("ImagePositionPatient"), one.content) for one in slices)
        )
        return replace(self, files=tuple(dict.fromkeys(one.path for one in slices)), content=content)

    def loaded(self) -> LoadedImage:
        uids: dict[str, Any]
        if self.files:
            with reading(self.path):
                volume, uids = read_slices(series_in(sorted_files(self.files), None))
        else:
            volume, uids = read_volume_and_uids(self.path, self.series, None)
        unused = dict.fromkeys(("mask", "landmarks", "structures"))
        record = {"image": str(self.path.absolute()), **unused, "grid": grid_record(volume.grid), **uids}
        return LoadedImage(volume, None, None, record)

    def digest(self) -> str:
        """It stays when the files are moved or copied, and when others join them."""
        return self.content or digest_of([self.series, files_digest([self.path])])


@dataclass(frozen=True, kw_only=True)
class ListedFraction:
    """`doses` are one, or one for each beam; without any, the planned dose stands in.

    It stands for `fractions` that were delivered, and its dose is that of `plan_fractions`, by default as many.
    `match` is the registration by which the couch was moved. With a `problem`, it is left out.
    """

    name: str
    scan: Scan
    doses: tuple[Path, ...] = ()
    fractions: int | None = None
    plan_fractions: int | None = None
    is_earlier: bool = False
    match: Path | None = None
    problem: str = ""
    is_exported: bool = False
    """Then its doses were found by their UIDs."""

    @property
    def folder(self) -> str:
        return folder_name(self.name)

    @property
    def paths(self) -> list[Path]:
        return [self.scan.path, *self.doses, *filter(None, [self.match])]


@dataclass(frozen=True)
class Listing:
    """An export may hold the planning CT's structures and dose too."""

    fractions: list[ListedFraction]
    structures: Path | None = None
    planned_doses: tuple[Path, ...] = ()
    plans: dict[str, Path] = field(default_factory=dict)
    """Plans and structure sets, by their UIDs."""


def folder_name(name: str) -> str:
    """The name itself, where every file system takes that."""
    if PLAIN_NAME.fullmatch(name):
        return name
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', name).strip('_')[:40] or 'fraction'}-{digest_of(name)[:6]}"


def digest_of(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


def files_digest(paths: Iterable[Path]) -> str:
    digests = []
    for file in (file for path in paths for file in files_of(path) if file.is_file()):
        with naming(file, "read"), file.open("rb") as stream:
            digests.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return digest_of(sorted(digests))
