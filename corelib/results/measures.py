"""The blocks of result.json that say how good a registration is."""

from typing import Any, NotRequired, TypedDict


class JacobianSummary(TypedDict):
    min: float
    max: float
    mean: float
    folded_voxels: int
    sliding_folded_voxels: NotRequired[int]
    """Those at a sliding surface, which `folded_voxels` leaves out. An old result counts all together."""
    voxels: int


class Match(TypedDict):
    after_init: float
    after: float
    overlap: float
    mask_overlap: NotRequired[float]


class Tre(TypedDict):
    before: float
    after_init: float
    mean: float
    sd: float | None
    p95: float
    max: float


class Check(TypedDict):
    before: float | None
    after: float | None
    tolerance: float | None
    status: str
    status_before: str
    structure: NotRequired[str | None]


class Quality(TypedDict):
    checks: dict[str, Check]
    structures: list[dict[str, Any]]
    consistency_mm: dict[str, float] | None


class Rigid(TypedDict):
    isocentre_mm: tuple[float, ...]
    shifts_mm: tuple[float, ...]
    rotations_degrees: tuple[float, ...]
    convention: str


class Guiding(TypedDict):
    """All that has guided a field, also in the results that it was made from."""

    fixed_mm: list[list[float]]
    moving_mm: list[list[float]]
    structures: list[str]
    rigid: list[str]
