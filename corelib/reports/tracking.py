"""The report of one patient's change."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from markupsafe import Markup

from corelib.geometry import Volume
from corelib.geometry.grid import box_round, grid_in_3d
from corelib.geometry.structures import Structure
from corelib.geometry.volume import adopt_volume, occupied_corners_mm, volume_in_3d
from corelib.reports.pages import page
from corelib.reports.sign_off import SignOff
from corelib.reports.targets import Centre, nearest_centre
from corelib.reports.tracking_pictures import finding_picture, growth_picture, place_of, size_chart
from corelib.reports.viewer import viewer_at
from corelib.results.records import Block, TrackRecord, tracks
from corelib.tracking.changes import KINDS, Change, Tracked

# Of all visits together. The latest visits get the viewers.
_MOST_PICTURED, _MOST_VIEWERS, _MOST_CHARTS = 60, 3, 12
# Of all given structures, so that none is taken for a finding.
_VIOLET = 0.8, 0.45, 1


def tracking_report(
    record: TrackRecord, result: Tracked, scans: Sequence[Volume], structures: Sequence[Structure], sign_off: SignOff
) -> str:
    first, count = volume_in_3d(result.first), len(record.visits)
    pictured = sorted(record.findings, key=lambda row: (row["finding"], -row["visit"]))[:_MOST_PICTURED]
    sections: list[dict[str, Any]] = []
    for visit, scan, change in zip(record.visits[1:], scans[1:], result.changes, strict=True):
        later = adopt_volume(scan.array.astype(np.float32, copy=False), grid_in_3d(scan.grid))
        rows = [row for row in pictured if row["visit"] == visit["visit"]]
        centre = Centre(place_of(rows[0])) if rows else nearest_centre(structures, first.grid, first.grid.centre_mm)
        has_viewer = visit["visit"] > count - _MOST_VIEWERS
        sections.append(
            {
                "visit": visit,
                "findings": [(row, finding_picture(row, first, later, change)) for row in rows],
                "unpictured": sum(visit[f"{kind}_findings"] for kind in KINDS) - len(rows),
                "viewer": _viewer(result.first, change, visit, structures, centre) if has_viewer else None,
                "growth": growth_picture(first, change, centre.point_mm),
            }
        )
    charts = [(name, size_chart(rows, record.size_column)) for name, rows in record.courses.items()][:_MOST_CHARTS]
    return page(
        "tracking.html",
        result=record,
        sections=sections,
        charts=charts if count > 2 else [],
        words=tracks,
        sign_off=sign_off,
    )


def _viewer(first: Volume, change: Change, visit: Block, structures: Sequence[Structure], centre: Centre) -> Markup:
    findings, outlines = volume_in_3d(change.findings), []
    if findings.array.any():
        box, grid = box_round(findings.grid, occupied_corners_mm(findings), findings.grid.spacing_mm)
        outlines = [
            Structure(
                name=kind.title(),
                number=label,
                colour=tracks.FINDING_COLOURS[kind],
                coverage=adopt_volume((findings.array[box] == label).view(np.uint8), grid),
            )
            for label, kind in enumerate(KINDS, 1)
            if visit[f"{kind}_findings"]
        ]
    images = [("Visit 1", first), (f"Visit {visit['visit']}, aligned", change.later)]
    return viewer_at(centre, images, [*outlines, *(replace(own, colour=_VIOLET) for own in structures)], (), None)
