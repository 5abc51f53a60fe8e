import logging

import numpy as np
import pytest

import corelib
from corelib.geometry.grid import voxel_centres_mm
from corelib.geometry.structures import from_labels
from corelib.settings.tracking import TrackSettings
from corelib.tracking.changes import KINDS
from corelib.tracking.doubts import OTHER_CONTRAST, OTHER_PERSON
from corelib.tracking.tracking import tracked
from Testing.tracking.slices import changes, disc, visit

PLACES = {"new": (-28, -22), "gone": (28, -22), "grown": (-26, 16), "shrunk": (26, 16)}
BEFORE = [(PLACES["gone"], 6, 170), (PLACES["grown"], 5, 170), (PLACES["shrunk"], 9, 30)]
AFTER = [(PLACES["new"], 6, 170), (PLACES["grown"], 8, 170), (PLACES["shrunk"], 7, 30)]


@pytest.fixture(scope="module")
def visits():
    return visit(1, discs=BEFORE, moved=False), visit(2, discs=AFTER, streak=True, spacing_mm=1.1)


@pytest.fixture(scope="module")
def result(visits):
    grid = visits[0].grid
    labels = corelib.Volume(disc(grid, PLACES["grown"], 5) + 2 * disc(grid, PLACES["shrunk"], 9), grid)
    return tracked(visits, list(from_labels(labels)), TrackSettings(device="cpu"))


def test_each_kind_is_found_where_it_is_and_nowhere_else(result):
    findings, grid = result.changes[0].findings.array, result.first.grid
    for kind, centre in PLACES.items():
        assert (findings[disc(grid, centre, 4.5)] == KINDS.index(kind) + 1).all(), kind
    assert (findings[disc(grid, (5, 42), 2)] == KINDS.index("new") + 1).all()
    near = np.any([disc(grid, centre, 11) for centre in PLACES.values()], axis=0) | disc(grid, (5, 42), 18)
    assert not findings[~near].any()
    assert ((result.changes[0].strength.array > 0) == (findings > 0)).all()


def test_a_new_lesion_stays_whole_and_is_not_growth(result):
    change, grid = result.changes[0], result.first.grid
    tissue = np.median(result.first.array[disc(grid, PLACES["new"], 10)])
    bright = (change.difference.array > 0.35 * tissue) & disc(grid, PLACES["new"], 12)
    assert bright.sum() * grid.spacing_mm.prod() == pytest.approx(np.pi * 6**2, rel=0.12)
    for centre, radius in ((PLACES["new"], 6), ((5, 42), 3)):
        assert change.growth.array[disc(grid, centre, radius)].mean() == pytest.approx(1, abs=0.08)


def test_a_structure_has_the_area_that_the_growth_gives_it_and_an_interval_that_holds_the_truth(result):
    change, grid = result.changes[0], result.first.grid
    cases = ("grown", 5, 8), ("shrunk", 9, 7)
    for (kind, before, after), first, later in zip(cases, result.structures, change.structures, strict=True):
        assert first.size == pytest.approx(np.pi * before**2 / 100, rel=0.05)
        assert later.ratio == pytest.approx(change.growth.array[disc(grid, PLACES[kind], before)].mean(), rel=1e-3)
        assert later.size == pytest.approx(first.size * later.ratio)
        assert later.ratio_low < (after / before) ** 2 < later.ratio_high < 1.25 * later.ratio_low


def test_gain_and_shading_are_evened_out(result):
    change, first = result.changes[0], result.first
    calm = disc(first.grid, (0, -45), 12) | disc(first.grid, (0, 0), 12)
    assert abs(change.difference.array[calm].mean()) < 0.005 * first.array[calm].mean()
    assert change.difference.array[calm].std() < 0.035 * first.array[calm].mean()


def test_swapping_the_visits_inverts_the_change(visits, result):
    (there,), (back,) = changes(*visits), changes(*visits[::-1])
    assert back.overall == pytest.approx(-there.overall, abs=1e-5)
    points = voxel_centres_mm(result.first.grid)[disc(result.first.grid, (0, 0), 50)]
    assert np.linalg.norm(back.field.to_moving(there.field.to_moving(points)) - points, axis=1).mean() < 0.02
    for kind, opposite in (("new", "gone"), ("gone", "new"), ("grown", "shrunk"), ("shrunk", "grown")):
        inside = disc(back.findings.grid, there.field.to_moving([PLACES[kind]])[0], 3)
        assert (back.findings.array[inside] == KINDS.index(opposite) + 1).all()


def test_each_later_visit_has_its_own_slight_loss_and_no_finding():
    first, scales = visit(3, moved=False), (1.0, 0.99)
    later = [visit(4 + number, scale=scale) for number, scale in enumerate(scales)]
    for change, scale in zip(changes(first, *later), scales, strict=True):
        assert change.growth.array[disc(first.grid, (0, 0), 54)].mean() == pytest.approx(scale**2, abs=0.002)
        assert not change.findings.array.any()
        assert change.verdict["grade"] == "good"


def test_a_copy_has_not_changed():
    (change,) = changes(first := visit(6, discs=BEFORE), first)
    assert abs(change.growth.array - 1).max() < 1e-3
    assert not change.findings.array.any()


def test_what_a_visit_does_not_show_has_no_size_difference_or_finding():
    first, later = visit(7, moved=False), visit(8, moved=False)
    later = corelib.Volume(np.where(voxel_centres_mm(later.grid)[..., 1] > 30, np.nan, later.array), later.grid)
    labels = corelib.Volume(disc(first.grid, (0, -20), 10) + 2 * disc(first.grid, (0, 45), 10), first.grid)
    (change,) = changes(first, later, structures=list(from_labels(labels)))
    assert change.structures[0].ratio == pytest.approx(1, abs=0.03)
    assert change.structures[1] is None
    assert not change.difference.array[labels.array == 2].any()
    assert not change.findings.array.any()
    assert np.isfinite([change.growth.array, change.later.array, change.difference.array]).all()


@pytest.mark.parametrize("unlike", ["person", "contrast"])
def test_unlike_visits_are_warned_of(unlike, caplog):
    first, later = visit(9, discs=BEFORE), visit(10, discs=BEFORE, person=int(unlike == "person"))
    if unlike == "contrast":
        level = np.median(later.array[later.array > later.array.max() / 4])
        later = corelib.Volume(np.where(later.array > level / 8, 2.2 * level - later.array, 0), later.grid)
    with caplog.at_level(logging.WARNING):
        (change,) = changes(first, later)
    assert change.verdict["grade"] != "good"
    assert change.verdict["reasons"][0] in (
        [OTHER_CONTRAST] if unlike == "contrast" else [OTHER_CONTRAST, OTHER_PERSON]
    )
    assert f"Visit 2: {change.verdict['reasons'][0]}" in caplog.messages


def test_one_visit_is_refused():
    with pytest.raises(corelib.ChronoRegError, match="at least two visits"):
        changes(visit(0))


def test_a_sagittal_slice_in_3d_gives_what_its_2d_image_does(visits, result):
    def sagittal(image):
        axes, grid = [[0, 0, 1], [1, 0, 0], [0, 1, 0]], image.grid
        placed = corelib.Grid(
            shape=(1, *grid.shape), spacing_mm=(*grid.spacing_mm, 3), origin_mm=(7, *grid.origin_mm), direction=axes
        )
        return corelib.Volume(image.array[None], placed)

    (change,), flat = changes(*map(sagittal, visits)), result.changes[0]
    assert abs(change.growth.array[0] - flat.growth.array)[disc(flat.growth.grid, (0, 0), 50)].mean() < 0.02
    assert (change.findings.array[0] != flat.findings.array).sum() < 0.1 * np.count_nonzero(flat.findings.array)


@pytest.mark.parametrize("shape", [(6, 7), (5, 8, 9)])
def test_noise_alone_is_doubted_and_leaves_finite_maps(shape):
    random, grid = np.random.default_rng(0), corelib.Grid(shape=shape, spacing_mm=[1] * len(shape))
    (change,) = changes(*(corelib.Volume(random.normal(100, 10, shape), grid) for _ in range(2)))
    assert change.verdict["grade"] != "good"
    assert np.isfinite([change.growth.array, change.difference.array]).all()
