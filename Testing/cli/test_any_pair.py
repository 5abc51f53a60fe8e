"""Rigid results, given starts, composing and guides, on the files that the user gets."""

from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose

import corelib
from corelib.geometry.arrays import affine, apply_affine
from corelib.geometry.grid import voxel_centres_mm
from corelib.io.tables.pair_tables import read_pairs
from Testing.alignment.contrasts import error_mm, folded, motion, seen_through
from Testing.radiotherapy.tools import UNCHECKED, chronoreg, dicom_errors, record, refused, save_series, table
from Testing.scenes import CENTRE_MM, interior_points, mean_distance, moved, pattern, rotation, swirl, textured

pytestmark = pytest.mark.unreported

GRID = corelib.Grid(shape=(36, 44, 44), spacing_mm=(2, 2, 2.5), origin_mm=CENTRE_MM - 43)
TRUTH = motion(GRID, (3, -2, 4), (4, -3, 5))
POINTS = interior_points(GRID, 40)
RIGID = "register", "fixed.nrrd", "other.nrrd", "--transform", "rigid"
SCORED = "--fixed-landmarks", "fixed.mrk.json", "--moving-landmarks", "moving.mrk.json"


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    corelib.write_volume(seen_through(TRUTH, GRID), "fixed.nrrd")
    corelib.write_volume(textured(GRID), "moving.nrrd")
    corelib.write_volume(folded(textured(GRID)), "other.nrrd")
    write_pairs(POINTS, apply_affine(TRUTH, POINTS))


def write_pairs(fixed, moving, ending="mrk.json"):
    for role, points in (("fixed", fixed), ("moving", moving)):
        corelib.write_landmarks(corelib.Landmarks(points), f"{role}.{ending}")


def through(transform, points):
    return np.array([transform.TransformPoint(point) for point in points.tolist()])


def test_a_rigid_result_has_the_usual_folder_and_its_six_numbers_are_itks():
    isocentre = (CENTRE_MM + (10, -20, 5)).tolist()
    assert "rotations" in chronoreg(*RIGID, *SCORED, "--isocentre", *isocentre, "--out", "run")
    found = record(Path("run"))
    assert (found["transform"], found["tre_mm"]["mean"] < 0.1, found["warnings"]) == ("rigid", True, [])
    assert {"displacement.nrrd", "warped.nrrd", "jacobian.nrrd", "report.html"} < {
        f.name for f in Path("run").iterdir()
    }
    assert found["match"]["after_init"] < 0.6 * found["match"]["after"]
    rigid = found["rigid"]
    euler = sitk.Euler3DTransform(isocentre, *np.radians(rigid["rotations_degrees"]), rigid["shifts_mm"])
    assert_allclose(through(euler, POINTS), corelib.read_field("run").to_moving(POINTS), atol=1e-3)

    chronoreg("export", "run", "--out", "rigid.tfm")
    chronoreg("export", "run", "--inverse", "--out", "back.tfm")
    assert_allclose(through(sitk.ReadTransform("rigid.tfm"), POINTS), through(euler, POINTS), atol=1e-6)
    assert_allclose(through(sitk.ReadTransform("back.tfm"), through(euler, POINTS)), POINTS, atol=1e-6)


@pytest.mark.usefixtures("unjudged")
def test_a_rigid_dicom_registration_is_valid_and_starts_a_deformable_one():
    save_series(corelib.Volume(seen_through(TRUTH, GRID).array.round(), GRID), Path("a"))
    save_series(corelib.Volume(textured(GRID).array.round(), GRID), Path("b"), FrameOfReferenceUID="1.2.5")
    chronoreg("register", "a", "b", "--transform", "rigid", "--out", "run")
    chronoreg("export", "run", "--out", "rigid.dcm")
    assert dicom_errors("rigid.dcm") == []
    chronoreg("register", "a", "b", "--init", "rigid.dcm", "--out", "again")
    assert_allclose(record(Path("again"))["initial_matrix"], record(Path("run"))["initial_matrix"], atol=1e-4)
    assert "rigid or affine result" in refused("export", "again", "--out", "field.tfm")
    assert "wrong way round" in refused("register", "b", "a", "--init", "run", "--out", "swapped")


def test_an_affine_result_finds_a_stretch():
    stretch = TRUTH @ affine(np.diag([1.05, 1, 0.96]), CENTRE_MM * (-0.05, 0, 0.04))
    result = corelib.register(seen_through(stretch, GRID), corelib.read_volume("other.nrrd"), transform="affine")
    assert (result.transform, error_mm(result.field.initial_matrix, stretch, GRID) < 0.15) == ("affine", True)


@pytest.mark.parametrize("by", ["box", "mask"])
@pytest.mark.usefixtures("unjudged")
def test_a_box_or_a_mask_chooses_the_part_that_is_matched(by):
    is_left, other = voxel_centres_mm(GRID)[..., 0] > CENTRE_MM[0] + 8, motion(GRID, (3, -2, 4), (4, 1, 2))
    halves = np.where(is_left, seen_through(other, GRID).array, seen_through(TRUTH, GRID).array)
    corelib.write_volume(corelib.Volume(halves, GRID), "fixed.nrrd")
    corelib.write_volume(corelib.Volume(is_left.astype(np.uint8), GRID), "left.nrrd")
    option = (
        ("--box", *(CENTRE_MM + (10, -40, -40)), *(CENTRE_MM + 40)) if by == "box" else ("--fixed-mask", "left.nrrd")
    )
    chronoreg("register", "fixed.nrrd", "moving.nrrd", "--transform", "rigid", *option, "--out", "run")
    found = record(Path("run"))
    assert error_mm(np.array(found["initial_matrix"]), other, GRID) < 0.1
    assert found["match"]["after"] > 0.9


def test_a_box_round_a_repeating_target_finds_the_right_repeat(caplog):
    def scan(target_mm):
        points = voxel_centres_mm(GRID) - CENTRE_MM
        moved_mm = points + (0, 0, target_mm)
        repeating = np.stack([moved_mm[..., 0], moved_mm[..., 1], 6 * np.sin(moved_mm[..., 2] / 4)], axis=-1)
        target = pattern(repeating, 1) + 0.7 * pattern(moved_mm, 2)
        is_target = (abs(points[..., :2]) < 16).all(axis=-1)
        return corelib.Volume(np.where(is_target, target, pattern(points)).astype(np.float32), GRID)

    # It repeats every 25 mm, so from the surroundings' place a wrong repeat is the nearest.
    box = CENTRE_MM - (15, 15, 25), CENTRE_MM + (15, 15, 25)
    shifts = {
        init: corelib.register(scan(21), scan(0), transform="rigid", box=box, init=init).field.to_moving([CENTRE_MM])
        for init in ("auto", "none")
    }
    assert_allclose(shifts["auto"][0] - CENTRE_MM, (0, 0, 21), atol=0.3)
    assert (shifts["none"][0, 2] - CENTRE_MM[2] < 10, caplog.text.count("its neighbour")) == (True, 1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--transform", "rigid", "--box", 900, 900, 900, 950, 950, 950), "is empty"),
        (("--box", 0, 0, 0, 9, 9, 9), "A box is for a rigid or affine"),
        (("--transform", "affine", "--isocentre", 0, 0, 0), "An isocentre is for a rigid"),
        (("--init", "absent.tfm"), "or a path that exists"),
        (("--fixed-guides", "fixed.mrk.json"), "come in pairs"),
        (("--keep-rigid", "Spine"), "no structure 'Spine'"),
        (
            ("--transform", "rigid", "--fixed-guides", "fixed.mrk.json", "--moving-guides", "moving.mrk.json"),
            "deformable",
        ),
    ],
)
def test_what_cannot_work_is_refused_and_writes_nothing(options, words):
    assert words in refused("register", "fixed.nrrd", "moving.nrrd", *options, "--out", "run")
    assert not Path("run").exists()


@pytest.mark.usefixtures("unjudged")
def test_a_result_starts_another_by_the_command_a_batch_and_tuning(batch_here):
    batch_here()
    chronoreg(*RIGID, "--out", "first")
    pair = "fixed.nrrd", "other.nrrd", "--init", "first"
    assert "its own input" in refused("register", *pair, "--out", "first", "--overwrite")
    Path("pairs.csv").write_text("name,fixed,moving,Init\none,fixed.nrrd,other.nrrd,first\n")
    chronoreg("register", *pair, *SCORED, "--out", "run")
    chronoreg("batch", "pairs.csv", "--out", "batch")
    chronoreg("tune", *pair, *SCORED, "--evaluations", 2, "--out", "tuned")
    for folder in ("run", "batch/one", "tuned"):
        found = record(Path(folder))
        assert (found["init"], found["data_term"]) == ("given", "cross-contrast")
        assert_allclose(found["initial_matrix"], record(Path("first"))["initial_matrix"])
        assert mean_distance(corelib.read_field(folder).to_moving(POINTS), apply_affine(TRUTH, POINTS)) < 0.5


@pytest.mark.unreported(False)
def test_the_data_term_is_chosen_and_named_unless_an_option_overrides_it():
    for moving, options, expected in (
        ("moving.nrrd", (), "same-contrast"),
        ("other.nrrd", (), "cross-contrast"),
        ("moving.nrrd", ("--data-term", "cross-contrast"), "cross-contrast"),
    ):
        chronoreg("register", "fixed.nrrd", moving, *options, *UNCHECKED, "--out", "run", "--overwrite")
        assert (record(Path("run"))["data_term"], record(Path("run"))["warnings"]) == (expected, [])
        assert ("edges are orange" in Path("run/report.html").read_text("utf-8")) == (expected == "cross-contrast")


@pytest.mark.usefixtures("unjudged")
def test_a_batch_of_rigid_results_lists_their_shifts(batch_here):
    batch_here()
    Path("pairs.csv").write_text(f"fixed,moving,isocentre\nfixed.nrrd,other.nrrd,{' '.join(map(str, POINTS[0]))}\n")
    chronoreg("batch", "pairs.csv", "--transform", "rigid", "--out", "run")
    (row,) = table(Path("run/summary.csv"))
    assert_allclose(
        [float(row[f"shift_{axis}_mm"]) for axis in "xyz"], apply_affine(TRUTH, POINTS[0]) - POINTS[0], atol=0.1
    )
    assert "isocentre is for a rigid" in refused("batch", "pairs.csv", "--out", "run")


def test_python_starts_from_a_matrix_or_a_field():
    turn, shift = rotation(0, 100, 30), np.array([300.0, 0, 50])
    fixed, moving = textured(GRID, swirl), moved(textured(GRID), turn, shift)
    matrix = affine(turn, shift)
    first = corelib.register(fixed, moving, init=matrix.tolist())
    second = corelib.register(fixed, moving, init=first.field)
    for result in (first, second):
        assert result.init == "given"
        assert mean_distance(result.field.to_moving(POINTS), apply_affine(matrix, swirl(POINTS))) < 0.35
    with pytest.raises(corelib.ChronoRegError, match="not a displacement field"):
        corelib.register(fixed, moving, init="fixed.nrrd")
    with pytest.raises(corelib.ChronoRegError, match="only a matrix"):
        corelib.tune(fixed, moving, init=first.field)


@pytest.mark.usefixtures("unjudged")
def test_two_results_compose_in_their_order():
    turn, shift = rotation(10, 0, -20), (30, 0, 0)
    corelib.write_volume(moved(textured(GRID), turn, shift), "third.nrrd")
    chronoreg(*RIGID, "--out", "first")
    chronoreg("register", "other.nrrd", "third.nrrd", "--transform", "rigid", "--out", "second")
    chronoreg("compose", "first", "second", "--out", "both")
    expected = apply_affine(TRUTH, POINTS) @ turn.T + shift
    assert mean_distance(corelib.read_field("both").to_moving(POINTS), expected) < 0.15
    assert record(Path("both"))["transform"] == "rigid"
    assert "is not the second one's fixed image" in refused("compose", "second", "first", "--out", "wrong")


@pytest.mark.usefixtures("unjudged")
def test_guides_pull_the_field_and_never_score():
    chronoreg("register", "fixed.nrrd", "moving.nrrd", *UNCHECKED, "--out", "plain")
    guide, partner = POINTS[:1], apply_affine(TRUTH, POINTS[:1]) + (4, 0, 0)
    write_pairs(guide, partner, "fcsv")
    guides = "--fixed-guides", "fixed.fcsv", "--moving-guides", "moving.fcsv", "--guide-reach-mm", 25
    said = chronoreg("register", "fixed.nrrd", "moving.nrrd", "--init", "plain", *guides, *SCORED, "--out", "run")
    before, after = corelib.read_field("plain"), corelib.read_field("run")
    assert mean_distance(after.to_moving(guide), partner) < 0.3
    far = POINTS[np.linalg.norm(POINTS - guide, axis=1) > 30]
    assert_allclose(after.to_moving(far), before.to_moving(far), atol=1e-3)
    assert ("1 of 40 landmark pairs also guide" in said, record(Path("run"))["landmarks"]["used"]) == (True, 39)


@pytest.mark.usefixtures("unjudged")
def test_guiding_structures_do_not_score_and_one_can_be_kept_rigid():
    centres = voxel_centres_mm(GRID)
    corelib.write_volume(textured(GRID, swirl), "fixed.nrrd")
    for role, points in (("fixed", swirl(centres)), ("moving", centres)):
        balls = [np.linalg.norm(points - CENTRE_MM - (x, 0, 0), axis=-1) < 12 for x in (-20, 20)]
        corelib.write_volume(corelib.Volume((balls[0] + 2 * balls[1]).astype(np.uint8), GRID), f"{role}_both.nrrd")
        corelib.write_volume(corelib.Volume(balls[0].astype(np.uint8), GRID), f"{role}_one.nrrd")
    scoring = "--fixed-structures", "fixed_both.nrrd", "--moving-structures", "moving_both.nrrd"
    guides = "--fixed-guide-structures", "fixed_both.nrrd", "--moving-guide-structures", "moving_one.nrrd"
    chronoreg("register", "fixed.nrrd", "moving.nrrd", *scoring, *guides, "--keep-rigid", 2, "--out", "run")
    assert [row["name"] for row in record(Path("run"))["quality"]["structures"]] == ["2"]
    body = centres[np.linalg.norm(swirl(centres) - CENTRE_MM - (20, 0, 0), axis=-1) < 9][::5]
    lengths = [np.linalg.norm(side - side[0], axis=1) for side in (body, corelib.read_field("run").to_moving(body))]
    assert abs(np.linalg.norm(swirl(body) - swirl(body)[0], axis=1) - lengths[0]).max() > 0.4
    assert_allclose(*lengths, atol=0.05)


@pytest.mark.usefixtures("unjudged")
def test_the_guides_of_an_earlier_result_never_score_either():
    write_pairs(POINTS[:2], apply_affine(TRUTH, POINTS[:2]), "fcsv")
    pair, guides = ("fixed.nrrd", "moving.nrrd"), ("--fixed-guides", "fixed.fcsv", "--moving-guides", "moving.fcsv")
    chronoreg("register", *pair, *guides, *UNCHECKED, "--out", "guided")
    chronoreg("register", *pair, "--init", "guided", *SCORED, *UNCHECKED, "--out", "again")
    chronoreg("import", "again", *pair, *SCORED, "--out", "imported")
    assert [record(Path(folder))["landmarks"]["used"] for folder in ("again", "imported")] == [38, 38]


@pytest.mark.usefixtures("unjudged")
def test_an_imported_result_stays_rigid_and_is_matched_across_contrasts():
    chronoreg(*RIGID, "--out", "run")
    chronoreg("export", "run", "--out", "rigid.tfm")
    chronoreg("import", "run", *RIGID[1:3], "--out", "folder")
    chronoreg("import", "rigid.tfm", *RIGID[1:3], "--data-term", "cross-contrast", "--out", "file")
    assert [record(Path(folder))["warnings"] for folder in ("folder", "file")] == [[], []]
    assert_allclose(record(Path("folder"))["rigid"]["shifts_mm"], (4, -3, 5), atol=0.1)


@pytest.mark.parametrize("cell", ["31 -102.5 457", "31;-102,5;457", "(31, -102.5, 457)", "31,-102.5,457"])
def test_a_rows_isocentre_is_read_as_people_write_it(cell):
    Path("pairs.tsv").write_text(
        f"fixed\tmoving\tIsocentre\nfixed.nrrd\tother.nrrd\t{cell}\nfixed.nrrd\tmoving.nrrd\t1,5 2\n"
    )
    good, bad = read_pairs(Path("pairs.tsv"), None)
    assert (good.settings, "is not 3 numbers" in bad.problem) == ({"isocentre": (31, -102.5, 457)}, True)


@pytest.mark.usefixtures("unjudged")
def test_the_middle_of_a_box_is_that_of_its_part_within_the_image():
    chronoreg(*RIGID, "--box", *(CENTRE_MM - 30), *(CENTRE_MM + (30, 30, 999)), "--out", "run")
    top = GRID.to_world([0, 0, 35])[2]
    assert record(Path("run"))["rigid"]["isocentre_mm"][2] == pytest.approx((CENTRE_MM[2] - 30 + top) / 2, abs=1.5)


@pytest.mark.parametrize("box", [(20, 20, 100, 100), (20, 20, 0, 100, 100, 0)])
def test_a_box_in_2d(box):
    grid = corelib.Grid(shape=(80, 80), spacing_mm=(1.5, 1.5))
    result = corelib.register(
        textured(grid, lambda points: points + (3, -2)), textured(grid), transform="rigid", box=box
    )
    assert_allclose(result.field.to_moving([[60, 60]]), [[63, 58]], atol=0.05)
