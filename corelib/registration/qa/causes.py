"""Whether another explanation of the images is clearly better than the field, and what it says went wrong."""

from functools import cached_property

import numpy as np

from corelib.geometry.arrays import Doubles
from corelib.quality.similarity import LEAST_CROSS_CONTRAST_MATCH, cross_contrast_match
from corelib.registration.methods import Solution
from corelib.registration.methods.flow import FeatureFlow
from corelib.registration.methods.imported import ImportedField
from corelib.registration.qa.findings import LOOK_ALIKE, Finding, grade_of
from corelib.registration.qa.matching import Fit
from corelib.registration.qa.rivals import Placement, Rivals
from corelib.registration.qa.sizes import wrong_size
from corelib.results.verdict import CHECK, FAILED, GOOD
from corelib.settings.flow import CROSS_CONTRAST, PRESETS, SAME_CONTRAST

# Scores of a fit. A flow brings two people's scans of one contrast to about 0.65, and unrelated ones to about 0.3.
_SURELY_ONE_PERSON, _SAME_DETAIL, SAME_ORGAN, _BEYOND_CHANCE = 0.8, 0.69, 0.5, 0.3
# Scores of a placement, and by what factor one person's scan fits better than its mirror image.
_NO_FIT, _SOME_FIT, _LIKE_OUTLINES, _CLOSE_FIT, _HANDED = 0.06, 0.2, 0.3, 0.45, 1.15
# Cross-contrast matches. Unrelated scans stay under the first.
_RELATED, _CONVINCING = 0.38, 0.56
# A rival is better round a window if it gains this much of r squared there.
_LOCAL_GAIN = 0.2
# The part of the tissue that a rigid or affine result may leave behind.
_MOST_DEFORMED = 0.1
# A smaller part of the tissue may match by chance.
_LEAST_SEEN = 0.05
# A quick flow may score only this part of a full one.
_ROUGHER = 0.9
_SLIGHT_MM = 5.0
_FLIPS = ("left to right", "front to back", "head to foot, as when the slices are in reverse order")


class Causes:
    """Rivals are sought only where they could change the verdict. `tolerance_mm` is a distance that does not matter."""

    def __init__(self, solution: Solution, own: Fit, tolerance_mm: float) -> None:
        self._solution, self._own, self._tolerance_mm, method = solution, own, tolerance_mm, solution.method
        self._rivals = Rivals(own.windows, method.kernels)
        self._is_imported = isinstance(method, ImportedField)
        self._was_searched = not self._is_imported and solution.pair.start is None and method.settings.init == "auto"

    def finding(self) -> Finding | None:
        """The first of the gravest. A cause that fails the result explains what the later ones would see."""
        found = []
        causes = self._mirrored, self._resized, self._outdone, self._misplaced, self._unrelated, self._locally_outdone
        for cause in causes:
            if (finding := cause()) and finding.grade == FAILED:
                return finding
            found.append(finding)
        return next(filter(None, found), None)

    @cached_property
    def is_one_person(self) -> bool:
        return _is_one_person(max(self._own, self._second, key=lambda fit: fit.score), self._upright, self._mirror)

    @property
    def _is_handed(self) -> bool:
        return _is_handed(self._upright, self._mirror)

    @property
    def _is_placed(self) -> bool:
        """Whether some rigid fit is beyond chance."""
        return self._is_handed or self._upright.score > _LIKE_OUTLINES

    @cached_property
    def _upright(self) -> Placement:
        return self._rivals.near([self._own.pose, *([] if self._was_searched else self._rivals.searched())])

    @cached_property
    def _mirror(self) -> Placement:
        return self._rivals.mirrored(self._upright.matrix)

    def _flow(self, placement: Placement) -> Fit:
        """For one contrast, the supple data term is the better. Otherwise it would bend one image into the other."""
        stiff = self._rivals.flow(placement.matrix, CROSS_CONTRAST)
        if not stiff.is_one_contrast:
            return stiff
        return max(stiff, self._rivals.flow(placement.matrix, SAME_CONTRAST), key=lambda fit: fit.score)

    @cached_property
    def _second(self) -> Fit:
        """It is the field itself where we found that in the usual way, and no quick flow would do better."""
        own, result, method = self._own, self._solution.result, self._solution.method
        if isinstance(method, FeatureFlow) and method.settings.parameters in PRESETS.values():
            is_stiff = result.data_term == CROSS_CONTRAST and not own.is_one_contrast
            is_settled = is_stiff or own.score > (_SAME_DETAIL if self._is_handed else SAME_ORGAN)
        else:
            is_settled = result.transform != "deformable" and own.score > _SURELY_ONE_PERSON
        return own if self._was_searched and is_settled else self._flow(self._upright)

    def _mirrored(self) -> Finding | None:
        mirror = self._mirror
        if not (mirror.score > _SOME_FIT and mirror.leads(self._upright)):
            return None
        fit = self._flow(mirror)
        # The quick flow is the rougher, so it is held against its like.
        if fit.score < _ROUGHER * self._own.score:
            return None
        upright = self._flow(self._upright)
        if not (fit.score > upright.score and (mirror.leads(self._upright, _HANDED) or fit.beats(upright))):
            return None
        axis = abs(np.linalg.eigh(mirror.matrix[:3, :3] + mirror.matrix[:3, :3].T)[1][:, 0]).argmax()
        way = _FLIPS[axis] if self._own.windows.axes.all() else f"along {'xyz'[axis]}"
        return Finding(
            FAILED,
            f"One image seems to be mirrored: they match clearly better with it flipped {way}. Check the directions "
            "of the axes in its header.",
        )

    def _resized(self) -> Finding | None:
        """A flow follows a size that is a little wrong, and gives up on one that is far off."""
        own, pair = self._own, self._solution.pair
        best = self._second if self._second.beats(own) else own

        def size_of(fit: Fit, placement: Placement, mirror: Placement) -> Finding | None:
            if fit.score < _BEYOND_CHANCE and not _is_handed(placement, mirror):
                return None
            one_person = fit.score > _BEYOND_CHANCE and _is_one_person(fit, placement, mirror)
            is_handed = _is_handed(placement, mirror)
            return wrong_size(fit, pair, one_person=one_person, is_handed=is_handed, is_rough=fit is not own)

        found = size_of(best, self._upright, self._mirror)
        if (found and found.grade == FAILED) or best.score > _SURELY_ONE_PERSON:
            return found
        resized = self._rivals.resized(self._upright.matrix)
        if not (resized.score > _SOME_FIT and resized.leads(self._upright, _HANDED)):
            return found
        fit, mirror = self._flow(resized), self._rivals.mirrored(resized.matrix, rigid=False)
        found = (size_of(fit, resized, mirror) if fit.score > best.score else None) or found
        is_outdone = fit.beats(best) and fit.score > _BEYOND_CHANCE and _is_one_person(fit, resized, mirror)
        return found or size_of(best, resized, mirror) or (self._off(fit) if is_outdone else None)

    def _outdone(self) -> Finding | None:
        own, second = self._own, self._second
        if second.beats(own) and (second.score > SAME_ORGAN or self._is_placed):
            return self._off(second)
        if self._is_handed and second.score > own.score and grade_of(_turn_and_shift_mm(own, second)) == FAILED:
            return self._off(second, "finds a better placement")
        # A supple flow can outscore the truth where the images share little, by bending one into the other.
        if own.score < SAME_ORGAN and own.strain > 2 * second.strain and second.score > own.score / 2:
            return self._off(second, "needs far less distortion") if self._is_handed else None
        return None

    def _misplaced(self) -> Finding | None:
        """The search for a start favours a large overlap, so it may lay two ends of a body on each other."""
        own = self._own
        if own.score > SAME_ORGAN or self._is_handed or (stored := self._rivals.near([np.eye(4)])).score <= 0:
            return None
        fit = self._flow(stored)
        if fit.score < _SAME_DETAIL or fit.seen.mean() < _LEAST_SEEN:
            return None
        return Finding(
            grade_of(own.distances_mm(fit)[fit.seen].mean()),
            f"The images match clearly better near their stored positions, where {fit.seen.mean():.0%} of the fixed "
            "anatomy lies in the moving image. The start was probably wrong. Try init 'none'.",
        )

    def _off(self, better: Fit, merit: str = "matches clearly better") -> Finding | None:
        own, result = self._own, self._solution.result
        distances, is_linear = own.distances_mm(better) * better.seen, result.transform != "deformable"
        mean_mm = distances.sum() / better.seen.sum()
        # No anatomy is quite rigid, and the quick flow has errors of its own.
        if mean_mm < max(self._tolerance_mm, min(own.windows.sigma_mm, _SLIGHT_MM) / (1 if is_linear else 2)):
            return None
        if self._is_imported:
            cause = _convention(own, better)
        elif not self._was_searched and _turn_and_shift_mm(own, better) > 0.7 * mean_mm:
            cause = "The start was probably wrong, or led to a look-alike such as the next vertebra. Try init 'auto'."
        elif is_linear or not result.supported:
            cause = "The anatomy has probably deformed, which this transform cannot follow."
        else:
            cause = "Check the start, the parameters and the data term."
        worst = own.windows.place(own.windows.peak(distances)[1])
        return Finding(
            grade_of(mean_mm),
            f"A quick second registration {merit}. It lies {mean_mm:.0f} mm from this one on average, and furthest "
            f"near {worst}. {cause}",
        )

    def _gains(self, better: Fit) -> Doubles:
        own = self._own
        mine = own.r.clip(0) if better.is_one_contrast else own.r
        return (better.r**2 - mine**2) * (better.seen & own.seen)

    def _locally_outdone(self) -> Finding | None:
        own, second = self._own, self._second
        if second is own or second.score < _BEYOND_CHANCE:
            return None
        distances = own.distances_mm(second)
        gains = self._gains(second) * (distances > max(own.windows.sigma_mm, 2 * self._tolerance_mm))
        gain, worst = own.windows.peak(gains)
        if gain < _LOCAL_GAIN:
            return None
        words = f"Near {own.windows.place(worst)}, a quick second registration matches clearly better"
        if self._solution.result.transform == "deformable":
            return Finding(CHECK, f"{words}, {distances[worst]:.0f} mm away. {LOOK_ALIKE}.")
        is_wide = (gains > _LOCAL_GAIN).mean() > _MOST_DEFORMED
        return Finding(CHECK if is_wide else GOOD, f"{words}. The anatomy has probably deformed there.")

    def _unrelated(self) -> Finding | None:
        """A flow makes any two images somewhat alike, so a weak match counts only if a rigid one bears it out."""
        own, previews = self._own, self._own.windows.previews
        if own.score > SAME_ORGAN:
            return None
        match = cross_contrast_match(own.windows.fixed, previews.after, previews.grid)
        is_forced = self._solution.result.data_term == SAME_CONTRAST
        is_doubted = is_forced or self._mirror.leads(self._upright)
        if match > (LEAST_CROSS_CONTRAST_MATCH if self._is_handed else _CONVINCING) and not is_doubted:
            return None
        if self._is_placed or (match > _RELATED and self._upright.score > _NO_FIT and not is_forced):
            return Finding(
                CHECK,
                f"The images share too little detail to confirm the result (a cross-contrast match of {match:.2f}). "
                "Check the overlays, left and right too.",
            )
        return Finding(
            FAILED,
            "The images match little better than unrelated scans would. They may show different parts of the body, "
            "or the start or a header may be wrong.",
        )


def _is_handed(placement: Placement, mirror: Placement) -> bool:
    """Another person fits about as well when mirrored, unless the images show an organ of one side."""
    return placement.score > _SOME_FIT and placement.leads(mirror, _HANDED)


def _is_one_person(fit: Fit, placement: Placement, mirror: Placement) -> bool:
    """Unlike contrasts never share all their detail, so there the placement must tell."""
    if fit.score > _SURELY_ONE_PERSON:
        return True
    is_close = fit.score > _SAME_DETAIL and placement.score > _CLOSE_FIT
    is_clear = placement.score > min(2 * mirror.score, mirror.score + _SOME_FIT)
    return _is_handed(placement, mirror) and (is_close if fit.is_one_contrast else is_clear)


def _turn_and_shift_mm(own: Fit, other: Fit) -> float:
    """How far apart their rigid parts are."""
    points, change = own.windows.points_mm[own.sampled], own.pose - other.pose
    return float(np.linalg.norm(points @ change[:3, :3].T + change[:3, 3], axis=1).mean())


def _convention(own: Fit, better: Fit) -> str:
    """Of the usual misreadings of a field's file, the one whose undoing comes close to the better field."""
    vectors, wanted = (fit.mapped_mm[better.sampled] - own.windows.points_mm[better.sampled] for fit in (own, better))
    if abs(vectors).max() < 1e-3:
        return "The field is zero, but the anatomy has moved."
    grid, gain = own.field.grid, abs((vectors * wanted).sum() / np.square(vectors).sum())
    undone = {
        "It probably leads the wrong way: it must take fixed points to moving ones.": -vectors,
        "Its x and y probably have the wrong signs, as in RAS. They must be LPS.": vectors * (-1, -1, 1),
        "Its components are probably in the wrong order. They must be x, y, z.": vectors[:, ::-1],
        "Its vectors are probably in voxels. They must be in millimetres.": vectors @ grid.index_to_world[:3, :3].T,
    }
    # A single sign or a plain factor explains less, and so must explain it better.
    others = {
        f"Its {name} probably has the wrong sign.": vectors * (1 - 2 * np.eye(3)[axis])
        for axis, name in enumerate("xyz")
    }
    others[f"Its vectors would have to be {gain:.2g} times as long. Check their units."] = gain * vectors
    misses = {
        words: np.linalg.norm(guess - wanted, axis=1).mean() * (1.2 if words in others else 1)
        for words, guess in (undone | others).items()
    }
    likeliest = min(misses, key=misses.__getitem__)
    is_close = misses[likeliest] < 0.5 * np.linalg.norm([vectors - wanted, wanted], axis=2).mean(axis=1).min()
    return likeliest if is_close else "Check that the field was made for these images, and how."
