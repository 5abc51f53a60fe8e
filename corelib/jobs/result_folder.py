"""A folder that is finished only once its result.json is there."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from corelib.errors import ChronoRegError
from corelib.files import checked_path, naming, staging
from corelib.io.fields import RESULT_FILE


def check_result_folder(folder: Path, outputs: Sequence[str], inputs: Iterable[Path], *, overwrite: bool) -> None:
    """Refuse, before any work, a folder that cannot be written or where writing would lose something."""
    with naming(checked_path(folder), "written"):
        if folder.exists() and not folder.is_dir():
            raise ChronoRegError("It is a file. Give a folder for the result.")
        if (folder / RESULT_FILE).exists() and not overwrite:
            raise ChronoRegError("It already holds a finished result. Choose another folder, or pass --overwrite.")
        present = [name for name in outputs if (folder / name).exists()]
        # An interrupted run leaves its images first; without any, these files are somebody else's.
        if present and not overwrite and not any(name.endswith(".nrrd") for name in present):
            raise ChronoRegError(
                f"The result would replace its {present[0]}. Choose another folder, or pass --overwrite."
            )
        targets = {(folder / name).resolve() for name in outputs}
        for source in inputs:
            if source.resolve() in targets:
                raise ChronoRegError(f"The result would replace its own input, {source.name}. Choose another folder.")
        with staging(next(parent for parent in (folder, *folder.absolute().parents) if parent.exists())):
            pass


@contextmanager
def filling(folder: Path, outputs: Sequence[str]) -> Iterator[Path]:
    """A place to write a whole result. An earlier one stays as it is until the new one is complete."""
    with naming(folder, "written"), staging(folder) as draft:
        yield draft
        (folder / RESULT_FILE).unlink(missing_ok=True)
        for name in sorted(outputs, key=lambda name: name == RESULT_FILE):
            if (draft / name).exists():
                (draft / name).replace(folder / name)
            else:
                (folder / name).unlink(missing_ok=True)
