"""What the logic classes that register share."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import slicer

from corelib.errors import ChronoRegError
from corelib.files import AnyPath
from corelib.settings.inputs import ImageFiles, PairInputs
from corelib.slicer_host import parameter_sets
from corelib.slicer_host.hierarchy import lying_on, patient_of
from corelib.slicer_host.installing import ensure_packages
from corelib.slicer_host.job import Job, temporary_folder
from corelib.slicer_host.logic import JobLogic, camel_case, given_path
from corelib.slicer_host.outputs import check_outputs, hide_fields, replaced_by
from corelib.slicer_host.results import PairResult
from corelib.tasks import TASKS

_ROLES, _PARTS = ("fixed", "moving"), ("", "Mask", "Landmarks", "Structures", "Guides", "GuideStructures")
_NODES = [role + part for role in _ROLES for part in _PARTS] + ["slidingRegion"]


class PairLogic(JobLogic):
    def lastResult(self) -> PairResult | None:
        """The scene's latest registration, also after it was saved and opened again."""
        return PairResult.stored(self.getParameterNode())

    def showWarped(self, result: PairResult) -> None:
        """In the slice views, over the fixed volume."""
        show_over(result.fixed, result.warped, "warped volume")

    def showUncertainty(self, result: PairResult) -> None:
        """In the slice views, over the fixed volume."""
        show_over(result.fixed, result.uncertainty, "uncertainty map")

    def showJacobian(self, result: PairResult) -> None:
        """In the slice views, over the fixed volume."""
        show_over(result.fixed, result.jacobian, "Jacobian")

    def showField(self, result: PairResult) -> None:
        """In the slice views, as arrows on the fixed volume, until something else is shown."""
        if not result.transform:
            raise ChronoRegError("This result has no transform.")
        hide_fields()
        slicer.util.setSliceViewerLayers(background=result.fixed or "keep-current", foreground=None)
        result.transform.CreateDefaultDisplayNodes()
        display = result.transform.GetDisplayNode()
        display.SetVisualizationMode(display.VIS_MODE_GLYPH)
        display.SetVisibility(True)
        display.SetVisibility2D(True)
        display.SetVisibility3D(False)

    def applyTransform(self, result: PairResult, applied: bool = True) -> None:
        """Put the moving volume and what was propagated onto it under the transform, or back where they were."""
        if not (result.transform and result.moving):
            raise ChronoRegError("This result has no transform or moving volume.", "Register again.")
        if applied or result.moving.GetParentTransformNode() is result.transform:
            parent = result.transform if applied else replaced_by(result.transform)
            for node in (*lying_on(result.moving), result.moving):
                node.SetAndObserveTransformNodeID(parent and parent.GetID())
        show_over(result.fixed, result.moving, "moving volume")

    def jumpToPlace(self, result: PairResult, index: int) -> None:
        """Centre the slice views on a place to check. The worst is 0."""
        places = (result.record.get("uncertainty") or {}).get("places", ())
        if not 0 <= index < len(places):
            raise ChronoRegError(
                f"This result has {len(places)} places to check, counted from 0, and no place {index}."
            )
        left, posterior, superior = places[index]["fixed_mm"]
        slicer.modules.markups.logic().JumpSlicesToLocation(-left, -posterior, superior, True)

    def _request(self, task: str, options: dict[str, Any]) -> dict[str, Any]:
        """The job's settings. The packages that they need are installed."""
        if unknown := [name for name in options if not getattr(TASKS[task].options.get(name), "in_panel", False)]:
            raise TypeError(f"{task} got an unexpected keyword argument {unknown[0]!r}")
        if learned := options.get("model") is not None:
            options["model"] = given_path(options["model"], "model's folder")
        if isinstance(options.get("params"), str | PathLike):
            options["params"] = parameter_sets.read_set(options["params"], options.get("preset", "default"))
        request = TASKS[task].bind(**options)
        gpu = options.get("device") == "cuda" and not learned
        ensure_packages(gpu=gpu, learning=learned, tpe=options.get("search") == "tpe")
        return request

    def _startPair(
        self, task: str, more: Mapping[str, Any], outputFolder: AnyPath | None = None, **options: Any
    ) -> Job[PairResult]:
        """`options` has the nodes too. `more` are further arguments of the job."""
        offered = set(map(camel_case, TASKS[task].options))
        nodes = {name: options.pop(name, None) if name in offered else None for name in _NODES}
        if nodes["fixedStructures"] is not None and nodes["fixedStructures"] is nodes["movingStructures"]:
            raise ChronoRegError("The fixed and the moving structures are the same node.", "Choose each scan's own.")
        if (nodes["fixedLandmarks"] is None) != (nodes["movingLandmarks"] is None):
            raise ChronoRegError("Landmarks come in pairs.", "Give both the fixed and the moving ones.")
        if nodes["fixedLandmarks"] is not None and nodes["fixedLandmarks"] is nodes["movingLandmarks"]:
            raise ChronoRegError("The fixed and the moving landmarks are the same list.", "Choose each scan's own.")
        if nodes["fixedGuides"] is not None and nodes["fixedGuides"] is nodes["movingGuides"]:
            raise ChronoRegError("The fixed and the moving guides are the same list.", "Choose each scan's own.")
        outputs = [options.pop(name, None) for name in ("outputTransform", "outputVolume")]
        check_outputs(outputs[0], outputs[1], nodes.values(), nodes["fixed"], nodes["moving"])
        start = None if isinstance(options.get("init", ""), str | PathLike) else options.pop("init")
        places = {name: options.pop(name, None) for name in ("box", "isocentre")}
        keeps_start, request = options.pop("_keeps_start", False), self._request(task, options)
        from corelib.slicer_host.exporting import Exports, box_of, isocentre_of
        from corelib.slicer_host.loaders import PairLoader
        from corelib.slicer_host.originals import label_of

        with self._newFolder() as folder:
            # Comparing a series with its node, and reading it again, would double the wait.
            exports, as_dicom = Exports(folder), bool(outputFolder) or request["quality"].show_patient

            def files(role: str) -> ImageFiles:
                image, mask, landmarks, structures, guides, guiding = (nodes[role + part] for part in _PARTS)
                return ImageFiles(
                    exports.scan(image, role, as_dicom=as_dicom),
                    label=label_of(image),
                    mask=None if mask is None else exports.mask(mask, f"{role}_mask", image),
                    landmarks=None if landmarks is None else exports.landmarks(landmarks, role),
                    structures=None if structures is None else exports.structures(structures, f"{role}_parts"),
                    guides=None if guides is None else exports.landmarks(guides, f"{role}_guides"),
                    guide_structures=None if guiding is None else exports.structures(guiding, f"{role}_guiding"),
                )

            # A search's checkpoint outlives its job, so that it can be resumed.
            out = Path(outputFolder or (temporary_folder() if task == "tune" else folder) / "result").expanduser()
            images = [files(role) for role in _ROLES]
            request["settings"] = replace(
                request["settings"],
                init=request["settings"].init
                if start is None
                else exports.start(start, nodes["fixed"], nodes["moving"]),
                _keeps_start=keeps_start,
                box=None if places["box"] is None else box_of(places["box"]),
                isocentre=None if places["isocentre"] is None else isocentre_of(places["isocentre"]),
            )
            patients = {patient_of(nodes[role]) for role in _ROLES} - {""}
            region = nodes["slidingRegion"]
            region = None if region is None else exports.structures(region, "sliding")
            inputs = PairInputs(images[0], images[1], sliding_region=region, different_patients=len(patients) > 1)
            request |= {"inputs": inputs, **more}
            self._loader = PairLoader(
                nodes["fixed"], nodes["moving"], outputs, out, self.getParameterNode, temporary=not outputFolder
            )
            return Job(folder, task, request | {"out": out, "overwrite": not outputFolder}, exports.names, self._loader)


def show_over(scan: Any, node: Any, kind: str) -> None:
    if not node:
        raise ChronoRegError(f"This result has no {kind}.")
    hide_fields()
    slicer.util.setSliceViewerLayers(background=scan or "keep-current", foreground=node, foregroundOpacity=0.5)
