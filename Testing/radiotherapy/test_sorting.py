"""A study, however it was exported, gives the same phases."""

import shutil

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

import corelib
from corelib.io.images.itk_images import to_itk
from corelib.io.phases import find_phases
from Testing.io.test_dicom import GRID, edit
from Testing.radiotherapy.tools import save_series
from Testing.scenes import textured

VOLUMES = [corelib.Volume(textured(GRID, seed=seed).array.astype(np.int16), GRID) for seed in range(3)]


def assert_found(path, names, *chosen):
    phases = find_phases(path, chosen)
    assert [phase.name for phase in phases] == names
    for phase, expected in zip(phases, VOLUMES, strict=True):
        volume = phase.load()[0]
        assert (volume.grid, np.array_equal(volume.array, expected.array)) == (GRID, True)


def save_all(folder, tags):
    for name, volume, own in zip("bca", VOLUMES, tags, strict=True):
        save_series(volume, folder / name, **own)
    return folder


@pytest.mark.parametrize(
    ("descriptions", "names"),
    [
        ([f"P4^S30{k}, Gated, {percent}%A" for k, percent in enumerate((0.0, 12.5, 100.0))], ["00", "12.5", "100"]),
        (["Resp 2.0 Br38 25% In", "Resp 2.0 Br38 75% Ex", "Resp 2.0 Br38 25% Ex"], ["25in", "75ex", "25ex"]),
        (["Lung In 0%", "Lung In 100%", "Lung Ex 50%"], ["00in", "100in", "50ex"]),
        (["4D Inhale_20 %", "4D Exhale_80 %", "4D Exhale_20 %"], ["20in", "80ex", "20ex"]),
        (["4D EX 0%", "4D EX 25%", "4D EX 50%"], ["00", "25", "50"]),
        (["CT 0%", "CT 50% Exhale", "CT 75%"], ["00", "50", "75"]),
        (["T=5%,PR=2% -> 8%", "T=10%,PR=7% -> 13%", "T=90%,PR=87% -> 93%"], ["05", "10", "90"]),
        (["Phase 2 B30f", "Phase 10 B30f", "Phase 11 B30f"], ["02", "10", "11"]),
        (["ASIR 40% T=0%", "ASIR 40% T=30%", "ASIR 40% T=60%"], ["00", "30", "60"]),
        (["0% Inspiration", "50% Inspiration", "50% Expiration"], ["00in", "50in", "50ex"]),
    ],
)
def test_one_series_each_among_others(tmp_path, descriptions, names, caplog):
    save_all(tmp_path, [{"SeriesDescription": text} for text in descriptions])
    save_series(VOLUMES[0], tmp_path / "mean", SeriesDescription="Average 0-90%", SeriesNumber=44)
    for number, text in enumerate(["AvgIP 0-90%", "Chest ASIR 40%", "Free breathing 3.0"]):
        save_series(VOLUMES[0], tmp_path / f"other{number}", SeriesDescription=text)
    assert_found(tmp_path, names)
    assert "left out: 44" in caplog.text


@pytest.mark.parametrize(
    ("tag", "values", "names"),
    [
        ("ImageComments", ["0 %", "30 %", "60 %"], ["00", "30", "60"]),
        ("TemporalPositionIdentifier", [2, 10, 11], ["00", "01", "02"]),
        ("AcquisitionNumber", [9, 10, 11], ["00", "01", "02"]),
    ],
)
def test_one_mixed_series(tmp_path, tag, values, names):
    assert_found(save_all(tmp_path, [{"SeriesInstanceUID": "1.5", tag: value} for value in values]), names)


def test_a_mixed_series_with_only_instance_numbers_warns_and_a_gap_is_refused(tmp_path, caplog):
    save_all(tmp_path, [{"SeriesInstanceUID": "1.5"}] * 3)
    for phase, name in enumerate("bca"):
        for number, file in enumerate(sorted((tmp_path / name).iterdir())):
            edit(file, InstanceNumber=1 + 3 * number + phase)
    assert_found(tmp_path, ["00", "01", "02"])
    assert "counted by InstanceNumber" in caplog.text
    file.unlink()
    with pytest.raises(corelib.ChronoRegError, match="slice may be missing"):
        find_phases(tmp_path)


def test_a_short_phase_two_studies_and_one_volume_are_refused(tmp_path):
    study = save_all(tmp_path / "one", [{"SeriesDescription": f"{percent}%"} for percent in (0, 10, 20)])
    with pytest.raises(corelib.ChronoRegError, match="only one volume"):
        find_phases(study / "a")
    other = save_all(tmp_path / "two", [{"SeriesDescription": f"{percent}%"} for percent in (0, 10, 20)])
    with pytest.raises(corelib.ChronoRegError, match="more than one 4D study"):
        find_phases(tmp_path)
    shutil.rmtree(other)
    save_all(other, [{"SeriesDescription": f"{percent}%", "StudyInstanceUID": "1.9"} for percent in (30, 40, 50)])
    with pytest.raises(corelib.ChronoRegError, match="more than one 4D study"):
        find_phases(tmp_path)
    (study / "c/0007.dcm").unlink()
    with pytest.raises(corelib.ChronoRegError, match="Phase 10 has 6 slices"):
        find_phases(study)


@pytest.mark.parametrize("name", ["4d.nii.gz", "4d.nrrd", "4d.mha", "4d.seq.nrrd"])
def test_a_4d_file_from_simpleitk(tmp_path, name):
    images = [to_itk(volume.array, GRID) for volume in VOLUMES]
    sitk.WriteImage(sitk.Compose(images) if "seq" in name else sitk.JoinSeries(images), name)
    assert_found(tmp_path / name, ["00", "01", "02"])


def test_a_folder_of_volumes_is_in_the_order_of_its_numbers(tmp_path):
    for number, volume in zip((5, 10, 100), VOLUMES, strict=True):
        corelib.write_volume(volume, f"case1_T{number}.nii")
    assert_found(tmp_path, ["05", "10", "100"])
    nibabel.save(nibabel.load("case1_T5.nii"), "mask.nii")
    with pytest.raises(corelib.ChronoRegError, match="differ in more than a number"):
        find_phases(tmp_path)


def test_phases_are_named_and_ordered_by_hand(tmp_path):
    tags = [{"SeriesDescription": text, "SeriesNumber": n} for text, n in (("Tief", 9), ("Mitte", 4), ("Flach", 7))]
    folder = save_all(tmp_path / "ct", tags)
    assert_found(folder, ["peak", "mid-ex", "0"], "peak=9", "mid-ex = mitte", "0=a")
    for name, volume in zip(("deep.nrrd", "mid.nii.gz", "out.mha"), VOLUMES, strict=True):
        corelib.write_volume(volume, tmp_path / "files" / name)
    assert_found(tmp_path / "files", ["x", "y", "z"], "x=deep", "y=mid.nii.gz", "z=out")
    for chosen, cause in (
        (["a=9", "A=4"], "one name twice"),
        (["a=9", "b=Tief"], "not one volume of its own"),
        (["../a=9", "b=4"], "NAME=SOURCE"),
        (["a=9", "b=5"], "9, 5"),
    ):
        with pytest.raises(corelib.ChronoRegError, match=cause):
            find_phases(folder, chosen)


def test_a_phase_that_was_exported_twice_is_one_phase(tmp_path):
    folder = save_all(tmp_path, [{"SeriesDescription": f"{percent}%"} for percent in (0, 30, 60)])
    for number, file in enumerate(sorted((folder / "c").iterdir())):
        edit(shutil.copy(file, file.with_stem(f"again{number}")), SOPInstanceUID=f"1.2.{number}")
    assert_found(folder, ["00", "30", "60"])


def test_slices_of_air_stay_in_each_phase_when_all_have_one_uid(tmp_path):
    tags = [{"ImageComments": f"{percent}%"} for percent in (0, 30, 60)]
    for file in save_all(tmp_path, tags).rglob("*.dcm"):
        air = {"PixelData": bytes(240)} if file.stem == "0001" else {}
        edit(file, SOPInstanceUID="1.2", SeriesInstanceUID="1.3", **air)
    assert [phase.load()[0].grid for phase in find_phases(tmp_path)] == [GRID] * 3
