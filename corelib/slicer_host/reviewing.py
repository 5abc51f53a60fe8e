"""The controls with which a panel shows a registration: its checks, its maps and its places to check."""

from corelib.results.uncertainty import place_in_words
from corelib.slicer_host.checks import HEADER, check_rows
from corelib.slicer_host.panel import JobPanel
from corelib.slicer_host.results import PairResult
from corelib.slicer_host.rows import TextTable


class ReviewControls:
    """The panel's file has `checksTable`, `placesLabel`, `placesList`, and the buttons that are connected here."""

    def __init__(self, panel: JobPanel) -> None:
        self._panel, self._ui, logic = panel, panel.ui, panel.logic
        self._rows: list[str] = []
        self._checks = TextTable(self._ui.checksTable, HEADER)
        self._ui.applyButton.connect("clicked()", lambda: panel.attempt(self._apply))
        self._ui.warpedButton.connect("clicked()", lambda: logic.showWarped(logic.lastResult()))
        self._ui.fieldButton.connect("clicked()", lambda: logic.showField(logic.lastResult()))
        self._ui.jacobianButton.connect("clicked()", lambda: logic.showJacobian(logic.lastResult()))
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
            (ui.fieldButton, result and result.transform, "Show the field as arrows on the fixed volume.", deleted),
            (ui.jacobianButton, result and result.jacobian, "Show the change of volume, from 0.5 to 1.5.", deleted),
            (
                ui.applyButton,
                result and result.transform and result.moving,
                "Put the moving volume under the transform, or back where it was.",
                "A node was deleted, or this result is of an earlier release.",
            ),
            (ui.uncertaintyButton, result and result.uncertainty, "Show the 95 % radius, from 0 to 10 mm.", lacking),
        ):
            self._panel.offer(button, purpose, "" if node else obstacle if result else absent)
        ui.applyButton.text = "Take transform off" if _is_applied(result) else "Apply transform"
        checks = [row for row in check_rows(result.record) if row[2]] if result else []
        self._checks.show(checks, [number for number, row in enumerate(checks) if row[-1] == "failed"])
        ui.checksTable.visible = bool(checks)
        rows = [f"{number}. {place_in_words(place)}" for number, place in enumerate(radius.get("places", ()), 1)]
        ui.placesLabel.visible = ui.placesList.visible = bool(rows)
        if rows != self._rows:
            self._rows = []
            ui.placesList.clear()
            ui.placesList.addItems(rows)
            self._rows = rows

    def _apply(self) -> None:
        """The user may have done it in the Data module since the button was named, so its name decides."""
        self._panel.logic.applyTransform(self._panel.logic.lastResult(), self._ui.applyButton.text.startswith("Apply"))

    def _jump(self) -> None:
        if 0 <= (row := self._ui.placesList.currentRow) < len(self._rows):
            self._panel.logic.jumpToPlace(self._panel.logic.lastResult(), row)


def _is_applied(result: PairResult | None) -> bool:
    return bool(
        result and result.moving and result.transform and result.moving.GetParentTransformNode() is result.transform
    )
