"""Tracking one patient's volumes, and looking at the result, for a module's logic class."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import slicer

from corelib.errors import ChronoRegError
from corelib.files import AnyPath
from corelib.settings.visits import DAYS_IN, VisitFiles
from corelib.slicer_host.hierarchy import patient_of, require_drawn_on
from corelib.slicer_host.installing import ensure_packages
from corelib.slicer_host.job import Job
from corelib.slicer_host.logic import JobLogic
from corelib.slicer_host.results import TrackResult, require_kind
from corelib.slicer_host.sequences import Frames, frames_of
from corelib.tasks import TASKS

VISIT_ATTRIBUTE = "ChronoReg.FindingsOfVisit"
"""It marks the findings, so that those of one visit are shown at a time."""
_OPACITIES = {"before": 0.0, "after": 0.0, "aligned": 1.0, "difference": 1.0, "growth": 0.5}


class TrackLogic(JobLogic):
    def track(self, images: Any, **options: Any) -> TrackResult:
        """Takes the options of `startTrack`, and waits."""
        return self.startTrack(images, **options).wait()

    def startTrack(
        self,
        images: Any,
        *,
        structures: Any = None,
        times: Sequence[Any] | str = (),
        outputFolder: AnyPath | None = None,
        **settings: Any,
    ) -> Job[TrackResult]:
        """`images` is a list of one patient's volume nodes, the earliest first, or a sequence node.

        `structures` is a segmentation or label map of the first. `settings` are those of `chronoreg track`.
        """
        task, frames = TASKS["track"], frames_of(images)
        if unknown := [name for name in settings if not getattr(task.options.get(name), "in_panel", False)]:
            raise TypeError(f"track got an unexpected keyword argument {unknown[0]!r}")
        if len(frames.nodes) < 2:
            raise ChronoRegError("Tracking needs at least two volumes.")
        if not settings.get("any_series"):
            require_drawn_on(structures, frames.nodes[0])
        request = task.bind(**settings)
        texts = (times,) if isinstance(times, str) and times else tuple(map(str, times)) or _index_times(frames)
        ensure_packages(gpu=settings.get("device") == "cuda")
        from corelib.slicer_host.exporting import Exports
        from corelib.slicer_host.track_loader import TrackLoader

        with self._newFolder() as folder:
            exports, out = Exports(folder), Path(outputFolder or folder / "result").expanduser()
            files = VisitFiles(
                images=[exports.scan(node, f"visit{number}") for number, node in enumerate(frames.nodes, 1)],
                structures=None if structures is None else exports.structures(structures, "parts"),
                times=texts,
                different_patients=len(set(map(patient_of, frames.nodes)) - {""}) > 1,
            )
            self._loader = loader = TrackLoader(frames, out, self.getParameterNode)
            return Job(folder, "track", request | {"files": files, "out": out}, exports.names, loader)

    def lastTracking(self) -> TrackResult | None:
        """The scene's latest, also after it was saved and opened again."""
        return TrackResult.stored(self.getParameterNode())

    def showChange(self, result: TrackResult, visit: int | None = None, view: str = "before") -> None:
        """A later visit's findings on the first visit; by default the last one's. Visits count from 1.

        The `view` aligned, difference or growth lays that map over it. With after, the later scan is shown as it is.
        """
        index = _index_of(result, visit)
        if view not in _OPACITIES:
            raise ChronoRegError(f"view must be one of {', '.join(_OPACITIES)}, not {view!r}.")
        if not (node := node_for(result, index + 2, view)):
            raise ChronoRegError("That volume was deleted.", "Track again.")
        number = index + 1 if view == "after" else 0
        scan = (
            frames_of(result.sequence).browsed_to(number)
            if result.sequence
            else result.images and result.images[number]
        )
        slicer.util.setSliceViewerLayers(
            background=scan or "keep-current",
            foreground=node if _OPACITIES[view] else None,
            foregroundOpacity=_OPACITIES[view],
        )
        # They lie on the first visit.
        shown = () if view == "after" else (result.findings[index], result.places[index])
        for own in slicer.util.getNodesByClass("vtkMRMLDisplayableNode"):
            if own.GetAttribute(VISIT_ATTRIBUTE):
                own.SetDisplayVisibility(own in shown)

    def jumpToFinding(
        self, result: TrackResult, finding: int, visit: int | None = None, *, after: bool = False
    ) -> None:
        """Centre the slice views on it: in the first scan or, with `after`, in the later one. Findings count from 1."""
        key = _index_of(result, visit) + 2, finding
        if not (row := next((row for row in result.record["findings"] if (row["visit"], row["finding"]) == key), None)):
            raise ChronoRegError(f"Visit {key[0]} has no finding {finding!r} to jump to. They count from 1.")
        left, posterior, superior = (row[f"{'later_' * after}{axis}_mm"] for axis in "xyz")
        slicer.modules.markups.logic().JumpSlicesToLocation(-left, -posterior, superior, True)


def node_for(result: TrackResult, visit: int, view: str) -> Any:
    """What that view of a later visit shows. None where it was deleted."""
    if _OPACITIES[view]:
        return getattr(result, view)[visit - 2]
    return result.images[visit - 1 if view == "after" else 0] if result.images else result.sequence


def _index_of(result: TrackResult, visit: int | None) -> int:
    require_kind(result, TrackResult, "track")
    last = len(result.record["visits"])
    if visit not in (None, *range(2, last + 1)):
        raise ChronoRegError(f"visit must be a later one, from 2 to {last}, not {visit!r}.")
    return (visit or last) - 2


def _index_times(frames: Frames) -> tuple[str, ...]:
    """Those of a sequence whose unit is one of time. Its default, the second, says nothing."""
    sequence = frames.sequence
    unit = sequence.GetIndexUnit().lower().removesuffix("s") + "s" if sequence else ""
    return tuple(f"{index} {unit}" for index in frames.indices) if unit in DAYS_IN else ()
