import numpy as np
import pytest

import corelib
from corelib.anatomy.keypoints import match_keypoints
from corelib.anatomy.lungs import find_lungs, split_lungs
from corelib.geometry.grid import voxel_centres_mm
from corelib.preprocessing.intensities import mask_on, prepared
from Testing.benchmarks import pairs
from Testing.scenes import mean_distance, stored_otherwise, textured


def lungs_of(volume):
    return find_lungs(prepared(volume, None, "fixed", raw=False))


def dice(found, truth):
    a, b = mask_on(truth.grid, found, "fixed") > 0, truth.array > 0
    return 2 * (a & b).sum() / (a.sum() + b.sum())


@pytest.mark.parametrize("offset", [0, 1024])
@pytest.mark.parametrize(("order", "flips"), [((0, 1, 2), (0, 0, 0)), ((2, 0, 1), (1, 1, 0))])
def test_lungs_are_found_and_sided_however_the_scan_is_stored(phantom, offset, order, flips):
    scan = stored_otherwise(corelib.Volume(phantom.exhale.array + offset, phantom.exhale.grid), order, flips)
    lungs = lungs_of(scan)
    assert dice(lungs, phantom.exhale_lungs) > 0.9
    to_the_left = (voxel_centres_mm(scan.grid) - scan.grid.centre_mm)[..., 0] > 0
    halves = split_lungs(lungs)
    assert to_the_left[halves["left"].array > 0].mean() > 0.97
    assert to_the_left[halves["right"].array > 0].mean() < 0.03


@pytest.mark.parametrize("name", ["followup-pair", "breathing-pair"])
def test_real_lungs_are_found(data, name):
    pair = pairs.load(name)
    assert dice(lungs_of(pair.fixed), pair.lungs) > 0.94


def test_the_air_round_a_body_is_no_lung(phantom):
    assert (
        lungs_of(corelib.Volume(np.where(phantom.exhale_lungs.array, 0, phantom.exhale.array), phantom.exhale.grid))
        is None
    )


def test_lobes_are_sided_by_their_place_and_one_lung_is_refused(phantom):
    grid, lungs = phantom.exhale.grid, phantom.exhale_lungs.array > 0
    x, _, z = np.moveaxis(voxel_centres_mm(grid) - grid.centre_mm, -1, 0)
    halves = split_lungs(corelib.Volume(lungs * (7 - 4 * (x > 0) + (z > 0)), grid))
    assert np.array_equal(halves["left"].array > 0, lungs & (x > 0))
    for one in (lungs & (x > 0), (lungs & (x > 0)) * (1 + (z > 0))):
        with pytest.raises(corelib.ChronoRegError, match="not two lungs"):
            split_lungs(corelib.Volume(one, grid))


def test_keypoints_are_matched_to_a_part_of_a_voxel_whatever_the_contrast(awkward):
    shift, inside = np.array([1.3, -2.2, 0.9]), np.zeros(awkward.grid.shape, bool)
    inside[4:-4, 5:-5, 5:-5] = True
    other = 0.5 * textured(awkward.grid, lambda points: points - shift).array + 40
    matches = match_keypoints(awkward.array, other, inside, awkward.grid, 1.7)
    assert len(matches.points_mm) > 30
    assert mean_distance(matches.partners_mm - matches.points_mm, shift) < awkward.grid.spacing_mm.min() / 6
