"""Later visits of real scans, simulated so that their change is known."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special
from scipy.spatial.transform import Rotation

import corelib
from corelib.geometry.grid import box_round, voxel_centres_mm
from corelib.geometry.structures import Structure
from Testing.breaths import _waves, breath
from Testing.scenes import data_folder

MASKED_BRAINS = "IXI385", "IXI386", "IXI387", "IXI396"
HEADS = {
    "T1": "multimodal/brain/fixed_t1w.nii.gz",
    "FLAIR 1": "longitudinal/ms-flair/patient01/study2_FLAIR.nii.gz",
    "FLAIR 3": "longitudinal/ms-flair/patient03/study2_FLAIR.nii.gz",
}
LOSSES = "whole", "surface", "ventricles"
SITES = "lung", "vessel", "pleura"
_VENTRICLES = 4, 11, 49, 50, 51, 52


@dataclass(frozen=True)
class BrainVisits:
    """`brains` is the part of each voxel that is brain, in each visit. `growth` is the truth, on the first grid."""

    visits: tuple[corelib.Volume, corelib.Volume]
    brains: tuple[np.ndarray, np.ndarray]
    growth: np.ndarray
    labels: corelib.Volume | None

    @property
    def ratio(self):
        return float(np.average(self.growth, weights=self.brains[0]))


def real_brain(name):
    """The scan, its brain, and its labels if it has any. A head's brain is taken as all that lies deep within it."""
    if name in HEADS:
        scan = corelib.read_volume(data_folder() / HEADS[name])
        head = np.array([ndimage.binary_fill_holes(ndimage.binary_closing(s, iterations=4)) for s in scan.array > 40])
        depth = ndimage.distance_transform_edt(np.pad(head, 1), scan.grid.spacing_mm[::-1])[1:-1, 1:-1, 1:-1]
        return scan, depth > 15, None
    scan, labels = (
        corelib.read_volume(data_folder() / f"brain/ixi-unaligned/{name}{end}.nii.gz") for end in ("", "_labels")
    )
    box, grid = box_round(scan.grid, scan.grid.to_world(np.argwhere(labels.array)[:, ::-1]), 16)
    return corelib.Volume(scan.array[box], grid), labels.array[box] > 0, corelib.Volume(labels.array[box], grid)


def atrophied(name, loss, kind, seed, *, order=3):
    """The brain loses that part of its volume: all of the image shrinks, or only the brain, or its ventricles grow too.

    The head then moves. Each visit gets its own shading, gain and Rician noise.
    """
    (scan, brain, labels), random = real_brain(name), np.random.default_rng(seed)
    grid, points = scan.grid, voxel_centres_mm(scan.grid).astype(np.float32)
    centre, sampling = points[brain].mean(axis=0), grid.spacing_mm[::-1]
    vectors = centre - points
    if kind != "whole":
        vectors *= np.exp(-0.5 * (ndimage.distance_transform_edt(~brain, sampling) / 6) ** 2)[..., None]
    if kind == "ventricles" and labels:
        fluid = np.isin(labels.array, _VENTRICLES)
        brain, slopes = brain & ~fluid, np.gradient(ndimage.gaussian_filter(fluid * 1.0, 5 / sampling), *sampling)
        outward = -np.stack(slopes[::-1], axis=-1) @ grid.direction.T
        vectors += 70 * outward / np.linalg.norm(outward, axis=-1).max()
    size = loss / 3
    for _ in range(3 if loss else 1):
        field = corelib.DisplacementField(size * vectors, grid)
        size *= loss / max(1 - field.jacobian().array[brain].mean(), 1e-9)
    turn = Rotation.from_rotvec(random.uniform(-4, 4, 3), degrees=True).as_matrix()
    unmoved = (points - centre - random.uniform(-4, 4, 3)) @ turn + centre
    sources = unmoved
    for _ in range(2 if loss else 0):
        places = np.moveaxis(grid.to_index(sources), -1, 0)[::-1]
        parts = np.moveaxis(field.vectors_mm, -1, 0)
        sources = unmoved - np.stack([ndimage.map_coordinates(p, places, order=1, mode="nearest") for p in parts], -1)
    places = np.moveaxis(grid.to_index(sources), -1, 0)[::-1]
    later = ndimage.map_coordinates(scan.array.astype(np.float32), places, order=order, mode="nearest")
    level, visits = np.median(scan.array[brain]), []
    for values in (scan.array, later.clip(0)):
        shaded = values * np.exp(0.08 * _waves(random, grid, 50))
        noisy = np.hypot(random.normal(shaded, 0.03 * level), random.normal(0, 0.03 * level, grid.shape))
        visits.append(corelib.Volume((noisy * random.uniform(0.7, 1.4)).astype(np.float32), grid))
    brains = brain * 1.0, ndimage.map_coordinates(brain * 1.0, places, order=1)
    return BrainVisits(tuple(visits), brains, field.jacobian().array, labels)


@dataclass(frozen=True)
class Nodule:
    """`coverage` is the part of each voxel of `box` that it fills at the first visit. A new one has no ratio."""

    diameter_mm: float
    ratio: float | None
    pushes: bool
    site: str
    box: tuple[slice, ...]
    coverage: np.ndarray


def with_nodules(seed, count=14, *, new=0, peak_mm=15, shrink=2, noise_hu=20):
    """Two visits of the chest CT a breath apart, with lobulated nodules that have grown by 0 to 300 %.

    They lie in the lung, on a vessel or against the pleura. Each pushes the lung aside, or replaces it.
    """
    random, made = np.random.default_rng(seed), breath(peak_mm, seed=seed, shrink=shrink, noise_hu=0)
    grid, lungs = made.fixed.grid, made.tissues["lung"]
    first, later = (scan.array.astype(np.float32) for scan in (made.fixed, made.moving))
    depth = ndimage.distance_transform_edt(ndimage.binary_closing(lungs, iterations=2), grid.spacing_mm[::-1])
    nodules, taken = [], []
    for number in range(count + new):
        radius, ratio = 4 * (30 / 8) ** random.random(), 1 + 3 * random.random() ** 1.5 * (random.random() > 0.12)
        scale, site = ratio ** (1 / 3) if number < count else 1, SITES[number % 3]
        reach = radius * scale
        fits = abs(depth - 0.9 * radius) < 1 if site == "pleura" else depth > reach + 3
        places = grid.to_world(np.argwhere(fits & ((first > -400) == (site == "vessel")))[:, ::-1])
        for centre, other in taken:
            places = places[np.linalg.norm(places - centre, axis=1) > 1.5 * (reach + other) + 8]
        if not len(places):
            continue
        centre = random.choice(places) + random.uniform(-0.5, 0.5, 3) * grid.spacing_mm
        taken.append((centre, reach))
        moved, shape, pushes = made.motion.to_moving([centre])[0], _shape(random), bool(random.integers(2))
        if pushes:
            _push(later, grid, moved, radius, scale)
        level, (box, coverage) = random.uniform(-20, 60), coverage_of(grid, centre, radius, shape)
        if number < count:
            first[box] += coverage * np.maximum(level - first[box], 0)
        grown_box, grown = coverage_of(grid, moved, reach, shape)
        later[grown_box] += grown * np.maximum(level - later[grown_box], 0)
        nodules.append(Nodule(2 * radius, ratio if number < count else None, pushes, site, box, coverage))
    visits = [corelib.Volume(random.normal(scan, noise_hu).round().astype(np.int16), grid) for scan in (first, later)]
    return visits, nodules


def structure(mask, box, grid):
    """From a mask of a box of the grid."""
    origin = grid.to_world([part.start for part in box][::-1])
    part = corelib.Grid(shape=mask.shape, spacing_mm=grid.spacing_mm, origin_mm=origin, direction=grid.direction)
    return Structure(name="nodule", number=1, colour=(1, 0, 0), coverage=corelib.Volume(np.float32(mask), part))


def _shape(random):
    """The radius in each direction, as a part of the mean."""
    waves, phases, height = random.normal(0, 1.6, (6, 3)), random.uniform(0, 7, 6), random.uniform(0, 0.07)
    return lambda directions: 1 + height * np.cos(directions @ waves.T + phases).sum(axis=-1)


def coverage_of(grid, centre, radius, shape):
    """A slice averages over its thickness, and the scanner blurs within it."""
    box, part = box_round(grid, centre[None], 1.4 * radius + 3)
    offsets, total = voxel_centres_mm(part) - centre, 0
    for height in (np.arange(6) - 2.5) / 6:
        within = offsets + height * grid.index_to_world[:3, 2]
        distances = np.linalg.norm(within, axis=-1)
        total += special.ndtr((radius * shape(within / distances[..., None]) - distances) / 0.35) / 6
    return box, ndimage.gaussian_filter(total, (0, *(0.5 / grid.spacing_mm[1::-1])))


def _push(scan, grid, centre, radius, scale):
    box, part = box_round(grid, centre[None], 3 * radius * scale)
    offsets, before = voxel_centres_mm(part) - centre, np.linspace(0, 8 * radius * scale, 400)
    after = before + (scale - 1) * np.minimum(
        before, radius * np.exp(-0.5 * ((before / radius - 1).clip(0) / scale) ** 2)
    )
    distances = np.linalg.norm(offsets, axis=-1, keepdims=True)
    sources = part.to_index(centre + offsets * np.interp(distances, after, before) / distances)
    scan[box] = ndimage.map_coordinates(scan[box], np.moveaxis(sources, -1, 0)[::-1], order=3, mode="nearest")
