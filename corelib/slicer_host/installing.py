"""The Python that runs jobs, and its packages."""

import importlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from importlib import metadata
from pathlib import Path

import slicer
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from corelib.errors import ChronoRegError
from corelib.settings.packages import CUPY, HUB, LEARNING, REQUIREMENTS, TPE
from corelib.slicer_host.workers import Interpreter, stop_idle_worker

_PYTHON_SETTING = "ChronoReg/Python"
_GPU_OFFERED_SETTING = "ChronoReg/GpuOffered"
_ELSEWHERE = "run jobs in another Python environment, under Advanced."
# Slicer was built with these, and may break with others.
_SHIPPED = ("numpy", "pillow", "pydicom", "scipy", "simpleitk")


def external_python() -> str:
    """Empty for Slicer's own. It is a setting of the application: a scene must not name a program to run."""
    return str(slicer.app.userSettings().value(_PYTHON_SETTING) or "")


def set_external_python(path: str) -> None:
    slicer.app.userSettings().setValue(_PYTHON_SETTING, path.strip().strip('"'))


def interpreter() -> Interpreter:
    if python := external_python():
        # Slicer's own variables would make another Python load Slicer's libraries.
        return Interpreter(python, slicer.util.startupEnvironment(), slicer.app.temporaryPath)
    return Interpreter(sys.executable, dict(os.environ), slicer.app.temporaryPath)


def has_packages(*, learning: bool) -> bool:
    with suppress(ChronoRegError):
        return bool(external_python()) or not _missing([*REQUIREMENTS, *(LEARNING.values() if learning else ())])
    return False


def ensure_packages(*, gpu: bool, learning: bool = False, tpe: bool = False, hub: bool = False) -> None:
    """Add what is missing to Slicer's Python, after asking. No package that is there changes its version."""
    if external_python():
        return
    wanted = [*REQUIREMENTS, *(LEARNING.values() if learning else ()), *([TPE] if tpe else ())]
    wanted += [HUB] if hub else []
    if gpu and not _has_cupy():
        if not (cupy := _cupy_for_driver()):
            raise ChronoRegError(
                f"No NVIDIA driver for CUDA {min(CUPY)} or later was found.", "Choose the device 'cpu'."
            )
        wanted.append(cupy)
    missing = _missing(wanted)
    if LEARNING["torch"] in missing and sys.platform == "darwin":
        # The PyTorch extension would downgrade Slicer's NumPy for an old build.
        raise ChronoRegError(
            f"{LEARNING['torch']} has no build for Slicer's Python on macOS.", f"Instead, {_ELSEWHERE}"
        )
    if others := [text for text in missing if text != LEARNING["torch"]]:
        names = _names(others)
        question = (
            f"ChronoReg needs these Python packages: {names}.\n\nDownload them into Slicer? No other package changes."
        )
        if not slicer.util.confirmOkCancelDisplay(question):
            raise ChronoRegError(f"ChronoReg cannot run without {names}.", f"Allow the installation, or {_ELSEWHERE}")
        _install(others)
    if LEARNING["torch"] in missing:
        _install_torch()


def offer_gpu() -> None:
    """Once, to the owner of an NVIDIA card. Afterwards, choosing the device cuda installs CuPy."""
    settings = slicer.app.userSettings()
    if external_python() or settings.value(_GPU_OFFERED_SETTING) or _has_cupy() or not (cupy := _cupy_for_driver()):
        return
    settings.setValue(_GPU_OFFERED_SETTING, "yes")
    question = (
        f"This computer has an NVIDIA GPU. Download {_names([cupy])} and its CUDA libraries into Slicer, to use it? "
        "They are large. No other package changes.\n\nOtherwise the CPU is used, until you choose the device cuda."
    )
    if slicer.util.confirmOkCancelDisplay(question):
        _install([cupy])


def installed_versions() -> Mapping[str, str]:
    """Reading them takes as long as a quick registration, and an installation changes a folder's date."""
    return _versions(tuple(Path(folder).stat().st_mtime_ns for folder in sys.path if os.path.isdir(folder)))  # noqa: PTH112


@lru_cache(maxsize=1)
def _versions(dates: tuple[int, ...]) -> Mapping[str, str]:
    """Of two copies of a package, the first on the path counts."""
    found = reversed([package.metadata for package in metadata.distributions()])
    return {canonicalize_name(package["Name"]): package["Version"] for package in found if "Name" in package}


def _missing(wanted: list[str]) -> list[str]:
    installed, missing = installed_versions(), []
    for text in wanted:
        requirement = Requirement(text)
        if (version := installed.get(name := canonicalize_name(requirement.name))) is None:
            missing.append(text)
        # Slicer's own builds bear names like 2.5.2rc2.dev6, which sort below their release.
        elif (parsed := _parsed(version)) and parsed.base_version not in requirement.specifier:
            remedy = (
                "It is a part of Slicer, so install Slicer 5.10 or later afresh" if name in _SHIPPED else "Install that"
            )
            raise ChronoRegError(f"ChronoReg needs {text}, but Slicer has {version}.", f"{remedy}, or {_ELSEWHERE}")
    return missing


def _parsed(version: str) -> Version | None:
    with suppress(InvalidVersion):
        return Version(version)
    return None


def _names(requirements: list[str]) -> str:
    return ", ".join(Requirement(text).name for text in requirements)


def _install(missing: list[str]) -> None:
    stop_idle_worker()
    pins = [f"{name}=={version}\n" for name, version in installed_versions().items() if _parsed(version)]
    with tempfile.TemporaryDirectory() as folder:
        constraints = Path(folder) / "constraints.txt"
        constraints.write_text("".join(pins), encoding="utf-8")
        try:
            # Without a wheel, as for Numba on macOS, pip would compile for minutes and then fail.
            slicer.util.pip_install(["--only-binary", ":all:", "--constraint", str(constraints), *missing])
        except subprocess.CalledProcessError as error:
            names, advice = _names(missing), "Check the network, or"
            if sys.platform == "darwin" and "numba" in names:
                advice = "On macOS, Numba has no build that suits Slicer 5.12's Python. Instead,"
            raise ChronoRegError(
                f"{names} could not be installed beside Slicer's own packages; the Python console shows why.",
                f"{advice} {_ELSEWHERE}",
            ) from error
    importlib.invalidate_caches()


def _install_torch() -> None:
    """Slicer's PyTorch extension knows which build suits the driver."""
    try:
        import PyTorchUtils
    except ImportError as error:
        raise ChronoRegError(
            "Networks need torch.", f"Add the PyTorch extension in the Extensions Manager and restart, or {_ELSEWHERE}"
        ) from error
    stop_idle_worker()
    wanted = str(Requirement(LEARNING["torch"]).specifier)
    try:
        torch = PyTorchUtils.PyTorchUtilsLogic().installTorch(askConfirmation=True, torchVersionRequirement=wanted)
    except (subprocess.CalledProcessError, ImportError) as error:
        raise ChronoRegError(
            f"torch could not be installed ({error}).", f"Check the network, or {_ELSEWHERE}"
        ) from error
    if torch is None:
        raise ChronoRegError("Networks cannot run without torch.", f"Allow the installation, or {_ELSEWHERE}")


def _has_cupy() -> bool:
    return any(name.startswith("cupy") for name in installed_versions())


def _cupy_for_driver() -> str | None:
    printed = ""
    with suppress(OSError, subprocess.TimeoutExpired):
        if tool := shutil.which("nvidia-smi"):
            hidden = getattr(subprocess, "CREATE_NO_WINDOW", 0)
            printed = subprocess.run(
                [tool], capture_output=True, text=True, errors="replace", timeout=20, creationflags=hidden
            ).stdout
    found = re.search(r"CUDA[\w ]* Version: *(\d+)", printed)
    return CUPY[min(int(found[1]), max(CUPY))] if found and int(found[1]) >= min(CUPY) else None
