"""Other libraries' images, known by their members: none of those libraries is imported."""

from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from corelib.errors import ChronoRegError


@runtime_checkable
class SimpleITKImage(Protocol):
    def GetPixelID(self) -> Any: ...  # noqa: N802

    def TransformIndexToPhysicalPoint(self, index: Any, /) -> Any: ...  # noqa: N802


@runtime_checkable
class SimpleITKTransform(Protocol):
    def GetTransformEnum(self) -> Any: ...  # noqa: N802


@runtime_checkable
class NibabelImage(Protocol):
    @property
    def dataobj(self) -> Any: ...

    @property
    def affine(self) -> Any: ...


@runtime_checkable
class HasArray(Protocol):
    """A NumPy array or a torch tensor."""

    def __array__(self) -> Any: ...


def plain_array(name: str, values: Any, dtype: type | None = None) -> NDArray[Any]:
    """Of anything like an array, also a torch tensor on any device. It may share their memory."""
    if not isinstance(values, np.ndarray | list | tuple):
        # NumPy would take such an image for a flat list, voxel by voxel.
        if isinstance(values, SimpleITKImage | NibabelImage):
            raise ChronoRegError(f"{name} must be an array of numbers, not an image.", "corelib.as_volume takes that.")
        if hasattr(values, "detach"):
            values = values.detach().cpu()
            values = values.float() if values.is_floating_point() and values.element_size() < 4 else values
    try:
        array = np.asarray(values, dtype)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ChronoRegError(f"{name} must be an array of numbers: {error}") from error
    if array.dtype.kind not in "biuf":
        found = array.dtype if array.ndim else type(values).__name__
        raise ChronoRegError(f"{name} must be an array of real numbers, not {found}.")
    return array
