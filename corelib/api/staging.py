"""Files for a task, of what was given in memory."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from corelib.api.images import taken_volume
from corelib.api.origins import image_record, origin_of
from corelib.api.structures import write_structures
from corelib.api.wording import in_python_words
from corelib.files import AnyPath, checked_path, naming, staging
from corelib.geometry import Landmarks, Volume
from corelib.geometry.structure_set import Structures
from corelib.io import write_landmarks, write_volume
from corelib.io.tables.delimited import write_rows


class Copies:
    """Each is named after its argument and its content, so that the same call finds the same files."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.names, self.made = folder.absolute(), dict[Path, str](), list[Path]()

    def file(self, given: Any, name: str) -> Path:
        """A path stays as it is, and so does the file that something was read from."""
        if isinstance(given, str | os.PathLike):
            return checked_path(given)
        given = given if isinstance(given, Structures | Landmarks) else taken_volume(given, name)
        if (origin := origin_of(given)).series is None and (path := origin.unchanged_path):
            return path
        return self.copy(given, name)

    def copy(self, given: Volume | Structures | Landmarks, name: str, *, within: str = "") -> Path:
        with self._draft() as draft:
            if isinstance(given, Landmarks):
                write_landmarks(given, path := draft / "copy.mrk.json")
            elif isinstance(given, Structures):
                is_dicom = image_record(given, given.grid).get("frame_uid")
                write_structures(given, path := draft / ("copy.dcm" if is_dicom else "copy.seg.nrrd"))
            else:
                write_volume(given, path := draft / "copy.nrrd")
            return self._kept(path, name, self.folder / within)

    def scan(self, given: Any, name: str) -> tuple[Path, str | None]:
        """For a task that can be told which series of a folder is meant."""
        if not isinstance(given, str | os.PathLike | Structures | Landmarks):
            given = taken_volume(given, name)
            if path := origin_of(given).unchanged_path:
                return path, origin_of(given).series
        return self.file(given, name), None

    def table(self, rows: Sequence[Mapping[str, Any]], name: str) -> Path:
        cells = [
            {key: str(cell.absolute()) if isinstance(cell, Path) else cell for key, cell in row.items()} for row in rows
        ]
        with self._draft() as draft:
            write_rows(path := draft / "copy.csv", cells)
            return self._kept(path, name, self.folder)

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        self.made += reversed([folder for folder in (self.folder, *self.folder.parents) if not folder.exists()])
        with naming(self.folder, "written"), staging(self.folder) as draft:
            yield draft

    def _kept(self, draft: Path, name: str, folder: Path) -> Path:
        with draft.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:10]
        stem = "_".join("".join(letter if letter.isalnum() and letter.isascii() else " " for letter in name).split())
        if not folder.exists():
            folder.mkdir()
            self.made.append(folder)
        if not (path := folder / f"{stem[:60]}-{digest}{''.join(draft.suffixes)}").exists():
            self.made.append(Path(shutil.move(draft, path)))
        self.names[path] = name
        return path


@contextmanager
def copies_in(folder: Path) -> Iterator[Copies]:
    """If the block fails, what it copied is removed, and its error names the arguments."""
    copies = Copies(folder)
    try:
        with in_python_words(copies.names):
            yield copies
    except BaseException:
        for path in reversed(copies.made):
            with suppress(OSError):
                path.rmdir() if path.is_dir() else path.unlink()
        raise


@contextmanager
def result_folder(out: AnyPath | None) -> Iterator[tuple[Path, Copies]]:
    """With its copies in inputs/. Without `out` it is a temporary one, which is removed if the block fails."""
    folder = Path(tempfile.mkdtemp(prefix="chronoreg-")) if out is None else checked_path(out)
    try:
        with copies_in(folder / "inputs") as copies:
            yield folder, copies
    except BaseException:
        if out is None:
            shutil.rmtree(folder, ignore_errors=True)
        raise
