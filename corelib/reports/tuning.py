"""The reports of tuning: one for each search, and an overview of two lungs."""

from collections.abc import Sequence

from corelib.geometry import DisplacementField, Volume
from corelib.registration.qa.assessing import Assessment
from corelib.registration.tuning import Tuning
from corelib.reports import tuning_figures
from corelib.reports.figures import data_uri
from corelib.reports.pages import page
from corelib.reports.registration import registration_content, registration_pictures
from corelib.reports.sign_off import SignOff
from corelib.results.records import Record, TuningRecord


def tuning_report(
    record: Record,
    result: Tuning,
    untuned: DisplacementField,
    assessment: Assessment,
    warped: Volume,
    sign_off: SignOff,
) -> str:
    changed = result.best is not result.trials[0]
    usual = registration_pictures(assessment.solution, assessment.measured, warped, untuned if changed else None)
    drawn = {
        "convergence": tuning_figures.convergence_figure(result),
        "surface": tuning_figures.surface_figure(result),
    }
    if result.error:
        drawn["gain"] = tuning_figures.gain_figure(result.error)
    content = registration_content(
        usual, assessment.solution, assessment.measured, assessment.radius, assessment.uncertainty
    )
    content["pictures"] |= {name: data_uri(figure) for name, figure in drawn.items()}
    return page("tuning.html", sign_off=sign_off, result=record, **content)


def lungs_report(record: Record, lungs: Sequence[TuningRecord], sign_off: SignOff) -> str:
    return page("lungs.html", result=record, lungs=lungs, sign_off=sign_off)
