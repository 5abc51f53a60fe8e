"""Which of a series' images make its volume, and where they lie. Thickness and spacing tags are never used."""

import logging
import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles, affine
from corelib.geometry.grid import grid_from_affine
from corelib.io.dicom.slices import Slice

# Positions are stored as rounded decimals.
_POSITION_TOLERANCE_MM = 0.02
_STEP_TOLERANCE = 0.05
# A gap this many times its neighbours, and like neither, lacks a slice.
_MISSING_RATIO = 1.7
_MOST_PARTS, _FINEST_MM = 4, 1.0

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stack:
    """`places` are those of uneven slices along the grid's z. Even ones are the grid's own."""

    slices: list[Slice]
    grid: Grid
    places: Doubles | None


def stacked(slices: list[Slice]) -> Stack:
    _check_alike(slices)
    first = slices[0]
    along_x, along_y = first.numbers("ImageOrientationPatient", 6).reshape(2, 3)
    step, places = np.cross(along_x, along_y), None
    slices = _without_copies(sorted(slices, key=lambda one: float(one.numbers("ImagePositionPatient", 3) @ step)))
    positions, count = np.array([one.numbers("ImagePositionPatient", 3) for one in slices]), len(slices)
    if count > 1:
        if (places := _uneven_places(slices, positions)) is not None:
            count = round(places[-1]) + 1
        # With a tilted gantry this step is not along the normal; the grid is then sheared, as the scan is.
        step = (positions[-1] - positions[0]) / (count - 1)
    between_rows, between_columns = first.numbers("PixelSpacing", 2)
    axes = np.transpose([along_x * between_columns, along_y * between_rows, step])
    shape = count, first.header.Rows, first.header.Columns
    return Stack(slices, grid_from_affine(shape, affine(axes, positions[0])), places)


def _without_copies(slices: list[Slice]) -> list[Slice]:
    """A slice that was exported again has another UID, but the same place and pixels."""
    kept = {(one.text("ImagePositionPatient"), one.content): one for one in reversed(slices)}
    if len(kept) < len(slices):
        _log.info("%d slices are there twice, and are read once.", len(slices) - len(kept))
    return list(kept.values())[::-1]


def _check_alike(slices: list[Slice]) -> None:
    first = slices[0]
    for one in slices:
        if int(one.header.get("NumberOfFrames") or 1) > 1 or one.header.get("SamplesPerPixel", 1) != 1:
            raise ChronoRegError(
                f"{one.path.name} is a colour image, or a multi-frame one that does not place its frames.",
                "Convert it to NIfTI or NRRD.",
            )
        if ("RescaleIntercept" in one.header) != ("RescaleIntercept" in first.header):
            raise ChronoRegError(
                f"Only one of {first.path.name} and {one.path.name} has a RescaleIntercept.", "Export the series again."
            )
        for keyword, count in (("Rows", 1), ("Columns", 1), ("PixelSpacing", 2), ("ImageOrientationPatient", 6)):
            if abs(one.numbers(keyword, count) - first.numbers(keyword, count)).max() > 1e-3:
                raise ChronoRegError(
                    f"{first.path.name} and {one.path.name} differ in {keyword}, so they are not one volume.",
                    "Put the slices of each volume in a folder of their own.",
                )


def _uneven_places(slices: list[Slice], positions: Doubles) -> Doubles | None:
    gaps = np.linalg.norm(np.diff(positions, axis=0), axis=1)

    def names(gap: int) -> str:
        return f"{slices[gap].name} and {slices[gap + 1].name}"

    if gaps.min() < 1e-3:
        raise ChronoRegError(
            f"{names(int(gaps.argmin()))} lie at the same position, and differ: the series holds several phases or "
            "echoes.",
            "Put the slices of one volume in a folder of their own.",
        )
    usual = np.quantile(gaps, 0.5, method="lower")
    tolerance = _POSITION_TOLERANCE_MM + _STEP_TOLERANCE * usual
    drift = np.linalg.norm(positions - np.linspace(positions[0], positions[-1], len(slices)), axis=1).max()
    if abs(gaps - usual).max() <= 2 * tolerance and drift <= tolerance:
        return None
    neighbours = np.maximum(np.append(0, gaps[:-1]), np.append(gaps[1:], 0))
    if (ratios := gaps / neighbours).max() > _MISSING_RATIO:
        worst = int(ratios.argmax())
        raise ChronoRegError(
            f"A slice is missing: {names(worst)} are {gaps[worst]:.2f} mm apart, and those beside them "
            f"{neighbours[worst]:.2f} mm.",
            "Export the whole series again.",
        )
    shares = np.append(0, gaps.cumsum()) / gaps.sum()
    if (
        off := np.linalg.norm(positions - positions[0] - np.outer(shares, positions[-1] - positions[0]), axis=1).max()
    ) > tolerance:
        raise ChronoRegError(
            f"Its slices lie up to {off:.2f} mm off one straight stack.", "Resample it, or export one volume."
        )
    places = shares * _steps(gaps, shares)
    _log.warning(
        "A DICOM series has uneven slices, %.2f to %.2f mm apart. They are interpolated to steps of %.2f mm.",
        gaps.min(), gaps.max(), gaps.sum() / places[-1],
    )  # fmt: skip
    return places.round(3)


def _steps(gaps: Doubles, shares: Doubles) -> int:
    """The fewest even steps that meet every slice. Where there are none, fine ones."""
    is_repeated = np.isclose(gaps[:-1], gaps[1:], rtol=_STEP_TOLERANCE)
    least = gaps[1:][is_repeated].min() if is_repeated.any() else np.median(gaps)
    counts = [
        round(parts * gaps.sum() / least) for parts in range(1, int(np.clip(least / _FINEST_MM, 2, _MOST_PARTS)) + 1)
    ]
    return next((count for count in counts if abs(count * shares - np.round(count * shares)).max() < 0.05), counts[-1])


def without_strays(slices: list[Slice]) -> tuple[list[Slice], list[Slice]]:
    """A scout, a dose report or a key image may be filed under the series. They are few, and unlike its slices."""
    kinds = defaultdict(list)
    for one in slices:
        kinds[_kind(one)].append(one)
    kept = max(kinds.values(), key=len)
    originals = {one.text("ImagePositionPatient") for one in kept if "DERIVED" not in one.text("ImageType")}
    kept = [
        one
        for one in kept
        if "DERIVED" not in one.text("ImageType") or one.text("ImagePositionPatient") not in originals
    ]
    if len(slices) - len(kept) > min(math.ceil(len(kept) / 10) + 2, len(kept) / 2):
        return slices, []
    chosen = set(map(id, kept))
    return kept, [one for one in slices if id(one) not in chosen]


def _kind(one: Slice) -> tuple[object, ...]:
    axes: Doubles = np.zeros(0)
    with suppress(ChronoRegError):
        axes = one.numbers("ImageOrientationPatient", 6)
    # The offset keeps usual cosines, such as 0 and 0.5, away from where rounding turns.
    return *map(one.text, ("SOPClassUID", "Rows", "Columns", "SamplesPerPixel")), *np.floor(20 * axes + 0.37).tolist()
