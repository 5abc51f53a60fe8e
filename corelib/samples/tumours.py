"""The PaIRNet paper's growing tumour, in 2D and 3D: a bright ball in a brain that moves between visits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, ndimage

from corelib.errors import ChronoRegError
from corelib.geometry import Grid, Volume
from corelib.geometry.arrays import Doubles
from corelib.preprocessing.cohort import Source
from corelib.preprocessing.picture import Floats, as_picture

# The paper's images are 200 pixels wide, and its lengths are in those pixels. Here they are millimetres.
_WIDTH_MM = 200
_SIDES = {2: 200, 3: 80}
_RADII_MM = (3, 20)
_GROWTH = (1.05, 1.15)
_TUMOUR_VALUES = (230, 250)
_TISSUE_VALUE = 180
_MOST_DEGREES = 10
_MOST_SHIFT_MM = 10
_FACTORS = (0.8, 1.2)
_SPLITS = ("train", "val", "train", "test", "train")


@dataclass(frozen=True, kw_only=True)
class TumourVisit:
    """`tumour` is 1 inside the tumour, on the image's grid."""

    subject: str
    time: int
    radius_mm: float
    split: str
    image: Volume
    tumour: Volume


def tumour_visits(
    count: int,
    *,
    dimensions: int = 2,
    backgrounds: Sequence[Source] = (),
    side: int | None = None,
    nuisance: bool = True,
    seed: int = 0,
) -> Iterator[TumourVisit]:
    """Three to five visits of each of `count` subjects. A background serves one subject, so none is in two splits.

    Backgrounds are resized to 192 mm; in 2D, a volume gives its middle axial slice. Without them, brains are made up.
    """
    if backgrounds and count > len(backgrounds):
        raise ChronoRegError(f"{count} subjects need as many images, but there are {len(backgrounds)}.")
    side = side or _SIDES[dimensions]
    grid = Grid(shape=[side] * dimensions, spacing_mm=[_WIDTH_MM / side] * dimensions)
    places = (np.indices(grid.shape, np.float32) - (side - 1) / 2) * (_WIDTH_MM / side)
    for number in range(count):
        random = np.random.default_rng([seed, number])
        brain = _supplied(backgrounds[number], grid) if backgrounds else _made_up(places, random)
        radii = random.uniform(*_RADII_MM) * random.uniform(*_GROWTH) ** np.arange(random.integers(3, 6))
        distances_mm = _distances_from_a_site(brain, places, radii[-1], random)
        value = random.uniform(*_TUMOUR_VALUES)
        for time, radius in enumerate(radii.tolist()):
            inside = np.clip(0.5 + (radius - distances_mm) * side / _WIDTH_MM, 0, 1)
            image = brain + (value - brain) * inside
            if nuisance:
                angles = random.uniform(-_MOST_DEGREES, _MOST_DEGREES, (dimensions, dimensions))
                shift = random.uniform(-_MOST_SHIFT_MM, _MOST_SHIFT_MM, dimensions) * side / _WIDTH_MM
                image, inside = (moved(values, angles, shift) for values in (image, inside))
                image = relit(image, *random.uniform(*_FACTORS, 2))
            yield TumourVisit(
                subject=f"{number + 1:03}",
                time=time,
                radius_mm=radius,
                split=_SPLITS[number % len(_SPLITS)],
                image=Volume(image.round().astype(np.uint8), grid),
                tumour=Volume(inside >= 0.5, grid),
            )


def moved(values: Floats, degrees: Doubles, shift: Doubles) -> Floats:
    """Turned in the plane of axes i < j by degrees[i, j], and shifted along the array's axes, in voxels."""
    upper = np.radians(np.triu(degrees, 1))
    rotation, centre = linalg.expm(upper - upper.T), (np.array(values.shape) - 1) / 2
    return ndimage.affine_transform(values.astype(np.float32), rotation, centre - rotation @ (centre + shift), order=1)


def relit(values: Floats, brightness: float, contrast: float) -> Floats:
    """As in an 8-bit picture, which saturates."""
    values = np.clip(values * brightness, 0, 255)
    return np.clip(values.mean() + (values - values.mean()) * contrast, 0, 255)


def _distances_from_a_site(brain: Floats, places: Floats, radius_mm: float, random: np.random.Generator) -> Floats:
    tissue = np.pad(ndimage.binary_fill_holes(brain > 0.1 * _TISSUE_VALUE), 1)
    depth_mm = ndimage.distance_transform_edt(tissue)[(slice(1, -1),) * brain.ndim] * _WIDTH_MM / len(brain)
    site = random.choice(places[:, depth_mm >= min(radius_mm, depth_mm.max())].T)
    return np.linalg.norm(np.moveaxis(places, 0, -1) - site, axis=-1)


def _supplied(source: Source, grid: Grid) -> Floats:
    picture = as_picture(source)
    values, spacing = picture.upright().mean(axis=0, dtype=np.float32), picture.upright_spacing
    if values.ndim < grid.ndim:
        raise ChronoRegError("A 3D tumour needs 3D images.")
    if values.ndim > grid.ndim:
        values, spacing = values[len(values) // 2], spacing[1:]
    known = values[np.isfinite(values)]
    if not known.size or known.min() == known.max():
        raise ChronoRegError("An image has one value everywhere, so no tumour can be placed in it.")
    dark, bright = np.percentile(known, 1), np.percentile(known[known > known.mean()], 99)
    values = np.nan_to_num((values - dark) / (bright - dark) * _TISSUE_VALUE).clip(0, 255)
    steps = (spacing * values.shape).max() / (0.96 * grid.shape[0]) / spacing
    offset = (np.array(values.shape) - 1) / 2 - steps * (grid.shape[0] - 1) / 2
    blurred = ndimage.gaussian_filter(values, np.maximum(steps - 1, 0) / 2)
    return ndimage.affine_transform(blurred, np.diag(steps), offset, grid.shape, order=1)


def _made_up(places: Floats, random: np.random.Generator) -> Floats:
    """White matter in a folded cortex, round two ventricles."""
    dimensions, points = len(places), np.moveaxis(places, 0, -1)

    def depth(centre_x: float, radii_mm: Sequence[float]) -> Doubles:
        offsets = points - centre_x * np.eye(dimensions)[-1]
        return 1 - np.linalg.norm(offsets / (radii_mm[-dimensions:] * random.uniform(0.9, 1.05, dimensions)), axis=-1)

    waves, phases = random.normal(0, 0.16, (dimensions, 12)), random.uniform(0, 2 * np.pi, 12)
    folds, brain = np.sin(points @ waves + phases).mean(axis=-1), depth(0, (62, 80, 66))
    white = np.clip(0.5 + 8 * (brain - 0.2 + 0.6 * folds), 0, 1)
    values = np.clip(40 * brain, 0, 1) * (0.6 + 0.35 * white + 0.06 * folds) * _TISSUE_VALUE
    for centre_x in (-9, 9):
        values *= 1 - 0.75 * np.clip(5 * depth(centre_x, (12, 26, 7)), 0, 1)
    return values.astype(np.float32)
