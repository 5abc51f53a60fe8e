"""Small versions of Testing/benchmarks/tracking.py."""

import numpy as np
import pytest
from scipy import ndimage

import corelib
from corelib.geometry.grid import box_round
from corelib.geometry.structures import from_labels
from corelib.tracking.changes import KINDS
from Testing import followups
from Testing.tracking.slices import changes


def _deep_and_apart(points, lungs):
    """Three landmarks well within one lung."""
    inside = ndimage.minimum_filter(lungs.array > 0, (5, 15, 15))[
        *lungs.grid.to_index(points).round().astype(int).T[::-1]
    ]
    candidates = np.flatnonzero(inside)
    rows = [candidates[0]]
    for row in candidates[np.argsort(np.linalg.norm(points[candidates] - points[rows[0]], axis=1))]:
        rows += [row] * int(np.linalg.norm(points[rows] - points[row], axis=1).min() > 28)
    return rows[:3]


def test_nodules_in_a_breathing_lung_are_measured_and_the_ct_keeps_its_values(data):
    folder = data / "lung/breathing-pair"
    scans = [corelib.read_volume(folder / f"{name}.nrrd") for name in ("exhale", "inhale")]
    points = [corelib.read_landmarks(folder / f"{name}_points.txt").points_mm for name in ("exhale", "inhale")]
    lungs = corelib.read_volume(folder / "exhale_lungs.nrrd")
    rows = _deep_and_apart(points[0], lungs)
    visits, ratios, masks = [], (3.0, 1.3), []
    for scan, centres, radii in zip(
        scans, points, ((4.5, 7, 0), (4.5 * 3 ** (1 / 3), 7 * 1.3 ** (1 / 3), 5)), strict=True
    ):
        box, grid = box_round(scan.grid, centres[rows], 22)
        values = scan.array[box].astype(np.float32)
        for centre, radius in zip(centres[rows], radii, strict=True):
            part, coverage = followups.coverage_of(grid, centre, radius or 5, lambda directions: 1)
            values[part] += bool(radius) * coverage * (30 - values[part])
            masks.append((coverage > 0.5, part))
        visits.append(corelib.Volume(values, grid))
    (change,) = changes(*visits, structures=[followups.structure(*own, visits[0].grid) for own in masks[:2]])
    for size, ratio in zip(change.structures, ratios, strict=True):
        assert size.ratio == pytest.approx(ratio, rel=0.1)
        assert size.ratio_low < ratio < size.ratio_high
    found = [KINDS[np.bincount(change.findings.array[part][mask]).argmax() - 1] for mask, part in masks[:3:2]]
    assert found == ["grown", "new"]
    core = ndimage.distance_transform_edt(masks[2][0], grid.spacing_mm[::-1]).argmax()
    assert change.later.array[masks[2][1]].flat[core] == pytest.approx(30, abs=15)


def test_a_brain_that_loses_two_percent_is_measured_and_has_no_finding(data):
    made = followups.atrophied("IXI385", 0.02, "surface", 7)
    regions = [own for own in from_labels(made.labels) if own.millilitres > 2][::3]
    (change,) = changes(*made.visits, structures=regions)
    assert np.average(change.growth.array, weights=made.brains[0]) == pytest.approx(made.ratio, abs=0.002)
    truths = [np.average(made.growth, weights=own.on(made.labels.grid)) for own in regions]
    assert [own.ratio for own in change.structures] == pytest.approx(truths, abs=0.03)
    assert not change.findings.array.any()


def test_an_ageing_brain_gains_fluid(data):
    first, later = (
        corelib.read_volume(data / f"longitudinal/oasis2/images/OAS2_0002_MR{n}_axl.nii.gz") for n in (1, 3)
    )
    assert changes(first, later)[0].overall > 0.02
