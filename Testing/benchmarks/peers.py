"""Other programs, each with the settings that its makers give for a kind of pair. The docs name the sources.

Each is handed SimpleITK images, of which the fixed one lies at the origin along the axes. It returns the solve,
which is all that is timed, and that returns a function that gives the vectors on the fixed grid.
"""

import tempfile
from pathlib import Path

import numpy as np

LUNG, ONE_CONTRAST, TWO_CONTRASTS, CBCT = "lung", "one contrast", "two contrasts", "CBCT"


def demons(fixed, moving, kind):
    import SimpleITK as sitk

    moving = _on_grid_of(fixed, moving)
    moving = sitk.HistogramMatching(moving, fixed, 1024, 7) if kind == CBCT else moving

    def solve():
        field = None
        for shrink, iterations in ((8, 50), (4, 50), (2, 50), (1, 20)):
            level = [image if shrink == 1 else sitk.BinShrink(image, [shrink] * 3) for image in (fixed, moving)]
            solver = sitk.FastSymmetricForcesDemonsRegistrationFilter()
            solver.SetNumberOfIterations(iterations)
            solver.SetStandardDeviations(1.5)
            start = [] if field is None else [sitk.Resample(field, level[0], useNearestNeighborExtrapolator=True)]
            field = solver.Execute(*level, *start)
        return lambda: sitk.GetArrayFromImage(field)

    return solve


def elastix(fixed, moving, kind):
    import itk
    import SimpleITK as sitk

    images = []
    for source in (fixed, moving):
        images.append(itk.image_from_array(sitk.GetArrayFromImage(source)))
        images[-1].SetSpacing(source.GetSpacing())
        images[-1].SetOrigin(source.GetOrigin())
        images[-1].SetDirection(itk.matrix_from_array(np.reshape(source.GetDirection(), (3, 3))))
    maps, stages = itk.ParameterObject.New(), ("affine" if kind in (LUNG, ONE_CONTRAST) else "rigid", "bspline")
    for stage in stages:
        values = dict(maps.GetDefaultParameterMap(stage)) | (_lung_stage(stage) if kind == LUNG else {})
        maps.AddParameterMap(values | {"AutomaticTransformInitialization": ["false"], "WriteResultImage": ["false"]})
    solver = itk.ElastixRegistrationMethod.New(*images, parameter_object=maps, log_to_console=False)

    def vectors():
        with tempfile.TemporaryDirectory() as folder:
            transform = solver.GetTransformParameterObject()
            return itk.array_from_image(
                itk.transformix_deformation_field(images[1], transform, output_directory=folder)
            )

    def solve():
        solver.Update()
        return vectors

    return solve


def _lung_stage(stage):
    """The values of the model zoo's Par0011. Its third stage needs masks of the lungs."""
    values = {
        "Metric": "AdvancedNormalizedCorrelation",
        "FixedImagePyramid": "FixedRecursiveImagePyramid",
        "MovingImagePyramid": "MovingRecursiveImagePyramid",
        "NumberOfResolutions": "5",
        "MaximumNumberOfIterations": "1000",
        "NumberOfSpatialSamples": "2000",
    }
    if stage == "bspline":
        values |= {
            "Metric": "AdvancedNormalizedCorrelation TransformBendingEnergyPenalty",
            "UseRelativeWeights": "true",
            "Metric0RelativeWeight": "1",
            "Metric1RelativeWeight": "0.05",
            "FinalGridSpacingInPhysicalUnits": "10",
            "GridSpacingSchedule": "8 8 4 2 1",
        }
    return {name: text.split() for name, text in values.items()}


def ants(fixed, moving, kind):
    import ants
    import SimpleITK as sitk

    images = [
        ants.from_numpy(
            sitk.GetArrayFromImage(own).T, own.GetOrigin(), own.GetSpacing(), np.reshape(own.GetDirection(), (3, 3))
        )
        for own in (fixed, moving)
    ]
    metric = {} if kind == TWO_CONTRASTS else {"syn_metric": "CC", "syn_sampling": 2}

    def solve():
        folder = tempfile.TemporaryDirectory()
        found = ants.registration(*images, "SyN", "Identity", outprefix=str(Path(folder.name, "own")), **metric)

        def vectors():
            with folder:
                whole = ants.apply_transforms(*images, found["fwdtransforms"], compose=str(Path(folder.name, "whole")))
                return ants.image_read(whole).numpy().transpose(2, 1, 0, 3)

        return vectors

    return solve


def convexadam(fixed, moving, kind):
    """It knows no millimetres, so it gets as many voxels, but cubic ones. Its entry for lungs took them as stored."""
    import SimpleITK as sitk
    import torch
    from convexAdam.convex_adam_MIND import convex_adam_pt

    spacing = np.array(fixed.GetSpacing())
    sides_mm = spacing if kind == LUNG else np.full(3, spacing.prod() ** (1 / 3))
    lattice = sitk.Image(np.ceil(fixed.GetSize() * (spacing / sides_mm)).astype(int).tolist(), sitk.sitkFloat32)
    lattice.SetSpacing(sides_mm.tolist())
    images = [_on_grid_of(lattice, fixed), _on_grid_of(lattice, moving)]
    options = {"grid_sp": 4, "disp_hw": 6} if kind == LUNG else {}

    def solve():
        voxels = convex_adam_pt(*images, dtype=torch.float32, device=torch.device("cpu"), **options)

        def vectors():
            field = sitk.GetImageFromArray(sides_mm * voxels[..., ::-1], isVector=True)
            field.CopyInformation(lattice)
            return sitk.GetArrayFromImage(sitk.Resample(field, fixed, useNearestNeighborExtrapolator=True))

        return vectors

    return solve


def _on_grid_of(target, image):
    import SimpleITK as sitk

    return sitk.Resample(image, target, defaultPixelValue=float(sitk.GetArrayViewFromImage(image).min()))
