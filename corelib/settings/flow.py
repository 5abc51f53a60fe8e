"""The parameters of each registration method, and the presets."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from corelib.errors import ChronoRegError
from corelib.settings.declaring import Settings, choice, number

SAME_CONTRAST, CROSS_CONTRAST = "same-contrast", "cross-contrast"

_PYRAMID_FACTOR_HELP = "Ratio of the voxel sizes of consecutive levels."


@dataclass(frozen=True)
class Parameters(Settings):
    """Those of one registration method. `method` is its name in files, and `implementation` its `Method` class."""

    method: ClassVar[str]
    implementation: ClassVar[str]


@dataclass(frozen=True)
class PaperParameters(Parameters):
    """Horn-Schunck as Dou et al. (2016) use it. The defaults are their ad hoc setting."""

    method = "intensity"
    implementation = "corelib.registration.methods.flow:PaperFlow"

    smoothness: float = number(400.0, 0, 1e9, "Weight of smoothness, in the images' intensity units.")
    iterations: int = number(350, 0, 100_000, "Jacobi sweeps on each level.")
    pyramid_factor: float = number(2.0, 1.1, 4, _PYRAMID_FACTOR_HELP)


@dataclass(frozen=True)
class FeatureParameters(Parameters):
    """Horn-Schunck on self-similarity and local contrast. Lengths without a unit are multiples of a level's scale."""

    method = "features"
    implementation = "corelib.registration.methods.flow:FeatureFlow"

    smoothness: float = number(0.7, 0.01, 100, "Weight of smoothness. Larger gives a stiffer field.")
    contrast_weight: float = number(1.8, 0, 100, "Weight of local contrast beside self-similarity; 0 leaves it out.")
    noise_floor: float = number(0.04, 0.001, 1, "Contrast below this part of the intensity range counts as flat.")
    finest_scale_mm: float = number(1.4, 0.01, 100, "Scale of the last level, for images at least 300 mm long.")
    node_spacing: float = number(4.0, 1, 16, "Distance between the field's control points.")
    descriptor_reach: float = number(3.6, 1, 8, "Distance to the patches that self-similarity compares.")
    descriptor_spacing: float = number(2.0, 1, 4, "Distance between the points where self-similarity is matched.")
    pyramid_factor: float = number(2.0, 1.1, 4, _PYRAMID_FACTOR_HELP)
    warps: int = number(3, 1, 100, "Linearisations on the last level. Coarser levels take more.")
    sweeps: int = number(12, 1, 1000, "Solver sweeps for each linearisation.")
    data_term: str = choice(
        "auto",
        ["auto", SAME_CONTRAST, CROSS_CONTRAST],
        "What is matched. auto chooses from the images, and keeps the start where they cannot support a deformation.",
    )
    sliding_rounds: int = number(4, 0, 100, "Rounds of the search for organs that slide; 0 lets none slide.")
    jacobian_blur: float = number(6.0, 0, 30, "Width of the blur that evens out the Jacobian's noise; 0 leaves it.")
    mask_margin: float = number(
        3.0, 0, 20, "How far beyond a mask the images are matched, so that its own edge counts."
    )
    air_margin: float = number(12.0, 0, 100, "How far beyond the body the air is still matched; 0 matches all of it.")
    settled_step: float = number(
        0.8, 0, 10, "Where the field has moved less, self-similarity is not linearised again; 0 always does so."
    )


class NetworkParameters(Parameters):
    method = "network"
    implementation = "corelib.registration.methods.network:Network"


class LinearParameters(Parameters):
    method = "linear"
    implementation = "corelib.registration.methods.linear:Linear"


PRESETS: Mapping[str, Parameters] = {
    "default": FeatureParameters(),
    "fast": FeatureParameters(finest_scale_mm=2.0, descriptor_reach=2.0, node_spacing=3.0, warps=2, jacobian_blur=3.0),
    "accurate": FeatureParameters(
        smoothness=0.65,
        contrast_weight=2.2,
        noise_floor=0.02,
        descriptor_reach=5.0,
        descriptor_spacing=1.4,
        pyramid_factor=1.5,
        warps=4,
    ),
    "paper": PaperParameters(),
}

_DEFAULTS_OF_METHODS = {preset.method: type(preset)() for preset in PRESETS.values()}
# Values that name every parameter of the first release were complete, so what came later stays off for them.
_FIRST_FEATURE_NAMES = {
    *("smoothness", "contrast_weight", "noise_floor", "finest_scale_mm", "node_spacing"),
    *("descriptor_reach", "descriptor_spacing", "pyramid_factor", "warps", "sweeps"),
}
_LATER_NUMBERS_OFF = {
    "sliding_rounds": 0,
    "jacobian_blur": 0.0,
    "mask_margin": 0.0,
    "air_margin": 0.0,
    "settled_step": 0.0,
}
_LATER_FEATURES_OFF = {"data_term": SAME_CONTRAST, **_LATER_NUMBERS_OFF}


def overridden(parameters: Parameters, overrides: Mapping[str, Any]) -> Parameters:
    """`parameters` with some values replaced. Naming the other "method" starts from that method's defaults."""
    values = dict(overrides)
    method = values.pop("method", parameters.method)
    if method != parameters.method:
        if not isinstance(method, str) or method not in _DEFAULTS_OF_METHODS:
            raise ChronoRegError(f"method must be one of {', '.join(_DEFAULTS_OF_METHODS)}, not {method!r}.")
        parameters = _DEFAULTS_OF_METHODS[method]
    names = [field.name for field in dataclasses.fields(parameters)]
    for name in values:
        if name not in names:
            raise ChronoRegError(f"The method '{method}' has no parameter {name!r}. It has {', '.join(names)}.")
    if values.keys() >= _FIRST_FEATURE_NAMES:
        values = _LATER_FEATURES_OFF | values
    return dataclasses.replace(parameters, **values)


def parameter_values(parameters: Parameters) -> dict[str, Any]:
    """Every value, resolved, in the form that `overridden` takes."""
    return {"method": parameters.method, **dataclasses.asdict(parameters)}


def given_values(parameters: Parameters) -> dict[str, Any]:
    """Less those that are off or left to the images, so that a job that began before they existed can be resumed."""
    values = parameter_values(parameters).items()
    return {name: value for name, value in values if value not in ("auto", _LATER_NUMBERS_OFF.get(name))}


def off_in(given: object) -> dict[str, Any]:
    """The later features that are off in `given_values`."""
    if not isinstance(given, Mapping) or given.get("method") != FeatureParameters.method:
        return {}
    return {name: value for name, value in _LATER_NUMBERS_OFF.items() if name not in given}


def format_params(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def parse_params(text: str) -> dict[str, Any]:
    """Text such as "smoothness=1.2, warps=4"."""
    values: dict[str, Any] = {}
    for entry in filter(str.strip, text.lower().replace(";", ",").split(",")):
        name, _, value = (part.strip() for part in entry.partition("="))
        try:
            values[name] = value if name in ("method", "data_term") else float(value)
        except ValueError as error:
            raise ChronoRegError(f"A parameter is NAME=NUMBER, with a decimal point, not {entry.strip()!r}.") from error
    return values
