"""Files that appear whole or not at all, and errors that name them."""

import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from corelib.errors import ChronoRegError

AnyPath = str | PathLike[str]
_STAGING_PREFIX = ".partial-"


def checked_path(path: AnyPath) -> Path:
    try:
        str(Path(path).absolute()).encode()
    except UnicodeEncodeError as error:
        # SimpleITK aborts the process on such a path.
        raise ChronoRegError(f"The path {str(path)!a} is not valid UTF-8. Rename the file or its folder.") from error
    return Path(path)


@contextmanager
def reading(path: AnyPath) -> Iterator[Path]:
    """Check that the path exists, and put its name before any error that the user can mend."""
    source = checked_path(path)
    with naming(source, "read"):
        if not source.exists():
            raise ChronoRegError("There is no such file or folder. Check the path.")
        yield source


@contextmanager
def writing(path: AnyPath) -> Iterator[Path]:
    """A place to write one file or folder, which takes the name `path` once the block has finished."""
    target = checked_path(path)
    with naming(target, "written"), staging(target.parent) as folder:
        yield folder / target.name
        (folder / target.name).replace(target)


@contextmanager
def staging(parent: Path) -> Iterator[Path]:
    """A hidden folder on the same file system as `parent`, removed afterwards."""
    # Not tempfile's: on Windows, what is moved out of those folders stays closed to other users.
    folder = parent / f"{_STAGING_PREFIX}{uuid.uuid4().hex[:12]}"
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
    return set(parent.glob(f"{_STAGING_PREFIX}*"))


@contextmanager
def naming(path: Path, verb: str) -> Iterator[None]:
    """Put the path before errors that the user can mend. `verb` is "read" or "written"."""
    try:
        yield
    except ChronoRegError as error:
        raise ChronoRegError(f"{path}: {error}") from error
    except OSError as error:
        raise ChronoRegError(f"{path}: It cannot be {verb} ({error.strerror or error}).") from error
