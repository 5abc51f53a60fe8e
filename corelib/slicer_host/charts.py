"""Charts of a result's tables: DVHs, and volumes over a course."""

from collections.abc import Mapping, Sequence
from typing import Any

import slicer

from corelib.geometry.structures import usual_colour
from corelib.slicer_host.additions import Additions

Colours = Mapping[str, Sequence[float]]
_SERIES = slicer.vtkMRMLPlotSeriesNode
_STYLES = {
    "": (_SERIES.LineStyleSolid, 3),
    " (low)": (_SERIES.LineStyleDot, 1),
    " (high)": (_SERIES.LineStyleDot, 1),
    " (planned)": (_SERIES.LineStyleDash, 2),
}
_MOST_IN_LEGEND = 24


def colours_of(structures: Any) -> Colours:
    segmentation = structures.GetSegmentation() if isinstance(structures, slicer.vtkMRMLSegmentationNode) else None
    segments = map(segmentation.GetSegment, segmentation.GetSegmentIDs()) if segmentation else ()
    return {segment.GetName(): segment.GetColor() for segment in segments}


def dvh_chart(additions: Additions, title: str, table: Any, unit: str, names: Sequence[str], colours: Colours) -> Any:
    """Each of the structures `names` has a solid curve, a dotted band and a dashed plan, where the table has them."""
    chart = _chart(additions, title, f"Dose ({unit})", "Volume (%)")
    columns = list(map(table.GetColumnName, range(table.GetNumberOfColumns())))
    # The plain names come last, so that a structure that is itself called "PTV (low)" stays one.
    known = {name + ending: (name, ending) for ending in reversed(_STYLES) for name in names}
    for column in columns[1:]:
        name, ending = known.get(column) or known[column.rpartition(" #")[0]]
        series = _series(additions, chart, table, column, colours.get(name) or usual_colour(names.index(name) + 1))
        series.SetPlotType(_SERIES.PlotTypeScatter)
        series.SetXColumnName(columns[0])
        series.SetLineStyle(_STYLES[ending][0])
        series.SetLineWidth(_STYLES[ending][1])
        series.SetMarkerStyle(_SERIES.MarkerStyleNone)
    chart.SetLegendVisibility(len(columns) <= _MOST_IN_LEGEND + 1)
    return chart


def volume_chart(additions: Additions, title: str, table: Any, colours: Colours) -> Any:
    chart = _chart(additions, title, "Scan (0 is the planning CT)", "Volume (ml)")
    for number in range(1, table.GetNumberOfColumns()):
        name = table.GetColumnName(number)
        series = _series(additions, chart, table, name, colours.get(name) or usual_colour(number))
        series.SetPlotType(_SERIES.PlotTypeLine)
        series.SetLabelColumnName(table.GetColumnName(0))
        series.SetMarkerStyle(_SERIES.MarkerStyleCircle)
    return chart


def _chart(additions: Additions, title: str, x_title: str, y_title: str) -> Any:
    chart = additions.add("vtkMRMLPlotChartNode", title)
    chart.SetTitle(title)
    chart.SetXAxisTitle(x_title)
    chart.SetYAxisTitle(y_title)
    return chart


def _series(additions: Additions, chart: Any, table: Any, column: str, colour: Sequence[float]) -> Any:
    series = additions.add("vtkMRMLPlotSeriesNode", column)
    # The legend shows the name, which must not be numbered to make it unique.
    series.SetName(column)
    series.SetAndObserveTableNodeID(table.GetID())
    series.SetYColumnName(column)
    series.SetColor(*colour)
    chart.AddAndObservePlotSeriesNodeID(series.GetID())
    return series
