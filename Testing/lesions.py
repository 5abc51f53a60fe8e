"""Lesions of many shapes, planted in two real scans. They are drawn here, and owe nothing to how they are measured."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import ndimage, special
from scipy.spatial.transform import Rotation

import corelib
from corelib.geometry.grid import box_round, voxel_centres_mm
from corelib.radiotherapy.breathing import lungs_of
from Testing import followups
from Testing.scenes import data_folder

FORMS = "ball", "oblong", "spiky", "lopsided", "faint", "hollow"
_PAIRS = {
    "breathing": ("lung/breathing-pair/exhale.nrrd", "lung/breathing-pair/inhale.nrrd"),
    "followup": ("lung/followup-pair/baseline.mha", "lung/followup-pair/followup.mha"),
    "flair": tuple(f"longitudinal/ms-change/patient03/visit{n}_flair.nii.gz" for n in (1, 2)),
}
_AROUND = np.random.default_rng(0).normal(size=(20_000, 3))
_AROUND /= np.linalg.norm(_AROUND, axis=1, keepdims=True)


@dataclass(frozen=True)
class Host:
    """Two scans, the motion between them, and where in the first a lesion may lie.

    `levels` gives a lesion's intensity from that of the tissue round it.
    """

    scans: tuple[corelib.Volume, corelib.Volume]
    field: corelib.DisplacementField
    organ: np.ndarray
    levels: object


@cache
def host(name):
    """The motion only places the lesions, so a registration's is good enough."""
    scans = tuple(corelib.read_volume(data_folder() / path) for path in _PAIRS.get(name, _PAIRS["breathing"]))
    first, field = scans[0], corelib.register(*scans).field
    seen = field.warp(corelib.Volume(np.float32(scans[1].array > -1500), scans[1].grid), outside=0).array > 0.99
    if name == "flair":
        return Host(scans, field, first.array > 0, lambda tissue, random: tissue * random.choice([0.4, 1.6, 2]))
    if name == "liver":
        smooth = ndimage.gaussian_filter(np.float32(first.array), 2 / first.grid.spacing_mm[::-1])
        solid = ndimage.binary_opening((smooth > 30) & (smooth < 150) & seen, iterations=3)
        return Host(scans, field, solid, lambda tissue, random: tissue + random.choice([-70, -50, 70]))
    lungs = lungs_of(first).array > 0 if name == "breathing" else (first.array > -1500) & (first.array < -500)
    return Host(scans, field, ndimage.binary_closing(lungs, iterations=2) & seen, lambda _, r: r.uniform(-20, 60))


def planted(host, seed, count, *, forms=FORMS, diameters_mm=(8, 30), slices=1):
    """Every sixth is new, and of the others one in five shrinks. With `slices`, so many are merged into one."""
    random, grid = np.random.default_rng(seed), host.scans[0].grid
    values = [scan.array.astype(np.float32) for scan in host.scans]
    depth = ndimage.distance_transform_edt(np.pad(host.organ, 1), grid.spacing_mm[::-1])[1:-1, 1:-1, 1:-1]
    drawn, taken = [], []
    for number in range(count):
        form, radius = forms[(number + number // 6) % len(forms)], np.exp(random.uniform(*np.log(diameters_mm))) / 2
        ratio = 1 + 3 * random.random() ** 1.5 * (random.random() > 0.15)
        shapes = _shapes(form, radius, ratio, random)[:: random.choice([1, 1, 1, 1, -1])]
        reach = max(shape(_AROUND).max() for shape in shapes)
        places = grid.to_world(np.argwhere(depth > 0.8 * reach)[::7, ::-1])
        for centre, other in taken:
            places = places[np.linalg.norm(places - centre, axis=1) > reach + other + 10]
        if not len(places):
            continue
        centre = random.choice(places) + random.uniform(-0.5, 0.5, 3) * grid.spacing_mm
        taken.append((centre, reach))
        is_new, kind = number % 6 == 5, random.integers(2**32)
        for side, at in enumerate((centre, host.field.to_moving([centre])[0])):
            if side or not is_new:
                _draw(values[side], host, side, at, shapes[side], form, kind, random)
        sizes = [np.mean(shape(_AROUND) ** 3) for shape in shapes]
        drawn.append(
            (form, centre, shapes[is_new], 2 * sizes[is_new] ** (1 / 3), None if is_new else sizes[1] / sizes[0])
        )
    visits = [_thickened(values[side], host.scans[side].grid, slices, side) for side in (0, 1)]
    return visits, [
        followups.Nodule(diameter_mm, ratio, False, form, *_coverage(visits[0].grid, centre, shape))
        for form, centre, shape, diameter_mm, ratio in drawn
    ]


def _shapes(form, radius, ratio, random):
    """The radius in each direction, before and after. A lopsided one grows mostly to one side."""
    turn, stretch = Rotation.random(random_state=random).as_matrix(), random.uniform(1.5, 2.2)
    spikes, waves = _AROUND[random.integers(len(_AROUND), size=14)], random.normal(0, 1.6, (6, 3))

    def before(rays):
        if form == "oblong":
            return radius / np.linalg.norm(rays @ turn * [1 / stretch, 1, 1], axis=-1) / stretch ** (1 / 3)
        if form == "spiky":
            return 0.9 * radius * (1 + 0.6 * np.exp((rays @ spikes.T - 1) / 0.04).max(axis=-1))
        return radius * (1 + 0.05 * (form != "ball") * np.cos(rays @ waves.T + np.arange(6)).sum(axis=-1))

    def after(rays):
        share = (1 + rays @ turn[0]) ** 2 * 0.7 if form == "lopsided" else 1
        return before(rays) * (1 + (ratio ** (1 / 3) - 1) * share)

    return before, after


def _coverage(grid, centre, shape):
    """A slice averages over its thickness, and the scanner blurs within it."""
    box, part = box_round(grid, centre[None], shape(_AROUND).max() + 3 + grid.spacing_mm.max())
    offsets, total = voxel_centres_mm(part) - centre, 0
    for height in (np.arange(6) - 2.5) / 6:
        within = offsets + height * grid.index_to_world[:3, 2]
        distances = np.linalg.norm(within, axis=-1)
        total += special.ndtr((shape(within / distances[..., None]) - distances) / 0.35) / 6
    return box, ndimage.gaussian_filter(total, (0, 0.45, 0.45))


def _draw(values, host, side, centre, shape, form, kind, random):
    """A faint one is ground glass, through which the vessels show. A hollow one has a core like its surroundings."""
    grid = host.scans[side].grid
    box, coverage = _coverage(grid, centre, shape)
    tissue = np.median(values[box][coverage > 0.3])
    level = host.levels(tissue, np.random.default_rng(kind))
    if form == "faint":
        values[box] += coverage * (0.35 if tissue < -300 else 0.7) * (level - tissue)
        return
    noise = np.median(abs(np.diff(values[box], axis=-1)))
    solid = random.normal(level, min(noise, 0.2 * abs(level - tissue), 30), coverage.shape)
    if form == "hollow":
        inner, core = _coverage(grid, centre, lambda rays: 0.5 * shape(rays))
        within = tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, box, strict=True))
        solid[within] += core * (tissue - level)
    values[box] += coverage * (solid - values[box])


def _thickened(values, grid, slices, skipped):
    """The visits' slices do not coincide."""
    skipped *= slices > 1
    depth = (len(values) - skipped) // slices
    thick = corelib.Grid(
        shape=(depth, *grid.shape[1:]),
        spacing_mm=grid.spacing_mm * (1, 1, slices),
        origin_mm=grid.to_world([[0, 0, skipped + (slices - 1) / 2]])[0],
        direction=grid.direction,
    )
    return corelib.Volume(
        values[skipped:][: depth * slices].reshape(depth, slices, *grid.shape[1:]).mean(axis=1), thick
    )
