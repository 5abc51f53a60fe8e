"""What the charts drawn with Matplotlib share. They avoid pyplot, whose global state a host application owns."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from corelib.reports.canvas import WIDTH, png_uri

_DOTS_PER_INCH = 100
WIDTH_INCHES = WIDTH / _DOTS_PER_INCH


def data_uri(figure: Figure) -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=_DOTS_PER_INCH, metadata={"Software": None}, pil_kwargs={"compress_level": 3})
    return png_uri(png)


def epoch_panels(count: int) -> tuple[Figure, list[Axes]]:
    figure = Figure((WIDTH_INCHES, 2.9), layout="constrained")
    panels = list(figure.subplots(1, count, sharex=True, squeeze=False)[0])
    for axes in panels:
        axes.set_xlabel("Epoch")
        axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True))
    return figure, panels


def curve(axes: Axes, history: Sequence[Mapping[str, Any]], column: str, name: str | None, colour: str) -> None:
    rows = [row for row in history if row.get(column) is not None]
    axes.plot(
        [row["epoch"] for row in rows], [row[column] for row in rows], ".-", color=colour, label=name, markersize=4
    )


def named_legend(figure: Figure, lines: Sequence[Any], names: Sequence[str]) -> None:
    """Matplotlib would read $ in a user's name as a formula, and leave out one that starts with _."""
    labels = [f" {name[:40]}".replace("$", r"\$") for name in names]
    figure.legend(lines, labels, loc="outside right upper", frameon=False, fontsize=9, ncols=1 + len(lines) // 18)
