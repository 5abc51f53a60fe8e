"""The settings of training a registration network."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from corelib.errors import ChronoRegError
from corelib.settings.declaring import Settings, choice, flag, like, number, optional_number, text
from corelib.settings.registration import INITS, RegistrationSettings

CURRICULUM_PARTS = ("voxel", "blur", "tolerance")


def curriculum_parts(parts: str | Iterable[str]) -> tuple[str, ...]:
    """From "all", "none", or names, which one text parts with commas."""
    listed = parts if isinstance(parts, Iterable) and not isinstance(parts, str) else str(parts).split(",")
    names = {str(name).strip().lower() for name in listed}
    if names in ({"all"}, {"none"}):
        return CURRICULUM_PARTS if "all" in names else ()
    if not names <= set(CURRICULUM_PARTS):
        raise ChronoRegError(f"The curriculum is all, none, or some of {','.join(CURRICULUM_PARTS)}, not {parts!r}.")
    return tuple(name for name in CURRICULUM_PARTS if name in names)


@dataclass(frozen=True, kw_only=True)
class NetworkTraining(Settings):
    network: str = choice("pyramid", ["pyramid", "voxelmorph", "transmorph", "hvit"], "The architecture.")
    size: str = choice("small", ["small", "full"], "small trains on a CPU. full is the published size, for a GPU.")
    curriculum: str = text("blur", "The parts of the curriculum: all, none, or some of voxel,blur,tolerance.", "PARTS")
    epochs: int | None = optional_number(
        1,
        1_000_000,
        "Passes over the training images. By default, as many as make about 4,000 pairs, or 2,000 after a labeller.",
    )
    seed: int = number(0, 0, 2**32 - 1, "Decides the first weights, the pairs and any random split.")
    fold_free: bool = flag(True, "Integrate a velocity, and smooth the result wherever it would still fold.")
    similarity: str = choice("lncc", ["lncc", "mse"], "Local normalised cross-correlation, or mean squared error.")
    window: int = number(5, 3, 31, "The side of LNCC's window, in voxels. It is odd.")
    smoothness: float | None = optional_number(
        0.0, 1000, "Weight of the diffusion term. By default 0.6 with lncc, and 0.02 with mse."
    )
    dice_weight: float = number(0.0, 0, 1000, "Weight of the Dice term. At 0, labels are not trained on.")
    labeller_steps: int | None = optional_number(
        0, 10_000_000, "With a Dice term, the steps in which single scans' labels are learned first. By default 3,000."
    )
    tolerance_schedule: str = choice(
        "calibrated", ["calibrated", "paper"], "Take the tolerance from the run itself, or from the paper's table."
    )
    pace: str = choice(
        "clock", ["clock", "plateau"], "Fade blur and voxel weights as in the paper, or as the similarity stops rising."
    )
    learning_rate: float | None = optional_number(
        1e-8, 1000, "Adam's highest rate. By default 0.002 for small networks, and 0.0001 for full ones."
    )
    flip: bool = flag(False, "Mirror each training pair at random along each axis.")
    spacing_mm: float | None = optional_number(
        0.001, 1000, "The voxel size that the network sees. By default the cohort's median, coarser for large scans."
    )
    init: str = choice(
        "auto", INITS, "The alignment. auto keeps the stored positions if they agree, and is otherwise affine."
    )
    device: str = like(RegistrationSettings, "device")
    mixed_precision: bool = flag(True, "Compute in bfloat16 where the device is quicker with it.", incidental=True)
    activation_checkpointing: bool = flag(False, "Recompute activations: less memory, more time.", incidental=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        parts = curriculum_parts(self.curriculum)
        vars(self)["curriculum"] = "all" if parts == CURRICULUM_PARTS else ",".join(parts) or "none"
        if self.window % 2 == 0:
            raise ChronoRegError(f"window must be odd, not {self.window}.")
        if self.labeller_steps and not self.dice_weight:
            raise ChronoRegError("A labeller learns from labels.", "Give the Dice term a weight, such as 1.")
        if self.tolerance_schedule == "paper" and self.similarity != "lncc":
            raise ChronoRegError("The paper's tolerances are values of LNCC. With mse, take the calibrated ones.")

    def resolved(self, pairs_per_epoch: int, *, begun_without_labeller: bool = False) -> "NetworkTraining":
        """With the defaults that depend on other things, but for the spacing."""
        takes_default = self.labeller_steps is None and self.dice_weight and not begun_without_labeller
        labeller_steps = 3000 if takes_default else self.labeller_steps
        usual_smoothness = 0.6 if self.similarity == "lncc" else 0.02
        return replace(
            self,
            labeller_steps=labeller_steps,
            epochs=self.epochs or max(round((2000 if labeller_steps else 4000) / pairs_per_epoch), 10),
            smoothness=usual_smoothness if self.smoothness is None else self.smoothness,
            learning_rate=self.learning_rate or (2e-3 if self.size == "small" else 1e-4),
        )
