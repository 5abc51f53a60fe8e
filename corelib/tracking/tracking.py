"""Measuring each later visit against the first."""

from collections.abc import Sequence

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry import DisplacementField, Volume
from corelib.geometry.grid import grid_in_3d
from corelib.geometry.structures import Structure
from corelib.geometry.volume import adopt_volume
from corelib.progress import Progress, portion, silent
from corelib.registration.methods import Solution
from corelib.registration.pair import check_grids
from corelib.settings.tracking import TrackSettings
from corelib.tracking.aligning import Alignment, registered_both_ways
from corelib.tracking.changes import Change, Measured, Tracked
from corelib.tracking.comparing import settled
from corelib.tracking.doubts import verdict_on
from corelib.tracking.findings import findings_map
from corelib.tracking.growth import growth_map, overall_change
from corelib.tracking.halfway import FIRST, LATER, OnFirst
from corelib.tracking.spots import Search
from corelib.tracking.stacks import Singles
from corelib.tracking.stars import star_of
from corelib.tracking.structures import Maps, measured, size_of


def tracked(
    images: Sequence[Volume], structures: Sequence[Structure], settings: TrackSettings, progress: Progress = silent
) -> Tracked:
    """`structures` were drawn on the first image. Doubts about the visits are logged as warnings too."""
    if len(images) < 2:
        raise ChronoRegError(f"A change needs at least two visits, not {len(images)}.")
    first, changes = images[0], []
    for image in images[1:]:
        check_grids(first.grid, image.grid)
    for done, image in enumerate(images[1:]):
        share = portion(progress, done / (len(images) - 1), (done + 1) / (len(images) - 1))
        alignment, solution = registered_both_ways(first, image, settings.device, portion(share, 0, 0.4))
        changes.append(_change(alignment, solution, structures, done + 2, portion(share, 0.4, 1)))
    return Tracked(
        first=adopt_volume(first.array.astype(np.float32), first.grid),
        structures=[Measured(size=size_of(structure, first.grid)) for structure in structures],
        changes=changes,
        device=solution.method.device,
    )


def _change(
    alignment: Alignment, solution: Solution, structures: Sequence[Structure], number: int, progress: Progress
) -> Change:
    first, grid = solution.pair.fixed, solution.pair.fixed.grid
    drawn = [star for own in structures if (star := star_of(own, grid_in_3d(grid)))]
    found = settled(alignment, portion(progress, 0, 0.65), drawn)
    progress(0.65, "Finding what has changed")
    halfway, lesions, search = (
        alignment.halfway,
        found.lesions,
        Search(alignment, found.compared, found.outlined, found.disturbed),
    )
    log_growth, on_first = halfway.log_growth(), OnFirst(halfway, grid)
    spots = [*search.swellings(log_growth), *search.faint_spots(), *search.clear_spots()]
    field, (growth, outlined) = on_first.field(), growth_map(found, log_growth, on_first)
    findings, strength = findings_map(halfway, on_first, lesions, spots)
    later = _evened_later(alignment, on_first, field, solution.pair.moving)
    seen = np.isfinite(later + alignment.visits[FIRST].image.array)
    before = first.array.reshape(seen.shape).astype(np.float32)
    later = np.where(seen, later, before)
    maps = Maps(grid_in_3d(grid), before, later, seen, growth, _one_way(solution) if structures else [], outlined)
    progress(0.85, "Assessing")
    return Change(
        field=field,
        growth=adopt_volume(growth, grid),
        later=adopt_volume(later, grid),
        difference=adopt_volume(np.where(seen, later - before, np.float32(0)), grid),
        findings=adopt_volume(findings, grid),
        strength=adopt_volume(strength, grid),
        structures=[measured(own, size_of(own, grid), maps) for own in structures],
        overall=overall_change(found, log_growth),
        verdict=verdict_on(solution, found, number),
    )


def _evened_later(alignment: Alignment, on_first: OnFirst, field: DisplacementField, image: Volume) -> Singles:
    """In the first image's units and under its shading, with NaN where it shows nothing. A CT keeps its values."""
    first, later = alignment.visits[FIRST], alignment.visits[LATER]
    known = np.where(np.isnan(later.image.array.reshape(image.grid.shape)), np.float32(np.nan), image.array)
    values = field.warp(adopt_volume(known, image.grid), outside=np.nan, labels=False).array
    values = values.reshape(first.image.grid.shape)
    if first.is_calibrated:
        return values
    evening = alignment.evening
    offset, gain = (on_first.values(own[None], None, evening.coarse) for own in evening.offset_and_gain)
    gain = gain.clip(-1.5, 1.5) / 2
    return first.low + first.span * ((values - later.low) / later.span * (1 - gain) - offset) / (1 + gain)


def _one_way(solution: Solution) -> list[Singles]:
    """The growth by each of the two registrations alone."""
    assert solution.reverse
    forward, shape = solution.result.field, grid_in_3d(solution.pair.fixed.grid).shape
    back = forward.warp(solution.reverse(silent).jacobian(), outside=1.0, labels=False).array
    return [own.reshape(shape) for own in (forward.jacobian().array, 1 / back.clip(0.05))]
