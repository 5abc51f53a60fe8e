"""A cohort's subjects and their visits, from a BIDS folder: sub-*/ses-*/anat."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from corelib.errors import ChronoRegError
from corelib.files import naming, reading
from corelib.io.tables.delimited import Row, column_key
from corelib.io.tables.listings import UNKNOWN, filling, find_column, read_listing
from corelib.io.visits.cohorts import Subject, Visit, carried_cells, subjects_of, times_by_line
from corelib.settings.visits import CohortLayout, VisitOptions

_NAME = re.compile(r"((?:[a-zA-Z]+-[a-zA-Z0-9+]+_)+)([a-zA-Z0-9]+)\.nii(\.gz)?")
_EARLIEST = re.compile(r"ses-(screen(ing)?|sc|baseline|base|bl|before|pre[a-z]*)\d*", re.IGNORECASE)
_TIME = "acq_time"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Scan:
    """`variant` is its name's entities but for subject, session and run."""

    path: Path
    variant: frozenset[str]
    run: int
    suffix: str


def is_bids(folder: Path) -> bool:
    return folder.is_dir() and any(path.is_dir() for path in folder.glob("sub-*"))


def read_bids(root: Path, layout: CohortLayout, options: VisitOptions) -> list[Subject]:
    root = root.absolute()
    with naming(root, "read"):
        scans = {
            subject.name: {
                session.name: list(filter(None, map(_scan, sorted(session.glob("anat/sub-*")))))
                for session in sorted(_folders(subject, "ses-"), key=_session_order)
            }
            for subject in _folders(root, "sub-")
        }
        wanted = _wanted([scan for own in scans.values() for found in own.values() for scan in found], layout.suffix)
    participants, listed, doubts = (
        _by_id(root / "participants.tsv", "participant_id"),
        [],
        defaultdict[str, list[str]](list),
    )
    for subject, sessions in scans.items():
        visits = _visits(subject, {name: list(filter(wanted, own)) for name, own in sessions.items()}, root, doubts)
        try:
            described = _by_id(root / subject / f"{subject}_sessions.tsv", "session_id")
            acquired = [_acquired(root, subject, *item) for item in visits.items()]
        except ChronoRegError as error:
            visits = {session: replace(visit, fault=str(error)) for session, visit in visits.items()}
            described, acquired = {}, [{}] * len(visits)
        for (session, visit), when in zip(visits.items(), acquired, strict=True):
            known = {key: cell for key, cell in described.get(session, {}).items() if cell.casefold() not in UNKNOWN}
            cells = {"subject": subject, "session": session} | participants.get(subject, {})
            cells |= described.get(session, {}) | when | known | {"subject": subject, "session": session}
            listed.append((subject, visit, cells))
    with naming(root, "read"):
        by_subject = _described(listed, layout, options)
        for subject, own in by_subject.items():
            _doubt_order(subject, [visit for visit in own if not visit.lack], doubts)
        for doubt, whose in doubts.items():
            _log.warning("%s: %s.", doubt, "; ".join(whose))
        return subjects_of({subject: by_subject[subject] for subject in scans}, root)


def _folders(parent: Path, prefix: str) -> list[Path]:
    return sorted((path for path in parent.glob(f"{prefix}*") if path.is_dir()), key=lambda path: _natural(path.name))


def _natural(name: str) -> list[str | int]:
    return [int(part) if number % 2 else part for number, part in enumerate(re.split(r"(\d+)", name.casefold()))]


def _session_order(session: Path) -> tuple[bool, bool, list[str | int]]:
    """ses-2 comes before ses-10, and ses-pre before ses-post."""
    return (
        not session.name.casefold().startswith("ses-sc"),
        not _EARLIEST.fullmatch(session.name),
        _natural(session.name),
    )


def _scan(path: Path) -> _Scan | None:
    if not (match := _NAME.fullmatch(path.name)):
        return None
    variant, run = _entities(match[1])
    return _Scan(path, variant, run or 1, match[2])


def _entities(text: str) -> tuple[frozenset[str], int | None]:
    run = re.search(r"(?:^|_)run-(\d+)", text)
    variant = frozenset(part for part in text.split("_") if part and not part.startswith(("sub-", "ses-", "run-")))
    return variant, int(run[1]) if run else None


def _wanted(scans: Sequence[_Scan], asked: str | None) -> Callable[[_Scan], bool]:
    if not (present := sorted({scan.suffix for scan in scans})):
        raise ChronoRegError("It has no NIfTI scans in sub-*/ses-*/anat.", "Tracking needs each subject's sessions.")
    entities, _, suffix = (asked or (present[0] if len(present) == 1 else "T1w")).partition(".")[0].rpartition("_")
    variant, run = _entities(entities)

    def is_wanted(scan: _Scan) -> bool:
        is_magnitude = not any(part.startswith("part-") for part in scan.variant - variant - {"part-mag"})
        is_named = scan.suffix.casefold() == suffix.casefold() and variant <= scan.variant and run in (None, scan.run)
        return is_named and is_magnitude

    if not any(map(is_wanted, scans)):
        raise ChronoRegError(f"It has no {asked or suffix} scans.", f"Give --suffix one of {', '.join(present)}.")
    return is_wanted


def _visits(
    subject: str, sessions: Mapping[str, Sequence[_Scan]], root: Path, doubts: dict[str, list[str]]
) -> dict[str, Visit]:
    """One scan of each session, and all of one variant if that can be."""
    offered = [{scan.variant for scan in scans} for scans in sessions.values() if scans]
    shared = set.intersection(*offered) if offered else set()
    shared = {frozenset[str]()} if frozenset() in shared else shared
    visits, fault = {}, ""
    if len(shared) > 1 or (not shared and any(len(own) > 1 for own in offered)):
        names = ", ".join(sorted("_".join(sorted(own)) or "plain" for own in shared or set().union(*offered)))
        fault = f"Its sessions have several kinds of that scan: {names}. Put one before the suffix, in --suffix."
    elif offered and not shared:
        doubts["The sessions of these subjects were acquired differently"].append(subject)
    for session, scans in sessions.items():
        runs = [scan for scan in scans if scan.variant in shared or not shared]
        if not (last := max(runs, key=lambda scan: scan.run, default=None)):
            visits[session] = Visit(label=f"{subject} {session}", image="", lack="no such scan")
            continue
        if len({scan.run for scan in runs}) > 1 and not fault:
            doubts["Of several runs the last is taken, unless --suffix names one"].append(last.path.name)
        visits[session] = Visit(label=f"{subject} {session}", image=last.path.relative_to(root).as_posix(), fault=fault)
    return visits or {"": Visit(label=subject, image="", lack="no sessions")}


def _by_id(path: Path, key: str) -> dict[str, dict[str, str]]:
    """The other cells of each row. An ID may lack its prefix."""
    if not path.is_file():
        return {}
    with reading(path):
        header, rows = read_listing(path, key)
        column = find_column(header, key, required=True) or 0
    prefix = {"participant_id": "sub-", "session_id": "ses-"}.get(key, "")
    return {
        prefix + row.cell(column).removeprefix(prefix): {
            name: row.cell(number) for number, name in enumerate(header.cells) if name and number != column
        }
        for row in rows
    }


def _acquired(root: Path, subject: str, session: str, visit: Visit) -> dict[str, str]:
    scans = _by_id(root / subject / session / f"{subject}_{session}_scans.tsv", "filename")
    row = scans.get(f"anat/{Path(visit.image).name}", {})
    return {_TIME: row[_TIME]} if _TIME in row else {}


def _described(
    listed: Iterable[tuple[str, Visit, dict[str, str]]], layout: CohortLayout, options: VisitOptions
) -> dict[str, list[Visit]]:
    """With the times, structures and other cells that the tables give."""
    subjects, visits, cells = zip(*listed, strict=True)
    header = Row(1, list(dict.fromkeys(name for own in cells for name in own)))
    rows = [Row(line, [own.get(name, "") for name in header.cells]) for line, own in enumerate(cells)]
    keys, asked = list(map(column_key, header.cells)), layout.time_column or _TIME
    if layout.time_column and column_key(asked) not in keys:
        raise ChronoRegError(f"Its tables have no column {asked!r}.", f"They have {', '.join(header.cells)}.")
    column = keys.index(column_key(asked)) if column_key(asked) in keys else len(keys)
    timed = [Row(row.line, [text]) for row in rows if (text := row.cell(column)).casefold() not in UNKNOWN]
    try:
        times = times_by_line(timed, options, asked)
    except ChronoRegError as error:
        cause = re.sub(r"\b[Ll]ine (\d+)", lambda found: visits[int(found[1])].label, error.cause)
        raise ChronoRegError(f"{asked}: {cause}", error.remedy) from error
    others = carried_cells({name: k for k, name in enumerate(header.cells) if k and name != _TIME}, rows)
    structures_of = layout.structures_pattern and filling(layout.structures_pattern, header)
    by_subject = defaultdict(list)
    for subject, visit, row, own in zip(subjects, visits, rows, others, strict=True):
        structures = structures_of(row) if structures_of and not visit.lack else ""
        by_subject[subject].append(replace(visit, time=times.get(row.line), structures=structures, others=own))
    return by_subject


def _doubt_order(subject: str, visits: Sequence[Visit], doubts: dict[str, list[str]]) -> None:
    sessions, times = (
        [str(visit.others["session"]) for visit in visits],
        [own.time.values for own in visits if own.time],
    )
    are_numbered = len({re.sub(r"\d+", "", session) for session in sessions}) < 2
    if len(times) == len(visits):
        if are_numbered and times != sorted(times):
            doubts["The times contradict the sessions' numbers, and decide the order"].append(subject)
    elif times or not are_numbered:
        doubts[f"For lack of times, the order is taken to be {', '.join(sessions)}"].append(subject)
