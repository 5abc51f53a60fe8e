"""Sorting the slices of a 4DCT into phases."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from corelib.errors import ChronoRegError
from corelib.io.dicom.slices import Folder, Slice, listing
from corelib.io.dicom.stacks import without_strays

Stack = list[Slice]
Item = TypeVar("Item")

_WAY = r"(?:(in|ex)(?:(?:hal|sp|p)[a-z]*)?(?![a-z]))"
_PERCENT = re.compile(rf"(?:(?<![a-z]){_WAY}[ _:=-]*)?(\d+(?:[.,]\d+)?)\s*%[ _-]*{_WAY}?", re.IGNORECASE)
_NUMBER = re.compile(r"()(\d+)()")
_VARIABLE = re.compile(rf"[\d\W_]+|(?<![a-z]){_WAY}", re.IGNORECASE)
_DERIVED = re.compile(
    r"(?<![a-z])(t?-?m(in|ax|ean)?-?ip|av?e?g?-?ip|ave?g?|mean|untagged)(?![a-z])|average|mid[ -]?p(os|\b)",
    re.IGNORECASE,
)
_ORDERING_TAGS = ("TemporalPositionIdentifier", "TriggerTime", "AcquisitionNumber")

_log = logging.getLogger(__name__)


def phase_name(number: float) -> str:
    return f"{number:02.10g}"


def volumes_in(folder: Folder) -> list[Stack]:
    return [without_strays(slices)[0] for slices in folder.series.values()]


def sorted_phases(folder: Folder) -> dict[str, Stack]:
    """By name, in the order of the cycle. Empty where there are no DICOM images."""
    series = folder.series
    scans = [slices for slices in volumes_in(folder) if len(slices) > 3 and not _DERIVED.search(_description(slices))]
    if not scans:
        return {"00": next(iter(series.values()))} if series else {}
    mixed = [slices for slices in scans if _is_mixed(slices)]
    # A study's phases are described alike, but for their numbers. Other scans may have a percentage too.
    kin = sorted(
        _grouped([scan for scan in scans if not any(scan is one for one in mixed)], _family), key=len, reverse=True
    )
    largest, second = [*map(len, kin), 0, 0][:2]
    if mixed:
        phases = _parted(mixed[0]) if len(mixed) == 1 and largest < 3 else {}
    elif largest == 1:
        phases = _named(max(_grouped(scans, _geometry), key=len))
    else:
        phases = _named(kin[0]) if second < min(largest, 3) else {}
    if not phases:
        raise ChronoRegError(
            "It seems to hold more than one 4D study.",
            f"Give the folder of one, or name its phases with --phase NAME=SERIES:\n{listing(series)}",
        )
    used = {slices[0].text("SeriesInstanceUID") for slices in phases.values()}
    if others := [slices[0].text("SeriesNumber") or "?" for uid, slices in series.items() if uid not in used]:
        _log.warning("The series with these numbers are not phases, and are left out: %s.", ", ".join(others))
    require_phases(folder, phases)
    return phases


def _is_mixed(slices: Stack) -> bool:
    """Copies of its slices do not make a series so."""
    places = _grouped(slices, _position)
    return 1.5 * len(places) < len(slices) and any(len({one.content for one in place}) > 1 for place in places)


def _description(slices: Stack) -> str:
    return slices[0].text("SeriesDescription")


def _position(one: Slice) -> Hashable:
    return tuple(one.numbers("ImagePositionPatient", 3).round(1).tolist())


def _geometry(slices: Stack) -> tuple[str, ...]:
    return *map(slices[0].text, ("Modality", "FrameOfReferenceUID", "Rows", "Columns")), slices[0].text("PixelSpacing")


def _grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for one in items:
        groups[key(one)].append(one)
    return list(groups.values())


def _family(slices: Stack) -> Hashable:
    return _geometry(slices), slices[0].text("StudyInstanceUID"), _VARIABLE.sub("", _description(slices)).casefold()


def _percentages(one: Slice) -> tuple[tuple[str, str, str], ...]:
    """Each between any "in" or "ex" before and after it."""
    texts = (
        f"{one.text('NominalPercentageOfRespiratoryPhase')}%",
        one.text("SeriesDescription"),
        one.text("ImageComments"),
    )
    return tuple(_PERCENT.findall(";".join(texts)))


def _labels(column: Sequence[tuple[str, str, str]]) -> list[tuple[float, str]]:
    """A word that only some have, or one before all, is a remark, as in 0% Inhale, 25%, 50% Exhale, 75%."""
    _, numbers, afters = zip(*column, strict=True)
    ways = [(after or before).lower() for before, _, after in column]
    are_bins = all(afters) or set(ways) == {"in", "ex"} or len(set(numbers)) < len(numbers)
    return [_label(number, way if are_bins else "") for number, way in zip(numbers, ways, strict=True)]


def _label(number: str, way: str) -> tuple[float, str]:
    """Its place in the cycle, and its name. Amplitude bins rise while breathing in, and fall while breathing out."""
    value = float(number.replace(",", "."))
    return 201 - value if way == "ex" else value, phase_name(round(value, 2)) + way


def _named(stacks: Sequence[Stack]) -> dict[str, Stack]:
    """By the first number that tells them all apart. Empty where one tells only some apart."""
    for source, found in (
        ("percentage", [_percentages(slices[0]) for slices in stacks]),
        ("description", [_NUMBER.findall(_description(slices)) for slices in stacks]),
        ("folder", [_NUMBER.findall(slices[0].path.parent.name) for slices in stacks]),
    ):
        columns = list(map(_labels, zip(*found, strict=False)))
        columns = [
            labels for labels in columns if len(set(labels)) > 1 and (source == "percentage" or max(labels)[0] <= 100)
        ]
        if labels := next((labels for labels in columns if len(set(labels)) == len(stacks)), None):
            if source == "folder":
                _log.warning("No tag names the phases, so their folders do. Check the breathing curve.")
            return {
                name: slices for (_, name), slices in sorted(zip(labels, stacks, strict=True), key=lambda one: one[0])
            }
        if columns and source != "folder":
            return {}
    return _counted(sorted(stacks, key=lambda slices: slices[0].header.get("SeriesNumber") or 0), "SeriesNumber")


def _counted(stacks: Sequence[Stack], keyword: str) -> dict[str, Stack]:
    if keyword not in _ORDERING_TAGS[:2] and len(stacks) > 1:
        _log.warning("No tag names the phases, so they are counted by %s. Check the breathing curve.", keyword)
    return {phase_name(number): slices for number, slices in enumerate(stacks)}


def _parted(slices: Stack) -> dict[str, Stack]:
    """One series that has each position once in each phase."""
    places = _grouped(slices, _position)
    count = max(map(len, places))

    def are_phases(stacks: Sequence[Stack]) -> bool:
        return len(stacks) == count and all(len(_grouped(stack, _position)) == len(stack) for stack in stacks)

    if are_phases(stacks := _grouped(slices, _percentages)):
        return _named(stacks)
    for keyword in _ORDERING_TAGS:
        stacks = _grouped(slices, lambda one, keyword=keyword: one.text(keyword))  # type: ignore[misc]
        if all(stack[0].text(keyword) for stack in stacks) and are_phases(stacks):
            return _counted(sorted(stacks, key=lambda stack: float(stack[0].text(keyword))), keyword)
    numbers = {one.text("InstanceNumber") for one in slices} - {""}
    if len(numbers) < len(slices) or len(slices) != count * len(places):
        raise ChronoRegError(
            "Its series repeats positions, but no tag sorts its slices into whole phases. A slice may be missing.",
            "Export one series for each phase.",
        )
    by_number = [sorted(place, key=lambda one: int(one.text("InstanceNumber"))) for place in places]
    return _counted(list(map(list, zip(*by_number, strict=True))), "InstanceNumber")


def require_phases(folder: Folder, phases: dict[str, Stack]) -> None:
    """A phase that lacks an end slice would look whole, and have less lung."""
    folder.require_whole([one for slices in phases.values() for one in slices])
    counts = {name: len(_grouped(slices, _position)) for name, slices in phases.items()}
    longest = max(counts, key=counts.__getitem__)
    for name, slices in phases.items():
        if counts[name] < counts[longest] or _geometry(slices)[:2] != _geometry(phases[longest])[:2]:
            raise ChronoRegError(
                f"Phase {name} has {counts[name]} slices and phase {longest} {counts[longest]}, or they differ in "
                "their frame of reference.",
                "Export the whole study again, or remove that phase.",
            )
