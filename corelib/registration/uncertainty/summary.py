"""What a radius comes to over the tissue, in each structure and at the landmarks."""

import numpy as np

from corelib.geometry.field import field_in_3d
from corelib.geometry.volume import volume_in_3d
from corelib.registration.methods import Solution
from corelib.registration.qa.measuring import Measurements
from corelib.registration.uncertainty.estimating import Uncertainty
from corelib.registration.uncertainty.places import places_to_check
from corelib.registration.uncertainty.regions import probed, tissue_of, value_at
from corelib.results.uncertainty import StructureRadius, UncertaintySummary


def summarised(uncertainty: Uncertainty, solution: Solution, measured: Measurements) -> UncertaintySummary:
    if uncertainty.radius is None:
        return UncertaintySummary(basis=uncertainty.basis)
    radius, field = volume_in_3d(uncertainty.radius), field_in_3d(solution.result.field)
    tissue = tissue_of(measured.previews, radius)
    structures = [probed(*pair, field) for pair in solution.pair.structures]
    median, p95 = np.percentile(tissue.radius_mm[tissue.inside], (50, 95)).tolist()
    summary = UncertaintySummary(
        basis=uncertainty.basis,
        median_mm=median,
        p95_mm=p95,
        structures=[_figures(own.structure.name, value_at(radius, own.points_mm)) for own in structures],
        places=places_to_check(radius, tissue, structures, solution, measured),
    )
    if errors := measured.errors:
        points = np.pad(errors.pairs.fixed_mm, [(0, 0), (0, 3 - uncertainty.radius.grid.ndim)])
        summary["landmarks_held"] = float((errors.after_mm <= value_at(radius, points)).mean())
    return summary


def _figures(name: str, radii_mm: np.ndarray) -> StructureRadius:
    median, p95 = np.percentile(radii_mm, (50, 95)).tolist() if len(radii_mm) else (None, None)
    return StructureRadius(name=name, median_mm=median, p95_mm=p95)
