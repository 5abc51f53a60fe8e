"""The panel."""

from collections.abc import Mapping
from typing import Any, ClassVar

import ctk
import qt
import slicer

from corelib.errors import ChronoRegError
from corelib.settings.flow import format_params, parse_params
from corelib.settings.registration import RegistrationSettings
from corelib.settings.tuning import LUNGS, TuningSettings, parse_vary
from corelib.slicer_host.job import Job
from corelib.slicer_host.panel import JobPanel
from corelib.slicer_host.state import store_value
from OptFlowTunerLib.Logic import OptFlowTunerLogic
from OptFlowTunerLib.Result import OptFlowResult, storedResult

_REGISTERING = ("preset", "init", "device")
_TUNING = ("objective", "search", "evaluations", "seed")


class OptFlowTunerWidget(JobPanel):
    LOGIC = OptFlowTunerLogic
    SELECTORS = ("fixed", "moving", "fixedLandmarks", "movingLandmarks", "fixedMask", "movingMask")
    VALUES: ClassVar[Mapping[str, type | None]] = {
        **dict.fromkeys(_REGISTERING, RegistrationSettings),
        **dict.fromkeys(_TUNING, TuningSettings),
        **dict.fromkeys(("params", "vary", "lung", "outputFolder")),
    }
    _shownChart: Any = None

    def setup(self) -> None:
        super().setup()
        self.ui.outputFolder.filters = ctk.ctkPathLineEdit.Dirs
        self.ui.registerButton.connect("clicked()", lambda: self.start(self._register))
        self.ui.tuneButton.connect("clicked()", lambda: self.start(self._tune))
        self.ui.reportButton.connect("clicked()", self._openReport)
        self.ui.reuseButton.connect("clicked()", self._reuseParameters)

    def refresh(self, obstacle: str) -> None:
        obstacle = obstacle or self._missing()
        unguided = self.value("objective") == "landmarks" and not self.state.GetNodeReference("fixedLandmarks")
        tuning = obstacle or ("Choose landmarks to tune on, or another objective." if unguided else "")
        self.offer(self.ui.registerButton, "Register with the preset.", obstacle)
        self.offer(self.ui.tuneButton, "Find the parameters that suit this pair, and register with them.", tuning)
        self.ui.obstacleLabel.text = tuning
        self.ui.obstacleLabel.visible = bool(tuning) and not self.job
        result = storedResult(self.state)
        self.ui.summaryLabel.text = result.summary if result else "There is no result yet."
        absent = "" if result else "Register or tune first."
        deleted = "The report's node was deleted." if result and not result.report else ""
        self.offer(self.ui.reportButton, "Open the report in a web browser.", absent or deleted)
        self.offer(self.ui.reuseButton, "Copy this result's parameters to Advanced, for the next run.", absent)

    def show_progress(self) -> None:
        self._showChart(self.logic._liveChart())

    def show_result(self, result: OptFlowResult) -> None:
        fixed = self.state.GetNodeReference("fixed")
        slicer.util.setSliceViewerLayers(background=fixed, foreground=result.warped, foregroundOpacity=0.5)
        self._showChart(result.convergence)

    def _showChart(self, chart: Any) -> None:
        """Only once, so that the user may change the layout."""
        if chart and chart is not self._shownChart and chart.GetScene():
            self._shownChart = chart
            slicer.modules.plots.logic().ShowChartInLayout(chart)

    def _missing(self) -> str:
        node = self.state.GetNodeReference
        if absent := [role for role in ("fixed", "moving") if not node(role)]:
            return f"Choose the {' and the '.join(absent)} volume."
        if node("fixed") is node("moving"):
            return "Choose two different volumes."
        if len(absent := [role for role in ("fixed", "moving") if not node(f"{role}Landmarks")]) == 1:
            return f"Choose the {absent[0]} landmarks too, or neither."
        return ""

    def _options(self) -> dict[str, Any]:
        return {
            **{name: self.state.GetNodeReference(name) for name in self.SELECTORS},
            **{name: self.value(name) for name in (*_REGISTERING, "outputFolder")},
            "params": parse_params(self.value("params")),
        }

    def _register(self) -> Job[OptFlowResult]:
        return self.logic.startRegister(**self._options())

    def _tune(self) -> Job[OptFlowResult]:
        return self.logic.startTune(
            **self._options(),
            **{name: self.value(name) for name in _TUNING},
            vary=parse_vary([self.value("vary")]),
            lung=self.value("lung") if self.value("lung") in LUNGS else None,
        )

    def _openReport(self) -> None:
        try:
            path = self.logic.writeReport(self.logic.lastResult())
            if not qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(path))):
                raise ChronoRegError(f"No web browser opened. The report is {path}")
        except (ChronoRegError, OSError) as error:
            self.show_error(str(error))

    def _reuseParameters(self) -> None:
        store_value(self.state, "params", format_params(self.logic.lastResult().record["settings"]["params"]))
        self.ui.advancedSection.collapsed = False
