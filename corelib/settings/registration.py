"""The settings of one registration."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError
from corelib.settings.declaring import Settings, choice, declared, flag
from corelib.settings.flow import PRESETS, NetworkParameters, Parameters, overridden, parse_params


@dataclass(frozen=True)
class RegistrationSettings(Settings):
    """A resume compares the resolved `parameters`, so it does not matter which preset they came from."""

    preset: str = choice(
        "default", list(PRESETS), "The balance of speed and accuracy, or the paper's method.", incidental=True
    )
    init: str = choice(
        "auto",
        ["auto", "none", "centre", "rigid", "affine"],
        "The initial alignment. auto keeps the stored positions if they agree, and otherwise finds a start.",
    )
    device: str = choice(
        "auto", ["auto", "cpu", "cuda"], "Where to compute. auto takes a GPU if one is usable.", incidental=True
    )
    params: Mapping[str, Any] = declared(
        Path, None, "Values that replace the preset's, as in params.json.", "FILE", parse=parse_params, incidental=True
    )
    model: Any = declared(Path, None, "A trained network, in place of optical flow.", "MODEL_DIR")
    refine: bool = flag(False, "Optimise the model's field further for this pair.")

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["params"] = dict(self.params or {})
        overridden(PRESETS[self.preset], self.params)
        if self.refine and self.model is None:
            raise ChronoRegError("Refinement starts from a network's field.", "Give a model too.")
        if self.model is not None and (self.params or self.preset != RegistrationSettings.preset):
            raise ChronoRegError("A preset and parameters belong to optical flow.", "Leave them out with a model.")

    @property
    def parameters(self) -> Parameters:
        return overridden(PRESETS[self.preset], self.params) if self.model is None else NetworkParameters()

    def record(self) -> dict[str, Any]:
        if self.model is None:
            return {name: value for name, value in vars(self).items() if name not in ("model", "refine")}
        return vars(self) | {"preset": None, "model": str(Path(self.model).absolute())}
