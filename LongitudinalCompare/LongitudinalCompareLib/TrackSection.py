"""The panel's section for one patient's visits."""

from functools import partial
from typing import Any, cast

from corelib.results.records import TrackRecord, record_of
from corelib.slicer_host.installing import offer_gpu
from corelib.slicer_host.job import Job
from corelib.slicer_host.panel import JobPanel
from corelib.slicer_host.results import TrackResult
from corelib.slicer_host.rows import NodeRows
from corelib.slicer_host.track_logic import node_for

_VIEWS = {
    "before": "Show the first visit.",
    "after": "Show the later visit as it was scanned, at the chosen finding.",
    "aligned": "Show the later visit warped onto the first. That can hide growth, but not what is new or gone.",
    "difference": "Show the later visit less the first. Grey is no change.",
    "growth": "Show the local change of volume over the first visit. Red has grown, and blue has shrunk.",
}


class TrackSection:
    def __init__(self, panel: JobPanel) -> None:
        self._panel, self._ui, self._logic = panel, panel.ui, panel.logic
        self._rows = NodeRows(panel, "visits", {"Later visits": "trackLater"})
        self._view = "before"
        self._listed: tuple[object, int] | None = None
        self._filling = False
        self._ui.trackButton.connect("clicked()", lambda: panel.start(self._track))
        panel.connect_report("trackReport", self._logic.lastTracking)
        for name in _VIEWS:
            getattr(self._ui, f"{name}Button").connect("clicked()", partial(self._chooseView, name))
        self._ui.shownVisit.connect("currentTextChanged(QString)", lambda: self._showVisit())
        # The keyboard changes the row, and a second click on a row does not.
        for signal in ("itemSelectionChanged()", "clicked(QModelIndex)"):
            self._ui.findingsList.connect(signal, self._jump)

    def refresh(self, busy: str) -> None:
        panel, ui, result = self._panel, self._ui, TrackResult.stored(self._panel.state)
        ui.trackFirst.enabled = ui.trackLater.enabled = not self._node("trackSequence")
        self._rows.refresh("" if self._node("trackLater") else "Choose a later visit.")
        obstacle = busy or self._obstacle()
        panel.offer(ui.trackButton, "Find what has changed since the first visit.", obstacle)
        ui.trackObstacleLabel.text, ui.trackObstacleLabel.visible = obstacle, bool(obstacle) and not panel.job
        panel.show_summary(ui.trackLabel, result)
        panel.offer_report("trackReport", result, "Track first.")
        self._list(result)
        ui.shownVisit.visible = bool(result)
        for name, purpose in _VIEWS.items():
            button = getattr(ui, f"{name}Button")
            node = result and node_for(result, self._visit, name)
            panel.offer(button, purpose, "" if node else "Its node was deleted.")
            button.visible = bool(result)

    def show(self, result: TrackResult) -> None:
        self._view = "before"
        self._showVisit()
        if result.places[self._visit - 2]:
            self._ui.findingsList.currentRow = 0

    @property
    def _visit(self) -> int:
        return self._ui.shownVisit.currentIndex + 2

    def _node(self, name: str) -> Any:
        return self._panel.state.GetNodeReference(name)

    def _images(self) -> Any:
        later = [*(node for (node,) in self._rows.rows), *filter(None, [self._node("trackLater")])]
        return self._node("trackSequence") or [self._node("trackFirst"), *later]

    def _obstacle(self) -> str:
        if not isinstance(images := self._images(), list):
            return ""
        if not (images[0] and images[1:]):
            return "Choose a first and a later visit, or a sequence."
        return self._rows.obstacle or ("Choose different volumes." if len(set(images)) < len(images) else "")

    def _list(self, result: TrackResult | None) -> None:
        """Unless something has changed, the selection stays."""
        ui, record = self._ui, result and cast(TrackRecord, record_of(result.record))
        self._filling = True
        if not (self._listed and self._listed[0] == record):
            ui.shownVisit.clear()
            ui.shownVisit.addItems([f"Visit {row['visit']}" for row in record.visits[1:]] if record else [])
            # A reopened scene shows the findings that it was saved with.
            shown = (
                [k for k, node in enumerate(result.findings) if node and node.GetDisplayVisibility()] if result else []
            )
            ui.shownVisit.currentIndex = shown[-1] if shown else len(result.findings) - 1 if result else -1
        if self._listed != (record, self._visit):
            rows = [row for row in record.findings if row["visit"] == self._visit] if record else []
            ui.findingsList.clear()
            ui.findingsList.addItems([f"{row['finding']}. {record.finding_in_words(row)}" for row in rows if record])
            ui.findingsList.visible = bool(rows)
        self._listed, self._filling = (record, self._visit), False

    def _chooseView(self, view: str) -> None:
        moves, self._view = (view == "after") != (self._view == "after"), view
        self._showVisit()
        if moves:
            self._jump()

    def _showVisit(self) -> None:
        if not self._filling and (result := self._logic.lastTracking()):
            if view := next((own for own in (self._view, *_VIEWS) if node_for(result, self._visit, own)), None):
                self._view = view
                self._logic.showChange(result, self._visit, view)
            self._panel.show_state()

    def _jump(self) -> None:
        if not self._filling and (row := self._ui.findingsList.currentRow) >= 0:
            self._logic.jumpToFinding(self._logic.lastTracking(), row + 1, self._visit, after=self._view == "after")

    def _track(self) -> Job[TrackResult]:
        if self._panel.value("device") == "auto":
            offer_gpu()
        options = self._panel.arguments("track") | {"outputFolder": self._panel.value("outputFolder").strip()}
        return self._logic.startTrack(self._images(), **options)
