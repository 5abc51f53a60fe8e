"""A course from its table to its files, against the known motion and against plastimatch."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

import corelib
from corelib.geometry.grid import voxel_centres_mm
from corelib.io.structures import StoredStructures, write_structures
from corelib.samples.course import treatment_course
from corelib.tasks import TASKS
from Testing.radiotherapy.courses import by_plastimatch, eqd2, save_table
from Testing.radiotherapy.tools import UNCHECKED, chronoreg, dicom_errors, plastimatch, record, refused, table, voxels

pytestmark = pytest.mark.unreported

FACTORS = 1, 3, 2
"""Unequal fractions tell an EQD2 of each from one of their sum."""


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    folder, sample = tmp_path_factory.mktemp("course"), treatment_course(3, spacing_mm=4.5)
    grid = sample.planning.grid
    doses = [
        corelib.Volume(factor * one.dose.array, grid) for factor, one in zip(FACTORS, sample.fractions, strict=True)
    ]
    save_table(folder, [(one.image, dose) for one, dose in zip(sample.fractions, doses, strict=True)])
    corelib.write_volume(sample.planning, folder / "planning.nrrd")
    corelib.write_volume(sample.planned_dose, folder / "planned.nrrd")
    structures = [own for own in sample.structures if own.name != "Lungs"]
    write_structures(StoredStructures(structures), grid, {}, folder / "parts.seg.nrrd")
    found = SimpleNamespace(folder=folder, out=folder / "out", sample=sample, grid=grid, doses=doses)
    found.masks = {own.name: own.on(grid) > 0.5 for own in structures}
    found.inside = np.any(list(found.masks.values()), axis=0)
    found.points = voxel_centres_mm(grid)[found.inside]
    found.truths = np.array(
        [at(dose, one.change.to_daily(found.points)) for dose, one in zip(doses, sample.fractions, strict=True)]
    )
    found.output = course(
        found,
        folder / "fractions.csv",
        "--structure-alpha-beta",
        "gtv=10",
        "--metric",
        "V8cc",
        out=found.out,
        bands=True,
    )
    fields = [corelib.read_field(found.out / f"fractions/0{number}") for number in (1, 2, 3)]
    found.mapped = np.array(
        [at(dose, field.to_moving(found.points)) for dose, field in zip(doses, fields, strict=True)]
    )
    return found


def holds(name, known, wanted):
    return abs(voxels(f"out/{name}.nrrd")[known.inside] - wanted).max() < 1e-3


def at(volume, points_mm):
    return ndimage.map_coordinates(
        volume.array, volume.grid.to_index(points_mm).T[::-1], float, order=1, mode="nearest"
    )


def course(known, fractions, *more, out="out", code=0, bands=False):
    given = "--structures", known.folder / "parts.seg.nrrd", *["--no-bands"] * (not bands)
    return chronoreg("course", known.folder / "planning.nrrd", fractions, *given, *more, "--out", out, code=code)


@pytest.fixture
def again(known, tmp_path):
    """Runs other rows in a copy of the finished course, whose registrations it need not repeat."""
    shutil.copytree(known.out, tmp_path / "out")
    for file in known.folder.glob("*.nrrd"):
        shutil.copy(file, tmp_path)

    def run(*rows, header="image,dose", options=(), code=0):
        (tmp_path / "rows.csv").write_text("\n".join([header, *rows]))
        return course(known, tmp_path / "rows.csv", *options, code=code)

    return run


def row(number):
    return f"ct{number}.nrrd,dose{number}.nrrd"


def structure(folder, name):
    return next(own for own in record(folder)["structures"] if own["name"] == name)


def with_plan(known):
    return "--planned-dose", known.folder / "planned.nrrd", "--planned-fractions", known.sample.planned_fractions


def test_the_dose_and_its_eqd2_are_within_two_percent_of_the_truth(known):
    ratios = np.where(known.masks["GTV"], 10, 3)[known.inside]
    for name, truth in (("accumulated", known.truths.sum(axis=0)), ("eqd2", eqd2(known.truths, ratios))):
        assert abs(voxels(known.out / f"{name}.nrrd")[known.inside] - truth).max() < 0.02 * truth.max()
    # Without registration it would be far off, so the bound means something.
    unmoved = sum(dose.array for dose in known.doses)[known.inside]
    assert abs(unmoved - known.truths.sum(axis=0)).max() > 0.04 * known.truths.sum(axis=0).max()
    assert record(known.out)["verdict"]["grade"] == "good"


def test_plastimatch_agrees_through_the_same_fields_and_reads_the_dicom(known, tmp_path):
    theirs, ratios = by_plastimatch(known.folder, known.out), np.where(known.masks["GTV"], 10, 3)
    for name, wanted in (("accumulated", theirs.sum(axis=0)), ("eqd2", eqd2(theirs, ratios))):
        ours = voxels(known.out / f"{name}.nrrd")
        assert abs(ours - wanted)[known.inside].max() < 1e-4 * wanted.max()
        assert not dicom_errors(known.out / f"{name}.dcm")
        plastimatch("convert", "--input", known.out / f"{name}.dcm", "--output-dose-img", "read.mha")
        assert abs(voxels(tmp_path / "read.mha") - ours).max() < 1e-4 * ours.max()
        assert np.allclose(sitk.ReadImage("read.mha").GetOrigin(), known.grid.origin_mm, atol=1e-3)


def test_each_structure_has_its_figures_within_their_intervals_and_its_own_alpha_beta(known):
    rows, curves = {own["name"]: own for own in table(known.out / "structure_doses.csv")}, table(known.out / "dvh.csv")
    for name, ratio in (("GTV", 10), ("Heart", 3)):
        own, truths = rows[name], known.truths[:, known.masks[name][known.inside]]
        total, largest = truths.sum(axis=0), known.truths.sum(axis=0).max()
        assert float(own["alpha_beta"]) == ratio
        assert float(own["mean"]) == pytest.approx(total.mean(), abs=0.005 * largest)
        assert float(own["eqd2_mean"]) == pytest.approx(eqd2(truths, ratio).mean(), abs=0.005 * largest)
        hottest = np.sort(total)[-round(2000 / known.grid.spacing_mm.prod())]
        assert float(own["d2cc"]) == pytest.approx(hottest, abs=0.01 * largest)
        assert float(own["v8cc"]) == pytest.approx((total >= 8).mean() * float(own["volume_ml"]), abs=0.1)
        assert float(own["d95_low"]) <= float(own["d95"]) <= float(own["d95_high"])
        assert float(own["eqd2_mean_low"]) < float(own["eqd2_mean"]) < float(own["eqd2_mean_high"])
        low, curve, high = np.array([[line[name + end] for line in curves] for end in (" (low)", "", " (high)")], float)
        assert (low <= curve).all()
        assert (curve <= high).all()
        assert (high - low).max() > 0.5


def test_each_day_has_its_couch_shift_and_its_structures(known):
    isocentre, volumes = record(known.out)["isocentre_mm"], table(known.out / "structure_volumes.csv")
    for listed, fraction in zip(table(known.out / "summary.csv"), known.sample.fractions, strict=True):
        true = corelib.rigid_parameters(fraction.change.couch, isocentre)
        # The patient also grows thinner, which moves the middle of the body by up to a millimetre.
        assert [float(listed[f"shift_{axis}_mm"]) for axis in "xyz"] == pytest.approx(true.shifts_mm, abs=1.3)
        assert [float(listed[f"rotation_{axis}_degrees"]) for axis in "xyz"] == pytest.approx(
            true.rotations_degrees, abs=0.4
        )
        tumour = np.argwhere(voxels(known.out / listed["folder"] / "structures.seg.nrrd") == 1).mean(axis=0)[::-1]
        wanted = fraction.change.to_daily(voxel_centres_mm(known.grid)[known.masks["GTV"]]).mean(axis=0)
        assert np.linalg.norm(known.grid.to_world(tumour) - wanted) < known.grid.spacing_mm[0] / 3
    shrinking = [float(line["GTV"]) for line in volumes]
    assert [line["fraction"] for line in volumes] == ["planning", "01", "02", "03"]
    assert shrinking == sorted(shrinking, reverse=True)
    assert shrinking[-1] < 0.9 * shrinking[0]


def test_a_killed_course_resumes_to_the_same_bits_and_an_added_fraction_is_all_that_is_done(
    known, tmp_path, monkeypatch
):
    shutil.copytree(
        known.out, out := tmp_path / "out", ignore=shutil.ignore_patterns("03", "sums.npz", "accumulated.*")
    )
    listed = [f"{known.folder}/ct{number}.nrrd,{known.folder}/dose{number}.nrrd" for number in (1, 2, 3)]

    def run(count, stop_at=None):
        (tmp_path / "rows.csv").write_text("\n".join(["image,dose", *listed[:count]]))
        activities = []

        def progress(_, activity):
            activities.append(activity)
            if activity == stop_at:
                raise KeyboardInterrupt

        given = {
            "planning": known.folder / "planning.nrrd",
            "structures": known.folder / "parts.seg.nrrd",
            "structure_alpha_beta": {"GTV": 10},
        }
        TASKS["course"].load()(
            **TASKS["course"].bind(**given, fractions=tmp_path / "rows.csv", out=out), progress=progress
        )
        return activities

    run(2)
    before = {path: path.stat().st_mtime_ns for path in out.glob("fractions/*/*")}
    with pytest.raises(KeyboardInterrupt):
        run(3, stop_at="Aligning")
    assert record(out)["summed_fractions"] == 2
    activities = run(3)
    assert activities.count("Finding the couch shift") == 1
    assert [activity for activity in activities if activity.startswith("Adding")] == ["Adding fraction 03"]
    assert all(path.stat().st_mtime_ns == time for path, time in before.items())
    for name in ("accumulated.nrrd", "eqd2.nrrd", "dvh.csv", "eqd2_dvh.csv", "summary.csv", "structure_volumes.csv"):
        assert (out / name).read_bytes() == (known.out / name).read_bytes(), name


def test_rows_that_move_or_go_keep_their_registrations_and_leave_the_sum(known, again, tmp_path):
    (tmp_path / "out/sums.npz").write_bytes((tmp_path / "out/sums.npz").read_bytes()[:5000])
    assert "registering" not in again(row(3), row(1))
    assert holds("accumulated", known, known.mapped[[0, 2]].sum(axis=0))
    assert (tmp_path / "out/fractions/01/displacement.nrrd").read_bytes() == (
        known.out / "fractions/03/displacement.nrrd"
    ).read_bytes()
    assert "registering" not in again(row(2))
    assert holds("accumulated", known, known.mapped[1])
    assert "max_distance_mm was None" in again(row(2), options=("--max-distance-mm", 3), code=2)


def test_a_fraction_listed_twice_in_any_format_is_named_and_left_out_unless_accepted(known, again, tmp_path):
    for name in ("ct1", "dose1"):
        corelib.write_volume(corelib.read_volume(f"{name}.nrrd"), f"{name}.nii")
    output = again(row(1), row(2), "ct1.nii,dose1.nii", code=1)
    assert "Fraction 03: It is left out. It is listed twice: it has the scan and the dose of 01" in output
    assert record(tmp_path / "out")["verdict"]["grade"] == "check"
    assert "listed twice" in (tmp_path / "out/report.html").read_text()
    assert holds("accumulated", known, known.mapped[:2].sum(axis=0))
    assert "no fraction '7'" in again(row(1), options=("--accept", 7), code=2)


def test_a_failed_or_damaged_fraction_is_left_out_and_one_unlike_the_others_is_doubted(known, again, tmp_path):
    corelib.write_volume(treatment_course(1, spacing_mm=4.5, seed=5).fractions[0].image, "twin.nrrd")
    first = known.sample.fractions[0].image
    corelib.write_volume(corelib.Volume(first.array[::-1], first.grid), "upside_down.nrrd")
    (tmp_path / "cut.nrrd").write_bytes((tmp_path / "ct2.nrrd").read_bytes()[:9000])
    rows = row(1), "upside_down.nrrd,dose3.nrrd", "cut.nrrd,dose2.nrrd"
    again(*rows, code=1)
    problems = [own["problem"] for own in table(tmp_path / "out/summary.csv")]
    assert not problems[0]
    assert "registration failed" in problems[1]
    assert "cannot be read" in problems[2]
    assert holds("accumulated", known, known.mapped[0])
    again(*rows[:2], options=("--accept", 2))
    assert (record(tmp_path / "out")["summed_fractions"], record(tmp_path / "out")["verdict"]["grade"]) == (2, "failed")
    assert "No fraction can be summed" in again(rows[1], code=2)
    assert record(tmp_path / "out")["summed_fractions"] == 2
    output = again(row(1), "twin.nrrd,dose2.nrrd")
    assert "Verdict: check" in output
    assert "Fraction 02: It matches the planning CT far less" in output


def test_another_persons_scan_is_left_out_though_no_file_names_a_patient(data):
    for name, number in (("planning", 386), ("other", 387)):
        brain = corelib.read_volume(data / f"brain/ixi-unaligned/IXI{number}.nii.gz")
        corelib.write_volume(
            corelib.Volume(brain.array / np.float32(brain.array.max() / 2), brain.grid), f"{name}.nrrd"
        )
    corelib.write_volume(corelib.Volume(np.full(brain.grid.shape, 2.0), brain.grid), "dose.nrrd")
    Path("rows.csv").write_text("image,dose\nother.nrrd,dose.nrrd")
    assert "another patient's" in refused(
        "course", "planning.nrrd", "rows.csv", *UNCHECKED, "--preset", "fast", "--out", "out"
    )


def test_the_planned_dose_stands_in_where_the_couch_puts_it_and_the_report_says_so(known, again, tmp_path):
    again("ct1.nrrd", "ct3.nrrd", header="Image", options=with_plan(known))
    each = corelib.Volume(known.sample.planned_dose.array / known.sample.planned_fractions, known.grid)
    changes = [known.sample.fractions[number].change for number in (0, 2)]
    daily = [change.to_daily(known.points) for change in changes]
    couches = [np.linalg.inv(change.couch) for change in changes]
    truth = sum(at(each, points @ back[:3, :3].T + back[:3, 3]) for points, back in zip(daily, couches, strict=True))
    assert abs(voxels("out/accumulated.nrrd")[known.inside] - truth).max() < 0.03 * truth.max()
    assert np.allclose(voxels("out/planned.nrrd"), 2 * each.array, atol=1e-4)
    assert structure(tmp_path / "out", "GTV")["planned_mean"] == pytest.approx(
        2 * each.array[known.masks["GTV"]].mean(), rel=0.005
    )
    assert "The planned dose stands in for every daily dose" in (tmp_path / "out/report.html").read_text()
    again("ct1.nrrd", header="image", options=(*with_plan(known), "--setup", "stored"))
    assert abs(voxels("out/accumulated.nrrd")[known.inside] - at(each, daily[0])).max() < 0.05
    sitk.WriteTransform(sitk.TranslationTransform(3, (-6, 0, 9)), "online.tfm")
    again("ct1.nrrd,online.tfm", header="image,match", options=with_plan(known))
    assert abs(voxels("out/accumulated.nrrd")[known.inside] - at(each, daily[0] - (-6, 0, 9))).max() < 0.05


def test_a_structure_beyond_a_dose_is_named_and_never_counted_as_no_dose(known, again, tmp_path):
    dose = known.doses[0]
    # The patient's right side alone, with the tumour and without the heart.
    half = corelib.Grid(
        shape=(*dose.grid.shape[:2], 27), spacing_mm=dose.grid.spacing_mm, origin_mm=dose.grid.origin_mm
    )
    corelib.write_volume(corelib.Volume(dose.array[..., :27], half), "half.nrrd")
    heart = known.masks["Heart"][known.inside]
    assert "'Heart': It reaches beyond the dose of 01" in again("ct1.nrrd,half.nrrd")
    own = structure(tmp_path / "out", "Heart")
    assert own["known_percent"] == 0
    assert own["mean"] is None
    assert own["max"] is None
    assert "Heart" not in table(tmp_path / "out/dvh.csv")[0]
    assert not structure(tmp_path / "out", "GTV")["note"]

    assert "the mean of the other fractions stands in" in again("ct1.nrrd,half.nrrd", row(3))
    assert structure(tmp_path / "out", "Heart")["mean"] == pytest.approx(2 * known.truths[2, heart].mean(), rel=0.03)
    assert abs(voxels("out/accumulated.nrrd")[known.masks["Heart"]] - 2 * known.truths[2, heart]).max() < 0.1
    assert set(voxels("out/coverage.nrrd")[known.masks["Heart"]]) == {1}
    assert set(voxels("out/coverage.nrrd")[known.masks["GTV"]]) == {2}

    again("ct1.nrrd,half.nrrd", options=with_plan(known))
    own = structure(tmp_path / "out", "Heart")
    assert own["mean"] == pytest.approx(own["planned_mean"])
    assert own["mean"] > 0.05
    assert "planned dose" in own["note"]


def test_a_whole_plans_dose_needs_its_number_of_fractions(known, again):
    corelib.write_volume(corelib.Volume(20 * known.doses[0].array, known.grid), "whole.nrrd")
    corelib.write_volume(corelib.Volume(100 * known.doses[0].array, known.grid), "cgy.nrrd")
    assert "--planned-fractions" in again(row(1), options=with_plan(known)[:2], code=2)
    assert "plan_fractions" in again("ct1.nrrd,whole.nrrd", code=2)
    assert "plan_fractions" in again(
        row(2), options=(*with_plan(known)[:1], "dose2.nrrd", "--planned-fractions", 3), code=2
    )
    assert "Fraction 01: Its dose reaches 6" in again(row(2), options=with_plan(known))
    assert "plan_fractions" in again("ct1.nrrd,whole.nrrd,1", header="image,dose,fractions", code=2)
    assert "little for the total of 5" in again(f"{row(1)},5", header="image,dose,fractions", code=2)
    assert "cGy" in again("ct1.nrrd,cgy.nrrd", code=2)
    assert "has no dose" in again("ct1.nrrd,", code=2)
    assert "--earlier-fractions" in again(
        row(2), options=("--earlier-image", "ct1.nrrd", "--earlier-dose", "whole.nrrd"), code=2
    )
    again("ct1.nrrd,whole.nrrd,20,4", header="image,dose,Plan fractions,fractions")
    assert holds("eqd2", known, 4 * eqd2(known.mapped[:1], 3))


def test_an_earlier_course_is_converted_by_its_own_fractions_and_added(known, again, tmp_path):
    corelib.write_volume(corelib.Volume(5 * known.doses[1].array, known.grid), "earlier.nrrd")
    earlier = "--earlier-image", "ct2.nrrd", "--earlier-dose", "earlier.nrrd", "--earlier-fractions", 5
    assert "Fractions summed: 1 of 27 planned, and 5 of an earlier course" in again(
        row(1), options=(*earlier, *with_plan(known))
    )
    assert holds("eqd2", known, eqd2(known.mapped[[0, 1, 1, 1, 1, 1]], 3))
    own, tumour = structure(tmp_path / "out", "GTV"), known.masks["GTV"][known.inside]
    assert own["eqd2_earlier_mean"] == pytest.approx(5 * eqd2(known.truths[1:2, tumour], 3).mean(), rel=0.01)
    assert own["planned_mean"] == pytest.approx(own["mean"], rel=0.005)
