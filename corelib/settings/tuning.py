"""The settings of tuning, and the values that it tries."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from corelib.errors import ChronoRegError
from corelib.settings.declaring import choice, declared
from corelib.settings.flow import Parameters, given_values, off_in, overridden
from corelib.settings.search import SearchSettings
from corelib.settings.space import Choice, Range, Space, check_space

LUNGS = ("left", "right")

SPACES: Mapping[str, Space] = {
    "intensity": {
        "smoothness": Range(20, 800, step=20),
        "iterations": Range(20, 700, step=20),
        "pyramid_factor": Range(1.1, 2.5, step=0.1),
    },
    "features": {
        "smoothness": Choice([0.25, 0.35, 0.5, 0.6, 0.7, 0.85, 1.0, 1.2, 1.4, 1.7, 2.0, 2.8]),
        "contrast_weight": Choice([0.7, 1.0, 1.4, 1.8, 2.2, 2.8, 3.5, 4.5, 5.5, 7.0]),
        "noise_floor": Choice([0.01, 0.02, 0.04, 0.08]),
        "descriptor_reach": Choice([2.0, 3.6, 5.0, 6.5, 8.0]),
        "pyramid_factor": Choice([1.5, 2.0]),
        "finest_scale_mm": Choice([1.0, 1.4, 2.0, 2.8]),
        "node_spacing": Choice([3.0, 4.0, 6.0, 8.0]),
        "descriptor_spacing": Choice([1.4, 2.0, 3.0]),
        "warps": Range(2, 6, step=1),
        "sweeps": Choice([6, 12, 24]),
        "sliding_rounds": Choice([0, 4]),
        "jacobian_blur": Choice([0.0, 6.0]),
        "mask_margin": Choice([0.0, 2.0, 4.0]),
    },
}
USUALLY_VARIED = {
    "intensity": ("smoothness", "iterations"),
    "features": (
        "smoothness",
        "contrast_weight",
        "noise_floor",
        "descriptor_reach",
        "pyramid_factor",
        "sliding_rounds",
        "jacobian_blur",
    ),
}

Vary = Sequence[str] | Mapping[str, Range | Choice | None]
"""Names of parameters, or names with the values to try. None stands for the usual values."""


@dataclass(frozen=True)
class TuningSettings(SearchSettings):
    objective: str = choice(
        "auto",
        ["auto", "landmarks", "keypoints"],
        "What the search minimises: the error at your landmarks, or at keypoints that it matches itself. "
        "auto takes landmarks if there are any.",
    )
    vary: Vary = declared(
        list[str],
        (),
        "A parameter to tune; repeat it or use commas. By default, those that matter most for the preset.",
        "NAME[=LOW:HIGH[:STEP]]",
        parse=lambda text: parse_vary([text]),
    )

    def space(self, untuned: Parameters) -> Space:
        if untuned.method not in SPACES:
            raise ChronoRegError(f"Only optical flow can be tuned, and the method is {untuned.method!r}.")
        usual, off = SPACES[untuned.method], off_in(given_values(untuned))
        vary = self.vary or [name for name in USUALLY_VARIED[untuned.method] if name not in off]
        wanted = vary if isinstance(vary, Mapping) else dict.fromkeys([vary] if isinstance(vary, str) else vary)
        if unknown := [name for name in wanted if name not in usual]:
            raise ChronoRegError(f"There is no parameter {unknown[0]!r} to tune. There are {', '.join(usual)}.")
        space = {
            name: values if (values := wanted[name]) is not None else usual[name] for name in usual if name in wanted
        }
        check_space(space)
        for name, values in space.items():
            if self.search == "grid" and not values.count:
                raise ChronoRegError(f"A grid needs a step in the range of {name}.")
            # The odd place finds fractions in a range that must be whole.
            for value in values.values if values.count and values.count < 1000 else map(values.at, (0, 0.3719, 1)):
                overridden(untuned, {name: value})
        return space

    def space_record(self, untuned: Parameters) -> dict[str, dict[str, Any]]:
        return {name: asdict(values) for name, values in self.space(untuned).items()}


def check_lung(lung: str | None) -> None:
    if lung is not None and lung not in LUNGS:
        raise ChronoRegError(f"lung must be one of {', '.join(LUNGS)}, or None, not {lung!r}.")


def parse_vary(entries: Sequence[str]) -> dict[str, Range | None]:
    """Entries such as "smoothness,iterations" and "smoothness=100:900:50"."""
    vary: dict[str, Range | None] = {}
    for entry in (part for text in entries for part in text.split(",") if part.strip()):
        name, _, bounds = (part.strip() for part in entry.partition("="))
        name = name.lower().replace("-", "_")
        try:
            numbers = [int(part) if part.strip().isdecimal() else float(part) for part in bounds.split(":") if bounds]
        except ValueError:
            numbers = [0]
        if len(numbers) not in (0, 2, 3) or not name.isidentifier():
            raise ChronoRegError(
                f"A parameter to vary is NAME or NAME=LOW:HIGH[:STEP], with decimal points, not {entry!r}."
            )
        vary[name] = Range(*numbers[:2], step=numbers[2] if numbers[2:] else None) if numbers else None
    return vary
