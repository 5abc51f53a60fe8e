"""Which atlases to leave out, and what to make of the result."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from statistics import median

import numpy as np

from corelib.atlases.boxes import Boxed, shared_voxels
from corelib.atlases.measuring import Fused
from corelib.atlases.voting import Tally
from corelib.geometry.structures import Structure
from corelib.results.records.segmentations import LEAST_AGREEMENT, listed
from corelib.results.records.tracks import named
from corelib.results.verdict import CHECK, FAILED, GOOD, Verdict

FEWEST_ATLASES = 3
"""With fewer, no majority can tell which one is wrong."""
USUAL_MATCH = 0.55
_LEAST_MATCH, _MATCH_BELOW_OTHERS = 0.45, 0.2
_FAILED_AGREEMENT, _USUAL_AGREEMENT, _AGREEMENT_BELOW_OTHERS = 0.4, 0.6, 0.25
_MOST_LEFT_OUT = 1 / 3
_SAME_PLACE_DICE = 0.5


def unlike_the_image(matches: Mapping[int, float]) -> dict[int, str]:
    """Why, by atlas. If none resembles the image, all stay, and the verdict says so."""
    if not (alike := [match for match in matches.values() if match >= _LEAST_MATCH]):
        return {}
    return {
        number: f"Once registered, it does not resemble the image: it matches to {match:.2f}, and the others to "
        f"{median(alike):.2f}. Check that it has the same anatomy and contrast."
        for number, match in matches.items()
        if match < max(_LEAST_MATCH, min(median(alike) - _MATCH_BELOW_OTHERS, USUAL_MATCH))
    }


def unlike_the_others(agreements: Mapping[int, Mapping[str, float]]) -> dict[int, str]:
    """Each structure is held against its own median, because a small one agrees less in any atlas."""
    keys = {key for own in agreements.values() for key in own}
    dices = {key: [own[key] for own in agreements.values() if key in own] for key in keys}
    usual, found = {key: median(own) for key, own in dices.items() if len(own) >= FEWEST_ATLASES}, {}
    for number, own in agreements.items():
        if pairs := [(dice, usual[key]) for key, dice in own.items() if key in usual]:
            dice, others = np.mean(pairs, axis=0)
            if dice < others - _AGREEMENT_BELOW_OTHERS:
                found[number] = (
                    f"Its labels agree with the others' to a Dice of {dice:.2f}, where {others:.2f} is usual. Check "
                    "that they were drawn on its image, and are numbered or named as the others'."
                )
    # Where most are at odds, the verdict says so.
    return found if 2 * len(found) < len(agreements) else {}


def verdict_of(fused: Sequence[Fused], tally: Tally, twins: Sequence[tuple[str, str]], left_out: int) -> Verdict:
    count, match = len(tally.atlases), median(own.match for own in tally.atlases)
    found = [own for own in fused if own.size]
    dices = [own.agreement for own in fused if own.agreement is not None]
    agreement, grave, doubts = float(np.mean(dices)) if dices else 1.0, list[str](), list[str]()
    if not found:
        grave.append("No voxel got a label.")
    if match < USUAL_MATCH:
        (grave if match < _LEAST_MATCH else doubts).append(
            f"The atlases do not resemble the image: once registered, they match it to {match:.2f}, where over "
            f"{USUAL_MATCH} is usual. Check that they have the same anatomy and contrast."
        )
    if agreement < _USUAL_AGREEMENT:
        (grave if agreement < _FAILED_AGREEMENT else doubts).append(
            f"The atlases do not agree: each has a mean Dice of {agreement:.2f} with the others' majority."
        )
    elif unsure := [own for own in fused if own.agreement is not None and own.agreement < LEAST_AGREEMENT]:
        doubts.append(f"The atlases do not agree on {_names(unsure)}: their Dice is under {LEAST_AGREEMENT}.")
    if 2 * (doubted := sum(own.is_doubted for own in tally.atlases)) > count:
        doubts.append(f"The network warned of {doubted} of the {count} atlases. Check that it suits these scans.")
    if twins:
        pairs = listed([f"{named(first)} and {named(second)}" for first, second in twins], "; ")
        doubts.append(f"These lie in one place, but no atlas has both: {pairs}. If they are the same, name them alike.")
    if count < FEWEST_ATLASES:
        doubts.append(f"With fewer than {FEWEST_ATLASES} atlases, a wrong one is not outvoted. This has {count}.")
    elif few := [own for own in found if own.atlases < FEWEST_ATLASES]:
        doubts.append(f"Fewer than {FEWEST_ATLASES} atlases show {_names(few)}.")
    if unshown := [own for own in found if own.is_unshown]:
        doubts.append(f"No atlas shows all that lies round {_names(unshown)}, so a part may be missing.")
    if left_out > _MOST_LEFT_OUT * (count + left_out):
        doubts.append(f"Of {count + left_out} atlases, {left_out} had to be left out.")
    grade = FAILED if grave else CHECK if doubts else GOOD
    return Verdict(grade=grade, reasons=grave + doubts, notes=list(_notes(fused, count)))


def twins_among(tally: Tally, structures: Mapping[str, Structure]) -> list[tuple[str, str]]:
    """The names of structures that seem to be one, which some atlases call otherwise."""
    owners = {key: {number for number, own in enumerate(tally.atlases) if key in own.boxes} for key in tally.boxes}
    masks = {key: Boxed(own.box, own.values > 0.5) for key, own in tally.shares().items()}
    sizes = {key: np.count_nonzero(own.values) for key, own in masks.items()}
    return [
        (structures[first].name, structures[second].name)
        for first, second in itertools.combinations(masks, 2)
        if owners[first].isdisjoint(owners[second])
        and 2 * shared_voxels(masks[first], masks[second]) > _SAME_PLACE_DICE * (sizes[first] + sizes[second])
    ]


def _notes(fused: Sequence[Fused], count: int) -> Iterator[str]:
    if absent := [own for own in fused if not own.size]:
        yield f"No voxel went to {_names(absent)}."
    if cut := [own for own in fused if own.is_cut]:
        yield f"The image's edge cuts {_names(cut)}. Only the part within it is measured."
    if partly := [own for own in fused if own.size and FEWEST_ATLASES <= own.atlases < count]:
        yield f"Some atlases lack or do not show {_names(partly)}, and had no say there."


def _names(fused: Sequence[Fused]) -> str:
    return listed([named(own.structure.name) for own in fused])
