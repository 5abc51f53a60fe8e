"""The arguments that several commands share."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from corelib.settings.declaring import declaration
from corelib.settings.inputs import ImageFiles, PairInputs
from corelib.settings.quality import QualitySettings
from corelib.settings.radiotherapy import ApplySettings
from corelib.settings.registration import RegistrationSettings
from corelib.settings.tuning import TuningSettings

Filled = TypeVar("Filled")


def declared(settings: type, name: str, metavar: str | None = None) -> Any:
    """An option with a setting's own help and choices."""
    metadata = declaration(settings, name).metadata
    return typer.Option(help=metadata["help"], metavar=metavar or "|".join(metadata.get("choices", ["NUMBER"])))


def filled(settings: type[Filled], arguments: Mapping[str, Any]) -> Filled:
    """Settings from a command's arguments of the same names."""
    return settings(**{name: arguments[name] for name in inspect.signature(settings).parameters if name in arguments})


Fixed = Annotated[Path, typer.Argument(help="The image that stays: a file or a DICOM folder.", metavar="FIXED")]
Moving = Annotated[Path, typer.Argument(help="The image that is warped onto it.", metavar="MOVING")]
Out = Annotated[Path, typer.Option(help="The folder for the result.", metavar="DIR")]
ModelOut = Annotated[Path, typer.Option(help="The folder for the model.", metavar="MODEL_DIR")]
Preset = Annotated[str, declared(RegistrationSettings, "preset")]
Params = Annotated[
    Path | None, typer.Option(help="Values that replace the preset's, as in a result's params.json.", metavar="FILE")
]
Init = Annotated[str, declared(RegistrationSettings, "init")]
Device = Annotated[str, declared(RegistrationSettings, "device")]
Coordinates = Annotated[str | None, declared(PairInputs, "landmark_coordinates")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a finished result in that folder.")]
Series = Annotated[str | None, typer.Option(help="Which of several DICOM series to read.", metavar="NUMBER|UID")]
Mask = Annotated[Path | None, typer.Option(help="Match only where this image is positive.", metavar="FILE")]
RawSize = Annotated[tuple[int, int, int] | None, typer.Option(help="The voxel counts of raw volumes.", metavar="X Y Z")]
RawSpacing = Annotated[
    tuple[float, float, float] | None, typer.Option(help="The voxel size of raw volumes, in mm.", metavar="X Y Z")
]
Result = Annotated[Path, typer.Argument(help="The folder of one registration.", metavar="RESULT_DIR")]
Inverse = Annotated[bool, typer.Option("--inverse", help=declaration(ApplySettings, "inverse").metadata["help"])]
OverwriteFile = Annotated[bool, typer.Option("--overwrite", help="Replace that file.")]
Points = Annotated[Path | None, typer.Option(help="Points in that image. They only score the result.", metavar="FILE")]
Structures = Annotated[
    Path | None,
    typer.Option(help="That image's structure set, segmentation or label map. They only score.", metavar="FILE"),
]
MaxDistance = Annotated[float | None, declared(QualitySettings, "max_distance_mm")]
MinDice = Annotated[float, declared(QualitySettings, "min_dice")]
MaxVolume = Annotated[float | None, declared(QualitySettings, "max_volume_percent")]
MaxFolded = Annotated[int, declared(QualitySettings, "max_folded_voxels")]
Consistency = Annotated[bool, declared(QualitySettings, "consistency")]
Objective = Annotated[str, declared(TuningSettings, "objective")]
Search = Annotated[str, declared(TuningSettings, "search")]
Evaluations = Annotated[int, declared(TuningSettings, "evaluations")]
Seed = Annotated[int, declared(TuningSettings, "seed")]
Vary = Annotated[
    list[str] | None,
    typer.Option(
        help="A parameter to tune; repeat it or use commas. By default, those that matter most for the preset.",
        metavar="NAME[=LOW:HIGH[:STEP]]",
    ),
]


def pair_inputs(arguments: Mapping[str, Any]) -> PairInputs:
    def files(role: str) -> ImageFiles:
        parts = {part: arguments.get(f"{role}_{part}") for part in ("series", "mask", "landmarks", "structures")}
        return ImageFiles(arguments[role], **parts)

    coordinates, size, spacing = map(arguments.get, ("landmark_coordinates", "raw_size", "raw_spacing"))
    return PairInputs(files("fixed"), files("moving"), coordinates, size, spacing)


def registration_settings(preset: str, params: Path | None, init: str, device: str) -> RegistrationSettings:
    settings = RegistrationSettings(preset=preset, init=init, device=device)
    if not params:
        return settings
    from corelib.io.params import read_params

    return replace(settings, params=read_params(params, preset))
