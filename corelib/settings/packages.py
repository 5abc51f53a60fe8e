"""What a job needs. An extension has no package metadata to say so; a test holds this to pyproject.toml."""

from collections.abc import Iterable

REQUIREMENTS = (
    "jinja2>=3.1",
    "matplotlib>=3.9",
    "nibabel>=5.3",
    "numba>=0.61,<0.69",
    "numpy>=2.0.2",
    "openpyxl>=3.1",
    "pillow>=10.1",
    "psutil>=5.9",
    "pydicom>=2.4.4",
    "python-dateutil>=2.8.2",
    "scikit-image>=0.24",
    "scipy>=1.13.1",
    "simpleitk>=2.5.2",
)
CLUSTER = "distributed>=2025.4"
HUB = "huggingface-hub>=0.24"
TPE = "optuna>=4"
CUPY = {12: "cupy-cuda12x[ctk]>=14", 13: "cupy-cuda13x[ctk]>=14"}
"""By the driver's CUDA version."""
LEARNING = {"safetensors": "safetensors>=0.4.3", "torch": "torch>=2.5"}
"""By module."""


def install_command(python: str, requirements: Iterable[str]) -> str:
    return " ".join([f'"{python}" -m pip install', *(f'"{text}"' for text in requirements)])
