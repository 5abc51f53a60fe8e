"""What is done to a pair before it is judged: harmless changes, and faults."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import ndimage

import corelib
from corelib.geometry.arrays import affine
from corelib.geometry.field import field_on
from corelib.geometry.grid import centred_grid, voxel_centres_mm
from Testing.benchmarks.verdict_pairs import (
    Case,
    random_turn,
    read,
    shrunk,
    values_at,
)


def using(**options):
    return lambda case, _: replace(case, options=case.options | options)


def swapped(case, _):
    return Case(case.moving, case.fixed, case.targets, case.points)


def imported(case, _):
    return replace(case, imported=case.right_field())


def noisier(case, random):
    fixed, moving = (
        corelib.Volume(random.normal(one.array, 100).astype(np.float32), one.grid) for one in (case.fixed, case.moving)
    )
    return replace(case, fixed=fixed, moving=moving)


def _slab(volume, first, last):
    grid, depth = volume.grid, len(volume.array)
    array = volume.array[int(first * depth) : int(last * depth)]
    origin = grid.to_world([[0, 0, int(first * depth)]])[0]
    return corelib.Volume(
        array, corelib.Grid(shape=array.shape, spacing_mm=grid.spacing_mm, origin_mm=origin, direction=grid.direction)
    )


def cropped(case, _, shared=0.5):
    """Both lose an end, so that they share this part of the length."""
    fixed, moving = _slab(case.fixed, 0, (1 + shared) / 2), _slab(case.moving, (1 - shared) / 2, 1)
    kept = fixed.grid.contains(case.points) & (moving.grid.contains(case.targets) | (shared < 0.3))
    return Case(fixed, moving, case.points[kept], case.targets[kept])


def _fit(case):
    """The true shift, as a matrix."""
    return affine(np.eye(case.fixed.grid.ndim), (case.targets - case.points).mean(axis=0))


def turned_start(case, random):
    centre, turn = case.points.mean(axis=0), random_turn(random, random.uniform(50, 180), case.fixed.grid.ndim)
    return replace(case, start=_fit(case) @ affine(turn, centre - turn @ centre))


def shifted_start(case, random):
    way = random.normal(size=(n := case.fixed.grid.ndim))
    shift = way / np.linalg.norm(way) * random.uniform(0.3, 0.45) * case.fixed.grid.extent_mm
    return replace(case, start=_fit(case) @ affine(np.eye(n), shift))


def mirrored(axis):
    def fault(case, _):
        grid = case.moving.grid
        indices = grid.to_index(case.targets)
        indices[:, axis] = grid.shape[-1 - axis] - 1 - indices[:, axis]
        moving = corelib.Volume(np.flip(case.moving.array, -1 - axis), grid)
        return replace(case, moving=moving, targets=grid.to_world(indices), motion=None)

    return fault


def voxel_size(*factors):
    """The true motion is that of the right header, so a field that matches every voxel is off by the stretch."""

    def fault(case, _):
        grid = case.moving.grid
        wrong = centred_grid(grid.centre_mm, grid.extent_mm * factors, grid.spacing_mm * factors, grid.direction)
        return replace(case, moving=corelib.Volume(case.moving.array, wrong))

    return fault


def other_part(path):
    return lambda case, _: replace(case, moving=shrunk(read(path), 2.5), targets=np.full_like(case.targets, np.inf))


def rewritten(change):
    """The right field, imported after `change(vectors, grid, random)`."""

    def fault(case, random):
        right = case.right_field()
        wrong = corelib.DisplacementField(change(right.vectors_mm, right.grid, random), right.grid)
        return replace(case, imported=field_on(wrong, right.grid))

    return fault


def _waves(vectors, grid, random, *, sigma_mm, size_mm):
    noise = ndimage.gaussian_filter(
        random.normal(size=vectors.shape), [*sigma_mm / grid.spacing_mm[::-1], 0], mode="wrap"
    )
    return vectors + size_mm * noise / np.sqrt(np.square(noise).sum(axis=-1).mean())


def locally_off(case, random, *, in_bone=False):
    """A ball is a rib's distance off along the last axis, and fades into the right field without a fold."""
    inside = case.points[values_at(case.fixed, case.points, 1) > 200] if in_bone else case.points
    inside = inside[np.argsort(abs(inside[:, -1] - np.median(inside[:, -1])))[: len(inside) // 2]]
    centre, off_mm = random.choice(inside), random.uniform(18, 26) * random.choice([-1, 1])

    def change(vectors, grid, _):
        bump = np.exp(-0.5 * (np.linalg.norm(voxel_centres_mm(grid) - centre, axis=-1) / 25) ** 2)
        return vectors + bump[..., None] * off_mm * np.eye(grid.ndim)[-1]

    return rewritten(change)(case, random)


def wall_off(case, random):
    """All that is a rib's distance above or below, in the half of the body behind the middle."""
    off_mm, middle = random.uniform(20, 26) * random.choice([-1, 1]), np.quantile(case.points[:, 1], 0.75)
    return rewritten(
        lambda vectors, grid, _: (
            vectors + (1 + np.tanh((voxel_centres_mm(grid)[..., 1:2] - middle) / 10)) * (0, 0, off_mm / 2)
        )
    )(case, random)


def as_start(fault):
    """The flow sets out from the faulty field, and so settles on whatever looks alike there."""
    return lambda case, random: replace(case, start=fault(case, random).imported)


def vertebra(case, random, *, off=True):
    """A rigid fit of a box round the spine, from a start that is right or one vertebra off."""
    bone = case.points[values_at(case.fixed, case.points, 1) > 200]
    bone = bone[(abs(bone[:, 0] - np.median(bone[:, 0])) < 25) & (bone[:, 1] > np.median(case.points[:, 1]))]
    centre = np.median(bone, axis=0) + (0, 0, random.uniform(-30, 30))
    near = bone[(abs(bone - centre) < 35).all(axis=1)]
    case = replace(case, points=near, targets=case.motion.to_moving(near))
    start = _fit(case) @ affine(np.eye(3), np.array([0, 0, off * random.choice([-23, 23])]))
    return replace(case, start=start, options={"transform": "rigid", "box": [*centre - 35, *centre + 35]})


RIGID, AFFINE = using(transform="rigid"), using(transform="affine")
HARMLESS = {
    "": lambda case, _: case,
    "rigid": RIGID,
    "affine": AFFINE,
    "fast": using(preset="fast"),
    "accurate": using(preset="accurate"),
    "swapped": swapped,
    "imported": imported,
    "noisy": noisier,
    "cropped": cropped,
    "spine": partial(vertebra, off=False),
}
FAULTS = {
    "turned start": turned_start,
    "shifted start": shifted_start,
    "rigid, turned start": lambda case, random: RIGID(turned_start(case, random), random),
    "mirrored x": mirrored(0),
    "mirrored y": mirrored(1),
    "mirrored z": mirrored(2),
    "rigid, mirrored x": lambda case, random: RIGID(mirrored(0)(case, random), random),
    "voxels +10 %": voxel_size(1.1, 1.1, 1.1),
    "voxels -15 %": voxel_size(0.85, 0.85, 0.85),
    "pixels +12 %": voxel_size(1.12, 1.12, 1),
    "pixels +30 %": voxel_size(1.3, 1.3, 1),
    "slices -10 %": voxel_size(1, 1, 0.9),
    "slices +10 %": voxel_size(1, 1, 1.1),
    "slices +25 %": voxel_size(1, 1, 1.25),
    "slices doubled": voxel_size(1, 1, 2),
    "voxels -10 %": voxel_size(0.9, 0.9, 0.9),
    "voxels +20 %": voxel_size(1.2, 1.2, 1.2),
    "pixels -11 %": voxel_size(0.89, 0.89, 1),
    "width +14 %": voxel_size(1.14, 1, 1),
    "slices -20 %": voxel_size(1, 1, 0.8),
    "slices +50 %": voxel_size(1, 1, 1.5),
    "2D height -12 %": voxel_size(1, 0.88),
    "2D pixels +15 %": voxel_size(1.15, 1.15),
    "with an abdomen": other_part("dicom/pancreas-planning-ct"),
    "with a head CT": other_part("dicom/ge-head-tilt-uneven"),
    "with a thigh": other_part("multimodal/thigh/fixed_t1.nii.gz"),
    "with a brain": other_part("brain/ixi-unaligned/IXI386.nii.gz"),
    "with a liver": other_part("liver-4dmri/dataset19/exhale.nii.gz"),
    "with a PET": other_part("multimodal/sarcoma-1/moving_pet.nrrd"),
    "a rib off": partial(locally_off, in_bone=True),
    "a place off": locally_off,
    "the back off": wall_off,
    "flow from the back off": as_start(wall_off),
    "flow from a rib off": as_start(partial(locally_off, in_bone=True)),
    "ribs dragged": using(params={"sliding_rounds": 0, "smoothness": 2.0}),
    "a vertebra off": vertebra,
    "field reversed": rewritten(lambda vectors, *_: -vectors),
    "field in RAS": rewritten(lambda vectors, grid, _: vectors * (-1, -1, 1)[: grid.ndim]),
    "field in voxels": rewritten(lambda vectors, grid, _: vectors / grid.spacing_mm),
    "field in z, y, x": rewritten(lambda vectors, *_: vectors[..., ::-1]),
    "field of zeros": rewritten(lambda vectors, *_: 0 * vectors),
    "field folded": rewritten(partial(_waves, sigma_mm=4, size_mm=8)),
    "field astray": rewritten(partial(_waves, sigma_mm=30, size_mm=13)),
    "field a little astray": rewritten(partial(_waves, sigma_mm=30, size_mm=6)),
    "little overlap": partial(cropped, shared=0.12),
    "rigid for a breath": RIGID,
    "taken for one contrast": using(data_term="same-contrast"),
    "too supple": using(params={"smoothness": 0.03}),
}
