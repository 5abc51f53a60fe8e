"""The panel's page for a course of treatment."""

from functools import partial
from typing import TYPE_CHECKING, Any

import ctk

from corelib.results.verdict import FAILED
from corelib.slicer_host.job import Job
from corelib.slicer_host.results import CourseResult, JobResult
from corelib.slicer_host.rows import NodeRows
from corelib.slicer_host.verdicts import bar_style

if TYPE_CHECKING:
    from OptFlowTunerLib.Widget import OptFlowTunerWidget

_COLUMNS = {"Scan": "dailyScan", "Dose": "dailyDose", "Delivered": "dailyFractions", "In dose": "doseFractions"}
_DOSES = {
    "courseDose": ("dose", "Show the accumulated dose over the planning CT."),
    "eqd2": ("eqd2", "Show the EQD2 over the planning CT."),
    "planned": ("planned", "Show the plan, scaled to as many fractions, in the same colours."),
}
_CHARTS = {
    "courseDvh": ("dvh", "Plot the DVHs. Dotted lines are their 95 % bands, and dashed ones the plan."),
    "eqd2Dvh": ("eqd2Dvh", "Plot the DVHs of the EQD2."),
    "volumes": ("volumes", "Plot each structure's volume over the course."),
}


class CoursePage:
    PARTS = ("coursePage", "courseResults", "courseButton")

    def __init__(self, panel: "OptFlowTunerWidget") -> None:
        self._panel, self._ui, self._logic = panel, panel.ui, panel.logic
        self._ui.courseFolder.filters = ctk.ctkPathLineEdit.Dirs
        self._ui.leftOutLabel.styleSheet = bar_style({"grade": FAILED})
        self._rows = NodeRows(panel, "fractions", _COLUMNS, ["Status"])
        panel.connectJob("course", self._accumulate)
        panel.connect_report("courseReport", self._logic.lastCourse)
        panel.connectExport("Course", self._logic.lastCourse)
        for name, (role, _) in _DOSES.items():
            panel.connectClick(name, partial(self._showDose, role))
        for name, (role, _) in _CHARTS.items():
            panel.connectClick(name, partial(self._showChart, role))

    def refresh(self, busy: str) -> str:
        """Returns what the user has yet to do."""
        panel, ui, result = self._panel, self._ui, CourseResult.stored(self._panel.state)
        statuses = self._statuses(result)
        self._rows.refresh(
            "" if panel.node("dailyScan") else "Choose a daily scan.",
            [[status] for status in statuses],
            [number for number, status in enumerate(statuses) if status == "left out"],
        )
        obstacle = busy or ("" if panel.node("planning") else "Choose the planning CT.") or self._rows.obstacle
        if not obstacle and bool(files := panel.value("fractionFiles").strip()) == bool(statuses):
            obstacle = "Give either rows or files, not both." if files else "Add the fractions, or choose their files."
        obstacle = obstacle or ("Add the chosen daily scan, or choose None." if panel.node("dailyScan") else "")
        panel.offer(ui.courseButton, "Register the fractions that are new, and add up the course.", obstacle)
        ui.courseResultSection.visible = bool(result)
        panel.show_summary(ui.courseLabel, result)
        reasons = [f"{name} is left out. {problem}" for name, problem in result.leftOut.items()] if result else []
        ui.leftOutLabel.text, ui.leftOutLabel.visible = "\n".join(f"Fraction {one}" for one in reasons), bool(reasons)
        absent = "" if result else "Accumulate first."
        panel.offer_report("courseReport", result, absent)
        panel.offerExport("Course", "the accumulated dose and the EQD2", busy or absent)
        for name, (role, purpose) in (_DOSES | _CHARTS).items():
            panel.offerNode(name, purpose, result and getattr(result, role))
        return obstacle

    def show(self, result: JobResult) -> None:
        if isinstance(result, CourseResult):
            self._logic.showDose(result)
            self._panel.showPlot(result.dvh)
            if result.leftOut:
                self._ui.statusLabel.text = f"Finished, but without {', '.join(result.leftOut)}."

    def _statuses(self, result: CourseResult | None) -> list[str]:
        """What became of each row in the latest result, if that had it in the same place."""
        rows = [row for row in result.record["fractions"] if row["course"] == "current"] if result else []
        given = list(zip(result.scans, result.doses, strict=True)) if result else []
        return [
            rows[number]["status"]
            if len(given) == len(rows) and given[number : number + 1] == [(scan, dose)]
            else "new"
            for number, (scan, dose, *_) in enumerate(self._rows.rows)
        ]

    def _showDose(self, role: str) -> None:
        self._logic.showDose(result := self._logic.lastCourse(), getattr(result, role))

    def _showChart(self, role: str) -> None:
        self._panel.showPlot(getattr(self._logic.lastCourse(), role))

    def _accumulate(self) -> Job[CourseResult]:
        panel, overwrite = self._panel, self._ui.overwrite.checked
        self._ui.overwrite.checked = False
        # A stated 1 would let a whole plan's dose pass for one fraction's.
        rows: list[Any] = [
            (scan, dose, count if count > 1 else None, held or None) for scan, dose, count, held in self._rows.rows
        ]
        return self._logic.startAccumulateCourse(
            panel.node("planning"),
            rows or panel.value("fractionFiles").strip(),
            structures=panel.node("planningStructures"),
            **{name: panel.node(name) for name in ("plannedDose", "earlierImage", "earlierDose")},
            isocentre=panel.node("courseIsocentre"),
            outputFolder=panel.value("courseFolder").strip(),
            overwrite=overwrite,
            **panel.registering("course"),
            **panel.overruling(),
        )
