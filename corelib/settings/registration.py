"""The settings of one registration."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError
from corelib.settings.declaring import Settings, choice, declared, flag, optional_number, options_of, text
from corelib.settings.flow import (
    CROSS_CONTRAST,
    PRESETS,
    SAME_CONTRAST,
    FeatureParameters,
    LinearParameters,
    NetworkParameters,
    Parameters,
    off_in,
    overridden,
    parse_params,
)

INITS = ("auto", "none", "centre", "rigid", "affine")
LINEAR_OPTIONS = ("transform", "box", "isocentre")
GUIDING_OPTIONS = ("keep_rigid", "guide_reach_mm")
SLIDING_OPTIONS = ("sliding_region", "sliding_structure")


def comma_separated(listed: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, listed.split(","))))


@dataclass(frozen=True)
class RegistrationSettings(Settings):
    """A resume compares the resolved `parameters`, so it does not matter which preset they came from."""

    preset: str = choice(
        "default", list(PRESETS), "The balance of speed and accuracy, or the paper's method.", incidental=True
    )
    init: Any = declared(
        str,
        "auto",
        "The initial alignment. auto keeps the stored positions if they agree, and otherwise finds a start. "
        "PATH is a result folder, a transform file or a DICOM registration.",
        "|".join([*INITS, "PATH"]),
        choices=INITS,
        takes_path=True,
    )
    device: str = choice(
        "auto", ["auto", "cpu", "cuda"], "Where to compute. auto takes a GPU if one is usable.", incidental=True
    )
    params: Mapping[str, Any] = declared(
        Path, None, "Values that replace the preset's, as in params.json.", "FILE", parse=parse_params, incidental=True
    )
    model: Any = declared(Path, None, "A trained network, in place of optical flow.", "MODEL_DIR")
    refine: bool = flag(False, "Optimise the model's field further for this pair.", label="Optimise its field")
    transform: str = choice("deformable", ["deformable", "rigid", "affine"], "The kind of transform to find.")
    data_term: str | None = choice(
        None,
        [SAME_CONTRAST, CROSS_CONTRAST],
        "What optical flow matches. By default the images decide.",
        incidental=True,
        label="Override data term",
    )
    box: Any = declared(
        tuple[float, float, float, float, float, float],
        None,
        "Match a rigid or affine transform only between these two corners in the fixed image, in LPS mm.",
        "X Y Z X Y Z",
        in_panel=False,
    )
    isocentre: Any = declared(
        tuple[float, float, float],
        None,
        "The point of the fixed image, in LPS mm, about which a rigid result is given. By default the middle of the "
        "box or image.",
        "X Y Z",
        in_panel=False,
    )
    keep_rigid: Any = declared(
        list[str],
        (),
        "A structure among the fixed image's guides that moves as a whole.",
        "NAME",
        parse=comma_separated,
    )
    guide_reach_mm: float | None = optional_number(
        1.0, 1000, "How far from a guide the field may change. By default 50."
    )
    sliding_structure: str | None = text(
        None, "Which structure of the sliding region slides. By default all, as one.", "NAME"
    )
    _keeps_start: bool = False
    """For a host whose start is a deformable result even where it comes as a matrix."""

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["params"] = dict(self.params or {})
        overridden(PRESETS[self.preset], self._overrides)
        names = [self.keep_rigid] if isinstance(self.keep_rigid, str | Real) else self.keep_rigid or ()
        vars(self)["keep_rigid"] = tuple(map(str, names))
        if self.box is not None and self.transform == "deformable":
            raise ChronoRegError("A box is for a rigid or affine transform.", "Choose one, or give a mask.")
        if self.isocentre is not None and self.transform != "rigid":
            raise ChronoRegError("An isocentre is for a rigid transform.", "Choose that, or leave it out.")
        if self.model is not None and self.transform != "deformable":
            raise ChronoRegError("A network's field is deformable.", f"Leave the model out for {self.transform}.")
        if self.refine and self.model is None:
            raise ChronoRegError("Refinement starts from a network's field.", "Give a model too.")
        if self.model is not None and (self._overrides or self.preset != RegistrationSettings.preset):
            raise ChronoRegError("A preset and parameters belong to optical flow.", "Leave them out with a model.")

    @property
    def parameters(self) -> Parameters:
        if self.transform != "deformable":
            return LinearParameters()
        return overridden(PRESETS[self.preset], self._overrides) if self.model is None else NetworkParameters()

    @property
    def _overrides(self) -> Mapping[str, Any]:
        return {**self.params, "data_term": self.data_term} if self.data_term else self.params

    def as_begun(self, given: object) -> "RegistrationSettings":
        """To resume a job with these `given_values`: what was off in it stays off, unless it is asked for."""
        is_flow = isinstance(self.parameters, FeatureParameters)
        return replace(self, params={**off_in(given), **self.params}) if is_flow else self

    @property
    def paths(self) -> list[Path]:
        """The files that hold the start."""
        return [self.init, self.init / "displacement.nrrd"] if isinstance(self.init, Path) else []

    def record(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in options_of(self)}
        values |= {"init": str(self.init.absolute())} if isinstance(self.init, Path) else {}
        if self.model is not None:
            return values | {"preset": None, "model": str(Path(self.model).absolute())}
        values["preset"] = self.preset if self.transform == "deformable" else None
        return {name: value for name, value in values.items() if name not in ("model", "refine")}
