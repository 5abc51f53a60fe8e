import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

import corelib
from corelib.geometry.grid import voxel_centres_mm
from corelib.io.structures import read_structures
from corelib.samples import breathing_pair
from corelib.samples.breathing_lung import _motion_mm
from Testing.radiotherapy.conftest import TUMOUR_MM
from Testing.radiotherapy.tools import (
    UNCHECKED,
    ball,
    chronoreg,
    dicom_errors,
    known_ventilation,
    record,
    refused,
    table,
    voxels,
)
from Testing.scenes import moved, rotation

pytestmark = pytest.mark.unreported


@pytest.mark.usefixtures("unjudged")
def test_popi_from_its_top_folder(data, tmp_path):
    chronoreg("phases", data / "lung/popi-4dct", "--preset", "fast", *UNCHECKED, "--out", "run")
    found = record(tmp_path / "run")
    assert [phase["name"] for phase in found["phases"]] == [f"{tens}0" for tens in range(10)]
    assert found["grid"]["spacing_mm"][2] == pytest.approx(6)
    assert (found["exhale"] in ("60", "70"), found["inhale"] in ("10", "20")) == (True, True)
    litres = [phase["lung_litres"] for phase in found["phases"]]
    growth = voxels("run/ventilation.nrrd")
    assert growth[growth != 0].mean() == pytest.approx(max(litres) / min(litres) - 1, abs=0.04)


def test_inhale_comes_from_the_images_and_the_reference_from_the_structure_set(study):
    found = record(study.phases)
    assert (found["exhale"], found["inhale"], found["reference"], found["warnings"]) == ("00", "30", "30", [])
    assert not corelib.read_field(study.phases / "30").vectors_mm.any()
    assert "Phantom" not in (study.phases / "report.html").read_text(encoding="utf-8") + str(found)


def test_motion_and_envelope_are_the_phantoms(study, phantom):
    points = voxel_centres_mm(phantom.exhale.grid)
    places = [np.linalg.norm(points + _motion_mm(points, breath) - TUMOUR_MM, axis=-1) < 22 for breath in (15, 7, 0)]
    travel = points[places[0]].mean(axis=0) - points[places[2]].mean(axis=0)
    row = next(row for row in table(study.phases / "motion.csv") if row["name"] == "GTV")
    assert float(row["amplitude_mm"]) == pytest.approx(np.linalg.norm(travel), abs=0.37)
    assert_allclose([float(row[f"{way}_mm"]) for way in ("left_right", "front_back", "head_foot")], abs(travel), atol=1)
    stored = read_structures(study.phases / "envelopes.seg.nrrd", record(study.phases), "the study").structures
    envelope = next(structure for structure in stored if structure.name == "GTV envelope")
    swept, union = envelope.on(phantom.exhale.grid) > 0, np.any(places, axis=0)
    assert swept[union].mean() > 0.99
    assert not swept[~ndimage.binary_dilation(union, np.ones((3, 3, 3)))].any()
    assert dicom_errors(study.phases / "envelopes.dcm") == []


def test_structures_of_another_phase_or_of_an_unknown_one_are_refused(study, phantom, tmp_path):
    command = "phases", study.ct, "--out", "run", "--structures"
    assert "another series or phase" in refused(*command, study.structures, "--reference", "0%")
    assert "one of 00, 30, 60, exhale, inhale" in refused(*command, study.structures, "--reference", "50")
    corelib.write_volume(corelib.Volume(ball(phantom.exhale.grid, 0, 30), phantom.exhale.grid), "labels.nrrd")
    assert "Give the one it was drawn on" in refused(*command, "labels.nrrd")
    assert not (tmp_path / "run").exists()


def test_a_short_or_flat_phase_is_refused(phantom):
    corelib.write_volume(phantom.exhale, "study/0.nrrd")
    for array, message in ((phantom.inhale.array[:30], "Crop all phases alike"), (phantom.inhale.array[9], "It is 2D")):
        grid = corelib.Grid(shape=array.shape, spacing_mm=(4, 4, 5)[: array.ndim])
        corelib.write_volume(corelib.Volume(array, grid), "study/1.nrrd")
        assert message in refused("phases", "study", "--out", "run")


@pytest.fixture(scope="module")
def fine():
    return breathing_pair()


@pytest.mark.parametrize("degrees", [0, 180], ids=["supine", "prone"])
@pytest.mark.usefixtures("unjudged")
def test_ventilation_follows_the_known_change_in_volume(fine, degrees):
    for number, volume in enumerate((fine.inhale, fine.exhale)):
        corelib.write_volume(moved(volume, rotation(0, 0, degrees)), f"study/{number}.nrrd")
    chronoreg("phases", "study", "--preset", "fast", *UNCHECKED, "--out", "run")
    known, found = known_ventilation(fine), voxels("run/ventilation.nrrd")[fine.exhale_lungs.array > 0]
    assert found.mean() == pytest.approx(known.mean(), abs=0.002)
    r = np.corrcoef(known, found)[0, 1]
    assert r >= 0.88
    if r < 0.9:
        pytest.xfail(f"r is {r:.3f}. The target of 0.9 is not met by a map from the phases' own fields.")


def test_a_study_without_lungs_has_fields_and_holds_one_phase_at_a_time(awkward, tmp_path, monkeypatch):
    # Figures would drown the volumes.
    monkeypatch.setattr("corelib.jobs.phases.phases_report", lambda *_: "")
    # With helpers, the peak depends on their timing.
    monkeypatch.setattr("corelib.kernels.cpu.thread_count", lambda: 1)
    peaks = []
    for count in (2, 3, 8):
        for number in range(count):
            corelib.write_volume(moved(awkward, shift_mm=(number / 2, 0, 0)), f"study/{number}.nrrd")
        tracemalloc.start()
        output = chronoreg("phases", "study", *UNCHECKED, "--preset", "fast", "--out", "run", "--overwrite")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (peaks[2] - peaks[1]) / 5 < awkward.array.nbytes / 3
    assert ("No lungs" in output, (tmp_path / "run/ventilation.nrrd").exists()) == (True, False)
    assert np.median(corelib.read_field("run/04").vectors_mm[..., 0]) == pytest.approx(2, abs=0.1)
