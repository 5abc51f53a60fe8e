"""Files that appear whole or not at all, and errors that name them."""

import itertools
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from corelib.errors import ChronoRegError

AnyPath = str | PathLike[str]
_STAGING_PREFIX = ".partial-"
DRAFT_PREFIX = "chronoreg-unfinished-"
"""A draft that holds scans is not hidden, in case a killed run leaves it."""


def checked_path(path: AnyPath) -> Path:
    try:
        str(Path(path).absolute()).encode()
    except UnicodeEncodeError as error:
        # SimpleITK aborts the process on such a path.
        raise ChronoRegError(f"The path {str(path)!a} is not valid UTF-8.", "Rename the file or its folder.") from error
    return Path(path)


@contextmanager
def reading(path: AnyPath) -> Iterator[Path]:
    """Check that the path exists, and put its name before any error that the user can mend."""
    source = checked_path(path)
    with naming(source, "read"):
        if not source.exists():
            raise ChronoRegError("There is no such file or folder.", "Check the path.")
        yield source


@contextmanager
def writing(path: AnyPath) -> Iterator[Path]:
    """A place to write one file or folder, which takes the name `path` once the block has finished."""
    target = checked_path(path)
    with naming(target, "written"), staging(target.parent) as folder:
        yield folder / target.name
        try:
            (folder / target.name).replace(target)
        except PermissionError as error:
            if not target.is_file():
                raise
            raise in_use("It", kept_as(folder / target.name, target)) from error


def move_all(moves: Iterable[tuple[Path, Path]]) -> None:
    """All or none. Windows refuses to move or replace a file that another program has open."""
    done = []
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            source.replace(target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            target.replace(source)
        raise


def kept_as(draft: Path, wanted: Path) -> Path:
    """Keep a finished file or folder that cannot have the place `wanted`, beside that."""
    names = (wanted.with_name(f"new{number if number > 1 else ''}-{wanted.name}") for number in itertools.count(1))
    return Path(shutil.move(draft, next(name for name in names if not name.exists())))


def in_use(subject: str, kept: Path | None) -> ChronoRegError:
    rescue = f" The new one is {kept}." if kept else ""
    return ChronoRegError(
        f"{subject} is open in another program, or read-only, so the earlier result stays as it was.{rescue} "
        "Close the file to have it replaced."
    )


def file_at_fault(error: OSError) -> str:
    return Path(error.filename).name if error.filename else "A file"


@contextmanager
def staging(parent: Path, prefix: str = _STAGING_PREFIX) -> Iterator[Path]:
    """A folder, by default hidden, on the same file system as `parent`, removed afterwards."""
    # Not tempfile's: on Windows, what is moved out of those folders stays closed to other users.
    folder = parent / f"{prefix}{uuid.uuid4().hex[:12]}"
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def require_writable(folder: Path) -> None:
    """Raises OSError where the folder cannot be made or written. It leaves nothing behind."""
    with staging(next(parent for parent in (folder, *folder.absolute().parents) if parent.exists())):
        pass


def remove_staging(parent: Path, *, but: Iterable[Path] = ()) -> None:
    """What a killed process left."""
    for folder in staging_folders(parent) - set(but):
        shutil.rmtree(folder, ignore_errors=True)


def staging_folders(parent: Path) -> set[Path]:
    return {*parent.glob(f"{_STAGING_PREFIX}*"), *parent.glob(f"{DRAFT_PREFIX}*")}


@contextmanager
def naming(path: Path, verb: str) -> Iterator[None]:
    """Put the path before errors that the user can mend. `verb` is "read" or "written"."""
    try:
        yield
    except ChronoRegError as error:
        raise error.about(path) from error
    except OSError as error:
        raise ChronoRegError(f"{path}: It cannot be {verb} ({error.strerror or error}).") from error
