"""The names of a DVH's figures, such as D95, D2cc and V20."""

import re
from typing import NamedTuple

from corelib.errors import ChronoRegError

PLAIN_FIGURES = ("mean", "min", "max")
_SPELLING = re.compile(r"([dv])(\d+(?:\.\d+)?)(gy)?(%|cc|ml|cm3)?")


class DoseFigure(NamedTuple):
    """The dose to a volume, or the volume that receives a dose. That volume is in percent, or `in_ml`."""

    is_dose: bool
    value: float
    in_ml: bool

    @property
    def name(self) -> str:
        return f"{'d' if self.is_dose else 'v'}{self.value:g}{'cc' * self.in_ml}"


def dose_figure_named(name: str) -> DoseFigure:
    found = _SPELLING.fullmatch(re.sub(r"[\s_\[\]()]", "", str(name)).lower())
    if found:
        kind, value, in_gy, unit = found.groups()
        figure = DoseFigure(kind == "d", float(value), unit not in (None, "%"))
        if kind == "v" and unit == "%" and not in_gy:
            raise ChronoRegError(f"{name} is relative to a prescription.", "Give that dose in Gy, as in V57.")
        if kind == "v" or not (in_gy or (figure.value > 100 and not figure.in_ml)):
            return figure
    raise ChronoRegError(f"{name!r} is no figure of a DVH.", "Write it like D98, D2cc, V20 or V20cc.")
