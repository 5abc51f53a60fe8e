"""What every result.json has."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar

from corelib.json_files import read_record
from corelib.results import names
from corelib.results.passed_verdicts import verdict_lines
from corelib.results.verdict import Verdict

FORMAT_VERSION = 1
Block = dict[str, Any]

ENDING = names.REPORT_FILE, names.RESULT_FILE
_KINDS: dict[str, type["Record"]] = {}


@dataclass(frozen=True, kw_only=True)
class Record:
    """A field whose default is None is stored only where it has a value. One that an old file lacks is None."""

    task: ClassVar[str] = ""
    FILES: ClassVar[tuple[str, ...]] = ()
    """In the order in which they appear. # stands for any number."""
    PROGRESS_FILE: ClassVar[str | None] = None
    """It marks an unfinished folder as one to resume."""
    GOES_ON: ClassVar[bool] = False
    """A finished folder is added to, not replaced."""
    AFTER_INTERRUPT: ClassVar[str] = "The result is not finished."

    verdict: Verdict | None = None
    """Of a field, and of all that is made from fields."""
    inputs: Block
    settings: Block
    device: str
    warnings: list[str]
    seconds: dict[str, float] = field(default_factory=dict)

    def __init_subclass__(cls) -> None:
        _KINDS[cls.task] = cls

    def content(self) -> Block:
        optional = {field.name for field in fields(self) if field.default is None}
        return {"task": self.task} | {
            name: value for name, value in vars(self).items() if value is not None or name not in optional
        }

    def summary(self) -> Iterator[str]:
        """A few lines for a terminal or a panel."""
        yield from verdict_lines(self.verdict)
        yield from self._lines()

    def _lines(self) -> Iterator[str]:
        yield from ()


def record_of(content: Mapping[str, Any]) -> Record:
    kind = _KINDS.get(str(content.get("task")), Record)
    values: Block = {field.name: content.get(field.name) for field in fields(kind)}
    return kind(**values)


def read_result(folder: Path) -> Record:
    return record_of(read_record(folder / names.RESULT_FILE, FORMAT_VERSION))
