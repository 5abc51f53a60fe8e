"""A cohort's one table: a row for each subject, visit and structure."""

from collections.abc import Iterator, Mapping, Sequence

from corelib.io.tables.delimited import column_key
from corelib.io.visits.cohorts import Subject, Visit
from corelib.results.records import Block, TrackRecord
from corelib.results.records.tracks import LEFT_OUT

_FIRST = "subject", "visit", "time", "days", "status", "verdict"
_LAST = "image", "folder", "verdict_reasons", "error"


def long_table(
    subjects: Sequence[Subject], states: Sequence[Block], records: Mapping[str, TrackRecord]
) -> tuple[list[Block], list[str]]:
    """Its rows and its columns. Every listed visit has a row, whatever became of it."""
    found = [
        pair for own, state in zip(subjects, states, strict=True) for pair in _rows(own, state, records.get(own.name))
    ]
    ours = dict.fromkeys([*_FIRST, *(name for row, _ in found for name in row if name not in _LAST), *_LAST])
    taken = set(map(column_key, ours))
    theirs = {
        name: f"table_{name}" if column_key(name) in taken else name for _, visit in found for name in visit.others
    }
    rows = [row | {theirs[name]: cell for name, cell in visit.others.items()} for row, visit in found]
    return rows, [*list(ours)[: -len(_LAST)], *theirs.values(), *_LAST]


def _rows(subject: Subject, state: Block, record: TrackRecord | None) -> Iterator[tuple[Block, Visit]]:
    for number, visit in enumerate([*subject.visits, *subject.left_out], 1):
        row = {"subject": subject.name, "time": visit.time and visit.time.shown(0), "image": visit.image}
        if number > len(subject.visits):
            yield row | {"status": LEFT_OUT, "error": f"It has {visit.lack}."}, visit
            continue
        row |= {"visit": number, **{name: state[name] for name in ("status", "error", "folder")}}
        if not record:
            yield row, visit
            continue
        for figures in [own for own in record.structures if own["visit"] == number] or [{}]:
            merged = row | figures | record.visits[number - 1]
            yield merged | {"time": row["time"] if visit.time else merged["time"]}, visit
