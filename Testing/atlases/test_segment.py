"""`segment` as a user runs it, scored on the files that it writes."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import corelib
from corelib.geometry.volume import volume_in_3d
from corelib.io.atlases import read_atlases, read_label_names
from corelib.samples import organ_cohort
from corelib.settings.segmentation import AtlasInputs
from Testing.atlases.subjects import CORE, LOBE, ORGAN, cropped, relabelled, subject, table_of, with_values, worst_dice
from Testing.radiotherapy.tools import (
    chronoreg,
    dicom_errors,
    masks_by_plastimatch,
    record,
    refused,
    save_series,
    table,
    voxels,
)
from Testing.test_manual import follow  # noqa: F401 (A fixture.)

(IMAGE, TRUTH), *ATLASES = map(subject, range(7))
NAMES = {ORGAN: "Organ", CORE: "=Core <b>", LOBE: "Left lobe"}


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def named(labels, names, order=(ORGAN, CORE, LOBE)):
    return corelib.Structures({names[label]: with_values(labels, labels.array == label) for label in order})


def test_faulty_atlases_are_named_and_left_out_and_the_rest_give_the_labels(tmp_path):
    (image, labels), random = ATLASES[5], np.random.default_rng(0)
    elsewhere = corelib.Grid(shape=labels.grid.shape, spacing_mm=labels.grid.spacing_mm, origin_mm=(500, 0))
    Path("damaged.nrrd").write_text("NRRD0004\n")
    faulty = {
        "absent": (("absent.nrrd", labels), "no such file"),
        "damaged": ((image, "damaged.nrrd"), "damaged.nrrd"),
        "blank": ((with_values(image, 0 * image.array), labels), "nothing to register"),
        "volume": (tuple(map(volume_in_3d, (image, labels))), "2D and the moving one 3D"),
        "noise": ((with_values(image, random.random(image.grid.shape)), labels), "does not resemble"),
        "no header": ((image, corelib.Volume(labels.array, elsewhere)), "another spacing or position"),
        "beside": ((image, cropped(corelib.Volume(labels.array, elsewhere), 30)), "100 % lie outside"),
        "empty": ((image, with_values(labels, 0 * labels.array)), "labels are empty"),
        "greys": ((image, with_values(labels, random.integers(0, 200, image.grid.shape))), "looks like an image"),
        "<swapped>": ((image, relabelled(labels, {CORE: LOBE, LOBE: CORE})), "agree with the others' to a Dice of 0.3"),
    }
    harmless = {"itself": (IMAGE, TRUTH), "again": ATLASES[0], "unlabelled": (image, "")}
    good = {f"00{number}": pair for number, pair in enumerate(ATLASES[:4])}
    atlases = table_of(tmp_path, good | harmless | {name: pair for name, (pair, _) in faulty.items()})
    corelib.write_volume(IMAGE, "image.nii.gz")
    Path("names.tsv").write_text("Index\tName\n0\tClear\n" + "".join(f"{k}\t{name}\n" for k, name in NAMES.items()))
    output = chronoreg(
        "segment", "image.nii.gz", "--atlases", atlases, "--label-names", "names.tsv", "--out", "run", code=1
    )

    rows, result = {row["subject"]: row for row in table(Path("run/atlases.csv"))}, record(Path("run"))
    assert [row["status"] for row in rows.values()] == ["used"] * 4 + ["passed over"] * 3 + ["left out"] * 10
    assert [name for name, (_, cause) in faulty.items() if cause not in rows[name]["problem"]] == []
    assert [name for name in faulty if f"Atlas {name} is left out" not in output] == []
    assert (rows["again"]["problem"], result["format_version"], result["failed"]) == ("It repeats 000.", 1, 10)
    assert sum(float(rows[name]["weight"]) for name in good) == pytest.approx(1, abs=0.01)
    assert result["verdict"]["reasons"] == ["Of 14 atlases, 10 had to be left out."]

    found = voxels("run/labels.nrrd")
    assert corelib.read_volume("run/labels.nrrd").grid == IMAGE.grid
    assert worst_dice(found, TRUTH.array) > 0.95
    structures = table(Path("run/structure_volumes.csv"))
    assert [(int(row["label"]), row["name"].lstrip("'")) for row in structures] == list(NAMES.items())
    areas = [(found == label).sum() * IMAGE.grid.spacing_mm.prod() / 100 for label in NAMES]
    assert [float(row["area_cm2"]) for row in structures] == pytest.approx(areas, rel=1e-5)
    disagreement = voxels("run/disagreement.nrrd")
    assert disagreement[found != TRUTH.array].mean() > 10 * disagreement.mean()
    report = Path("run/report.html").read_text(encoding="utf-8")
    assert ("&lt;swapped&gt;" in report, "Core <b>" in report, str(tmp_path) in report) == (True, False, False)
    assert sorted(path.name for path in Path("run").iterdir() if path.is_dir()) == []
    assert "already holds" in refused("segment", "image.nii.gz", "--atlases", atlases, "--out", "run")


def test_atlases_may_lack_structures_number_them_otherwise_and_show_a_part():
    spelt = NAMES | {LOBE: "LEFT_LOBE"}
    atlases = [
        (ATLASES[0][0], named(ATLASES[0][1], NAMES)),
        (ATLASES[1][0], named(ATLASES[1][1], spelt, (LOBE, ORGAN, CORE))),
        ATLASES[2],
        *((image, relabelled(labels, {LOBE: 0})) for image, labels in map(subject, range(10, 14))),
        (cropped(ATLASES[3][0], 26), ATLASES[3][1]),
    ]
    result = corelib.segment(IMAGE, atlases, label_names=NAMES, fusion="majority")
    assert (result.verdict, result.left_out) == ("good", {})
    figures = {name: (row["label"], row["atlases"]) for name, row in result.figures.items()}
    assert figures == {"Organ": (1, 8), NAMES[CORE]: (2, 8), "Left lobe": (3, 3)}
    assert worst_dice(result.labels.array, relabelled(TRUTH, {ORGAN: 1, CORE: 2, LOBE: 3}).array) > 0.93
    assert np.array_equal(result.segments["Left lobe"].array.squeeze(), result.labels.array == 3)
    assert "Some atlases lack or do not show Left lobe" in repr(result)


def shaken(seed):
    """The core is drawn anywhere in the organ."""
    image, labels = ATLASES[seed]
    core = np.roll(labels.array == CORE, [(0, 9), (-7, 0), (7, 4)][seed], (0, 1))
    return image, with_values(labels, np.where(core, CORE, relabelled(labels, {CORE: ORGAN}).array))


@pytest.mark.parametrize(
    ("image", "atlases", "grade", "reason"),
    [
        (IMAGE, ATLASES[:1], "check", "fewer than 3 atlases"),
        (IMAGE, [(IMAGE, TRUTH)], "check", "fewer than 3 atlases"),
        (IMAGE, list(map(shaken, range(3))), "check", "do not agree"),
        (with_values(IMAGE, np.random.default_rng(1).random(IMAGE.grid.shape)), ATLASES[:3], "failed", "not resemble"),
        (IMAGE, [(cropped(image, 29), labels) for image, labels in ATLASES[:3]], "check", "a part may be missing"),
        (IMAGE, [*ATLASES[:2], (ATLASES[2][0], relabelled(ATLASES[2][1], {CORE: 8}))], "check", "7 and Label 8"),
    ],
)
def test_the_verdict_gives_its_reason(image, atlases, grade, reason):
    result = corelib.segment(image, atlases)
    assert (result.verdict, reason in " ".join(result.reasons)) == (grade, True), result.reasons


def test_an_image_of_a_part_says_which_structures_are_cut_or_absent():
    result = corelib.segment(cropped(IMAGE, 24), ATLASES[:3])
    assert worst_dice(result.labels.array, cropped(TRUTH, 24).array) > 0.93
    assert [row["note"] for row in result.figures.values()] == [
        *["The image's edge cuts it."] * 2,
        "No voxel went to it.",
    ]


def test_overlapping_structures_of_dicom_atlases_come_back_as_an_rtstruct_on_thick_slices(tmp_path):
    subjects = []
    for row in organ_cohort(3, spacing_mm=3):
        grid = corelib.Grid(shape=row.image.array[::2].shape, spacing_mm=row.image.grid.spacing_mm * (1, 1, 2))
        greys = (row.image.array[::2] - row.image.array.min()) / np.ptp(row.image.array)
        series = save_series(corelib.Volume((1000 * greys).astype(np.int16), grid), tmp_path / row.subject)
        masks = {"Body": row.label.array[::2] > 0, "Core": row.label.array[::2] == 2}
        structures = corelib.Structures({name: corelib.Volume(mask, grid) for name, mask in masks.items()})
        corelib.write_structures(structures, f"{row.subject}.dcm", series)
        subjects.append((series, f"{row.subject}.dcm"))
    result = corelib.segment(series, [*subjects[:2], (subjects[0][0], subjects[1][1])], "run")
    assert "any_series" in result.left_out["atlases[2]"].replace("-", "_")
    theirs, labels = masks_by_plastimatch("run/structures.dcm", series, "convert"), result.labels.array
    for name, inside in (("Body", labels > 0), ("Core", labels == 2)):
        assert np.array_equal(result.segments[name].array, inside)
        assert result.figures[name]["volume_ml"] == pytest.approx(
            inside.sum() * grid.spacing_mm.prod() / 1000, rel=1e-3
        )
        assert worst_dice(theirs[name] > 0, inside) > 0.97
        assert worst_dice(inside, masks[name]) > 0.8
    assert not dicom_errors(Path("run/structures.dcm"))
    assert "Phantom" not in result.report.read_text(encoding="utf-8")


def test_a_model_segments_with_its_own_training_table(trained_organs):
    cohort = trained_organs.parent
    given = "--atlases", cohort / "cohort.csv", "--split", "val", "--model", trained_organs, "--out", "run"
    assert "Atlases used: 2 of 2" in chronoreg("segment", cohort / "images/010.nrrd", *given)
    assert record(Path("run"))["settings"]["params"]["method"] == "network"
    assert worst_dice(voxels("run/labels.nrrd") > 0, voxels(cohort / "labels/010.nrrd") > 0) > 0.9


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("image\na.nrrd", (), "no column 'label'"),
        ("image,label\na.nrrd,", (), "No row names a label"),
        ("image,label\na.nrrd,b.nrrd\nc.nrrd,d.nrrd", (), "No atlas can be used.\nline 2: "),
        ("image,label,split\na.nrrd,b.nrrd,train", ("--split", "test"), "Its splits are: train"),
        ("image,label\na.nrrd,b.nrrd", ("--refine",), "Give a model too"),
        ("image,label\na.nrrd,b.nrrd", ("--label-names", "table.csv"), "no column 'name'"),
        ("image,label\na.nrrd,run/labels.nrrd", ("--overwrite",), "its own input"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(text, options, message):
    Path("table.csv").write_text(text)
    corelib.write_volume(IMAGE, "image.nrrd")
    if is_input := "run/" in text:
        corelib.write_volume(TRUTH, "run/labels.nrrd")
    assert message in refused("segment", "image.nrrd", "--atlases", "table.csv", "--out", "run", *options)
    assert len(list(Path().glob("run/*"))) == is_input


def test_the_tutorial_segments_an_unseen_organ_and_names_a_wrong_atlas(follow):  # noqa: F811
    follow("segmenting.md")
    truth, organ = voxels("organ/inputs/true_labels.nrrd"), corelib.read_result("organ")
    assert (organ.verdict, organ.warnings, list(organ.figures)[1]) == ("good", [], "Bright core")
    assert worst_dice(organ.labels.array, truth) > 0.88
    assert list(corelib.read_result("second").left_out) == ["atlases[3]"]


def test_a_result_of_format_1_opens_whole(tmp_path):
    """Never regenerate the example."""
    shutil.unpack_archive(Path(__file__).parents[1] / "stored/segmentation-1.tar.xz", tmp_path, filter="data")
    result = corelib.read_result("result")
    assert (result.verdict, list(result.left_out), "Atlases used: 3 of 4" in repr(result)) == ("good", ["lost"], True)
    labels = result.labels
    assert (result.disagreement.grid, result.tables["atlases"]["subject"][0]) == (labels.grid, "007")
    assert np.array_equal(result.segments["Core"].array.squeeze(), core := labels.array == CORE)
    assert result.figures["Core"]["area_cm2"] == pytest.approx(core.sum() * labels.grid.spacing_mm.prod() / 100, 1e-4)


def test_tables_are_read_as_people_save_them():
    Path("a.csv").write_text("Our atlases\r\nImage;Label;Split\r\na;b;Training\r\nc;n/a;train.\r\ne;f;test\r\n")
    rows = read_atlases(AtlasInputs(image=Path(), atlases=Path("a.csv"), split="train"))
    assert [(row.subject, row.image, row.label) for row in rows] == [("line 3", "a", "b"), ("line 4", "c", "")]
    Path("n.csv").write_text('Index,Code,Name\n4,A,"Third\nventricle"\n11.0,B,\n')
    assert read_label_names(Path("n.csv")) == {4: "Third ventricle", 11: "11"}
