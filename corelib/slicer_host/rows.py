"""Small tables in a panel: one that shows text, and one to which the user adds nodes."""

import uuid
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import qt
import slicer

from corelib.slicer_host.panel import JobPanel
from corelib.slicer_host.state import store_node, store_value, stored_value
from corelib.slicer_host.verdicts import RED

_DELETED = "(deleted)"


class TextTable:
    def __init__(self, widget: Any, header: Sequence[str]) -> None:
        self._widget = widget
        self._shown: object = None
        widget.columnCount = len(header)
        widget.setHorizontalHeaderLabels(list(header))

    def show(self, rows: Sequence[Sequence[str]], alarming: Collection[int] = ()) -> None:
        """The rows with those numbers are red. Unless something has changed, the selection stays."""
        if (content := (list(map(tuple, rows)), list(alarming))) == self._shown:
            return
        self._shown, self._widget.rowCount = content, len(rows)
        for number, row in enumerate(rows):
            for column, text in enumerate(row):
                cell = qt.QTableWidgetItem(text)
                if number in alarming:
                    cell.setForeground(qt.QBrush(qt.QColor(RED)))
                self._widget.setItem(number, column, cell)
        self._widget.resizeColumnsToContents()


class NodeRows:
    """The panel's file has NAMETable, NAMEAddButton and NAMERemoveButton. The rows are saved with the scene.

    `columns` map each heading to the control whose node or value a new row takes. `more` are further headings.
    """

    def __init__(self, panel: JobPanel, name: str, columns: Mapping[str, str], more: Sequence[str] = ()) -> None:
        self._panel, self._name, self._columns = panel, name, columns
        self._widget, self._add_button, self._remove_button = (
            getattr(panel.ui, name + part) for part in ("Table", "AddButton", "RemoveButton")
        )
        self._table = TextTable(self._widget, [*columns, *more])
        self._add_button.connect("clicked()", self._add)
        self._remove_button.connect("clicked()", self._remove)

    @property
    def rows(self) -> list[list[Any]]:
        state = self._panel.state
        return [
            [state.GetNodeReference(cell["role"]) or _DELETED if isinstance(cell, dict) else cell for cell in row]
            for row in self._stored
        ]

    @property
    def obstacle(self) -> str:
        lacking = [str(number) for number, row in enumerate(self.rows, 1) if any(cell is _DELETED for cell in row)]
        return f"A node of row {', '.join(lacking)} was deleted. Remove that row." if lacking else ""

    def refresh(self, obstacle: str, more: Sequence[Sequence[str]] = (), alarming: Collection[int] = ()) -> None:
        """`obstacle` is why no row can be added. `more` are the further cells of each."""
        rows = [[*map(_text, row), *(more[number] if more else ())] for number, row in enumerate(self.rows)]
        self._table.show(rows, alarming)
        self._widget.visible = bool(rows)
        self._panel.offer(self._add_button, "Add these as a row.", obstacle)
        self._panel.offer(self._remove_button, "Remove the selected row, or the last.", "" if rows else "It is empty.")

    @property
    def _stored(self) -> list[list[Any]]:
        return stored_value(self._panel.state, f"{self._name}.rows", [])

    def _add(self) -> None:
        row: list[Any] = []
        with slicer.util.NodeModify(state := self._panel.state):
            for name in self._columns.values():
                if (widget := getattr(self._panel.ui, name)).className() != "qMRMLNodeComboBox":
                    row.append(widget.currentText if widget.className() == "QComboBox" else widget.value)
                elif node := state.GetNodeReference(name):
                    row.append({"role": f"{self._name}.{uuid.uuid4().hex[:8]}"})
                    store_node(state, row[-1]["role"], node)
                    # Otherwise the next row could get this one's dose unnoticed.
                    store_node(state, name, None)
                else:
                    row.append(None)
            store_value(state, f"{self._name}.rows", [*self._stored, row])

    def _remove(self) -> None:
        rows = self._stored
        with slicer.util.NodeModify(state := self._panel.state):
            for cell in rows.pop(min(self._widget.currentRow(), len(rows) - 1)):
                if isinstance(cell, dict):
                    state.RemoveNodeReferenceIDs(cell["role"])
            store_value(state, f"{self._name}.rows", rows)


def _text(cell: Any) -> str:
    if isinstance(cell, slicer.vtkMRMLNode):
        return cell.GetName()
    return f"{cell:g}" if cell and isinstance(cell, float) else str(cell or "")
