"""A registration's quality checks, as the rows of a table."""

from collections.abc import Mapping
from typing import Any

HEADER = ("Check", "Before", "After", "Tolerance", "Result")
_CHECKS = {
    "landmarks_mm": ("Landmark error, mm", ".2f"),
    "dice": ("Lowest Dice", ".3f"),
    "surface_mm": ("Surface distance, mm", ".2f"),
    "volume_percent": ("Volume difference, %", ".1f"),
    "consistency_mm": ("Consistency, mm", ".2f"),
    "match": ("Match", ".2f"),
    "mask_overlap": ("Overlap of masks", ".2f"),
    "folded_voxels": ("Folded voxels", ".0f"),
}


def check_rows(record: Mapping[str, Any]) -> list[list[str]]:
    """Those that failed come first, and those that were not measured last."""
    rows = []
    for name, check in (record.get("quality") or {}).get("checks", {}).items():
        heading, form = _CHECKS.get(name, (name, "g"))
        figures = ["" if check[key] is None else format(check[key], form) for key in ("before", "after", "tolerance")]
        rows.append(
            [f"{heading}: {check['structure']}" if check.get("structure") else heading, *figures, check["status"]]
        )
    return sorted(rows, key=lambda row: {"failed": 0, "not measured": 2}.get(row[-1], 1))
