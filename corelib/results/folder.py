"""Claiming, checking and finishing a result's folder. It is finished only once its result.json is there."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Self, TypeVar

from corelib import files
from corelib.errors import ChronoRegError, OccupiedError
from corelib.json_files import write_record
from corelib.results.claims import claiming
from corelib.results.names import CHECKPOINT_FILE, MATRIX_KEY, MODEL_FILE, REPORT_FILE, RESULT_FILE, SERIES_FOLDERS
from corelib.results.records import FORMAT_VERSION, PhasesRecord, Record, RegistrationRecord, read_result
from corelib.settings.radiotherapy import PHASE_NAME

Finished = TypeVar("Finished", bound=Record)
_ELSEWHERE = "Choose another folder."


class ResultFolder:
    """`kind` says which files the result has. Its time counts from when this is made."""

    def __init__(self, path: files.AnyPath, kind: type[Record], *, overwrite: bool = False) -> None:
        self.path, self.kind, self.overwrite = files.checked_path(path), kind, overwrite
        self._files, self._target, self._began = kind.FILES, self.path, time.perf_counter()

    @contextmanager
    def claimed(self, inputs: Iterable[Path] | None) -> Iterator[Self]:
        """No other job can start in it meanwhile. Without `inputs`, it is for the caller to `check` it."""
        with claiming(self.path, "working"):
            if inputs is not None:
                self.check(inputs)
            yield self

    def check(self, inputs: Iterable[Path], phases: Sequence[str] = ()) -> None:
        """Refuse, before any work, a folder that cannot be written or where writing would lose something."""
        self._files, folder = _with_phases(self.kind, phases), self.path
        self.refuse_inputs(inputs)
        with files.naming(folder, "written"):
            if folder.exists() and not folder.is_dir():
                raise ChronoRegError("It is a file.", "Give a folder for the result.")
            if MODEL_FILE not in self._files and _present(folder, (MODEL_FILE, CHECKPOINT_FILE)):
                raise ChronoRegError("It holds a model.", "Choose another folder for the result.")
            present = _present(folder, self._files)
            is_finished, is_ours = any(name.endswith(RESULT_FILE) for name in present), self._was_begun_by_us()
            # What goes on after it has finished never clears another result away.
            if is_finished and self.kind.GOES_ON and not is_ours:
                raise ChronoRegError(f"It holds a result that is not a {self.kind.task}.", _ELSEWHERE)
            if is_finished and not self.kind.GOES_ON and not self.overwrite:
                raise OccupiedError("It already holds a finished result.")
            if present and not (is_ours or self.overwrite):
                raise OccupiedError(f"The result would replace its {present[0]}.")
            if in_the_way := [Path(name).parent for name in self._files if (folder / name).parent.is_file()]:
                raise ChronoRegError(f"Its file {in_the_way[0]} is in the result's way.", _ELSEWHERE)
            files.require_writable(folder)

    def refuse_inputs(self, inputs: Iterable[Path]) -> None:
        with files.naming(self.path, "written"):
            replaced = {(self.path / name).resolve() for name in self._replaced()}
            replaced |= {path.parent for path in replaced if path.parent.name in SERIES_FOLDERS.values()}
            if lost := [source.name for source in inputs if source.resolve() in replaced]:
                raise ChronoRegError(f"The result would replace its own input, {lost[0]}.", _ELSEWHERE)

    @contextmanager
    def drafting(self) -> Iterator[Path]:
        """A place to write a whole result. An earlier one stays as it is until the new one is complete."""
        folder = self.path
        with files.naming(folder, "written"), files.staging(folder, files.DRAFT_PREFIX) as draft:
            self._target = draft
            yield draft
            earlier = dict.fromkeys(reversed(self._replaced()))
            with files.staging(folder) as aside:
                moves = [(folder / name, aside / name) for name in earlier if not (folder / name).is_dir()]
                try:
                    files.move_all([*moves, *((draft / name, folder / name) for name in _present(draft, self._files))])
                except PermissionError as error:
                    raise files.in_use(files.file_at_fault(error), files.kept_as(draft, folder / "result")) from error
            for parent in {(folder / name).parent for name in earlier} - {folder}:
                with suppress(OSError):
                    parent.rmdir()

    def finish(self, record: Finished, report: str, within: str = "") -> Finished:
        """Into the draft, if there is one, or a folder `within` that. Returns the record with its total time."""
        with files.writing(self._target / within / REPORT_FILE) as target:
            target.write_text(report, encoding="utf-8")
        record = replace(record, seconds={**record.seconds, "total": time.perf_counter() - self._began})
        write_record(record.content(), self._target / within / RESULT_FILE, FORMAT_VERSION)
        return record

    def _was_begun_by_us(self) -> bool:
        """Without a file of its progress, an interrupted run leaves its field first."""
        if self.kind.PROGRESS_FILE:
            return (self.path / self.kind.PROGRESS_FILE).is_file()
        with suppress(OSError), (self.path / self._files[0]).open("rb") as file:
            return MATRIX_KEY.encode() in file.read(4096)
        return False

    def _replaced(self) -> list[str]:
        """What another task left must not pass for a part of the new result."""
        earlier: tuple[str, ...] = ()
        with suppress(ChronoRegError):
            record = read_result(self.path)
            phases = record.names if isinstance(record, PhasesRecord) else []
            # A batch's table belongs with its pairs, which stay.
            kind = Record if record.PROGRESS_FILE else type(record)
            earlier = _with_phases(kind, [name for name in phases if re.fullmatch(PHASE_NAME, name)])
        return _present(self.path, (*self._files, *earlier))


def _with_phases(kind: type[Record], phases: Sequence[str]) -> tuple[str, ...]:
    of_phase = (*RegistrationRecord.FILES, *PhasesRecord.PHASE_FILES)
    return (*(f"{phase}/{name}" for phase in phases for name in of_phase), *kind.FILES)


def _present(folder: Path, names: Iterable[str]) -> list[str]:
    """Those that are there, with each # filled in."""
    return [
        found
        for name in names
        for path in sorted(folder.glob(name.replace("#", "*")))
        if re.sub(r"\d+", "#", found := path.relative_to(folder).as_posix()) == name or "#" not in name
    ]
