"""A folder that is finished only once its result.json is there."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from corelib.errors import ChronoRegError
from corelib.files import (
    DRAFT_PREFIX,
    checked_path,
    file_at_fault,
    in_use,
    kept_as,
    move_all,
    naming,
    require_writable,
    staging,
    writing,
)
from corelib.io.transforms.fields import is_our_field
from corelib.jobs.outputs import outputs_of
from corelib.records import (
    CHECKPOINT_FILE,
    MODEL_FILE,
    REPORT_FILE,
    RESULT_FILE,
    RESULT_FORMAT_VERSION,
    read_record,
    write_record,
)
from corelib.results.claims import claiming
from corelib.settings.radiotherapy import PHASE_NAME

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def alone_in_out(job: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """While the job runs, no other can start in the folder that is its argument `out`."""

    @functools.wraps(job)
    def claimed(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        with claiming(inspect.signature(job).bind(*arguments, **options).arguments["out"], "working"):
            return job(*arguments, **options)

    return claimed


def check_result_folder(
    folder: Path, task: str, inputs: Iterable[Path], *, overwrite: bool, folders: Sequence[str] = ()
) -> None:
    """Refuse, before any work, a folder that cannot be written or where writing would lose something."""
    outputs = outputs_of(task, folders)
    with naming(checked_path(folder), "written"):
        if folder.exists() and not folder.is_dir():
            raise ChronoRegError("It is a file.", "Give a folder for the result.")
        if any((folder / name).exists() for name in (MODEL_FILE, CHECKPOINT_FILE)):
            raise ChronoRegError("It holds a model.", "Choose another folder for the result.")
        present = _present(folder, outputs)
        if any(name.endswith(RESULT_FILE) for name in present) and not overwrite:
            raise ChronoRegError("It already holds a finished result. Choose another folder, or pass --overwrite.")
        # An interrupted run leaves its field first; without that, these files are somebody else's.
        if present and not overwrite and not (present[0] == outputs[0] and is_our_field(folder / present[0])):
            raise ChronoRegError(
                f"The result would replace its {present[0]}. Choose another folder, or pass --overwrite."
            )
        targets = {(folder / name).resolve() for name in _present(folder, (*outputs, *_earlier_outputs(folder)))}
        for source in inputs:
            if source.resolve() in targets:
                raise ChronoRegError(
                    f"The result would replace its own input, {source.name}.", "Choose another folder."
                )
        for name in outputs:
            if (folder / name).parent.is_file():
                raise ChronoRegError(f"Its file {Path(name).parent} is in the result's way.", "Choose another folder.")
        require_writable(folder)


@contextmanager
def filling(folder: Path, task: str, folders: Sequence[str] = ()) -> Iterator[Path]:
    """A place to write a whole result. An earlier one stays as it is until the new one is complete."""
    outputs = outputs_of(task, folders)
    with naming(folder, "written"), staging(folder, DRAFT_PREFIX) as draft:
        yield draft
        earlier = dict.fromkeys(reversed(_present(folder, (*outputs, *_earlier_outputs(folder)))))
        with staging(folder) as aside:
            leaving = [(folder / name, aside / name) for name in earlier if not (folder / name).is_dir()]
            try:
                move_all([*leaving, *((draft / name, folder / name) for name in _present(draft, outputs))])
            except PermissionError as error:
                raise in_use(file_at_fault(error), kept_as(draft, folder / "result")) from error
        for parent in {(folder / name).parent for name in earlier} - {folder}:
            with suppress(OSError):
                parent.rmdir()


def write_summaries(folder: Path, record: dict[str, Any], report: str, seconds: float) -> None:
    (folder / REPORT_FILE).write_text(report, encoding="utf-8")
    record["seconds"]["total"] = seconds
    write_record(record, folder / RESULT_FILE, RESULT_FORMAT_VERSION)


def write_ending(out: Path, record: Mapping[str, Any], report: str) -> None:
    """For a folder that is filled in place, and not through a draft."""
    with writing(out / REPORT_FILE) as target:
        target.write_text(report, encoding="utf-8")
    write_record(record, out / RESULT_FILE, RESULT_FORMAT_VERSION)


def _present(folder: Path, names: Iterable[str]) -> list[str]:
    """Those that are there, with each # filled in."""
    return [
        found
        for name in names
        for path in sorted(folder.glob(name.replace("#", "*")))
        if re.sub(r"\d+", "#", found := path.relative_to(folder).as_posix()) == name or "#" not in name
    ]


def _earlier_outputs(folder: Path) -> tuple[str, ...]:
    """What another task left must not pass for a part of the new result."""
    try:
        record = read_record(folder / RESULT_FILE, RESULT_FORMAT_VERSION)
    except ChronoRegError:
        return ()
    names = [str(phase["name"]) for phase in record["phases"]] if record.get("task") == "phases" else []
    return outputs_of(str(record.get("task")), [name for name in names if re.fullmatch(PHASE_NAME, name)])
