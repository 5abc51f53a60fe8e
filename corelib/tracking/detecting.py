"""Finding the compact lesions of two visits."""

from collections.abc import Iterator, Sequence

import numpy as np

from corelib.geometry import Volume
from corelib.geometry.regridding import long_axes
from corelib.geometry.sampling import values_at_points
from corelib.tracking.aligning import Alignment
from corelib.tracking.blobs import Blobs, blobs_in
from corelib.tracking.evening import Compared
from corelib.tracking.halfway import FIRST, SIDES
from corelib.tracking.lesions import Lesion
from corelib.tracking.outlines import Outline, outline_at
from corelib.tracking.partners import Across, surroundings
from corelib.tracking.stacks import Singles, blurred, middle
from corelib.tracking.stars import LARGEST, Star, ball

# In 2D and 3D, so many blobs are tried: the clearest, the most restless, the most changed, and the most isolated.
_TRIED = {2: (10, 8, 5, 6), 3: (36, 20, 12, 30)}
# A lesion with less than this part of its volume in the other visit is new or gone.
_LEAST_REMAINDER = 1 / 14
# A vessel's fork has an outline too: under this radius, with branches. A lesion may arise on one.
_FORK_MM, _FORK_OPEN, _FORK_REMAINDER = 3.5, 0.9, 1 / 2.5
# Of a CT's window: the contrast of a solid nodule, and -440 HU. A larger pocket of air swells with each breath.
_SOLID, _AIR, _LARGEST_BULLA_MM = 0.4, 0.4, 20.0
# Beyond a slight change between two outlines, the intensities must bear out so much of it, by whether it is drawn.
_SLIGHT, _LEAST_SHOWN, _MOST_SHOWN = 0.12, {True: 0.2, False: 0.45}, 2.0
# Of the logarithm of its size, by whether it surely exists. Smaller and fainter ones are left to the field.
_MOST_ERROR = {True: 0.12, False: 0.055}
# The part of its rays that are open, its roughness, and its certainty.
_FREE, _ROUND, _BEYOND_DOUBT = 0.8, 0.13, 10.0
# With so many times the radius, an outline is of the organ round a lesion.
_ENCLOSING = 4.0
# With so many times the drawn radius, it has run on into tissue of the same brightness.
_OVERRUN = 1.4


def lesions_in(alignment: Alignment, compared: Compared, drawn: Sequence[Star]) -> list[Lesion]:
    """Those that are `drawn` on the first visit, and any that either visit shows clearly. The largest come first."""
    halfway = alignment.halfway
    log_growth, blobs = halfway.log_growth(), blobs_in(alignment.visits)
    unrest = np.minimum(compared.difference**2 / compared.variance, 100) + (log_growth / 0.1) ** 2
    unrest = blurred(unrest * alignment.body, halfway.grid, 2 * halfway.nodes.spacing_mm, halfway.nodes)
    given = [(outline, FIRST, star) for star in drawn if (outline := _outline_of(alignment.visits[FIRST].image, star))]
    found = [(outline, side, None) for side in SIDES for outline in _outlines(alignment, side, blobs, unrest)]
    lesions: list[Lesion] = []
    for outline, side, star in [*given, *sorted(found, key=lambda own: own[0].error)]:
        if not any(_are_one(outline, lesion.outlines[side]) for lesion in lesions):
            lesion = _lesion(alignment, log_growth, outline, side, star)
            is_known = lesion and any(any(map(_are_one, lesion.outlines, own.outlines)) for own in lesions)
            if lesion and not is_known and _is_telling(lesion, alignment):
                lesions.append(lesion)
    changed = [lesion for lesion in lesions if lesion.kind]
    lesions = [lesion for lesion in lesions if not any(_belongs_to(lesion, other) for other in changed)]
    return sorted(lesions, key=lambda lesion: -lesion.larger.radius_mm)


def _outline_of(image: Volume, star: Star) -> Outline | None:
    values = star.profiles(image.array, image.grid, star.radii_mm[:, None] * np.array([0.7, 1.3]))
    outline = outline_at(image, star, 1 if np.nansum(values[:, 0] - values[:, 1]) > 0 else -1, is_centred=True)
    return outline if outline and outline.radius_mm < _OVERRUN * star.radius_mm else None


def _outlines(alignment: Alignment, side: int, both: Sequence[Blobs], unrest: Singles) -> Iterator[Outline]:
    image, halfway, blobs = alignment.visits[side].image, alignment.halfway, both[side]
    places = halfway.from_visit(blobs.centres_mm, side)
    restless = values_at_points(unrest, halfway.nodes, places, outside=0.0)[0] * np.sqrt(abs(blobs.contrast))
    changes, shared = blobs.changes(both[1 - side], halfway.to_visit(places, 1 - side)), np.flatnonzero(restless)
    orders = shared, *(shared[np.argsort(-own[shared])] for own in (restless, changes, blobs.isolation))
    counts, tried = _TRIED[int(long_axes(halfway.grid).sum())], list[Outline]()
    for row in np.unique(np.concatenate([order[:count] for order, count in zip(orders, counts, strict=True)])):
        centre, radius, sign = blobs.centres_mm[row], blobs.radii_mm[row], np.sign(blobs.contrast[row])
        if not any(
            sign * own.contrast > 0 and np.linalg.norm(centre - own.centre_mm) < own.radius_mm < _ENCLOSING * radius
            for own in tried
        ) and (outline := outline_at(image, ball(image.grid, centre, radius), sign)):
            tried.append(outline)
            yield outline


def _lesion(
    alignment: Alignment, log_growth: Singles, outline: Outline, side: int, drawn: Star | None
) -> Lesion | None:
    """It is sought where it should be. If something else lies there, it is left to the field."""
    across, halfway = Across(alignment, outline, side), alignment.halfway
    partner = across.partner()
    if partner and partner.radius_mm > 1.05 * outline.radius_mm:
        # The larger shows the level, and has outgrown what it was attached to.
        outline, side, across, smaller = partner, 1 - side, Across(alignment, partner, 1 - side), outline
        partner = across.levelled(smaller)
    if partner:
        loss = 1 - (partner.radius_mm / outline.radius_mm) ** outline.dimensions
        if abs(loss) > _SLIGHT and not _LEAST_SHOWN[bool(drawn)] < across.loss_shown(partner) / loss < _MOST_SHOWN:
            return None
        is_branched = partner.roughness > max(_ROUND, 2 * outline.roughness)
        may_be_vessel = partner.radius_mm < _FORK_MM * (1.4 if is_branched else partner.open.mean() < _FORK_OPEN)
        if not drawn and 1 - loss < (_FORK_REMAINDER if may_be_vessel else _LEAST_REMAINDER):
            partner = None
    elif not across.is_absent():
        return None
    places = halfway.from_visit(2 * surroundings(outline)[::3] - outline.centre_mm, side)
    outlines, centres = (outline, partner), (outline.centre_mm, (partner or across.there).centre_mm)
    return Lesion(
        (outlines[side], outlines[1 - side]),
        (centres[side], centres[1 - side]),
        around=middle(values_at_points(log_growth, halfway.grid, places)),
        drawn=drawn,
    )


def _is_telling(lesion: Lesion, alignment: Alignment) -> bool:
    """A whole brain is roundish too, but the field measures its slight change far better."""
    grid, larger, is_ct = alignment.halfway.grid, lesion.larger, alignment.visits[FIRST].is_calibrated
    if is_ct and larger.inside < _AIR and larger.radius_mm > _LARGEST_BULLA_MM:
        return False
    if all(lesion.outlines) and lesion.kind:
        return is_ct or bool(lesion.drawn) or _is_unlike_anatomy(lesion)
    exists = all(lesion.outlines) or (is_ct and larger.contrast > _SOLID and larger.radius_mm > _FORK_MM)
    is_sized = bool(lesion.drawn) or lesion.error < _MOST_ERROR[exists]
    return is_sized and larger.radius_mm < LARGEST * grid.extent_mm[long_axes(grid)].max()


def _is_unlike_anatomy(lesion: Lesion) -> bool:
    """In MR, a gyrus or a ventricle's tip has an outline too, which a slight difference changes."""
    is_free = all(outline.open.mean() > _FREE for outline in lesion.outlines if outline)
    is_round = all(outline.roughness < _ROUND for outline in lesion.outlines if outline)
    return is_free + is_round + (lesion.certainty > _BEYOND_DOUBT) >= 2


def _are_one(one: Outline | None, other: Outline | None) -> bool:
    if not (one and other and one.contrast * other.contrast > 0):
        return False
    smaller, larger = sorted((one.radius_mm, other.radius_mm))
    return bool(np.linalg.norm(one.centre_mm - other.centre_mm) < larger < _ENCLOSING * smaller)


def _belongs_to(part: Lesion, lesion: Lesion) -> bool:
    """A dark gap that a bright lesion closes has shrunk too, and its dead core has grown. They are not lesions."""
    own, other = part.larger, lesion.larger
    if part.drawn or own.contrast * other.contrast > 0 or other.radius_mm > 2 * _ENCLOSING * own.radius_mm:
        return False
    apart_mm = float(np.linalg.norm(part.centres_mm[FIRST] - lesion.centres_mm[FIRST]))
    if apart_mm < max(own.radius_mm, other.radius_mm) / 2:
        return own.radius_mm < other.radius_mm < _ENCLOSING * own.radius_mm
    return apart_mm < 1.2 * (own.radius_mm + other.radius_mm) and bool(lesion.drawn or own.error > other.error)
