"""How a patient lay on one day: the rigid part of a field, and what remains."""

import numpy as np

from corelib.geometry import DisplacementField, Volume
from corelib.geometry.arrays import Doubles, affine, apply_affine
from corelib.geometry.field import displaced
from corelib.geometry.sampling import values_at_points
from corelib.progress import silent
from corelib.registration.methods import method_of
from corelib.registration.pair import ImagePair
from corelib.settings.registration import RegistrationSettings

_PROBES = 20_000


def couch_matrix(planning: Volume, daily: Volume, field: DisplacementField) -> Doubles:
    """From planning to daily points. It is matched on the images, as an online match is."""
    rigid = method_of(RegistrationSettings(transform="rigid"))
    return rigid.register(ImagePair(planning, daily, start=field.initial_matrix), silent).field.initial_matrix


def deformation_mm(planning: Volume, view: Volume, field: DisplacementField, couch: Doubles) -> float | None:
    """The median distance between the field and the couch shift, in the tissue that the day's scan shows."""
    indices = np.random.default_rng(0).integers(0, planning.grid.shape, (_PROBES, 3))
    values, points = planning.array[*indices.T], planning.grid.to_world(indices[:, ::-1])
    moved = displaced(field, points)
    shown = (values > np.nanmean(values)) & (values_at_points(view.array[None], view.grid, moved, outside=0.0)[0] > 0.5)
    return float(np.median(np.linalg.norm(moved - apply_affine(couch, points), axis=1)[shown])) if shown.any() else None


def as_set_up(couch: Doubles, isocentre_mm: Doubles, setup: str) -> Doubles:
    """Where the beams lay in the day's scan."""
    if setup == "shifted":
        return affine(np.eye(3), apply_affine(couch, isocentre_mm) - isocentre_mm)
    return couch if setup == "corrected" else np.eye(4)


def high_dose_centre_mm(dose: Volume) -> Doubles:
    """Of what receives over half of the largest dose. NaN counts as less."""
    values = np.nan_to_num(dose.array)
    return dose.grid.to_world(np.argwhere(values >= values.max() / 2).mean(axis=0)[::-1])
