"""Any method, from a start that the user gives and with the user's guides."""

import logging
import time
from dataclasses import replace

from corelib.geometry import DisplacementField, Volume
from corelib.geometry.composing import matrix_field
from corelib.preprocessing.cone_beam import cone_beam_view
from corelib.preprocessing.intensities import mask_on
from corelib.progress import Progress, portion
from corelib.registration.given_start import Solve, register_from
from corelib.registration.guiding.mending import mend
from corelib.registration.guiding.scoring import without_guiding
from corelib.registration.methods import Method, Solution, method_of
from corelib.registration.pair import ImagePair
from corelib.registration.result import Registration
from corelib.registration.start_checks import checked_start
from corelib.settings.flow import CROSS_CONTRAST

_log = logging.getLogger(__name__)


def steered(method: Method, pair: ImagePair, progress: Progress, *, both_ways: bool) -> Solution:
    if pair.start is not None:
        start = checked_start(pair.start, pair.fixed, pair.moving)
        if method.settings._keeps_start and not isinstance(start, DisplacementField):
            start = matrix_field(start, pair.fixed.grid)
        pair = replace(pair, start=start)
    result = _registered(method, pair, progress)
    reverse = (
        (lambda progress: _registered(method, pair.swapped(), progress).field)
        if both_ways and result.supported
        else None
    )
    return Solution(method, without_guiding(pair, pair.guides.record() if pair.guides else None), result, reverse)


def _registered(method: Method, pair: ImagePair, progress: Progress) -> Registration:
    images, start = (pair.fixed, pair.moving, pair.fixed_mask), pair.start
    in_view = _moving_mask(pair) if pair.guides or isinstance(start, DisplacementField) else pair.moving_mask
    first = portion(progress, 0, 0.5) if pair.guides else progress
    if start is None or (method.takes_start_matrix and not isinstance(start, DisplacementField)):
        result = method.register(pair, first)
    else:
        solved: list[Registration] = []
        mask = in_view if isinstance(start, DisplacementField) else pair.moving_mask
        hides_cone_beam = mask is not pair.moving_mask and method.params.get("data_term") == "auto"
        solve = _solver(method, CROSS_CONTRAST if hides_cone_beam else None, first, solved, pair.sliding_region)
        field = register_from(start, *images, mask, solve)
        # Guides mend a given field where it is wrong and leave the rest, so this solve only tells of the contrasts.
        field = start if pair.guides and isinstance(start, DisplacementField) else field
        result = replace(solved[0], field=field, init="given")
    if not pair.guides:
        return result
    began, solve = time.perf_counter(), _solver(method, result.data_term, portion(progress, 0.5, 1), [])
    field = mend(result.field, pair.guides, *images, in_view, solve if result.supported else None)
    return replace(result, field=field, seconds=result.seconds + time.perf_counter() - began)


def _moving_mask(pair: ImagePair) -> Volume | None:
    """Once a CBCT is warped, its field of view can no longer be found."""
    if (inside := cone_beam_view(pair.moving)) is None:
        return pair.moving_mask
    if pair.moving_mask:
        inside = inside & (mask_on(pair.moving.grid, pair.moving_mask, "moving") > 0)
    return Volume(inside, pair.moving.grid)


def _solver(
    method: Method, data_term: str | None, progress: Progress, solved: list[Registration], sliding: Volume | None = None
) -> Solve:
    """A part of the images must not choose its own data term."""
    data_term = data_term if "data_term" in method.params else None
    in_place = method_of(replace(method.settings, init="none", data_term=data_term or method.settings.data_term))

    def solve(
        fixed: Volume, moving: Volume, fixed_mask: Volume | None, moving_mask: Volume | None
    ) -> DisplacementField:
        solved.append(
            in_place.register(ImagePair(fixed, moving, fixed_mask, moving_mask, sliding_region=sliding), progress)
        )
        return solved[-1].field

    return solve
