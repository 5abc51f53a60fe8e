"""The settings of one registration."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from corelib.settings.declaring import Settings, choice
from corelib.settings.flow import PRESETS, FlowParameters, overridden


@dataclass(frozen=True)
class RegistrationSettings(Settings):
    preset: str = choice("default", list(PRESETS), "The balance of speed and accuracy, or the paper's method.")
    init: str = choice(
        "auto",
        ["auto", "none", "centre", "rigid", "affine"],
        "The initial alignment. auto keeps the stored positions if they agree, and otherwise finds a start.",
    )
    device: str = choice("auto", ["auto", "cpu", "cuda"], "Where to compute. auto takes a GPU if one is usable.")
    params: Mapping[str, Any] = field(default_factory=dict, metadata={"help": "Values that replace the preset's."})

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["params"] = dict(self.params)
        overridden(PRESETS[self.preset], self.params)

    @property
    def flow(self) -> FlowParameters:
        return overridden(PRESETS[self.preset], self.params)
