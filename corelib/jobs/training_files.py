"""What every training stores beside its model."""

from pathlib import Path

from corelib.errors import ChronoRegError
from corelib.files import writing
from corelib.io.tables.delimited import write_table
from corelib.records import HISTORY_FILE
from corelib.training.folder import FILES, History


def refuse_own_input(cohort: Path, out: Path) -> None:
    if cohort.resolve() in {(out / name).resolve() for name in FILES}:
        raise ChronoRegError(f"{out}: The result would replace its own input, {cohort.name}.", "Choose another folder.")


def write_history(out: Path, history: History) -> None:
    with writing(out / HISTORY_FILE) as target:
        columns = list(history[-1])
        write_table(target, columns, ([row.get(name) for name in columns] for row in history))
