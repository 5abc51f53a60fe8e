"""ChronoReg and its peers, behind one interface.

Each method is given the fixed and moving volumes, and returns a function that gives the field, and the
seconds of its solve, so that converting a field for scoring costs neither time nor memory. Peers get
the pair on one grid, centres matched and clipped at -1024; that preparation is not in their time. ChronoReg gets
the pair as stored, and its time includes its own preparation and alignment.
"""

import importlib.util
import time
from functools import partial

import numpy as np

import corelib
from corelib.settings.flow import PRESETS

_AIR_HU = -1024


def chronoreg(fixed, moving, *, preset, device):
    result = corelib.register(fixed, moving, preset=preset, device=device)
    return lambda: result.field, result.seconds


def demons(fixed, moving):
    """Fast symmetric forces; shrink 8/4/2/1, 50/50/50/20 iterations, sigma 1.5."""
    import SimpleITK as sitk

    field = None
    for shrink, iterations in ((8, 50), (4, 50), (2, 50), (1, 20)):
        level = [image if shrink == 1 else sitk.BinShrink(image, [shrink] * 3) for image in (fixed, moving)]
        solver = sitk.FastSymmetricForcesDemonsRegistrationFilter()
        solver.SetNumberOfIterations(iterations)
        solver.SetStandardDeviations(1.5)
        start = [] if field is None else [sitk.Resample(field, level[0], useNearestNeighborExtrapolator=True)]
        field = solver.Execute(*level, *start)
    return lambda: sitk.GetArrayFromImage(field)


def elastix(fixed, moving):
    """The default affine map, then the default B-spline map."""
    import tempfile

    import itk
    import SimpleITK as sitk

    images = []
    for source in (fixed, moving):
        images.append(itk.image_from_array(sitk.GetArrayFromImage(source)))
        images[-1].SetSpacing(source.GetSpacing())
    maps = itk.ParameterObject.New()
    for kind in ("affine", "bspline"):
        maps.AddParameterMap(maps.GetDefaultParameterMap(kind))
    _, transform = itk.elastix_registration_method(*images, parameter_object=maps, log_to_console=False)

    def vectors():
        with tempfile.TemporaryDirectory() as folder:
            return itk.array_from_image(
                itk.transformix_deformation_field(images[1], transform, output_directory=folder)
            )

    return vectors


def convexadam(fixed, moving):
    """convex_adam_pt with grid_sp=4 in float32, on the CPU."""
    import torch
    from convexAdam.convex_adam_MIND import convex_adam_pt

    voxels = convex_adam_pt(fixed, moving, grid_sp=4, dtype=torch.float32, device=torch.device("cpu"))
    return lambda: voxels[..., ::-1] * fixed.GetSpacing()


def _peer(solve, fixed, moving):
    """Peers work along the fixed grid's own axes. `solve` returns a function that gives its vectors in mm."""
    import SimpleITK as sitk

    from corelib.io.images.itk_images import to_itk

    shift = moving.grid.centre_mm - fixed.grid.centre_mm
    images = [to_itk(np.maximum(volume.array.astype(np.float32), _AIR_HU), volume.grid) for volume in (fixed, moving)]
    background = max(float(moving.array.min()), _AIR_HU)
    images[1] = sitk.Resample(
        images[1], images[0], sitk.TranslationTransform(3, shift.tolist()), sitk.sitkLinear, background
    )
    for image in images:
        image.SetOrigin((0, 0, 0))
        image.SetDirection(np.eye(3).ravel().tolist())
    began = time.perf_counter()
    vectors = solve(*images)
    seconds = time.perf_counter() - began
    return lambda: corelib.DisplacementField(vectors() @ fixed.grid.direction.T + shift, fixed.grid), seconds


PEERS = {"demons": (demons, "SimpleITK"), "elastix": (elastix, "itk"), "convexadam": (convexadam, "convexAdam")}
NAMES = (*PRESETS, *PEERS)


def is_installed(name):
    return name not in PEERS or importlib.util.find_spec(PEERS[name][1]) is not None


def method(name, device):
    return partial(_peer, PEERS[name][0]) if name in PEERS else partial(chronoreg, preset=name, device=device)
