"""What a course is said to consist of, before any image is read."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from corelib.files import naming
from corelib.geometry.grid import grid_record
from corelib.io.dicom.reading import read_slices
from corelib.io.dicom.slices import Slice
from corelib.io.images.volumes import files_of, read_volume_and_uids
from corelib.io.pairs import LoadedImage


@dataclass(frozen=True)
class Scan:
    """`slices` are those of a series that has been found already."""

    path: Path
    series: str | None = None
    slices: list[Slice] | None = field(default=None, compare=False, repr=False)

    def loaded(self) -> LoadedImage:
        uids: dict[str, Any]
        volume, uids = read_slices(self.slices) if self.slices else read_volume_and_uids(self.path, self.series, None)
        unused = dict.fromkeys(("mask", "landmarks", "structures"))
        record = {"image": str(self.path.absolute()), **unused, "grid": grid_record(volume.grid), **uids}
        return LoadedImage(volume, None, None, record)

    def digest(self) -> str:
        """It stays when the files are moved or copied."""
        if self.slices:
            return digest_of(sorted((one.text("SOPInstanceUID"), one.content) for one in self.slices))
        return digest_of([self.series, files_digest([self.path])])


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
    if re.fullmatch(r"(?!(?i:con|prn|aux|nul|com\d|lpt\d)$)\w[\w-]{0,59}", name, re.ASCII):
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
