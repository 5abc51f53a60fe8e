"""What every registration stores, tuned or not."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from corelib.alignment import CONVENTION, rigid_parameters
from corelib.geometry import DisplacementField, Volume
from corelib.geometry.arrays import Doubles, affine_in_3d
from corelib.geometry.grid import grid_in_3d
from corelib.geometry.volume import lowest_value
from corelib.io import write_field, write_volume
from corelib.io.pairs import LoadedPair
from corelib.io.params import write_params
from corelib.io.tables.delimited import write_table
from corelib.io.verdicts import stamp_result
from corelib.outputs.signing import pair_sign_off
from corelib.registration.guiding.scoring import joined
from corelib.registration.methods import Solution
from corelib.registration.methods.linear import box_within
from corelib.registration.qa.assessing import Assessment
from corelib.registration.qa.measuring import Measurements
from corelib.results.measures import Rigid
from corelib.results.names import ERRORS_FILE, FIELD_FILE, JACOBIAN_FILE, PARAMS_FILE, UNCERTAINTY_FILE, WARPED_FILE
from corelib.results.records import RegistrationRecord
from corelib.results.uncertainty import UncertaintySummary

Kind = TypeVar("Kind", bound=RegistrationRecord)

_log = logging.getLogger(__name__)


def announce(field: DisplacementField) -> None:
    """A host that listens can show the field while it is being checked."""
    _log.debug("Solved.", extra={"field": field})


def registration_record(
    kind: type[Kind], pair: LoadedPair, settings: Mapping[str, Any], assessment: Assessment, **more: Any
) -> Kind:
    result, measured, errors = assessment.solution.result, assessment.measured, assessment.measured.errors
    seen = {"tuned_on": assessment.solution.saw_landmarks} if "tuning" in more else {}
    return kind(
        inputs={"fixed": pair.fixed.record, "moving": pair.moving.record},
        settings={**settings, "params": dict(result.params), "landmark_coordinates": pair.landmark_coordinates},
        different_patients=pair.different_patients,
        device=result.device,
        init=result.init,
        initial_matrix=result.field.initial_matrix.tolist(),
        outside_value=lowest_value(pair.moving.volume),
        seconds={kind.task: result.seconds},
        jacobian=measured.folding,
        jacobian_in_mask=measured.folding_in_mask,
        match=measured.match,
        tre_mm=errors.summary() if errors else None,
        landmarks={"used": len(errors.after_mm), "outside": len(errors.pairs.outside), **seen} if errors else None,
        quality=assessment.quality,
        verdict=assessment.verdict,
        uncertainty=assessment.uncertainty,
        transform=result.transform,
        data_term=result.data_term,
        deformation_supported=result.supported,
        rigid=_rigid(result.field, settings) if result.transform == "rigid" else None,
        guides=joined(pair.earlier_guides, pair.guides.record() if pair.guides else None),
        **more,
    )


def _rigid(field: DisplacementField, settings: Mapping[str, Any]) -> Rigid:
    box = box_within(settings.get("box"), field.grid)
    middle = grid_in_3d(field.grid).centre_mm if box is None else box.mean(axis=0)
    found = rigid_parameters(affine_in_3d(field.initial_matrix), settings.get("isocentre") or middle)
    return Rigid(
        isocentre_mm=found.isocentre_mm,
        shifts_mm=found.shifts_mm,
        rotations_degrees=found.rotations_degrees,
        convention=CONVENTION,
    )


class RegistrationFiles:
    """All the slow writing and drawing needs no verdict, so it can be done while the checks go on."""

    def __init__(self, folder: Path, solution: Solution) -> None:
        self._folder, self._solution = folder, solution

    def write(self, measured: Measurements) -> None:
        # Imported here, so that it does not delay the solve.
        from corelib.reports.registration import DraftedReport

        warped = write_registration(self._folder, self._solution, measured, {})
        self._report = DraftedReport(self._solution, measured, warped)

    def write_radius(self, radius: Volume | None, summary: UncertaintySummary) -> None:
        write_radius(self._folder, radius)
        self._report.draw_radius(radius, summary)

    def finish(self, record: RegistrationRecord, assessment: Assessment) -> str:
        """Put the verdict into the files' headers. This returns the report."""
        stamp_result(self._folder, assessment.verdict)
        return self._report.page(record, pair_sign_off(record))


def write_radius(folder: Path, radius: Volume | None) -> None:
    if radius:
        write_volume(radius, folder / UNCERTAINTY_FILE)


def write_registration(
    folder: Path, solution: Solution, measured: Measurements, more_errors: Mapping[str, Doubles]
) -> Volume:
    """`more_errors` are further columns for the table of landmarks. It returns the warped image."""
    field, moving = solution.result.field, solution.pair.moving
    write_field(field, folder / FIELD_FILE)
    write_volume(warped := field.warp(moving, outside=lowest_value(moving), labels=False), folder / WARPED_FILE)
    write_volume(measured.jacobian, folder / JACOBIAN_FILE)
    if solution.method.has_parameter_file:
        write_params(solution.result.params, folder / PARAMS_FILE)
    if errors := measured.errors:
        columns = {
            **dict(zip("lps", errors.pairs.fixed_mm.T, strict=False)),
            "before_mm": errors.before_mm,
            "after_init_mm": errors.aligned_mm,
            "error_mm": errors.after_mm,
            **more_errors,
        }
        rows = zip(errors.pairs.labels, *(column.round(4).tolist() for column in columns.values()), strict=True)
        write_table(folder / ERRORS_FILE, ["label", *columns], rows)
    return warped
