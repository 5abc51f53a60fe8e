"""The tutorials do what they say when run as written, and the manual's links lead somewhere."""

import csv
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pydicom
import pytest
from typer.testing import CliRunner

import corelib
from corelib.cli import app
from Testing.radiotherapy.tools import chronoreg, dicom_errors, masks_by_plastimatch

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
CODE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Runs every code block of a tutorial in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(name):
        for language, code in CODE.findall((DOCS / "tutorials" / name).read_text(encoding="utf-8")):
            if language == "python":
                exec(code, {})
                continue
            for line in code.replace("\\\n", " ").splitlines():
                program, *arguments = shlex.split(line)
                assert (language, program) == ("sh", "chronoreg")
                result = CliRunner().invoke(app, arguments, catch_exceptions=False)
                assert result.exit_code == 0, result.output

    return run


def result_of(folder):
    assert Path(folder, "report.html").exists()
    return json.loads(Path(folder, "result.json").read_text(encoding="utf-8"))


def array(path):
    return corelib.read_volume(path).array


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def test_the_optflowtuner_tutorial_registers_tunes_and_propagates(follow):
    follow("optflowtuner.md")
    demo, tuning = result_of("chronoreg-demo"), result_of("tuned")["tuning"]
    assert demo["tre_mm"]["before"] == pytest.approx(7.8, abs=0.05)
    assert demo["tre_mm"]["mean"] < 0.27
    assert {check["status"] for check in demo["quality"]["checks"].values()} == {"passed", "not measured"}
    assert demo["warnings"] == []
    assert tuning["best"]["error_mm"] < tuning["untuned"]["error_mm"]
    assert tuning["held_out_mm"]["mean"] < 0.35

    exhale = corelib.read_volume("chronoreg-demo/inputs/exhale_lungs.nrrd")
    motion = corelib.read_field("chronoreg-demo/inputs/true_displacement.nrrd")
    errors = np.linalg.norm(corelib.read_field("chronoreg-demo").vectors_mm - motion.vectors_mm, axis=-1)
    assert errors[exhale.array > 0].mean() < 0.6
    assert errors[array("chronoreg-demo/inputs/exhale.nrrd") > 300].mean() < 0.55
    truth = motion.inverse(exhale.grid).warp(exhale, labels=True).array > 0
    assert dice(array("inhale_lungs.nrrd") > 0, truth) > 0.98 > dice(exhale.array > 0, truth)


def test_the_course_tutorial_sums_dicom_that_others_read_and_names_another_patients_fraction(follow):
    follow("course.md")
    course = result_of("course")
    assert (course["summed_fractions"], course["verdict"]["grade"], course["warnings"]) == (5, "good", [])
    tumour = course["structures"][0]
    assert (tumour["name"], tumour["alpha_beta"]) == ("GTV", 10)
    assert tumour["mean"] == pytest.approx(tumour["planned_mean"], rel=0.02)
    assert tumour["volumes_ml"] == sorted(tumour["volumes_ml"], reverse=True)
    assert "Phantom" in Path("course/report.html").read_text(encoding="utf-8")
    planning, daily = (pydicom.dcmread(f"course/inputs/{name}/0001.dcm") for name in ("planning", "fractions/05/ct"))
    for name, image in (("accumulated", planning), ("eqd2", planning), ("fractions/05/structures", daily)):
        assert not dicom_errors(path := Path(f"course/{name}.dcm"))
        assert pydicom.dcmread(path).StudyInstanceUID == image.StudyInstanceUID
    assert pydicom.dcmread("course/eqd2.dcm").FrameOfReferenceUID == planning.FrameOfReferenceUID
    masks = masks_by_plastimatch("course/fractions/05/structures.dcm", "course/inputs/fractions/05/ct", "convert")
    assert masks["GTV"].sum() * 5**3 / 1000 == pytest.approx(tumour["volumes_ml"][-1], rel=0.1)

    # The same files as an export, in which one day is another patient's.
    for file in Path("course/inputs/fractions/02/ct").iterdir():
        (header := pydicom.dcmread(file)).PatientID = "another"
        header.save_as(file)
    given = "course/inputs/planning", "course/inputs", "--planned-fractions", 27, "--no-bands"
    output = chronoreg("course", *given, "--out", "course", code=1)
    assert "registering" not in output
    assert "Fraction 2020-01-14: It is left out. Its scan or dose has another patient ID" in output
    assert result_of("course")["structures"][0]["mean"] == pytest.approx(0.8 * tumour["mean"], rel=0.01)
    assert "Phantom" not in Path("course/report.html").read_text(encoding="utf-8")


def test_the_curriculumreg_tutorial_learns_to_register_unseen_subjects(follow):
    pytest.importorskip("torch")
    follow("curriculumreg.md")
    training = result_of("model")
    assert training["splits"]["test"] == ["4", "8"]
    start, network, refined = (training["test"]["dice"][stage]["mean"] for stage in ("start", "network", "refined"))
    assert start == pytest.approx(0.69, abs=0.005)
    assert refined > network > 0.77

    fixed, moving = array("organs/4_labels.nrrd"), corelib.read_volume("organs/8_labels.nrrd")
    warped = corelib.read_field("learned").warp(moving, labels=True).array
    assert np.mean([dice(fixed == label, warped == label) for label in (1, 2)]) > 0.88
    assert result_of("learned")["jacobian"]["folded_voxels"] == 0
    taught = result_of("taught")["test"]["dice"]
    assert taught["refined"]["mean"] > taught["flow"]["mean"] == pytest.approx(0.88, abs=0.01)


def test_the_longitudinalcompare_tutorial_measures_and_locates_unseen_growth(follow):
    pytest.importorskip("torch")
    follow("longitudinalcompare.md")
    test = result_of("model")["test"]
    assert test["accuracy"]["value"] > 0.9
    assert test["r"]["value"] > 0.85
    with Path("study/cohort.csv").open(encoding="utf-8") as file:
        visits = [row for row in csv.DictReader(file) if row["subject"] == "029"][::2]
    assert {row["split"] for row in visits} == {"test"}
    growth = [float(row["radius_mm"]) - float(visits[0]["radius_mm"]) for row in visits]
    assert growth == pytest.approx([0, 3.9, 8.6], abs=0.05)
    assert result_of("change")["scores"] == pytest.approx(growth, rel=0.3)
    change, tumour = array("change/change_3.nrrd"), array(f"study/{visits[-1]['mask']}") > 0
    assert change[tumour].mean() > 8 * change[~tumour].mean()


def prose(page):
    return CODE.sub("", page.read_text(encoding="utf-8"))


def links(page):
    """Each relative link's file and anchor."""
    targets = [target.partition("#") for target in re.findall(r"\]\(([^)]+)\)", prose(page)) if "://" not in target]
    return [((page.parent / path).resolve() if path else page.resolve(), anchor) for path, _, anchor in targets]


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)", re.sub(r"\]\([^)]+\)", "", prose(page)), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_every_link_and_anchor_resolves(page):
    assert [link for link in links(page) if not link[0].exists() or (link[1] and link[1] not in anchors(link[0]))] == []


def test_the_index_lists_every_page_and_the_readme_mirrors_it():
    index = DOCS / "README.md"
    assert {page.resolve() for page in PAGES if page != index} == {file for file, _ in links(index)}
    assert prose(index)[prose(index).index("| Part |") :].replace("](", "](docs/") in prose(ROOT / "README.md")


def test_every_picture_is_shown():
    pictures = {file.resolve() for file in DOCS.rglob("*") if file.suffix in (".png", ".jpg")}
    assert pictures <= {file for page in PAGES for file, _ in links(page)}
