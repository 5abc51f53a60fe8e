"""The figures and the places, of radii that were drawn by hand."""

from dataclasses import replace

import numpy as np
import pytest

from corelib import DisplacementField, Grid, Volume
from corelib.geometry.grid import centred_grid, voxel_centres_mm
from corelib.geometry.structures import Structure, boxed
from corelib.progress import silent
from corelib.quality.landmark_error import LandmarkPairs
from corelib.registration.methods.imported import ImportedField
from corelib.registration.pair import ImagePair
from corelib.registration.qa.measuring import measure
from corelib.registration.uncertainty.estimating import Uncertainty
from corelib.registration.uncertainty.summary import summarised
from Testing.scenes import pattern, rotation

GRID = centred_grid(np.zeros(3), np.array([200, 200, 150]), np.array([4.0, 4, 5]), rotation(5, -8, 20) * (1, -1, 1))
POINTS, SHIFT = voxel_centres_mm(GRID), np.array([8.0, -4, 0])
BODY = np.linalg.norm(POINTS[..., :2], axis=-1) < 80
FIXED = Volume(np.where(BODY, pattern(POINTS), -1000), GRID)


def distance(centre, points=POINTS):
    return np.linalg.norm(points - centre, axis=-1)


def bump(centre, height, points=POINTS):
    return height * np.exp(-((distance(centre, points) / 16) ** 2))


def ball(name, centre, radius):
    return Structure(name=name, number=1, colour=(1, 0, 0), coverage=boxed(distance(centre) < radius, GRID))


def shifted(volume, shift=SHIFT):
    grid = volume.grid
    return Volume(volume.array, centred_grid(grid.centre_mm + shift, grid.extent_mm, grid.spacing_mm, grid.direction))


def summary_of(radius, fixed=FIXED, moving=None, vectors=SHIFT, **more):
    grid = fixed.grid
    pair = ImagePair(fixed, moving or shifted(fixed, SHIFT[: grid.ndim]), **more)
    field = DisplacementField(np.broadcast_to(vectors, (*grid.shape, grid.ndim)), grid)
    solution = ImportedField(field, "imported").solve(pair, silent)
    radius = Volume(np.broadcast_to(radius, grid.shape).astype(np.float32), grid)
    return summarised(Uncertainty(radius, "By hand."), solution, measure(field, pair))


def test_air_and_what_is_outside_the_mask_do_not_count():
    radius = np.where(BODY, 2 + POINTS[..., 0] / 80, 50)
    for inside, mask in ((BODY, None), (BODY & (POINTS[..., 0] > 0), Volume(POINTS[..., 0] > 0, GRID))):
        found = summary_of(radius, fixed_mask=mask)
        assert [found["median_mm"], found["p95_mm"]] == pytest.approx(np.percentile(radius[inside], (50, 95)), abs=0.03)
        assert found["places"] == []


def test_a_structure_of_either_image_gets_its_figures():
    radius, centre = 3 + POINTS[..., 0] / 40, np.array([30.0, 0, 0])
    gone = replace(ball("gone", centre, 9), coverage=shifted(ball("", centre, 9).coverage, 500))
    structures = [(ball("a", centre, 25), ball("a", -centre, 25)), (None, ball("b", centre, 25)), (None, gone)]
    first, second, third = summary_of(radius, structures=structures)["structures"]
    for row, middle in ((first, centre), (second, centre - SHIFT)):
        expected = np.percentile(radius[distance(middle) < 25], (50, 95))
        assert [row["median_mm"], row["p95_mm"]] == pytest.approx(expected, abs=0.03)
    assert third == {"name": "gone", "median_mm": None, "p95_mm": None}


def test_the_share_of_landmarks_is_of_the_radius_at_each():
    fixed = np.array([[-40.0, 0, 0], [-40, 9, 0], [40, 0, 0], [40, 9, 0]])
    moving = fixed + SHIFT + np.outer([0.5, 2, 2, 2.9], (0, 0, 1))
    landmarks = LandmarkPairs(tuple("abcd"), fixed, moving, ())
    assert summary_of(np.where(POINTS[..., 0] < 0, 1, 3), landmarks=landmarks)["landmarks_held"] == 0.75


@pytest.mark.parametrize("seed", range(4))
def test_places_are_the_regions_worst_first_and_no_speck_air_or_corner(seed):
    random = np.random.default_rng(seed)
    angles = random.uniform(0, 7) + np.arange(3) * 2.1
    centres = np.c_[45 * np.cos(angles), 45 * np.sin(angles), random.uniform(-25, 25, 3)]
    radius = np.where(BODY, 1, 60) + sum(map(bump, centres, (30, 20, 12)))
    radius[15, 25, 25] = 25
    places = summary_of(radius)["places"]
    assert len(places) == 3
    for place, centre in zip(places, centres, strict=True):
        assert distance(centre, np.array(place["fixed_mm"])) < 5
        assert place["moving_mm"] == pytest.approx(place["fixed_mm"] + SHIFT, abs=1e-3)
        assert place["radius_mm"] == pytest.approx(radius.flat[distance(place["fixed_mm"]).argmin()], rel=1e-3)


def test_a_structure_is_preferred_and_the_smallest_is_named():
    centres = np.array([[50 * np.cos(angle), 50 * np.sin(angle), 0] for angle in np.arange(7) * 0.9])
    radius = 1 + sum(map(bump, centres, (12, 15, 16, 17, 18, 19, 20)))
    structures = [(None, ball("tumour", centres[0] + SHIFT, 9)), (ball("organ", centres[0], 20), None)]
    places = summary_of(radius, structures=structures)["places"]
    assert [place["structure"] for place in places] == [None] * 4 + ["tumour"]


def test_what_the_moving_image_lacks_takes_one_place():
    half = Grid(shape=(18, 50, 50), spacing_mm=GRID.spacing_mm, origin_mm=GRID.origin_mm, direction=GRID.direction)
    radius = 1 + bump((0, 0, -35), 12)
    radius[18:] = 40 + pattern(POINTS[18:]) / 100
    places = summary_of(radius, moving=shifted(Volume(FIXED.array[:18], half)))["places"]
    assert ["overlap" in place["why"] for place in places] == [True, False]


def test_each_cause_is_told_apart():
    near, radius = distance(0) < 36, 1 + bump(0, 12)
    flat = Volume(np.where(near, 0, FIXED.array), GRID)
    edge = Volume(np.where(near, 300 * np.tanh(POINTS[..., 0] / 8), FIXED.array), GRID)
    other = shifted(Volume(np.where(near, -FIXED.array, FIXED.array), GRID))
    sliding = SHIFT + np.sign(POINTS[..., :1]) * (0, 0, 6)
    folding = SHIFT - 2 * POINTS * (1, 0, 0) * bump(0, 1)[..., None]
    for why, case in {
        "little texture": {"fixed": flat},
        "an edge with little texture along it": {"fixed": edge},
        "a poor match": {"moving": other},
        "a sliding surface": {"vectors": sliding},
        "the field folds": {"vectors": folding},
        "no plain cause": {},
    }.items():
        assert [place["why"] for place in summary_of(radius, **case)["places"]] == [why]


def test_a_2d_image_has_2d_places():
    grid = Grid(shape=(90, 100), spacing_mm=(2, 2), origin_mm=(-100, -90))
    points = voxel_centres_mm(grid)
    (place,) = summary_of(1 + bump((30, -20), 9, points), Volume(pattern(points), grid), vectors=SHIFT[:2])["places"]
    assert [*place["fixed_mm"], *place["moving_mm"]] == pytest.approx([30, -20, 38, -24], abs=0.01)
