"""The settings of training PaIRNet, and of comparing images with it."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError
from corelib.settings.checking import check
from corelib.settings.declaring import Settings, choice, declared, flag, like, number, optional_number, text
from corelib.settings.networks import NetworkTraining
from corelib.settings.registration import RegistrationSettings

IMAGENET_MODEL = "timm/resnet18.a1_in1k"
SEARCHED_RATES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5)
# By backbone and number of dimensions.
_SIDES = {("small", 2): 64, ("small", 3): 40, ("resnet18", 2): 200, ("resnet18", 3): 96}
_BATCHES = {2: 24, 3: 12}
_STEPS = {2: 3000, 3: 2000}
_MOST_EPOCHS = 500
_CROSS_VALIDATED_BELOW = 150
_FOLDS = 5


@dataclass(frozen=True, kw_only=True)
class ComparisonTraining(Settings):
    backbone: str = choice("small", ["small", "resnet18"], "small trains on a CPU. resnet18 is the paper's, for a GPU.")
    baseline: bool = flag(False, "Predict the target from each image alone, as the paper's baseline does.")
    epochs: int | None = optional_number(
        1, 1_000_000, "The most passes over the training images. By default, as many as take a few minutes on a CPU."
    )
    seed: int = like(NetworkTraining, "seed")
    folds: int | None = optional_number(
        1,
        100,
        "Cross-validate in this many folds; 1 makes one split. By default 5 where the table has no splits and fewer "
        f"than {_CROSS_VALIDATED_BELOW} subjects or groups.",
    )
    patience: int = number(20, 1, 1_000_000, "Stop after this many validations without a gain.")
    learning_rate: float | None = optional_number(
        1e-8,
        1000,
        "Adam's highest rate. By default 0.01 for the small backbone, 0.001 for resnet18, and 0.0003 if pretrained.",
    )
    search_learning_rate: bool = flag(False, "Train at each rate from 0.1 to 0.00001, and keep what validates best.")
    batch_size: int | None = optional_number(2, 4096, "Images in each step. By default 24 in 2D, and 12 in 3D.")
    side: int | None = optional_number(
        16,
        2048,
        "The mean side of what the network sees, in pixels. By default 64 in 2D and 40 in 3D; 200 and 96 for resnet18.",
    )
    scale: str = choice(
        "auto",
        ["auto", "mm", "fit"],
        "mm keeps true sizes, and fit resizes each image to fill the network's view. "
        "auto is fit where pictures have no pixel size.",
    )
    intensities: str = choice(
        "auto",
        ["auto", "image", "cohort"],
        "Scale each image by its own intensities, or all alike, if they are calibrated. auto lets validation choose.",
    )
    deformation: str = choice(
        "auto",
        ["auto", "on", "off"],
        "Also learn from registering each subject's visits to each other. auto lets validation choose. "
        "off registers nothing, so the report lacks the untrained measure.",
    )
    pretrained: bool = flag(False, f"Start the 2D resnet18 from ImageNet weights. This downloads {IMAGENET_MODEL}.")
    pretrained_file: Any = declared(
        Path, None, "Those weights as a safetensors file, in place of the download.", "FILE"
    )
    rotation_degrees: float = number(10.0, 0, 180, "Turn each training image at random, by up to this angle.")
    shift: float = number(0.05, 0, 0.5, "Move each training image at random, by up to this part of its size.")
    zoom: float = number(0.0, 0, 1, "Resize each training image at random, by up to this part. It hides growth.")
    contrast: float = number(0.1, 0, 1, "Vary each training image's gamma, gain and offset by about this part.")
    noise: float = number(0.08, 0, 1, "Add noise to each training image, of up to this part of its usual intensity.")
    flip: bool = flag(True, "Mirror subjects at random. Turn it off where left and right tell the change apart.")
    device: str = like(RegistrationSettings, "device")
    mixed_precision: bool = like(NetworkTraining, "mixed_precision")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.search_learning_rate and self.learning_rate:
            raise ChronoRegError("Give a learning rate or search for one, not both.")
        if self.pretrained_file is not None:
            check("pretrained_file", self.pretrained_file, str | PathLike)
            vars(self)["pretrained_file"] = str(Path(self.pretrained_file).expanduser().absolute())
        if self.is_pretrained and self.backbone != "resnet18":
            raise ChronoRegError("ImageNet weights are for the backbone resnet18.", "Choose that too.")
        if self.baseline and self.deformation == "on":
            raise ChronoRegError("The baseline predicts from each image alone.", "Leave the deformation out.")

    @property
    def is_pretrained(self) -> bool:
        return self.pretrained or self.pretrained_file is not None

    @property
    def rates(self) -> tuple[float, ...]:
        usual = 1e-2 if self.backbone == "small" else 3e-4 if self.is_pretrained else 1e-3
        return SEARCHED_RATES if self.search_learning_rate else (self.learning_rate or usual,)

    def fold_count(self, units: int, *, has_splits: bool) -> int:
        """`units` counts the subjects, or their groups."""
        if self.folds and self.folds > 1 and has_splits:
            raise ChronoRegError(
                "Cross-validation would train on the table's test rows.", "Remove the splits or the folds."
            )
        if self.folds and self.folds > units:
            raise ChronoRegError(f"{self.folds} folds need as many subjects or groups, but there are {units}.")
        return self.folds or (1 if has_splits or units >= _CROSS_VALIDATED_BELOW else min(_FOLDS, units))

    def resolved(self, *, dimensions: int, images: int, folds: int, has_scale: bool) -> "ComparisonTraining":
        """With the defaults that depend on the cohort. `images` counts those that one fold trains on."""
        batch = self.batch_size or _BATCHES[dimensions]
        steps = _STEPS[dimensions] / min(folds, 3)
        return replace(
            self,
            epochs=self.epochs or min(max(round(steps / -(-images // batch)), 3), _MOST_EPOCHS),
            folds=folds,
            learning_rate=None if self.search_learning_rate else self.rates[0],
            batch_size=batch,
            side=self.side or _SIDES[self.backbone, dimensions],
            scale=("mm" if has_scale else "fit") if self.scale == "auto" else self.scale,
        )


@dataclass(frozen=True, kw_only=True)
class ComparisonUse(Settings):
    """One comparison with a trained model."""

    map: str = choice(
        "evidence",
        ["evidence", "paper"],
        "evidence shows where the score changed, on one scale for all visits. paper is coarse, and always peaks at 1.",
    )
    device: str = like(RegistrationSettings, "device")
    covariate_values: str | None = text(
        None, 'For a model with covariates: one value of each, or one for each image, as in "age=71,73; sex=F".', "TEXT"
    )

    @property
    def covariates(self) -> dict[str, list[str]]:
        check("covariate_values", self.covariate_values, str | None)
        entries = [entry.rpartition("=") for entry in (self.covariate_values or "").split(";") if entry.strip()]
        if not all(name.strip() for name, _, _ in entries):
            raise ChronoRegError(f'Give covariates as in "age=71,73; sex=F", not {self.covariate_values!r}.')
        return {name: values.split(",") for name, _, values in entries}


@dataclass(frozen=True, kw_only=True)
class TumourCohort(Settings):
    subjects: int | None = optional_number(1, 100_000, "By default 100, or one for each image that is given.")
    dimensions: int = number(2, 2, 3, "In 2D, a volume gives its middle axial slice.", "2|3")
    nuisance: bool = flag(True, "Turn, shift and relight each image at random, as in the paper's Appendix F.")
    seed: int = like(NetworkTraining, "seed", "The same seed gives the same cohort.")
