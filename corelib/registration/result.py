"""What `register` returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from corelib.geometry import DisplacementField


@dataclass(frozen=True, kw_only=True)
class Registration:
    """The field, and how it was found.

    `params` holds every flow parameter, as `register` accepts them, or describes the model. `init` and `device` are
    what was used, never "auto". `seconds` covers the alignment and the solve. Optical flow names its `data_term`.
    Unless `supported`, the images share too little detail for a deformation, and the field is the start alone.
    Where the `transform` is rigid or affine, it is the field's `initial_matrix`.
    """

    field: DisplacementField
    params: Mapping[str, Any]
    init: str
    device: str
    seconds: float
    transform: str = "deformable"
    data_term: str | None = None
    supported: bool = True
