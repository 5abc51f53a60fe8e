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
from corelib.slicer_host.results import CourseResult, JobResult, PairResult, PlacedResult, SequenceResult
from corelib.slicer_host.transforms import nowhere, to_world
from corelib.slicer_host.volumes import require_unmoved, voxels_and_grid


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
        nodes = {"structures": getattr(result, "structures", None), "dose": result.dose}
        for name, node in (nodes | ({"eqd2": result.eqd2} if isinstance(result, CourseResult) else {})).items():
            request.add(name, "structures" if name == "structures" else "dose", node, "image")
    if not request.objects:
        raise ChronoRegError("This result has nothing to export, or its nodes were deleted.")
    return {"scans": request.scans, "objects": request.objects, "verdict": result.verdict}, request.exports.names


def _add_study(request: "_Request", result: SequenceResult) -> None:
    frames = result.frames
    reference, placement = frames.nodes[result.reference], result._placement or {}
    placing = to_world if placement["is_transformed"] else nowhere
    require_unmoved(reference, placement["fixed"], placing)
    request.add_scan("reference", reference, placing, *frames.anchors)
    request.add("envelopes", "structures", result.envelopes, "reference")
    for name, node in (("mid_position", result.midPosition), ("average", result.average), ("mip", result.mip)):
        request.add(name, "image", node, "reference")
    if result.midPosition:
        request.add("mid_position_structures", "structures", result.midPositionStructures, "mid_position")
    if result.average:
        request.add("average_envelopes", "structures", result.envelopes, "average")


class _Request:
    """A result's nodes are taken where the job put them, whatever transform they have been put under since."""

    def __init__(self, folder: Path) -> None:
        self._folder, self.exports = folder, Exports(folder, nowhere)
        self.scans: dict[str, SceneScan] = {}
        self.objects: list[SceneObject] = []
        self._grid: Any = None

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
        self._grid = voxels_and_grid(node, placing)[1]

    def add(self, name: str, kind: str, node: Any, on: str) -> None:
        if not node:
            return
        if kind == "dose":
            path, tags = self.exports.dose(node, name)
        elif kind == "structures":
            path, tags = self.exports.structures(node, name, self._grid), {}
        else:
            path, tags = self.exports.volume(node, name), {}
        self.objects.append(SceneObject(name, kind, path, on, tags))
