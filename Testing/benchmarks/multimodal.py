"""Registration across contrasts, beside mutual information: python -m Testing.benchmarks.multimodal.

Times are CPU seconds, with each method's own preparation. Set NUMBA_NUM_THREADS, OPENBLAS_NUM_THREADS and
ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS to 1, or waiting threads count too.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.spatial.transform import Rotation

import corelib
from corelib.geometry.arrays import affine, apply_affine
from corelib.preprocessing.field_of_view import field_of_view
from corelib.preprocessing.intensities import prepared
from corelib.quality.overlap import dice_by_label, resampled_labels
from Testing.benchmarks import methods
from Testing.benchmarks.tables import print_header, print_row
from Testing.cbct import simulated_cbct
from Testing.scenes import awkward_grid, data_folder, mean_distance, moved, textured

NAMES = ("brain", "thigh", "sarcoma-1", "sarcoma-2")
_MATTES_SAMPLES, _SHRINKS = 60_000, (4, 2, 1)


@cache
def load(name):
    """The fixed and moving images, and their points."""
    folder, roles = data_folder() / "multimodal" / name, ("fixed", "moving")
    volumes = [corelib.read_volume(next(folder.glob(f"{role}_*"))) for role in roles]
    return *volumes, *(corelib.read_landmarks(next(folder.glob(f"*_{role}.csv"))).points_mm for role in roles)


def prepared_pair(*volumes):
    images = []
    for volume, role in zip(volumes, ("fixed", "moving"), strict=True):
        image, inside = prepared(volume, None, role, raw=False), field_of_view(volume)
        images.append(image if inside is None else replace(image, known=inside[None].astype(np.float32)))
    return images


def chronoreg(fixed, moving):
    return corelib.register(fixed, moving, transform="rigid", device="cpu").field.initial_matrix


def deformable(fixed, moving):
    return corelib.register(fixed, moving, device="cpu").field


def mattes(fixed, moving, seed=1):
    """SimpleITK's, from the stored positions: 50 bins, 60,000 samples on each level, regular steps."""
    import SimpleITK as sitk

    from corelib.io.images.itk_images import to_itk

    solver, transform = sitk.ImageRegistrationMethod(), sitk.Euler3DTransform(fixed.grid.centre_mm.tolist())
    solver.SetMetricAsMattesMutualInformation(50)
    solver.SetMetricSamplingStrategy(solver.RANDOM)
    parts = [min(_MATTES_SAMPLES * shrink**3 / fixed.array.size, 1) for shrink in _SHRINKS]
    solver.SetMetricSamplingPercentagePerLevel(parts, seed)
    solver.SetInterpolator(sitk.sitkLinear)
    solver.SetOptimizerAsRegularStepGradientDescent(2, 1e-3, 200, gradientMagnitudeTolerance=1e-8)
    solver.SetOptimizerScalesFromPhysicalShift()
    solver.SetShrinkFactorsPerLevel(_SHRINKS)
    solver.SetSmoothingSigmasPerLevel([2, 1, 0])
    solver.SetInitialTransform(transform)
    solver.Execute(*(to_itk(volume.array.astype(np.float32), volume.grid) for volume in (fixed, moving)))
    return affine(np.reshape(transform.GetMatrix(), (3, 3)), transform.TransformPoint((0, 0, 0)))


def elastix(fixed, moving):
    """The default rigid map, which uses mutual information, from the stored positions."""
    import itk
    import SimpleITK as sitk

    images = []
    for volume in (fixed, moving):
        images.append(itk.image_from_array(volume.array.astype(np.float32)))
        images[-1].SetSpacing(volume.grid.spacing_mm.tolist())
        images[-1].SetOrigin(volume.grid.origin_mm.tolist())
        images[-1].SetDirection(itk.matrix_from_array(volume.grid.direction.copy()))
    maps = itk.ParameterObject.New()
    maps.AddParameterMap(maps.GetDefaultParameterMap("rigid"))
    maps.SetParameter("AutomaticTransformInitialization", "false")
    with tempfile.TemporaryDirectory() as folder:
        _, found = itk.elastix_registration_method(*images, parameter_object=maps, output_directory=folder)
    centre, values = (found.GetParameter(0, key) for key in ("CenterOfRotationPoint", "TransformParameters"))
    transform = sitk.Euler3DTransform(list(map(float, centre)))
    transform.SetParameters(list(map(float, values)))
    return affine(np.reshape(transform.GetMatrix(), (3, 3)), transform.TransformPoint((0, 0, 0)))


def beside_peers(names):
    solvers = {"Rigid": chronoreg, "Mattes": mattes} | ({"elastix": elastix} if methods.is_installed("elastix") else {})
    # A small pair first loads the libraries and kernels.
    small = textured(awkward_grid())
    for solve in solvers.values():
        solve(small, corelib.Volume(abs(small.array), small.grid))
    deformable(small, corelib.Volume(abs(small.array), small.grid))
    print_header(
        ("Pair", "Before, mm", *(f"{name}: mm, s" for name in solvers), "Mattes' time / ours", "Deformable: mm, s")
    )
    for name in names:
        fixed, moving, points, targets = load(name)
        errors, seconds = [], []
        for solve in solvers.values():
            began = time.process_time()
            errors.append(mean_distance(apply_affine(solve(fixed, moving), points), targets))
            seconds.append(time.process_time() - began)
        cells = (f"{error:.2f}, {spent:.2f}" for error, spent in zip(errors, seconds, strict=True))
        began = time.process_time()
        field = deformable(fixed, moving)
        bent = f"{mean_distance(field.to_moving(points), targets):.2f}, {time.process_time() - began:.2f}"
        print_row((name, f"{mean_distance(points, targets):.1f}", *cells, f"{seconds[1] / seconds[0]:.1f}", bent))


def random_motion(random, centre_mm, degrees, shift_mm):
    axis, way = (vector / np.linalg.norm(vector) for vector in random.normal(size=(2, 3)))
    turn = Rotation.from_rotvec(axis * random.uniform(0, degrees), degrees=True).as_matrix()
    return affine(turn, centre_mm - turn @ centre_mm + way * random.uniform(0, shift_mm))


def header_motions(names, count, degrees):
    print_header(("Pair", "Unmoved, mm", f"Of {count} motions, within 1 mm of that", "Worst, mm"))
    for name in names:
        (fixed, moving, points, targets), random = load(name), np.random.default_rng(0)
        errors = []
        for motion in [np.eye(4), *(random_motion(random, moving.grid.centre_mm, degrees, 100) for _ in range(count))]:
            field = deformable(fixed, moved(moving, motion[:3, :3], motion[:3, 3]))
            errors.append(mean_distance(field.to_moving(points), apply_affine(motion, targets)))
        print_row((name, f"{errors[0]:.2f}", (abs(np.array(errors[1:]) - errors[0]) <= 1).sum(), f"{max(errors):.2f}"))


def couch_shifts(count):
    ct, random = corelib.read_volume(data_folder() / "lung/chest-ct-dicom"), np.random.default_rng(0)
    print_header(
        ("Simulated CBCT", "Before, mm", "Rigid: worst mm, degrees", "Deformable: worst mm, CBCT and CT fixed")
    )
    for seed in range(count):
        shift, degrees, offset = (random.uniform(-most, most, 3) for most in (15, 3, 40))
        cbct = simulated_cbct(ct, shift_mm=shift, degrees=degrees, isocentre_mm=ct.grid.centre_mm + offset, seed=seed)
        points, matrix = cbct.points_mm(20_000), chronoreg(cbct.volume, ct)
        targets = apply_affine(cbct.to_ct, points)
        misses = (
            apply_affine(matrix, points) - targets,
            deformable(cbct.volume, ct).to_moving(points) - targets,
            deformable(ct, cbct.volume).to_moving(targets) - points,
        )
        rigid, there, back = (np.linalg.norm(miss, axis=1).max() for miss in misses)
        angle = np.degrees(Rotation.from_matrix(matrix[:3, :3] @ cbct.to_ct[:3, :3].T).magnitude())
        print_row(
            (seed, f"{mean_distance(points, targets):.1f}", f"{rigid:.3f}, {angle:.3f}", f"{there:.2f}, {back:.2f}")
        )


def real_cbct():
    folder = data_folder() / "multimodal/pancreas"
    cbct = [corelib.read_volume(folder / f"{name}.nii.gz") for name in ("cbct02", "cbct02_labels")]
    ct = [corelib.read_volume(folder / f"{name}.nii.gz") for name in ("planning_ct", "planning_labels")]
    print_header(("pancreas, fixed", "Dice as stored", "Rigid", "Deformable"))
    for name, (fixed, labels), (moving, others) in (("CBCT", cbct, ct), ("CT", ct, cbct)):
        cells = []
        for through in (np.eye(4), chronoreg(fixed, moving), deformable(fixed, moving)):
            dice = dice_by_label(labels.array, resampled_labels(others, labels.grid, through), [1, 2])
            cells.append("{:.3f}, {:.3f}".format(*dice.values()))
        print_row((name, *cells))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--motions", type=int, default=50, help="random header motions of each pair")
    parser.add_argument("--degrees", type=float, default=90, help="their largest rotation")
    parser.add_argument("--cbcts", type=int, default=5, help="simulated CBCTs of the chest")
    options = parser.parse_args()
    print(f"ChronoReg {corelib.__version__}\n")
    beside_peers(options.pairs)
    print()
    couch_shifts(options.cbcts)
    print()
    real_cbct()
    print()
    header_motions(options.pairs, options.motions, options.degrees)


if __name__ == "__main__":
    main()
