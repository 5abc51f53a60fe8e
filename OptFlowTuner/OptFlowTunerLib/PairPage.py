"""The panel's page for one pair: register, tune, refine and propagate."""

from typing import TYPE_CHECKING, Any

from corelib.settings.tuning import LUNGS
from corelib.slicer_host.job import Job
from corelib.slicer_host.results import JobResult, PairResult, PropagationResult
from corelib.slicer_host.reviewing import ReviewControls

if TYPE_CHECKING:
    from OptFlowTunerLib.Widget import OptFlowTunerWidget


class PairPage:
    PARTS = ("pairPage", "pairResults", "registerButton", "tuneButton")

    def __init__(self, panel: "OptFlowTunerWidget") -> None:
        self._panel, self._ui, self._logic = panel, panel.ui, panel.logic
        panel.connectJob("register", lambda: self._logic.startRegister(**self._options("register")))
        panel.connectJob("tune", self._tune)
        panel.connectJob("refine", self._refine)
        panel.connectJob("propagate", self._propagate)
        panel.connectClick("reuse", self._reuseParameters)
        panel.connect_report("report", self._logic.lastResult)
        panel.connectExport("Registration", self._logic.lastResult)
        panel.connectExport("Propagation", self._logic.lastPropagation)
        self._review = ReviewControls(panel)

    def refresh(self, busy: str) -> str:
        """Returns what the user has yet to do."""
        panel, ui, result = self._panel, self._ui, PairResult.stored(self._panel.state)
        obstacle, isLinear = busy or panel.pair_obstacle(), panel.value("transform") != "deformable"
        unguided = panel.value("objective") == "landmarks" and not panel.node("fixedLandmarks")
        tuning = obstacle or ("Choose landmarks to tune on, or another objective." if unguided else "")
        tuning = tuning or ("Only optical flow can be tuned. Clear the model." if panel.value("model").strip() else "")
        tuning = tuning or ("Only a deformable transform can be tuned." if isLinear else "")
        ui.box.enabled, ui.isocentre.enabled = isLinear, panel.value("transform") == "rigid"
        self._refreshGuidance(result, obstacle or ("Guides mend a deformable transform." if isLinear else ""))
        panel.offer(ui.registerButton, "Register with the preset.", obstacle)
        panel.offer(ui.tuneButton, "Find the parameters that suit this pair, and register with them.", tuning)
        ui.resultSection.visible = ui.propagationSection.visible = bool(result)
        panel.show_summary(ui.summaryLabel, result)
        absent = "" if result else "Register or tune first."
        panel.offer_report("report", result, absent)
        panel.offerExport("Registration", "the transform", busy or absent)
        self._review.refresh(result, absent)
        self._refreshPropagation(busy, absent)
        absent = absent or ("" if result and result.record["settings"]["preset"] else "Only optical flow has any.")
        panel.offer(ui.reuseButton, "Copy this result's values to Parameters, for the next run.", absent)
        return obstacle if isLinear else tuning

    def show(self, result: JobResult) -> None:
        if isinstance(result, PairResult):
            self._logic.showWarped(result)
            self._panel.show_chart(result.convergence)
        elif isinstance(result, PropagationResult):
            self._logic.showDose(result)

    def _refreshGuidance(self, result: PairResult | None, obstacle: str) -> None:
        node = self._panel.node
        obstacle = obstacle or ("" if result and result.transform else "Register first.")
        hasGuides = (node("fixedGuides") and node("movingGuides")) or node("fixedGuideStructures")
        obstacle = obstacle or ("" if hasGuides else "Place a pair of points where the result is off.")
        self._panel.offer(
            self._ui.refineButton, "Mend the latest result round the guides, and leave the rest.", obstacle
        )

    def _refreshPropagation(self, busy: str, absent: str) -> None:
        panel, result = self._panel, PropagationResult.stored(self._panel.state)
        lacking = "" if panel.node("sourceStructures") or panel.node("sourceDose") else "Choose structures or a dose."
        panel.offer(self._ui.propagateButton, "Map them through the latest result.", busy or absent or lacking)
        panel.offerExport("Propagation", "what was propagated last", busy or ("" if result else "Propagate first."))
        panel.show_summary(self._ui.propagationLabel, result)

    def _options(self, task: str) -> dict[str, Any]:
        panel = self._panel
        options = panel.arguments(task) | panel.registering(task) | {"outputFolder": panel.value("outputFolder")}
        options |= {name: panel.node(name) for name in ("outputTransform", "outputVolume")}
        if start := panel.node("startTransform"):
            options["init"] = start
        # What does not suit the transform is greyed out, and stays chosen.
        unused = {"deformable": ("box", "isocentre"), "affine": ("isocentre",)}.get(panel.value("transform"), ())
        return {name: value for name, value in options.items() if name not in unused}

    def _refine(self) -> Job[PairResult]:
        options = self._options("register")
        del options["init"]
        return self._logic.startRefine(**options)

    def _tune(self) -> Job[PairResult]:
        lung = self._panel.value("lung")
        return self._logic.startTune(**self._options("tune"), lung=lung if lung in LUNGS else None)

    def _propagate(self) -> Job[PropagationResult]:
        panel = self._panel
        return self._logic.startPropagate(
            self._logic.lastResult(),
            structures := panel.node("sourceStructures"),
            panel.node("sourceDose"),
            inverse=panel.value("direction") == "fixed to moving",
            margin=bool(structures) and panel.value("propagationMargin"),
            mapping=panel.value("propagationMapping"),
            **panel.overruling(),
        )

    def _reuseParameters(self) -> None:
        self._panel.parameters.use(self._logic.lastResult().record["settings"]["params"])
        self._ui.parametersSection.collapsed = False
