"""The panel."""

from collections.abc import Callable
from typing import Any

import ctk
import slicer

from corelib.settings.flow import format_params
from corelib.settings.radiotherapy import PHASE_INIT
from corelib.settings.registration import RegistrationSettings
from corelib.settings.tuning import LUNGS
from corelib.slicer_host.installing import offer_gpu
from corelib.slicer_host.job import Job
from corelib.slicer_host.panel import JobPanel
from corelib.slicer_host.results import PairResult, SequenceResult
from corelib.slicer_host.reviewing import ReviewControls
from corelib.slicer_host.state import store_value
from OptFlowTunerLib.Logic import OptFlowTunerLogic


class OptFlowTunerWidget(JobPanel):
    LOGIC = OptFlowTunerLogic
    TASKS = ("register", "tune", "phases")

    def prepare(self) -> None:
        self.ui.outputFolder.filters = ctk.ctkPathLineEdit.Dirs
        self.ui.registerButton.connect("clicked()", lambda: self.start(self._register))
        self.ui.tuneButton.connect("clicked()", lambda: self.start(self._tune))
        self.ui.refineButton.connect("clicked()", lambda: self.start(self._refine))
        self.connect_report("report", self.logic.lastResult)
        self.ui.sequenceButton.connect("clicked()", lambda: self.start(self._registerSequence))
        self.connect_report("sequenceReport", self.logic.lastSequenceResult)
        self.ui.reuseButton.connect("clicked()", self._reuseParameters)
        self._review = ReviewControls(self)

    def flow_device(self) -> str:
        return self.value("device")

    def start(self, begin: Callable[[], Job[Any]]) -> None:
        def with_offer() -> Job[Any]:
            if self.value("device") == "auto":
                offer_gpu()
            return begin()

        super().start(with_offer)

    def refresh(self, obstacle: str) -> None:
        self._refreshSequence(obstacle)
        obstacle = obstacle or self.pair_obstacle()
        unguided = self.value("objective") == "landmarks" and not self.state.GetNodeReference("fixedLandmarks")
        tuning = obstacle or ("Choose landmarks to tune on, or another objective." if unguided else "")
        tuning = tuning or ("Only optical flow can be tuned. Clear the model." if self.value("model").strip() else "")
        is_linear = self.value("transform") != "deformable"
        tuning = tuning or ("Only a deformable transform can be tuned." if is_linear else "")
        self.ui.box.enabled, self.ui.isocentre.enabled = is_linear, self.value("transform") == "rigid"
        self._refreshGuidance(obstacle or ("Guides mend a deformable transform." if is_linear else ""))
        self.offer(self.ui.registerButton, "Register with the preset.", obstacle)
        self.offer(self.ui.tuneButton, "Find the parameters that suit this pair, and register with them.", tuning)
        self.ui.obstacleLabel.text = tuning
        self.ui.obstacleLabel.visible = bool(obstacle if is_linear else tuning) and not self.job
        result = PairResult.stored(self.state)
        self.show_summary(self.ui.summaryLabel, result, "There is no result yet.")
        absent = "" if result else "Register or tune first."
        self.offer_report("report", result, absent)
        self._review.refresh(result, absent)
        absent = absent or ("" if result and result.record["settings"]["preset"] else "Only optical flow has any.")
        self.offer(self.ui.reuseButton, "Copy this result's parameters to Advanced, for the next run.", absent)

    def _refreshGuidance(self, obstacle: str) -> None:
        node, result = self.state.GetNodeReference, PairResult.stored(self.state)
        obstacle = obstacle or ("" if result and result.transform else "Register first.")
        has_guides = (node("fixedGuides") and node("movingGuides")) or node("fixedGuideStructures")
        obstacle = obstacle or ("" if has_guides else "Place a pair of points where the result is off.")
        self.offer(self.ui.refineButton, "Mend the latest result round the guides, and leave the rest.", obstacle)

    def _refreshSequence(self, obstacle: str) -> None:
        obstacle = obstacle or ("" if self.state.GetNodeReference("sequence") else "Choose a sequence of volumes.")
        self.offer(self.ui.sequenceButton, "Register each volume to the reference, with the preset.", obstacle)
        result = SequenceResult.stored(self.state)
        self.show_summary(self.ui.sequenceLabel, result)
        self.offer_report("sequenceReport", result, "" if result else "Register a sequence first.")

    def show_result(self, result: PairResult | SequenceResult) -> None:
        if isinstance(result, SequenceResult):
            slicer.util.setSliceViewerLayers(foreground=result.ventilation, foregroundOpacity=0.5)
            return
        self.logic.showWarped(result)
        self.show_chart(result.convergence)

    def _options(self, task: str) -> dict[str, Any]:
        options = self.arguments(task) | {"outputFolder": self.value("outputFolder")}
        if task != "phases" and (start := self.state.GetNodeReference("startTransform")):
            options["init"] = start
        # What does not suit the transform is greyed out, and stays chosen.
        unused = {"deformable": ("box", "isocentre"), "affine": ("isocentre",)}.get(self.value("transform"), ())
        return {name: value for name, value in options.items() if name not in unused}

    def _refine(self) -> Job[PairResult]:
        options = self._options("register")
        del options["init"]
        return self.logic.startRefine(**options)

    def _register(self) -> Job[PairResult]:
        return self.logic.startRegister(**self._options("register"))

    def _registerSequence(self) -> Job[SequenceResult]:
        options = self._options("phases")
        options["init"] = PHASE_INIT if options["init"] == RegistrationSettings.init else options["init"]
        return self.logic.startRegisterSequence(self.state.GetNodeReference("sequence"), **options)

    def _tune(self) -> Job[PairResult]:
        lung = self.value("lung") if self.value("lung") in LUNGS else None
        return self.logic.startTune(**self._options("tune"), lung=lung)

    def _reuseParameters(self) -> None:
        store_value(self.state, "params", format_params(self.logic.lastResult().record["settings"]["params"]))
        self.ui.advancedSection.collapsed = False
