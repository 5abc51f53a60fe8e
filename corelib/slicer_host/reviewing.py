"""The controls with which a panel shows a registration's uncertainty and its places to check."""

from corelib.results.uncertainty import place_in_words
from corelib.slicer_host.panel import JobPanel
from corelib.slicer_host.results import PairResult


class ReviewControls:
    """The panel's file has `warpedButton`, `uncertaintyButton`, `placesLabel` and `placesList`."""

    def __init__(self, panel: JobPanel) -> None:
        self._panel, self._ui, logic = panel, panel.ui, panel.logic
        self._rows: list[str] = []
        self._ui.warpedButton.connect("clicked()", lambda: logic.showWarped(logic.lastResult()))
        self._ui.uncertaintyButton.connect("clicked()", lambda: logic.showUncertainty(logic.lastResult()))
        # The keyboard changes the row, and a second click on a row does not.
        for signal in ("itemSelectionChanged()", "clicked(QModelIndex)"):
            self._ui.placesList.connect(signal, self._jump)

    def refresh(self, result: PairResult | None, absent: str) -> None:
        ui, radius = self._ui, (result.record.get("uncertainty") if result else None) or {}
        deleted = "Its node was deleted."
        lacking = deleted if "median_mm" in radius else radius.get("basis", "This result is of an earlier release.")
        for button, node, purpose, obstacle in (
            (ui.warpedButton, result and result.warped, "Show the warped volume over the fixed one.", deleted),
            (ui.uncertaintyButton, result and result.uncertainty, "Show the 95 % radius, from 0 to 10 mm.", lacking),
        ):
            self._panel.offer(button, purpose, "" if node else obstacle if result else absent)
        rows = [f"{number}. {place_in_words(place)}" for number, place in enumerate(radius.get("places", ()), 1)]
        ui.placesLabel.visible = ui.placesList.visible = bool(rows)
        if rows != self._rows:
            self._rows = []
            ui.placesList.clear()
            ui.placesList.addItems(rows)
            self._rows = rows

    def _jump(self) -> None:
        if 0 <= (row := self._ui.placesList.currentRow) < len(self._rows):
            self._panel.logic.jumpToPlace(self._panel.logic.lastResult(), row)
