import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from corelib import ChronoRegError, DisplacementField, Landmarks, Volume, read_landmarks, read_volume
from corelib.geometry.grid import centred_grid, voxel_centres_mm
from corelib.geometry.structures import Structure, boxed
from corelib.geometry.volume import volume_in_3d
from corelib.quality.landmark_error import LandmarkPairs
from corelib.registration.guiding.guides import Guides
from corelib.registration.guiding.mending import mend
from corelib.registration.guiding.scoring import without_guides
from Testing.registration.test_given_start import solve
from Testing.scenes import mean_distance, rotation, textured

CENTRE = np.array([-20.0, 10, 5])


def truth(points):
    return points + 3 * np.sin(np.roll(points, 1, axis=-1) / 35)


def within(points, inner_mm, outer_mm, centre=CENTRE):
    """1 in a ball, and 0 beyond a larger one."""
    radii = np.linalg.norm(points - centre[: points.shape[-1]], axis=-1, keepdims=True)
    return (1 + np.cos(np.pi * ((radii - inner_mm) / (outer_mm - inner_mm)).clip(0, 1))) / 2


def field_of(mapping, grid):
    points = voxel_centres_mm(grid)
    return DisplacementField(mapping(points) - points, grid)


def ball_points(ndim, count, seed):
    points = np.random.default_rng(seed).uniform(-22, 22, (10 * count, ndim))
    return CENTRE[:ndim] + points[np.linalg.norm(points, axis=1) < 22][:count]


def pairs(fixed_mm, moving_mm, **others):
    return Guides(fixed_points=Landmarks(fixed_mm), moving_points=Landmarks(moving_mm), **others)


def ball(grid, mapping=lambda points: points, radius_mm=18, centre=CENTRE):
    filled = within(mapping(voxel_centres_mm(grid)), radius_mm - 2, radius_mm + 2, centre)[..., 0]
    filled = volume_in_3d(Volume(filled, grid))
    return Structure(name="Ball", number=1, colour=(1, 0, 0), coverage=boxed(filled.array, filled.grid))


class Scene:
    """The field is 15 mm off in a ball."""

    def __init__(self, ndim):
        direction = (rotation(0, 0, 25) * (1, -1, 1))[:ndim, :ndim]
        self.grid = centred_grid(np.zeros(ndim), np.full(ndim, 170), np.array([3, 3.5, 4])[:ndim], direction)
        self.fixed, self.moving = textured(self.grid, truth), textured(self.grid)
        self.off = np.array([9, -12, 0])[:ndim]
        self.failed = field_of(lambda points: truth(points) + self.off * within(points, 15, 42), self.grid)
        self.points, self.others = ball_points(ndim, 5, 0), ball_points(ndim, 100, 1)

    def mend(self, guides, solve=None, field=None, masks=(None, None)):
        return mend(field or self.failed, guides, self.fixed, self.moving, *masks, solve)

    def error(self, field):
        return mean_distance(field.to_moving(self.others), truth(self.others))


@pytest.fixture(scope="module")
def solid():
    return Scene(3)


@pytest.fixture(scope="module")
def flat():
    return Scene(2)


@pytest.fixture(params=["flat", "solid"])
def scene(request):
    return request.getfixturevalue(request.param)


def assert_local_and_unfolded(mended, field, points):
    voxels = voxel_centres_mm(field.grid)
    far = cdist(voxels.reshape(-1, voxels.shape[-1]), points).min(axis=1).reshape(field.grid.shape) >= 50
    assert far.any()
    assert abs(mended.vectors_mm - field.vectors_mm)[far].max() < 0.01
    assert mended.jacobian().array.min() > 0


@pytest.mark.parametrize(("count", "limit_mm"), [(1, 1.5), (5, 0.6)])
def test_pairs_mend_the_region_round_them_and_nothing_else(scene, count, limit_mm, caplog):
    points = scene.points[:count]
    mended = scene.mend(pairs(points, truth(points)), solve)
    assert scene.error(scene.failed) > 10
    assert scene.error(mended) < limit_mm
    assert abs(mended.to_moving(points) - truth(points)).max() < 0.1
    assert_local_and_unfolded(mended, scene.failed, points)
    assert "WARNING" not in caplog.text


@pytest.mark.parametrize(("count", "limit_mm"), [(1, 3), (5, 1)])
def test_pairs_overrule_images_that_mislead(solid, count, limit_mm):
    moving = textured(solid.grid, lambda points: points + 0.5 * solid.off * within(points, 28, 32))
    failed = solve(solid.fixed, moving, None, None)
    points = solid.points[:count]
    mended = mend(failed, pairs(points, truth(points)), solid.fixed, moving, None, None, solve)
    assert solid.error(failed) > 5
    assert solid.error(mended) < limit_mm


def test_five_pairs_mend_a_lung_where_one_scan_shows_nothing(data):
    folder = data / "lung/breathing-pair"
    fixed, moving = (read_volume(folder / f"{name}.nrrd") for name in ("exhale", "inhale"))
    points, partners = (read_landmarks(folder / f"{name}_points.txt").points_mm for name in ("exhale", "inhale"))
    near = cdist(points, points) < 25
    middle = near.sum(axis=1).argmax()
    guiding, others = np.split(np.flatnonzero(near[middle]), [5])
    filled = np.linalg.norm(voxel_centres_mm(moving.grid) - partners[middle], axis=-1) < 30
    moving = Volume(np.where(filled, 30, moving.array), moving.grid)
    failed = solve(fixed, moving, None, None)
    mended = mend(failed, pairs(points[guiding], partners[guiding]), fixed, moving, None, None, solve)
    before, after = (mean_distance(field.to_moving(points[others]), partners[others]) for field in (failed, mended))
    assert before > 3
    assert after < 1.5
    assert_local_and_unfolded(mended, failed, points[guiding])


@pytest.mark.parametrize(("pull", "is_met"), [(1.9, True), (3.2, False)])
def test_a_long_pull_falls_short_rather_than_fold(scene, pull, is_met, caplog):
    still, point = field_of(lambda points: points, scene.grid), scene.points[:1]
    mended = scene.mend(pairs(point, point + pull * scene.off), field=still)
    assert_local_and_unfolded(mended, still, point)
    assert (mean_distance(mended.to_moving(point), point + pull * scene.off) < 0.5) == is_met
    assert ("still misses" in caplog.text) != is_met


def test_rigid_structures_that_are_driven_into_each_other_are_refused(flat):
    centres = np.array([[-16.0, 0], [16, 0]])
    rigid = [ball(flat.grid, radius_mm=14, centre=centre) for centre in centres]
    with pytest.raises(ChronoRegError, match="without folding"):
        flat.mend(pairs(centres, centres / 3, rigid=rigid), field=field_of(lambda points: points, flat.grid))


@pytest.mark.parametrize("role", [0, 1])
def test_pairs_beyond_a_mask_still_pull(flat, role):
    masks = [None, None]
    masks[role] = Volume(voxel_centres_mm(flat.grid)[..., 0] > 65, flat.grid)
    assert flat.error(flat.mend(pairs(flat.points, truth(flat.points)), solve, masks=masks)) < 1.5


@pytest.mark.parametrize(("solver", "limit_mm"), [(None, 2), (solve, 0.7)])
def test_a_pair_of_structures_mends_what_lies_in_them(scene, solver, limit_mm, caplog):
    mended = scene.mend(Guides(structures=[(ball(scene.grid, truth), ball(scene.grid))]), solver)
    assert scene.error(mended) < limit_mm
    assert mended.jacobian().array.min() > 0
    assert "WARNING" not in caplog.text


def test_the_cut_of_an_image_is_not_taken_for_a_surface(flat):
    """The moving image ends within the ball."""
    grid = centred_grid(CENTRE[:2] + (45, 0), np.full(2, 100), np.ones(2), np.eye(2))
    guides, right = Guides(structures=[(ball(flat.grid, truth), ball(grid))]), field_of(truth, flat.grid)
    assert flat.error(mend(right, guides, flat.fixed, textured(grid), None, None, None)) < 0.5


def test_a_rigid_structure_keeps_its_lengths(scene):
    bent = field_of(lambda points: points + 3 * np.sin(points / 12), scene.grid)
    inner = CENTRE[: scene.grid.ndim] + (scene.others - CENTRE[: scene.grid.ndim]) * 0.7
    mended = scene.mend(Guides(rigid=[ball(scene.grid)]), solve, bent)
    assert abs(pdist(bent.to_moving(inner)) - pdist(inner)).max() > 3
    assert abs(pdist(mended.to_moving(inner)) - pdist(inner)).max() < 0.01
    assert mean_distance(mended.to_moving(inner).mean(axis=0), bent.to_moving(inner).mean(axis=0)) < 0.5
    assert_local_and_unfolded(mended, bent, inner)


def test_pairs_in_a_rigid_structure_place_it_and_cannot_stretch_it(solid, caplog):
    still, rigid = field_of(lambda points: points, solid.grid), [ball(solid.grid)]
    points = CENTRE + np.array([[12, 0, 0], [-12, 0, 0], [0, 12, 0], [0, 0, 12]])
    turned = CENTRE + (points - CENTRE) @ rotation(5, 0, 12).T + (4, 0, 0)
    mended = solid.mend(pairs(points[:3], turned[:3], rigid=rigid), field=still)
    assert abs(mended.to_moving(points) - turned).max() < 0.05
    assert "WARNING" not in caplog.text
    solid.mend(pairs(points[:2], CENTRE + 1.3 * (points[:2] - CENTRE), rigid=rigid), field=still)
    assert "still misses these guides: '1' by 3.6 mm, '2' by 3.6 mm" in caplog.text


@pytest.mark.parametrize(
    ("fixed_mm", "moving_mm", "message"),
    [
        ([[0, 0], [0, 0]], [[0, 0], [8, 0]], "'1' and '2' are 0.0 mm apart.*contradict"),
        ([[50, 0], [30, 40], [50, 30]], [[50, 0], [50, 30], [30, 40]], "'2' and '3'.*contradict"),
        ([[0, 0]], [[0, 0], [1, 1]], "1 fixed guiding points but 2"),
        ([[500, 0]], [[0, 0]], "guiding points cannot be used.*0 of 1"),
        ([[0, 0, 0]], [[0, 0, 0]], "needs 2 coordinates"),
        (np.zeros((0, 2)), np.zeros((0, 2)), "no guides"),
    ],
)
def test_impossible_pairs_are_refused(flat, fixed_mm, moving_mm, message):
    with pytest.raises(ChronoRegError, match=message):
        flat.mend(pairs(fixed_mm, moving_mm))


def test_doubtful_pairs_get_a_warning(flat, caplog):
    flat.mend(pairs([[40, 0], [50, 0], [500, 0]], [[40, 0], [62, 0], [0, 0]]), field=field_of(lambda p: p, flat.grid))
    assert "outside the images, and are left out: 3." in caplog.text
    assert "may contradict" in caplog.text


def test_structures_beyond_the_images_are_refused(solid):
    elsewhere = centred_grid(np.full(3, 400), np.full(3, 60), np.full(3, 3), np.eye(3))
    far = ball(elsewhere, centre=np.full(3, 400))
    with pytest.raises(ChronoRegError, match="'Ball' has no surface in the moving image"):
        solid.mend(Guides(structures=[(ball(solid.grid), far)]))
    with pytest.raises(ChronoRegError, match="cannot be kept rigid"):
        solid.mend(Guides(rigid=[far]))


def test_guiding_points_do_not_score(caplog):
    points = np.array([[0.0, 0], [10, 0], [20, 0], [30, 0]])
    scoring = LandmarkPairs(tuple("abcd"), points, points + 5, ("e",))
    left = without_guides(scoring, pairs([[10.3, 0], [70, 70]], [[60, 60], [35, 5.2]]).record())
    assert (left.labels, left.outside) == (("a", "c"), ("e",))
    assert (left.fixed_mm.tolist(), left.moving_mm.tolist()) == ([[0, 0], [20, 0]], [[5, 5], [25, 5]])
    assert "2 of 4" in caplog.text
    assert without_guides(scoring, pairs(points, points).record()) is None
