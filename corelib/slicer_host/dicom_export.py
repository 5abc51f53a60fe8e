"""What is exported of each kind of result, as the request of the job that writes the DICOM."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError
from corelib.execution.host_tasks import SceneObject, SceneScan
from corelib.slicer_host import hierarchy
from corelib.slicer_host.exporting import Exports
from corelib.slicer_host.originals import link_files, slice_files
from corelib.slicer_host.restoring import restore_pair
from corelib.slicer_host.results import (
    CourseResult,
    JobResult,
    PairResult,
    PlacedResult,
    PropagationResult,
    SequenceResult,
)
from corelib.slicer_host.sequences import frames_of
from corelib.slicer_host.transforms import nowhere, to_world
from corelib.slicer_host.volumes import require_unmoved


def export_request(result: JobResult, folder: Path) -> tuple[dict[str, Any], dict[str, str]]:
    """Also which node each path stands for."""
    request = _Request(folder)
    if isinstance(result, PairResult):
        restore_pair(result, folder / "registration")
        request.add_scan("fixed", result.fixed, to_world)
        request.add_scan("moving", result.moving, nowhere)
        request.objects.append(SceneObject("registration", "registration", folder / "registration", "fixed"))
    elif isinstance(result, SequenceResult):
        _add_study(request, result)
    else:
        assert isinstance(result, PlacedResult)
        placing = nowhere if result._placement["is_own"] else to_world
        require_unmoved(image := result._scan(), result._placement["image"], placing)
        request.add_scan("image", image, placing, result.image)
        if isinstance(result, PropagationResult):
            request.add("structures", "structures", result.structures, "image", "propagated")
        label = "mapped dose" if isinstance(result, PropagationResult) else "accumulated dose"
        request.add("dose", "dose", result.dose, "image", label)
        if isinstance(result, CourseResult):
            request.add("eqd2", "dose", result.eqd2, "image", "EQD2")
    if not request.objects:
        raise ChronoRegError("This result has nothing to export, or its nodes were deleted.")
    return {"scans": request.scans, "objects": request.objects, "verdict": result.verdict}, request.exports.names


def _add_study(request: "_Request", result: SequenceResult) -> None:
    frames = result.frames
    reference, placement = frames.nodes[result.reference], result._placement or {}
    placing = to_world if placement["is_transformed"] else nowhere
    require_unmoved(reference, placement["fixed"], placing)
    request.add_scan("reference", reference, placing, *frames.anchors)
    request.add("envelopes", "structures", result.envelopes, "reference", "ITVs")
    request.add("mip", "image", result.mip, "reference", "MIP")
    if request.add("mid_position", "image", result.midPosition, "reference", "mid-position"):
        request.add(
            "mid_position_structures", "structures", result.midPositionStructures, "mid_position", "mid-position"
        )
    if request.add("average", "image", result.average, "reference", "average"):
        request.add("average_envelopes", "structures", result.envelopes, "average", "ITVs on average")
    on_phases = frames_of(result.phaseStructures).nodes if result.phaseStructures else []
    # Phases that had to be written anew would each get a frame of their own.
    if len(on_phases) == len(frames.nodes) and all(map(slice_files, frames.nodes)) and placing is nowhere:
        for phase, scan, structures in zip(result.record["phases"], frames.nodes, on_phases, strict=True):
            request.add_scan(name := f"phase_{phase['name']}", scan, nowhere)
            request.add(f"{name}_structures", "structures", structures, name, f"phase {phase['name']}")


class _Request:
    """A result's nodes are taken where the job put them, whatever transform they have been put under since."""

    def __init__(self, folder: Path) -> None:
        self._folder, self.exports = folder, Exports(folder, nowhere)
        self.scans: dict[str, SceneScan] = {}
        self.objects: list[SceneObject] = []

    def add_scan(self, name: str, node: Any, placing: Callable[[Any], Any], *anchors: Any) -> None:
        if not node:
            raise ChronoRegError("DICOM must refer to the result's scans, but one was deleted.", "Run the job again.")
        series, exports = None, Exports(self._folder, placing)
        if hierarchy.instance_uids(node):
            if not (files := slice_files(node)):
                raise ChronoRegError(
                    f"DICOM must refer to the slices of '{node.GetName()}', but the DICOM database lacks their files.",
                    "Import that series again in the DICOM module.",
                )
            link_files(files, series := self._folder / f"{name}-series")
        patient = {
            tag: next(
                filter(None, (hierarchy.inherited(own, f"DICOM.{tag}", "Patient") for own in (node, *anchors))), ""
            )
            for tag in ("PatientName", "PatientID", "PatientBirthDate", "PatientSex")
        }
        self.scans[name] = SceneScan(exports.volume(node, name), series, patient)
        self.exports.names |= exports.names

    def add(self, name: str, kind: str, node: Any, on: str, label: str) -> bool:
        """False where the result has no such node."""
        if node and kind == "dose":
            path, tags = self.exports.dose(node, name)
            self.objects.append(SceneObject(name, kind, path, on, label, tags))
        elif node:
            export = self.exports.structures if kind == "structures" else self.exports.volume
            self.objects.append(SceneObject(name, kind, export(node, name), on, label))
        return bool(node)
