"""Table and plot nodes."""

import csv
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import vtk

from corelib.io.tables.delimited import unescaped
from corelib.slicer_host.additions import Additions

_ORANGE, _BLUE = (0.85, 0.35, 0.0), (0.12, 0.47, 0.71)


def fill_table_node(node: Any, path: Path, text_columns: Sequence[str] = ()) -> None:
    """From one of a result's CSV files."""
    with path.open(encoding="utf-8", newline="") as file:
        header, *rows = ([unescaped(cell) for cell in row] for row in csv.reader(file))
    fill_table(node, header, rows, text_columns)


def fill_table(node: Any, header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: Sequence[str]) -> None:
    """A column that is not all numbers is text too. A plot finds a column by its name, so repeats are numbered."""
    for number, (name, *cells) in enumerate(zip(header, *rows, strict=True)):
        try:
            values: Sequence[Any] = cells if name in text_columns else [float(cell or math.nan) for cell in cells]
        except ValueError:
            values = cells
        column, repeats = vtk.vtkStringArray() if values is cells else vtk.vtkDoubleArray(), header[:number].count(name)
        column.SetName(f"{name} #{repeats + 1}" if repeats else name)
        for value in values:
            column.InsertNextValue(value)
        node.AddColumn(column)
    node.SetUseColumnTitleAsColumnHeader(True)


class LivePlot:
    """A chart that grows. `lines` and `dots` map columns to the names in the legend."""

    def __init__(
        self, additions: Additions, title: str, x: str, y_title: str, lines: Mapping[str, str], dots: Mapping[str, str]
    ) -> None:
        self._table = additions.add("vtkMRMLTableNode", f"{title} data")
        for name in (x, *dots, *lines):
            column = vtk.vtkDoubleArray()
            column.SetName(name)
            self._table.AddColumn(column)
        self.chart = additions.add("vtkMRMLPlotChartNode", title)
        self.chart.SetTitle(title)
        self.chart.SetXAxisTitle(x.capitalize())
        self.chart.SetYAxisTitle(y_title)
        for name, legend in {**dots, **lines}.items():
            series = additions.add("vtkMRMLPlotSeriesNode", legend)
            series.SetAndObserveTableNodeID(self._table.GetID())
            series.SetXColumnName(x)
            series.SetYColumnName(name)
            series.SetPlotType(series.PlotTypeScatter)
            series.SetLineStyle(series.LineStyleSolid if name in lines else series.LineStyleNone)
            series.SetMarkerStyle(series.MarkerStyleNone if name in lines else series.MarkerStyleCircle)
            series.SetColor(_ORANGE if name in list(lines)[-1:] else _BLUE)
            self.chart.AddAndObservePlotSeriesNodeID(series.GetID())

    def extend(self, points: Sequence[Mapping[str, float]]) -> None:
        table = self._table.GetTable()
        for column in map(table.GetColumn, range(table.GetNumberOfColumns())):
            for point in points:
                value = point.get(column.GetName())
                column.InsertNextValue(value if value is not None and math.isfinite(value) else math.nan)
            column.Modified()
        table.Modified()
