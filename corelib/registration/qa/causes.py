"""Whether another explanation of the images is clearly better than the field, and what it says went wrong."""

from functools import cached_property

import numpy as np

from corelib.geometry.arrays import Doubles
from corelib.kernels import cpu_kernels
from corelib.quality.similarity import LEAST_CROSS_CONTRAST_MATCH, cross_contrast_match
from corelib.registration.methods import Solution
from corelib.registration.methods.flow import FeatureFlow, FlowMethod
from corelib.registration.methods.imported import ImportedField
from corelib.registration.qa.findings import Finding, grade_of
from corelib.registration.qa.matching import Fit
from corelib.registration.qa.rivals import Placement, Rivals
from corelib.registration.qa.sizes import wrong_size
from corelib.results.verdict import CHECK, FAILED, GOOD
from corelib.settings.flow import CROSS_CONTRAST, SAME_CONTRAST

# Scores of a fit. A flow brings two people's scans of one contrast to about 0.65, and unrelated ones to about 0.3.
_SURELY_ONE_PERSON, _SAME_DETAIL, _SAME_ORGAN, _BEYOND_CHANCE = 0.8, 0.69, 0.5, 0.3
# Scores of a placement, and by what factor one person's scan fits better than its mirror image.
_SOME_FIT, _LIKE_OUTLINES, _HANDED = 0.2, 0.3, 1.15
# Cross-contrast matches. Unrelated scans stay under the first.
_RELATED, _CONVINCING = 0.38, 0.52
# A rival is better round a window if it gains this much of r squared there.
_LOCAL_GAIN = 0.2
_FLIPS = ("left to right", "front to back", "head to foot, as when the slices are in reverse order")


class Causes:
    """Rivals are sought only where they could change the verdict. `tolerance_mm` is a distance that does not matter."""

    def __init__(self, solution: Solution, own: Fit, tolerance_mm: float) -> None:
        self._solution, self._own, self._tolerance_mm, method = solution, own, tolerance_mm, solution.method
        self._rivals = Rivals(own.windows, method.kernels if isinstance(method, FlowMethod) else cpu_kernels())
        self._is_imported = isinstance(method, ImportedField)
        self._was_searched = not self._is_imported and solution.pair.start is None and method.settings.init == "auto"

    def finding(self) -> Finding | None:
        """The first cause explains what the later ones would see."""
        return self._mirrored() or self._resized() or self._outdone() or self._unrelated() or self._locally_outdone()

    def note(self) -> Finding | None:
        if self.is_one_person:
            return None
        if self._own.is_one_contrast and self._own.score > _SAME_ORGAN:
            cause = "as between two people, or after a great change"
        else:
            cause = "as between two people, after a great change, or between very unlike contrasts"
        return Finding(GOOD, f"The images share their shapes but not all of their fine detail, {cause}.")

    @cached_property
    def is_one_person(self) -> bool:
        return self._is_one_person(self._own)

    def _is_one_person(self, fit: Fit) -> bool:
        """Another person fits as well when mirrored, unless the images show an organ of one side."""
        if fit.score > _SURELY_ONE_PERSON:
            return True
        is_fitted = fit.is_one_contrast and self._solution.result.data_term != CROSS_CONTRAST
        return self._is_handed and (fit.score > _SAME_DETAIL or not is_fitted)

    @property
    def _is_handed(self) -> bool:
        return self._upright.score > _SOME_FIT and self._upright.leads(self._mirror, _HANDED)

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
        """Our own flow from our own start is no second opinion on itself, if it is a good one."""
        is_usual = self._was_searched and isinstance(self._solution.method, FeatureFlow)
        is_close = self._own.score > _SAME_ORGAN
        is_stiff = self._solution.result.data_term == CROSS_CONTRAST and not self._own.is_one_contrast
        return self._own if is_usual and (is_close or is_stiff) else self._flow(self._upright)

    def _mirrored(self) -> Finding | None:
        mirror = self._mirror
        if not (mirror.score > _SOME_FIT and mirror.leads(self._upright)):
            return None
        if not ((fit := self._flow(mirror)).score > self._own.score and fit.beats(self._flow(self._upright))):
            return None
        normal = np.linalg.eigh(mirror.matrix[:3, :3] + mirror.matrix[:3, :3].T)[1][:, 0]
        axis = abs(normal).argmax()
        way = _FLIPS[axis] if self._own.windows.axes.all() else f"along {'xyz'[axis]}"
        return Finding(
            FAILED,
            f"One image seems to be mirrored: they match clearly better with it flipped {way}. Check the directions "
            "of the axes in its header.",
        )

    def _resized(self) -> Finding | None:
        """A flow follows a size that is a little wrong, and gives up on one that is far off."""
        best = self._second if self._second.beats(self._own) else self._own
        if best.score < _SURELY_ONE_PERSON:
            resized = self._rivals.resized(self._upright.matrix)
            is_better = resized.score > _SOME_FIT and resized.leads(self._upright, _HANDED)
            if is_better and (fit := self._flow(resized)).beats(best) and fit.score > _BEYOND_CHANCE:
                one_person = fit.score > _SAME_DETAIL or not fit.is_one_contrast and self._is_handed
                return wrong_size(fit, self._solution.pair, one_person=one_person) or self._off(fit)
        if best.score < _BEYOND_CHANCE and not self._is_handed:
            return None
        return wrong_size(best, self._solution.pair, one_person=self._is_one_person(best))

    def _outdone(self) -> Finding | None:
        second = self._second
        is_trusted = second.score > _BEYOND_CHANCE or self._is_handed
        return self._off(second) if is_trusted and second.beats(self._own) else None

    def _off(self, better: Fit) -> Finding | None:
        own, result = self._own, self._solution.result
        distances = own.distances_mm(better) * better.seen
        if (mean_mm := distances.sum() / better.seen.sum()) < self._tolerance_mm:
            return None
        if self._is_imported:
            cause = _convention(own, better)
        elif _turn_and_shift_mm(own, better) > 0.7 * mean_mm and not self._was_searched:
            cause = (
                "The start was probably wrong, or matched a look-alike such as the next vertebra. Set init to 'auto'."
            )
        elif result.transform != "deformable" or not result.supported:
            cause = "The anatomy has probably deformed, which this transform cannot follow."
        else:
            cause = "Check the start, the parameters and the data term."
        worst = own.windows.place(own.windows.peak(distances * self._gains(better))[1])
        return Finding(
            grade_of(mean_mm),
            f"A quick second registration matches clearly better. It lies {mean_mm:.0f} mm from this one on average, "
            f"and gains most near {worst}. {cause}",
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
        is_apart = distances > max(own.windows.sigma_mm, 2 * self._tolerance_mm)
        gain, worst = own.windows.peak(self._gains(second) * is_apart)
        if gain < _LOCAL_GAIN:
            return None
        return Finding(
            CHECK,
            f"Near {own.windows.place(worst)}, a quick second registration matches clearly better "
            f"and lies {distances[worst]:.0f} mm away. The field may be a rib or a vertebra off there, or miss a motion.",
        )

    def _unrelated(self) -> Finding | None:
        """A flow makes any two images somewhat alike, so a weak match counts only if a rigid one bears it out."""
        own, previews = self._own, self._own.windows.previews
        if own.score > _SAME_ORGAN:
            return None
        match = cross_contrast_match(own.windows.fixed, previews.after, previews.grid)
        is_placed = self._is_handed or self._upright.score > _LIKE_OUTLINES
        is_forced = self._solution.result.data_term == SAME_CONTRAST
        if match > (LEAST_CROSS_CONTRAST_MATCH if self._is_handed else _CONVINCING) and not is_forced:
            return None
        if is_placed or (match > _RELATED and not is_forced):
            return Finding(
                CHECK,
                f"The images share too little detail to confirm the result (a cross-contrast match of {match:.2f}). "
                "Check the overlays.",
            )
        return Finding(
            FAILED,
            "The images match little better than unrelated scans would. They may show different parts of the body, "
            "overlap too little, or have a wrong header.",
        )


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
    is_close = misses[likeliest] < 0.5 * np.linalg.norm(vectors - wanted, axis=1).mean()
    return likeliest if is_close else "Check that the field was made for these images, and how."
