"""Our command, the programs that judge it, and a DICOM study."""

import csv
import json
import shutil
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
import typer.testing
from typer.testing import CliRunner

import corelib
from corelib.cli import app
from corelib.geometry.grid import voxel_centres_mm
from corelib.io.dicom import write_series
from corelib.samples.breathing_lung import _motion_mm
from Testing.conftest import needs

KINDS = ("CTImage", "RTDose", "RTStructureSet", "SpatialRegistration")
STUDY = {"StudyInstanceUID": "1.2.3", "FrameOfReferenceUID": "1.2.4", "PatientID": "007", "PatientName": "Phantom^Ü"}
# For tests that read neither: each costs a registration.
UNCHECKED = "--no-consistency", "--no-uncertainty"

# Every runner would build all the commands anew for each call.
typer.testing._get_command = cache(typer.main.get_command)


def chronoreg(*arguments, code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def refused(*arguments):
    return chronoreg(*arguments, code=2)


def plastimatch(*arguments):
    needs(shutil.which("plastimatch"), "It needs plastimatch.")
    subprocess.run(["plastimatch", *map(str, arguments)], check=True, capture_output=True)


def masks_by_plastimatch(structures, series, *command):
    where = "--referenced-ct", series, "--xor-contours", "--prefix-format", "mha"
    plastimatch(*command, "--input", structures, *where, "--output-prefix", "masks")
    masks = {file.stem: voxels(file) for file in Path("masks").iterdir()}
    shutil.rmtree("masks")
    return masks


def known_ventilation(pair):
    """In the exhaled lungs, from the phantom's formula."""
    points = voxel_centres_mm(pair.exhale.grid)[pair.exhale_lungs.array > 0]
    slopes = [(_motion_mm(points + step, 15) - _motion_mm(points - step, 15)) / 0.02 for step in 0.01 * np.eye(3)]
    return np.linalg.det(np.eye(3) + np.stack(slopes, 1)) - 1


def dicom_errors(path):
    needs(shutil.which("dciodvfy"), "It needs dciodvfy, from dicom3tools.")
    lines = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace").stderr.splitlines()
    assert any(line.removeprefix("Deformable") in KINDS for line in lines)
    return [line for line in lines if line.startswith("Error")]


def record(folder):
    return json.loads((folder / "result.json").read_text(encoding="utf-8"))


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def voxels(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


def dice(first, second):
    return 2 * ((first > 0) & (second > 0)).sum() / ((first > 0).sum() + (second > 0).sum())


def ball(grid, centre_mm, radius_mm):
    return np.linalg.norm(voxel_centres_mm(grid) - centre_mm, axis=-1) < radius_mm


def save_series(volume, folder, **tags):
    folder.parent.mkdir(exist_ok=True, parents=True)
    write_series(volume, folder, "CT", STUDY | {"PatientPosition": "HFS", "SliceThickness": 1} | tags)
    return folder


def headers(folder):
    return [pydicom.dcmread(file) for file in sorted(folder.iterdir())]


def rt_objects(series, folder, masks, dose):
    """plastimatch's structure set and dose on a series."""
    grid = corelib.read_volume(series).grid
    for name, mask in masks.items():
        corelib.write_volume(corelib.Volume(mask.astype(np.uint8), grid), folder / "masks" / f"{name}.mha")
    corelib.write_volume(dose, folder / "dose.mha")
    inputs = "--input-prefix", folder / "masks", "--input-dose-img", folder / "dose.mha"
    plastimatch("convert", *inputs, "--referenced-ct", series, "--output-dicom", folder, "--filenames-without-uids")
    return folder / "rtss.dcm", folder / "dose.dcm"
