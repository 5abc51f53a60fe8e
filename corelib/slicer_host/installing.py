"""The Python that runs jobs, and its packages."""

import importlib
import re
import shutil
import subprocess
import tempfile
from importlib import metadata
from pathlib import Path

import slicer
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from corelib.errors import ChronoRegError
from corelib.settings.packages import CUPY, LEARNING, REQUIREMENTS

_PYTHON_SETTING = "ChronoReg/Python"
_ELSEWHERE = "run jobs in another Python environment, under Advanced."


def external_python() -> str:
    """Empty for Slicer's own. It is a setting of the application: a scene must not name a program to run."""
    return str(slicer.app.userSettings().value(_PYTHON_SETTING) or "")


def set_external_python(path: str) -> None:
    slicer.app.userSettings().setValue(_PYTHON_SETTING, path.strip().strip('"'))


def ensure_packages(*, gpu: bool, learning: bool = False) -> None:
    """Add what is missing to Slicer's Python, after asking. No package that is there changes its version."""
    if external_python():
        return
    installed = installed_versions()
    wanted = [*REQUIREMENTS, *([_cupy()] if gpu and not any(name.startswith("cupy") for name in installed) else [])]
    wanted += LEARNING.values() if learning else []
    missing = []
    for text in wanted:
        requirement = Requirement(text)
        if (version := installed.get(canonicalize_name(requirement.name))) is None:
            missing.append(text)
        elif not requirement.specifier.contains(version, prereleases=True):
            raise ChronoRegError(f"ChronoReg needs {text}, but Slicer has {version}. Upgrade it, or {_ELSEWHERE}")
    if others := [text for text in missing if text != LEARNING["torch"]]:
        _install(others, installed)
    if LEARNING["torch"] in missing:
        _install_torch()


def installed_versions() -> dict[str, str]:
    """Of two copies of a package, the first on the path counts."""
    found = reversed([package.metadata for package in metadata.distributions()])
    return {canonicalize_name(package["Name"]): package["Version"] for package in found if "Name" in package}


def _install(missing: list[str], installed: dict[str, str]) -> None:
    names = ", ".join(Requirement(text).name for text in missing)
    question = (
        f"ChronoReg needs these Python packages: {names}.\n\nDownload them into Slicer? No other package changes."
    )
    if not slicer.util.confirmOkCancelDisplay(question):
        raise ChronoRegError(f"ChronoReg cannot run without {names}. Allow the installation, or {_ELSEWHERE}")
    with tempfile.TemporaryDirectory() as folder:
        constraints = Path(folder) / "constraints.txt"
        constraints.write_text("".join(f"{name}=={version}\n" for name, version in installed.items()), encoding="utf-8")
        try:
            # Without a wheel, as for Numba on macOS, pip would compile for minutes and then fail.
            slicer.util.pip_install(["--only-binary", ":all:", "--constraint", str(constraints), *missing])
        except subprocess.CalledProcessError as error:
            raise ChronoRegError(
                f"{names} could not be installed beside Slicer's own packages; the Python console shows why. "
                f"Check the network, or {_ELSEWHERE}"
            ) from error
    importlib.invalidate_caches()


def _install_torch() -> None:
    """Slicer's PyTorch extension knows which build suits the driver."""
    try:
        import PyTorchUtils
    except ImportError as error:
        raise ChronoRegError(
            f"Networks need torch. Add the PyTorch extension in the Extensions Manager and restart, or {_ELSEWHERE}"
        ) from error
    wanted = str(Requirement(LEARNING["torch"]).specifier)
    try:
        torch = PyTorchUtils.PyTorchUtilsLogic().installTorch(askConfirmation=True, torchVersionRequirement=wanted)
    except (subprocess.CalledProcessError, ImportError) as error:
        raise ChronoRegError(f"torch could not be installed ({error}). Check the network, or {_ELSEWHERE}") from error
    if torch is None:
        raise ChronoRegError(f"Networks cannot run without torch. Allow the installation, or {_ELSEWHERE}")


def _cupy() -> str:
    tool = shutil.which("nvidia-smi")
    printed = subprocess.run([tool], capture_output=True, text=True, errors="replace").stdout if tool else ""
    found = re.search(r"CUDA[\w ]* Version: *(\d+)", printed)
    if not found or int(found[1]) < min(CUPY):
        raise ChronoRegError(f"No NVIDIA driver for CUDA {min(CUPY)} or later was found. Choose the device 'cpu'.")
    return CUPY[min(int(found[1]), max(CUPY))]
