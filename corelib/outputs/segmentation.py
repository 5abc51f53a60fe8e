"""The rows and files of a segmentation by atlases."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from corelib.atlases.measuring import Fused
from corelib.atlases.segmenting import Part, Segmented
from corelib.geometry import Grid
from corelib.geometry.grid import grid_in_3d
from corelib.io import write_volume
from corelib.io.atlases import AtlasRow
from corelib.io.structures import StoredStructures, write_structures
from corelib.io.tables.delimited import write_rows
from corelib.outputs.visits.findings import rounded, slab_to_area, unit_of
from corelib.results import names
from corelib.results.records import Block, SegmentationRecord
from corelib.results.records.segmentations import HIGH_AGREEMENT, LEAST_AGREEMENT
from corelib.results.records.tracks import SIZE_COLUMNS


def structure_rows(structures: Sequence[Fused], grid: Grid) -> list[Block]:
    unit, whole = unit_of(grid), grid_in_3d(grid)
    voxel = abs(np.linalg.det(whole.index_to_world)) / 1000 * slab_to_area(whole)
    return [
        {
            "label": own.structure.number,
            "name": own.structure.name,
            SIZE_COLUMNS[unit]: rounded(voxel * own.size),
            f"least_atlas_{unit}": rounded(voxel * min(own.atlas_sizes, default=np.nan), 4),
            f"most_atlas_{unit}": rounded(voxel * max(own.atlas_sizes, default=np.nan), 4),
            "atlases": own.atlases,
            "agreement": rounded(own.agreement, 3),
            "sureness": _sureness(own.agreement),
            "note": _note(own),
        }
        for own in structures
    ]


def atlas_row(row: AtlasRow, part: Part) -> Block:
    figures = {name: rounded(getattr(part, name), 3) for name in ("match", "agreement", "weight")}
    return {
        "subject": row.subject,
        "status": part.status,
        "structures": part.structures,
        **figures,
        "problem": part.problem,
    }


def write_segmentation(result: Segmented, record: SegmentationRecord, folder: Path) -> None:
    write_volume(result.labels, folder / names.LABELS_FILE, verdict=result.verdict)
    write_volume(result.disagreement, folder / names.DISAGREEMENT_FILE, verdict=result.verdict)
    scan, stored = (
        record.inputs["image"],
        StoredStructures([own.structure for own in result.structures], label="Atlases"),
    )
    for name in (names.STRUCTURES_FILE, names.STRUCTURES_DICOM_FILE)[: 1 + bool(scan.get("frame_uid"))]:
        write_structures(stored, result.labels.grid, scan, folder / name, result.verdict)
    write_rows(folder / names.VOLUMES_FILE, record.structures)
    write_rows(folder / names.ATLASES_FILE, record.atlases)


def _sureness(agreement: float | None) -> str:
    if agreement is None:
        return "unknown"
    return "high" if agreement >= HIGH_AGREEMENT else "moderate" if agreement >= LEAST_AGREEMENT else "low"


def _note(own: Fused) -> str:
    facts = {
        "No voxel went to it.": not own.size,
        "The image's edge cuts it.": own.is_cut,
        "It ends where the atlases do.": own.is_unshown,
    }
    return " ".join(fact for fact, holds in facts.items() if holds)
