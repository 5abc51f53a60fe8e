"""ImageNet weights for the 2D ResNet-18, under the names that timm and torchvision give them."""

import re
import sys
from pathlib import Path

from corelib.errors import ChronoRegError, MissingPackageError
from corelib.longitudinal.networks import PaIRNet
from corelib.settings.comparison import IMAGENET_MODEL, ComparisonTraining
from corelib.settings.packages import HUB, install_command
from corelib.training.tensor_files import Tensors, read_tensors

_FILE = "model.safetensors"
_BY_HAND = f"Download {_FILE} from huggingface.co/{IMAGENET_MODEL}, and give it as the pretrained file."
_STEM_LAYERS = 4
_NAMES = {
    **{"0": "conv1", "1": "bn1", "shortcut.0": "downsample.0", "shortcut.1": "downsample.1"},
    **{"body.0": "conv1", "body.1": "bn1", "body.3": "conv2", "body.4": "bn2"},
}


def starting_weights(settings: ComparisonTraining, dimensions: int, channels: int) -> Tensors:
    """For the backbone. There are none unless they are asked for."""
    if not settings.is_pretrained:
        return {}
    if dimensions != 2:
        raise ChronoRegError("ImageNet weights are for 2D images, and these are 3D.", "Train without them.")
    path = Path(settings.pretrained_file or _downloaded())
    stored, weights = read_tensors(path)[0], Tensors()
    for name, fresh in PaIRNet(backbone="resnet18", channels=3).backbone.state_dict().items():
        weights[name] = stored.get(
            theirs := _their_name(name), fresh if name.endswith("tracked") else fresh.new_empty(0)
        )
        if weights[name].shape != fresh.shape or not weights[name].isfinite().all():
            raise ChronoRegError(f"{path}: It is not a ResNet-18: its {theirs} is missing or unusable.", _BY_HAND)
    if channels == 1:
        # What the three would make of a grey picture.
        weights["0.weight"] = weights["0.weight"].sum(1, keepdim=True)
    return weights


def _their_name(name: str) -> str:
    def block(found: re.Match[str]) -> str:
        stage, place = divmod(int(found[1]) - _STEM_LAYERS, 2)
        return f"layer{stage + 1}.{place}.{_NAMES[found[2]]}"

    layer, part = name.rsplit(".", 1)
    return f"{_NAMES.get(layer) or re.sub(r'^([0-9]+)[.](.+)', block, layer)}.{part}"


def _downloaded() -> str:
    try:
        from huggingface_hub import hf_hub_download
    except ImportError as error:
        raise MissingPackageError(
            "Downloading the ImageNet weights needs huggingface-hub, the extra 'imagenet'.",
            f"Run {install_command(sys.executable, [HUB])} Or: {_BY_HAND}",
        ) from error
    try:
        return hf_hub_download(IMAGENET_MODEL, _FILE)
    except Exception as error:
        # The client raises the errors of whichever HTTP library it has.
        raise ChronoRegError(f"The ImageNet weights could not be downloaded ({error}).", _BY_HAND) from error
