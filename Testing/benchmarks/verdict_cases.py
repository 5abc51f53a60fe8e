"""Which pairs get which changes, for choosing the thresholds of the verdict and for reporting."""

from functools import cache, partial

import numpy as np

from Testing.benchmarks import sliding
from Testing.benchmarks.verdict_changes import FAULTS, HARMLESS, swapped
from Testing.benchmarks.verdict_pairs import (
    Case,
    ageing,
    bent,
    breathing,
    cone_beam,
    contrasts,
    listed,
    liver,
    lung,
    lungs_only,
    marked,
    phantom,
    phases,
    read,
    roughly_still,
    unmarked,
    visits,
)
from Testing.breaths import chest

_ABDOMEN, _HEAD, _T1 = (
    "dicom/pancreas-planning-ct",
    "dicom/ge-head-tilt-uneven",
    "dicom/siemens-xa30-t1_dcm2niix.nii.gz",
)
_PANCREAS = "multimodal/pancreas/cbct02.nii.gz", "multimodal/pancreas/planning_ct.nii.gz"
_SLICE = "longitudinal/oasis2/images/OAS2_{:04}_MR1_axl.nii.gz"
_LIVERS = [f"liver-4dmri/dataset{number}/exhale.nii.gz" for number in (18, 19)]

# Each pair's maker, and what is done to it. "people" marks two people. Several changes are parted by "|".
SETS = {
    "chosen": {
        "breath 20": (
            partial(breathing, 20, 1),
            "|fast|imported|noisy|cropped|spine|turned start|shifted start|mirrored x|mirrored z|voxels +10 %|"
            "slices -10 %|with an abdomen|with a head CT|a rib off|the back off|a vertebra off|field reversed|"
            "field folded|field astray|little overlap|too supple|flow from the back off|flow from a rib off|"
            "slices doubled|pixels +30 %",
        ),
        "breath 45": (
            partial(breathing, 45, 2),
            "|imported|slices +10 %|mirrored x|field of zeros|field in voxels|rigid for a breath|a rib off|"
            "ribs dragged|flow from the back off|slices -10 %|fast|swapped",
        ),
        "breath 70": (partial(breathing, 70, 3), "|fast"),
        "lungs 30": (partial(lungs_only, 30, 4), "|imported|mirrored x|pixels +12 %|field of zeros|shifted start"),
        "phantom 15": (partial(phantom, 15, 0), "|imported|mirrored x|field reversed|slices -10 %"),
        "phantom 35": (partial(phantom, 35, 1), "|fast"),
        "followup-pair": (
            partial(lung, "followup-pair"),
            "|fast|imported|mirrored x|slices +10 %|turned start|field in RAS|a place off|with a liver|slices -10 %|"
            "voxels +10 %|swapped",
        ),
        "liver 18a": (
            partial(liver, 0),
            "|imported|mirrored z|mirrored y|slices +25 %|field of zeros|with a thigh|shifted start|a place off|"
            "slices +10 %|voxels +10 %",
        ),
        "liver 18b": (partial(liver, 1), ""),
        "abdomen 6": (
            partial(bent, _ABDOMEN, 6, 0),
            "|imported|mirrored x|voxels -15 %|a rib off|field a little astray|with a brain|rigid, turned start",
        ),
        "brain 4": (
            partial(bent, "brain/ixi-2mm/images/IXI012.nii.gz", 4, 1),
            "|mirrored x|mirrored z|slices +10 %|turned start|a place off|with a thigh|slices doubled|pixels +30 %",
        ),
        "visits 01": (
            partial(visits, "patient01"),
            "|rigid|affine|mirrored x|rigid, mirrored x|pixels +12 %|field in z, y, x|turned start|with a PET",
        ),
        "thigh": (
            partial(contrasts, "thigh", 1.5),
            "|rigid|imported|mirrored x|mirrored z|voxels +10 %|taken for one contrast|shifted start|field reversed",
        ),
        "sarcoma-1": (partial(contrasts, "sarcoma-1"), "|rigid|shifted start|with a brain"),
        "sarcoma-2": (partial(contrasts, "sarcoma-2"), "|rigid|mirrored x|turned start|taken for one contrast"),
        "CBCT 0": (partial(cone_beam, 0), "|rigid|swapped|mirrored x|slices +25 %|shifted start|field of zeros"),
        "pancreas": (partial(unmarked, *_PANCREAS), "|rigid"),
        "4DCT 50-00": (partial(phases, "50", "00"), ""),
        "pancreas, as stored": (
            lambda: roughly_still(unmarked(*_PANCREAS)),
            "mirrored x|mirrored z|shifted start|pixels +12 %|slices +25 %|a place off|field astray|rigid, mirrored x",
        ),
        "4DCT 20-30, as stored": (
            lambda: roughly_still(phases("20", "30")),
            "mirrored x|slices +10 %|a rib off|field a little astray|with an abdomen",
        ),
        "ageing 5, as stored": (lambda: roughly_still(ageing(5)), "mirrored x|rigid, mirrored x"),
        "4DCT 50-40": (partial(phases, "50", "40"), ""),
        "slice 3": (
            partial(bent, _SLICE.format(1), 3, 2),
            "|mirrored x|turned start|2D pixels +15 %|field reversed|a place off",
        ),
        **{f"ageing {n}": (partial(ageing, n), "|rigid") for n in (1, 2, 4)},
        **{f"people, IXI {n}": (partial(listed, "brain/ixi-2mm/images", n, n + 1), "") for n in (0, 2)},
        **{f"people, hippocampi {n}": (partial(listed, "brain/hippocampus/images", n, n + 1), "") for n in (0, 2, 4)},
        "people, unaligned 0": (partial(listed, "brain/ixi-unaligned", 0, 1), "|affine"),
        "people, livers": (partial(unmarked, *_LIVERS), ""),
        "people, chests": (lambda: Case(read("lung/popi-4dct/00"), chest(4)[0]), ""),
        "people, slices": (partial(unmarked, _SLICE.format(1), _SLICE.format(2)), ""),
    },
    "chosen-2": {
        "breathing-pair": (partial(lung, "breathing-pair"), "|mirrored x"),
        "deep-breath": (lambda: marked(sliding.deep_breath()), "|ribs dragged"),
        "breath 15": (
            partial(breathing, 15, 10),
            "|accurate|imported|cropped|spine|turned start|mirrored y|mirrored z|pixels +12 %|slices +10 %|"
            "with a thigh|a rib off|a vertebra off|field a little astray|little overlap",
        ),
        "breath 35": (
            partial(breathing, 35, 12),
            "|fast|noisy|swapped|shifted start|mirrored x|voxels -15 %|slices +25 %|with an abdomen|the back off|"
            "field reversed|field in z, y, x|field folded|rigid for a breath|too supple",
        ),
        "lungs 40": (partial(lungs_only, 40, 13), "|fast|mirrored z|voxels +10 %|field in voxels|a place off"),
        "phantom 22": (partial(phantom, 22, 5), "|accurate|mirrored x|field of zeros|a rib off"),
        "followup-pair, swapped": (
            lambda: swapped(lung("followup-pair"), None),
            "accurate|noisy|mirrored z|pixels +12 %|shifted start|field reversed|with a head CT",
        ),
        "liver 19a": (partial(liver, 2), "|imported|mirrored x|voxels -15 %|turned start|field reversed|with a brain"),
        "liver 19b": (partial(liver, 3), "|swapped|slices doubled|field astray"),
        "head CT 3": (partial(bent, _HEAD, 3, 20), "|imported|mirrored x|slices -10 %|with an abdomen|turned start"),
        "head MR 4": (partial(bent, _T1, 4, 21), "|fast|mirrored x|voxels +10 %|a place off|field in RAS"),
        "abdomen 9": (partial(bent, _ABDOMEN, 9, 22), "|cropped|mirrored z|slices +10 %|the back off|with a liver"),
        "visits 03": (
            partial(visits, "patient03"),
            "|rigid|affine|imported|mirrored x|rigid, mirrored x|slices +25 %|rigid, turned start|field in RAS",
        ),
        "T1 and T2": (
            partial(contrasts, "brain"),
            "|rigid|swapped|mirrored x|pixels +12 %|turned start|taken for one contrast|field of zeros",
        ),
        "thigh, swapped": (lambda: swapped(contrasts("thigh"), None), "|affine|mirrored y|pixels +30 %|a place off"),
        "sarcoma-2, swapped": (lambda: swapped(contrasts("sarcoma-2"), None), "|shifted start"),
        "sarcoma-1, swapped": (lambda: swapped(contrasts("sarcoma-1"), None), "rigid|rigid, turned start"),
        "CBCT 7": (partial(cone_beam, 7), "|rigid|swapped|mirrored z|pixels +12 %|field reversed|with an abdomen"),
        "pancreas, swapped": (partial(unmarked, *_PANCREAS[::-1]), ""),
        **{f"4DCT {a}-{b}": (partial(phases, a, b), "") for a, b in (("00", "60"), ("30", "80"), ("60", "10"))},
        "slice 4": (partial(bent, _SLICE.format(9), 4, 23), "|mirrored x|shifted start|2D pixels +15 %|field astray"),
        **{f"ageing {n}": (partial(ageing, n), "|rigid") for n in (100, 101)},
        "people, IXI 100": (partial(listed, "brain/ixi-2mm/images", 100, 101), ""),
        **{f"people, hippocampi {n}": (partial(listed, "brain/hippocampus/images", n, n + 1), "") for n in (200, 202)},
        "people, unaligned 2": (partial(listed, "brain/ixi-unaligned", 2, 3), ""),
    },
    "reported": {
        "breathing-pair": (partial(lung, "breathing-pair"), "fast|pixels -11 %"),
        "deep-breath": (lambda: marked(sliding.deep_breath()), "|field of zeros"),
        "followup-pair": (
            partial(lung, "followup-pair"),
            "|cropped|mirrored y|width +14 %|slices -20 %|rigid, turned start|field in z, y, x|with a thigh",
        ),
        "breath 12": (
            partial(breathing, 12, 30),
            "|imported|spine|shifted start|mirrored x|voxels -10 %|slices +50 %|a rib off|a vertebra off|"
            "field astray|with a liver",
        ),
        "breath 30": (
            partial(breathing, 30, 31),
            "|fast|cropped|mirrored z|slices -20 %|the back off|field in voxels|field folded|little overlap|"
            "ribs dragged|with a head CT",
        ),
        "lungs 25": (partial(lungs_only, 25, 32), "|imported|mirrored x|voxels +20 %|field reversed"),
        "phantom 12": (partial(phantom, 12, 6), "|fast|mirrored x|width +14 %|the back off"),
        "liver 18b": (partial(liver, 1), "swapped|accurate|mirrored x|voxels +20 %|field reversed|with a PET"),
        "liver 19b": (partial(liver, 3), "fast|imported|mirrored y|slices +50 %|shifted start|rigid for a breath"),
        "head CT 2": (partial(bent, _HEAD, 2, 40), "|mirrored z|pixels -11 %|a place off"),
        "brain 3": (
            partial(bent, "brain/ixi-unaligned/IXI396.nii.gz", 3, 41),
            "|imported|mirrored z|voxels -10 %|turned start|field a little astray|with an abdomen",
        ),
        "abdomen 4": (partial(bent, _ABDOMEN, 4, 42), "|swapped|mirrored x|slices +10 %|a rib off|too supple"),
        "visits 01, swapped": (
            lambda: swapped(visits("patient01"), None),
            "|rigid|imported|mirrored x|slices -20 %|field in RAS",
        ),
        "visits 03, swapped": (lambda: swapped(visits("patient03"), None), "|affine|mirrored z|shifted start"),
        "T2 and T1": (
            lambda: swapped(contrasts("brain", 1.5), None),
            "|rigid|imported|mirrored x|rigid, mirrored x|voxels -10 %|field reversed",
        ),
        "thigh at 2 mm": (partial(contrasts, "thigh", 2), "|rigid|mirrored x|voxels +20 %|turned start"),
        "sarcoma-2": (partial(contrasts, "sarcoma-2"), "fast|field of zeros"),
        "sarcoma-1": (partial(contrasts, "sarcoma-1"), "fast|turned start"),
        "CBCT 11": (partial(cone_beam, 11), "|rigid|swapped|mirrored x|width +14 %|field in RAS"),
        "pancreas": (lambda: roughly_still(unmarked(*_PANCREAS)), "mirrored y|turned start"),
        "pancreas, as it is": (partial(unmarked, *_PANCREAS), "accurate"),
        **{f"4DCT {a}-{b}": (partial(phases, a, b), "") for a, b in (("10", "50"), ("70", "00"), ("40", "90"))},
        "slice 2": (partial(bent, _SLICE.format(12), 2, 43), "|mirrored y|turned start|2D height -12 %|a place off"),
        **{f"ageing {n}": (partial(ageing, n), "|rigid") for n in (103, 104)},
        "people, IXI 120": (partial(listed, "brain/ixi-2mm/images", 120, 121), ""),
        **{f"people, hippocampi {n}": (partial(listed, "brain/hippocampus/images", n, n + 1), "") for n in (210, 212)},
        "people, unaligned 1": (partial(listed, "brain/ixi-unaligned", 1, 2), ""),
    },
}


def cases(name):
    """The name of each one's pair and of what is done to it, and a function that makes it."""
    for number, (title, (maker, changes)) in enumerate(SETS[name].items()):
        pair = cache(maker)
        for place, change in enumerate(changes.split("|")):
            random = np.random.default_rng([list(SETS).index(name), number, place])
            yield (
                title,
                change,
                partial(lambda do, pair, random: do(pair(), random), (HARMLESS | FAULTS)[change], pair, random),
            )
