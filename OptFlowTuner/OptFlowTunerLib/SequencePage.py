"""The panel's page for a 4DCT: its motion and ITVs, and the dose over its cycle."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import slicer

from corelib.settings.radiotherapy import PHASE_INIT
from corelib.settings.registration import RegistrationSettings
from corelib.slicer_host.job import Job
from corelib.slicer_host.pair_logic import show_over
from corelib.slicer_host.results import DoseResult, JobResult, SequenceResult
from corelib.slicer_host.rows import NodeRows

if TYPE_CHECKING:
    from OptFlowTunerLib.Widget import OptFlowTunerWidget

_IMAGES = {"midPosition": "mid-position CT", "average": "average CT", "mip": "maximum-intensity CT"}
_MAPS = {"ventilation": "ventilation", "phaseUncertainty": "uncertainty"}


class SequencePage:
    PARTS = ("sequencePage", "sequenceResults", "sequenceButton")

    def __init__(self, panel: "OptFlowTunerWidget") -> None:
        self._panel, self._ui, self._logic = panel, panel.ui, panel.logic
        self._phases: list[str] = []
        self._rows = NodeRows(panel, "doses", {"Phase": "dosePhase", "Dose": "phaseDose", "Weight": "doseWeight"})
        panel.connectJob("sequence", self._register)
        panel.connectJob("accumulate", self._accumulate)
        panel.connect_report("sequenceReport", self._logic.lastSequenceResult)
        panel.connect_report("doseReport", self._logic.lastAccumulation)
        panel.connectExport("Sequence", self._logic.lastSequenceResult)
        panel.connectExport("Dose", self._logic.lastAccumulation)
        for name in _IMAGES:
            panel.connectClick(name, partial(self._showImage, name))
        for name, role in _MAPS.items():
            panel.connectClick(name, partial(self._showMap, role))
        panel.connectClick("showDose", lambda: self._logic.showDose(self._logic.lastAccumulation()))
        panel.connectClick("showDvh", lambda: panel.showPlot(self._logic.lastAccumulation().dvh))

    def refresh(self, busy: str) -> str:
        """Returns what the user has yet to do."""
        panel, ui, result = self._panel, self._ui, SequenceResult.stored(self._panel.state)
        obstacle = busy or ("" if panel.node("sequence") else "Choose a sequence of volumes.")
        panel.offer(ui.sequenceButton, "Register each volume to the reference, with the preset.", obstacle)
        ui.sequenceResultSection.visible = ui.doseSection.visible = bool(result)
        panel.show_summary(ui.sequenceLabel, result)
        absent = "" if result else "Register a sequence first."
        panel.offer_report("sequenceReport", result, absent)
        panel.offerExport("Sequence", "the ITVs and the three images", busy or absent)
        for name, title in _IMAGES.items():
            panel.offerNode(name, f"Show the {title}.", result and getattr(result, name))
        for name, role in _MAPS.items():
            panel.offerNode(name, f"Show the {role} over the reference.", result and getattr(result, role))
        if (phases := (result._placement or {}).get("indices", []) if result else []) != self._phases:
            self._phases = phases
            ui.dosePhase.clear()
            ui.dosePhase.addItems(phases)
        self._refreshDose(busy, absent)
        return obstacle

    def show(self, result: JobResult) -> None:
        if isinstance(result, SequenceResult):
            slicer.util.setSliceViewerLayers(foreground=result.ventilation, foregroundOpacity=0.5)
        elif type(result) is DoseResult:
            self._logic.showDose(result)
            self._panel.showPlot(result.dvh)

    def _refreshDose(self, busy: str, absent: str) -> None:
        panel, result, dose = self._panel, DoseResult.stored(self._panel.state), self._panel.node("phaseDose")
        self._rows.refresh("" if dose and dose.IsA("vtkMRMLVolumeNode") else "Choose that phase's dose volume.")
        obstacle = busy or absent or self._rows.obstacle
        if not obstacle and bool(dose) == bool(self._rows.rows):
            obstacle = "Add the chosen dose as a row, or remove the rows." if dose else "Choose a dose."
        panel.offer(self._ui.accumulateButton, "Add up the phases' doses on the reference.", obstacle)
        panel.show_summary(self._ui.doseLabel, result)
        absent = "" if result else "Accumulate first."
        panel.offer_report("doseReport", result, absent)
        panel.offerExport("Dose", "the accumulated dose", busy or absent)
        panel.offerNode("showDose", "Show the accumulated dose over the reference.", result and result.dose)
        panel.offerNode("showDvh", "Plot the DVHs. Dotted lines are their 95 % bands.", result and result.dvh)

    def _showImage(self, name: str) -> None:
        """With the structures that belong on it."""
        result = self._logic.lastSequenceResult()
        slicer.util.setSliceViewerLayers(background=getattr(result, name), foreground=None)
        for node, isShown in ((result.midPositionStructures, name == "midPosition"), (result.shownStructures, False)):
            if node:
                node.SetDisplayVisibility(isShown)

    def _showMap(self, role: str) -> None:
        """Both lie on the reference, and the uncertainty is that of the phase that is being browsed."""
        result = self._logic.lastSequenceResult()
        frames = result.frames
        if not frames.sequence:
            scan = frames.nodes[result.reference]
        else:
            scan = frames.browsed_to(result.reference) if role == "ventilation" else frames.proxy
        show_over(scan, getattr(result, role), role)

    def _register(self) -> Job[SequenceResult]:
        panel = self._panel
        options = panel.registering("phases") | panel.overruling()
        options["init"] = PHASE_INIT if options["init"] == RegistrationSettings.init else options["init"]
        return self._logic.startRegisterSequence(
            panel.node("sequence"),
            structures=panel.node("structures"),
            itv_margin_mm=[panel.value(f"itvMargin{axis}") for axis in ("LR", "AP", "SI")],
            outputFolder=panel.value("outputFolder"),
            **options,
        )

    def _accumulate(self) -> Job[DoseResult]:
        panel, folder = self._panel, self._panel.value("outputFolder")
        return self._logic.startAccumulate(
            self._logic.lastSequenceResult(),
            [(phase, dose, weight or None) for phase, dose, weight in self._rows.rows] or panel.node("phaseDose"),
            structures=panel.node("structures"),
            outputFolder=folder and Path(folder) / "dose",
            **panel.settings("accumulate"),
            **panel.overruling(),
        )
