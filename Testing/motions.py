"""Any scan under a random motion that is known at every voxel, and with what else differs between two real scans."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

import corelib
from corelib.geometry.grid import voxel_centres_mm
from corelib.preprocessing.intensities import intensity_window
from Testing.scenes import rotation


@dataclass(frozen=True)
class Moved:
    """`clean` is the fixed image without noise or any other change."""

    fixed: corelib.Volume
    moving: corelib.Volume
    motion: corelib.DisplacementField
    clean: np.ndarray


class Body:
    """Where to put a motion. `points` are in millimetres from the middle of the tissue."""

    def __init__(self, scan, random):
        window = intensity_window(scan, "moving")
        self.grid, self.random, self.low, self.span = scan.grid, random, window.low, window.high - window.low
        self.voxels = scan.array
        points = voxel_centres_mm(scan.grid).astype(np.float32)
        tissue = points[scan.array > self.low + 0.08 * self.span][::11]
        self.points, self.tissue = points - tissue.mean(axis=0), tissue - tissue.mean(axis=0)
        self.size_mm = float(np.ptp(tissue, axis=0).max())

    def somewhere(self):
        return self.points - self.random.choice(self.tissue)

    def direction(self):
        vector = self.random.normal(size=3)
        return (vector / np.linalg.norm(vector)).astype(np.float32)

    def between(self, low, high):
        return float(np.exp(self.random.uniform(np.log(low), np.log(high))))

    def noise(self, sigma_mm):
        """Smooth, with a deviation of 1."""
        coarse = np.maximum(np.round(self.grid.extent_mm[::-1] / sigma_mm * 2), 4).astype(int)
        smooth = ndimage.gaussian_filter(self.random.normal(size=coarse + 8), 2)[4:-4, 4:-4, 4:-4]
        smooth = (smooth / smooth.std()).astype(np.float32)
        for side in self.grid.shape:
            enlarging = ndimage.zoom(np.eye(len(smooth), dtype=np.float32), (1, side / len(smooth)), mode="nearest")
            smooth = np.tensordot(smooth, enlarging, (0, 0))
        return smooth

    def noisy_vectors(self, sigma_mm):
        return np.stack([self.noise(sigma_mm) for _ in range(3)], axis=-1)


def waves(body, peak_mm):
    """Random, on a long scale and a short one."""
    long_mm = body.size_mm * body.between(0.05, 0.25)
    short_mm = long_mm * body.between(0.25, 0.6)
    amplitude = min(peak_mm / 3, 0.2 * long_mm)
    return amplitude * (body.noisy_vectors(long_mm) + body.between(0.01, 0.25) * body.noisy_vectors(short_mm))


def billows(body, peak_mm):
    """Random, and as smooth as a change of posture."""
    long_mm = body.size_mm * body.between(0.08, 0.4)
    return min(peak_mm / 2.5, 0.2 * long_mm) * body.noisy_vectors(long_mm)


def bumps(body, peak_mm):
    """A few places are pushed aside, swell or shrink."""
    vectors = waves(body, peak_mm * body.between(0.02, 0.4))
    for _ in range(body.random.integers(2, 9)):
        offsets, sigma_mm = body.somewhere(), body.size_mm * body.between(0.035, 0.16)
        push = body.direction() if body.random.random() < 0.6 else body.random.choice([-0.5, 1]) * offsets / sigma_mm
        height = min(peak_mm * body.random.uniform(0.4, 1), 0.6 * sigma_mm)
        vectors += height * np.exp(-np.square(offsets).sum(axis=-1, keepdims=True) / (2 * sigma_mm**2)) * push
    return vectors


def piston(body, peak_mm):
    """A cylinder slides along its axis, and is stretched as it does."""
    axis = np.float32([0, 0, 1]) + 0.15 * body.direction()
    axis /= np.linalg.norm(axis)
    offsets = body.points - 0.05 * body.size_mm * body.direction()
    along = offsets @ axis
    across = np.linalg.norm((offsets - along[..., None] * axis) * body.random.uniform(0.85, 1.2, 3), axis=-1)
    radius_mm = np.percentile(np.linalg.norm(body.tissue[:, :2], axis=1), body.random.uniform(40, 75))
    inside = special.expit((radius_mm - across) / body.between(0.5, 4))
    slip = inside * special.expit(-along / max(0.2 * body.size_mm, peak_mm)) * (1 + 0.08 * body.noise(50))
    return (
        waves(body, peak_mm * body.between(0.1, 0.4)) + body.random.choice([-1, 1]) * peak_mm * slip[..., None] * axis
    )


def organ(body, peak_mm):
    """What is dark, such as a lung, slides along its own curved edge, where the slip is hardest to see."""
    steps_mm, scaled = body.grid.spacing_mm[::-1], (body.voxels - body.low) / body.span
    smooth = ndimage.gaussian_filter(scaled, 3 / steps_mm)
    region = smooth < 0.25
    share = ndimage.gaussian_filter(region.astype(np.float32), 5 / steps_mm)
    slopes = np.stack(np.gradient(ndimage.gaussian_filter(share, 6 / steps_mm), *steps_mm)[::-1], axis=-1)
    normals = slopes @ body.grid.direction.T / (np.linalg.norm(slopes, axis=-1, keepdims=True) + 0.002)
    slip = peak_mm * (np.float32([0, 0, 1]) + 0.3 * body.direction()) * (0.6 + 0.25 * body.noise(60))[..., None]
    slip -= normals * (normals * slip).sum(axis=-1, keepdims=True)
    return waves(body, peak_mm) + slip * special.expit((share - 0.5) * body.between(6, 25))[..., None]


def sines(body, peak_mm):
    """Each component is a product of two plane waves."""

    def wave():
        length_mm = max(body.size_mm * body.between(0.4, 1), 14 * peak_mm)
        return np.sin(2 * np.pi * body.points @ body.direction() / length_mm + body.random.uniform(0, 7))

    return peak_mm / 1.4 * np.stack([wave() * wave() for _ in range(3)], axis=-1)


def twist(body, peak_mm):
    """The body is wrung about its long axis, bent, and dented from one side."""
    x, y, z = np.moveaxis(body.points / (body.size_mm / 2), -1, 0)
    dent = np.exp(-np.square(body.somewhere()).sum(axis=-1) / (2 * (0.15 * body.size_mm) ** 2))
    wrung = np.tanh(2 * z)
    return peak_mm * (
        np.stack([-y * wrung, x * wrung + z * z / 2, -y * z], axis=-1) + dent[..., None] * body.direction()
    )


def knots(body, peak_mm):
    """A cubic spline through random vectors on a lattice."""
    sides = np.maximum(np.round(body.grid.extent_mm[::-1] / max(body.size_mm / 6, 5 * peak_mm)), 2).astype(int) + 1
    vectors = body.random.uniform(-0.6 * peak_mm, 0.6 * peak_mm, (*sides, 3)).astype(np.float32)
    for side in body.grid.shape:
        enlarging = ndimage.zoom(np.eye(len(vectors), dtype=np.float32), (1, side / len(vectors)), mode="nearest")
        vectors = np.tensordot(vectors, enlarging, (0, 0))
    return np.moveaxis(vectors, 0, -1)


def moved(scan, motion, peak_mm, *, seed=0, noise=0.015, changes=()):
    """`scan` is the moving image. `noise` is a part of its range. `changes` are functions such as `shaded`."""
    body, grid = Body(scan, np.random.default_rng(seed)), scan.grid
    vectors = motion(body, peak_mm).astype(np.float32)
    source = np.maximum(scan.array.astype(np.float32), body.low)
    if smoothed in changes:
        source = ndimage.gaussian_filter(source, body.between(0.5, 1.2) * grid.spacing_mm.min() / grid.spacing_mm[::-1])
    indices = np.moveaxis(grid.to_index(voxel_centres_mm(grid) + vectors), -1, 0)[::-1]
    clean = ndimage.map_coordinates(source, indices, order=3, mode="nearest")
    fixed, moving = corelib.Volume(clean, grid), corelib.Volume(source, grid)
    for change in changes:
        fixed, moving, vectors = change(body, fixed, moving, vectors)
    fixed, moving = (
        corelib.Volume(
            one.array + noise * body.span * body.random.standard_normal(one.grid.shape, np.float32), one.grid
        )
        for one in (fixed, moving)
    )
    return Moved(fixed, moving, corelib.DisplacementField(vectors, grid), clean)


def smoothed(body, fixed, moving, vectors):
    """The scan's own noise would otherwise move along, and mark the flat places."""
    return fixed, moving, vectors


def shaded(body, fixed, moving, vectors):
    scaled = np.maximum(fixed.array - body.low, 0) / body.span
    scaled = scaled ** body.between(0.8, 1.25) * np.exp(0.1 * body.noise(body.size_mm / 5))
    return corelib.Volume(body.low + body.span * scaled, fixed.grid), moving, vectors


def denser(body, fixed, moving, vectors):
    """In a CT, lung keeps its mass."""
    jacobian = corelib.DisplacementField(vectors, fixed.grid).jacobian().array.clip(0.5, 2)
    in_lung = ndimage.gaussian_filter(fixed.array, 2) < -400
    voxels = np.where(in_lung, np.minimum(-1000 + (fixed.array + 1000) * jacobian, fixed.array.clip(40)), fixed.array)
    return corelib.Volume(voxels, fixed.grid), moving, vectors


def mottled(body, fixed, moving, vectors):
    """Detail that only one image has, as from flow, contrast medium or streaks."""
    sigma_mm, depth = body.between(1, 2) * body.grid.spacing_mm.prod() ** (1 / 3), body.between(0.03, 0.15)

    def one(image):
        gain = 1 + depth * body.noise(max(sigma_mm, 2.5))
        return corelib.Volume(body.low + (image.array - body.low) * gain, image.grid)

    return one(fixed), one(moving), vectors


def lesions(body, fixed, moving, vectors):
    """Gas or tumours that only one image has."""
    voxels = fixed.array.copy()
    for _ in range(8):
        within = np.linalg.norm(body.somewhere(), axis=-1) < body.size_mm * body.between(0.015, 0.06)
        voxels[within] = body.low + body.span * body.random.choice([0, 0.6])
    return corelib.Volume(voxels, fixed.grid), moving, vectors


def other_contrast(body, fixed, moving, vectors):
    levels = np.linspace(0, 1, 6)
    scaled = np.interp((fixed.array - body.low) / body.span, levels, [0, *body.random.permutation(levels[1:])])
    return corelib.Volume((body.span * scaled).astype(np.float32), fixed.grid), moving, vectors


def thick_slices(body, fixed, moving, vectors):
    (depth, *rest), grid = moving.grid.shape, moving.grid
    voxels = moving.array[: depth // 2 * 2].reshape(-1, 2, *rest).mean(axis=1)
    return fixed, _placed(voxels, grid, (0, 0, 0.5), (1, 1, 2)), vectors


def cropped(body, fixed, moving, vectors):
    first = int(moving.grid.shape[0] * body.random.uniform(0.15, 0.35))
    return fixed, _placed(moving.array[first:], moving.grid, (0, 0, first), 1), vectors


def repositioned(body, fixed, moving, vectors):
    grid, turn = moving.grid, rotation(*body.random.uniform(-5, 5, 3))
    shift = grid.centre_mm - turn @ grid.centre_mm + body.random.uniform(-15, 15, 3)
    placed = corelib.Grid(
        shape=grid.shape,
        spacing_mm=grid.spacing_mm,
        origin_mm=turn @ grid.origin_mm + shift,
        direction=turn @ grid.direction,
    )
    points = voxel_centres_mm(fixed.grid)
    return fixed, corelib.Volume(moving.array, placed), (points + vectors) @ turn.T + shift - points


def _placed(voxels, grid, first_index, steps):
    origin_mm, spacing_mm = grid.to_world([first_index])[0], grid.spacing_mm * steps
    return corelib.Volume(
        voxels, corelib.Grid(shape=voxels.shape, spacing_mm=spacing_mm, origin_mm=origin_mm, direction=grid.direction)
    )
