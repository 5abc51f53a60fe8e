"""Propagating, accumulating and exporting, for a module's logic class."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import slicer

from corelib.errors import ChronoRegError
from corelib.files import AnyPath, writing
from corelib.settings.course import CourseInputs
from corelib.settings.radiotherapy import ENERGY_MASS, AccumulationSettings, ApplySettings
from corelib.slicer_host.hierarchy import require_drawn_on, require_one_patient
from corelib.slicer_host.installing import ensure_packages
from corelib.slicer_host.job import Job, temporary_folder
from corelib.slicer_host.logic import given_path
from corelib.slicer_host.outputs import hide_fields
from corelib.slicer_host.pair_logic import PairLogic
from corelib.slicer_host.results import (
    CourseResult,
    DoseResult,
    ExportResult,
    JobResult,
    PairResult,
    PropagationResult,
    SequenceResult,
    require_kind,
)
from corelib.slicer_host.sequences import frames_of

_OVERRULING = ("any_series", "other_patient")
_ROW_WORDS = {"the table's column plan_fractions": "its row's 'in the dose' (plan_fractions)"}
_INPUTS_FOLDER = "scene-inputs"


class RadiotherapyLogic(PairLogic):
    def propagate(
        self, result: PairResult, structures: Any = None, dose: Any = None, **options: Any
    ) -> PropagationResult:
        """Takes the options of `startPropagate`, and waits."""
        return self.startPropagate(result, structures, dose, **options).wait()

    def accumulate(self, result: SequenceResult, doses: Any, **options: Any) -> DoseResult:
        """Takes the options of `startAccumulate`, and waits."""
        return self.startAccumulate(result, doses, **options).wait()

    def accumulateCourse(self, planning: Any, fractions: Any, **options: Any) -> CourseResult:
        """Takes the options of `startAccumulateCourse`, and waits."""
        return self.startAccumulateCourse(planning, fractions, **options).wait()

    def exportDicom(self, result: JobResult, folder: AnyPath) -> ExportResult:
        """As `startExportDicom`, and waits."""
        return self.startExportDicom(result, folder).wait()

    def lastPropagation(self) -> PropagationResult | None:
        return PropagationResult.stored(self.getParameterNode())

    def lastAccumulation(self) -> DoseResult | None:
        return DoseResult.stored(self.getParameterNode())

    def lastCourse(self) -> CourseResult | None:
        return CourseResult.stored(self.getParameterNode())

    def showDose(self, result: PropagationResult | DoseResult, dose: Any = None) -> None:
        """In the slice views, over its scan. `dose` is another of the result's, such as `result.eqd2`."""
        scan = result.image
        if isinstance(scan, slicer.vtkMRMLSequenceNode):
            scan = frames_of(scan).browsed_to(result._placement["frame"])
        hide_fields()
        slicer.util.setSliceViewerLayers(
            background=scan or "keep-current", foreground=dose or result.dose, foregroundOpacity=0.5
        )

    def startPropagate(
        self, result: PairResult, structures: Any = None, dose: Any = None, **options: Any
    ) -> Job[PropagationResult]:
        """From the moving volume to the fixed one. The options are inverse, margin, mapping, any_series and
        other_patient, as in `chronoreg apply`.
        """
        require_kind(result, PairResult, "register or tune")
        settings = ApplySettings(**options)
        if structures is None and dose is None:
            raise ChronoRegError("There is nothing to propagate.", "Give structures, a dose or both.")
        if settings.margin and structures is None:
            raise ChronoRegError("Only structures can get a margin.", "Give some, or leave the margin out.")
        source, target = (result.fixed, result.moving) if settings.inverse else (result.moving, result.fixed)
        if not settings.other_patient:
            if dose is not None and result.record["different_patients"]:
                raise ChronoRegError(
                    "The registration is between different patient IDs. One patient's dose would become another's.",
                    "If that is meant, choose 'Other patient'.",
                )
            require_one_patient(source, structures, dose)
        if not settings.any_series:
            for node in (structures, dose):
                require_drawn_on(node, source, "Check the direction.")
        ensure_packages(gpu=False)
        from corelib.slicer_host.dose_loaders import PropagationLoader
        from corelib.slicer_host.exporting import Exports
        from corelib.slicer_host.restoring import on_moving, restore_pair

        with self._newFolder() as folder:
            with_images = dose is not None and settings.mapping == ENERGY_MASS
            role = "" if dose is None else "fixed" if settings.inverse else "moving"
            restore_pair(result, folder / "registration", radius=settings.margin, images=with_images, identified=role)
            exports = Exports(folder) if settings.inverse else Exports(folder, on_moving(result))
            tags: dict[str, Any] = {}
            request = {"result": folder / "registration", "out": folder / "result", "settings": settings}
            if structures is not None:
                request["structures"] = exports.structures(structures, "parts")
            if dose is not None:
                request["dose"], tags = exports.dose(dose, "dose")
            self._loader = loader = PropagationLoader(
                structures, dose, tags, target, folder / "result", self.getParameterNode, inverse=settings.inverse
            )
            return Job(folder, "propagate", request, exports.names, loader)

    def startAccumulate(
        self,
        result: SequenceResult,
        doses: Any,
        *,
        structures: Any = None,
        outputFolder: AnyPath | None = None,
        **options: Any,
    ) -> Job[DoseResult]:
        """`doses` is one volume for all phases; a sequence or a list with one for each; or a list of
        (index value, volume, weight). `structures` are by default those that the phases were registered with. The
        options are the settings of `chronoreg accumulate`.
        """
        require_kind(result, SequenceResult, "registerSequence")
        settings, frames = AccumulationSettings(**options), result.frames
        rows, reference = _phase_doses(result, doses), frames.nodes[result.reference]
        structures = result.structures if structures is None else structures
        if not settings.other_patient:
            require_one_patient(reference, *frames.anchors, structures, *(dose for _, dose, _ in rows), doses)
        if not settings.any_series:
            require_drawn_on(structures, reference, "It must belong to the reference.")
        ensure_packages(gpu=False)
        from corelib.io.tables.delimited import write_table
        from corelib.slicer_host.dose_loaders import AccumulationLoader
        from corelib.slicer_host.exporting import Exports
        from corelib.slicer_host.restoring import restore_study
        from corelib.slicer_host.transforms import to_world

        with self._newFolder() as folder:
            restore_study(result, folder / "study", radius=settings.bands, images=settings.mapping == ENERGY_MASS)
            exports = Exports(folder, lambda node: None if _is_under(node, result.transform) else to_world(node))
            distinct = dict.fromkeys(dose for _, dose, _ in rows)
            files = {dose: exports.dose(dose, f"dose-{number}") for number, dose in enumerate(distinct)}
            table = [(phase, str(files[dose][0].absolute()), weight) for phase, dose, weight in rows]
            # Without that column, the phases count by their parts of the time.
            header = ("phase", "dose", "weight")[: 2 if rows[0][2] is None else 3]
            write_table(listing := folder / "doses.csv", header, [row[: len(header)] for row in table])
            out, (first, tags) = Path(outputFolder or folder / "result").expanduser(), files[rows[0][1]]
            is_shared = isinstance(doses, slicer.vtkMRMLVolumeNode)
            request = {"study": folder / "study", "doses": first if is_shared else listing, "out": out}
            if structures is not None:
                request["structures"] = exports.structures(structures, "parts")
            self._loader = loader = AccumulationLoader(result, structures, tags, out, self.getParameterNode)
            known = exports.names | {str(listing): "The doses"}
            return Job(folder, "accumulate-nodes", request | {"settings": settings}, known, loader)

    def startAccumulateCourse(
        self,
        planning: Any,
        fractions: Any,
        *,
        structures: Any = None,
        plannedDose: Any = None,
        earlierImage: Any = None,
        earlierDose: Any = None,
        outputFolder: AnyPath | None = None,
        overwrite: bool = False,
        **options: Any,
    ) -> Job[CourseResult]:
        """`fractions` is the path of a table or an export folder, or a list. Each of that is a scan, or
        (scan, dose), which may go on with the table's `fractions` and `plan_fractions`. The options are the settings
        of `chronoreg course`. The same call with more fractions does only those.
        """
        is_file = isinstance(fractions, str | PathLike)
        rows, isocentre = [] if is_file else _course_rows(fractions), options.pop("isocentre", None)
        overruling = {name: options.pop(name) for name in _OVERRULING if name in options}
        request = self._request("course", options)
        from corelib.io.tables.delimited import write_table
        from corelib.slicer_host.dose_loaders import CourseLoader
        from corelib.slicer_host.doses import require_gray
        from corelib.slicer_host.exporting import LastingExports, isocentre_of

        course = replace(
            request["course"], isocentre=None if isocentre is None else isocentre_of(isocentre), **overruling
        )
        if not course.other_patient:
            daily = [node for scan, dose, *_ in rows for node in (scan, dose)]
            require_one_patient(planning, structures, plannedDose, earlierImage, earlierDose, *daily)
        if not course.any_series:
            for node, scan in ((structures, planning), (plannedDose, planning), *((row[1], row[0]) for row in rows)):
                require_drawn_on(node, scan)
        inputs = (given_path(outputFolder, "folder") if outputFolder else temporary_folder()) / _INPUTS_FOLDER
        exports = LastingExports(inputs)

        def dose_path(node: Any) -> Path | None:
            if node is None:
                return None
            if (path := exports.dose(node, "dose")[0]).is_relative_to(inputs):
                require_gray(node)
            return path.absolute()

        with self._newFolder() as folder:
            listing = given_path(fractions, "table or folder") if is_file else folder / "fractions.csv"
            files: dict[str, Any] = {
                "planning": exports.scan(planning, "scan"),
                "structures": structures and exports.structures(structures, "structures"),
                "planned_dose": dose_path(plannedDose),
                "earlier_image": earlierImage and exports.scan(earlierImage, "scan"),
                "earlier_dose": dose_path(earlierDose),
            }
            if not is_file:
                table = [(exports.scan(scan, "scan"), dose_path(dose), *counts) for scan, dose, *counts in rows]
                with writing(listing) as target:
                    write_table(target, ("image", "dose", "fractions", "plan_fractions"), table)
            # What would make the command refuse a folder gives this one another name.
            deciding = repr([files["planning"], request["settings"], request["quality"]]).encode()
            out = (
                inputs.parent if outputFolder else inputs.parent / f"course-{hashlib.sha256(deciding).hexdigest()[:12]}"
            )
            request |= {"inputs": CourseInputs(fractions=listing, **files), "course": course, "out": out}
            self._loader = loader = CourseLoader(planning, structures, rows, out, self.getParameterNode)
            known = exports.names | ({} if is_file else {str(listing): "The fractions", **_ROW_WORDS})
            return Job(folder, "course", request | {"overwrite": overwrite}, known, loader, "choose to overwrite it")

    def startExportDicom(self, result: JobResult, folder: AnyPath) -> Job[ExportResult]:
        """Write a result's nodes, as they are now, into a new or empty folder."""
        require_kind(result, PairResult | SequenceResult | PropagationResult | DoseResult, "a job of this module")
        if (out := given_path(folder, "folder")).exists() and not (out.is_dir() and not any(out.iterdir())):
            raise ChronoRegError(f"{out}: It is not an empty folder.", "Give a new one.")
        ensure_packages(gpu=False)
        from corelib.slicer_host.dicom_export import export_request
        from corelib.slicer_host.dose_loaders import ExportLoader

        with self._newFolder() as inputs:
            request, known = export_request(result, inputs)
            self._loader = loader = ExportLoader("", out, self.getParameterNode)
            return Job(inputs, "export-dicom", request | {"out": out}, known, loader)


def _is_under(node: Any, transform: Any) -> bool:
    return bool(transform) and node.GetParentTransformNode() is transform


def _phase_doses(result: SequenceResult, doses: Any) -> list[tuple[str, Any, float | None]]:
    """Each phase's name, dose and weight."""
    phases, indices = [phase["name"] for phase in result.record["phases"]], result.frames.indices
    if isinstance(doses, slicer.vtkMRMLVolumeNode):
        return [(phase, doses, None) for phase in phases]
    if isinstance(doses, Mapping):
        doses = list(doses.items())
    if (
        isinstance(doses, list | tuple)
        and doses
        and all(isinstance(row, list | tuple) and len(row) in (2, 3) for row in doses)
    ):
        by_index = dict(zip(indices, phases, strict=True))
        rows = [(by_index.get(str(index), str(index)), dose, (*weight, None)[0]) for index, dose, *weight in doses]
        if len({weight is None for *_, weight in rows}) > 1:
            raise ChronoRegError("Only some doses have a weight.", "Give each one, or none.")
        return rows
    given = frames_of(doses)
    if len(given.nodes) != len(phases) or (given.sequence and result.sequence and given.indices != indices):
        raise ChronoRegError(
            f"The doses are at {', '.join(given.indices) or 'no index'}, and the phases at {', '.join(indices)}.",
            "Give one for each phase, or say which phase each belongs to.",
        )
    return [(phase, dose, None) for phase, dose in zip(phases, given.nodes, strict=True)]


def _course_rows(fractions: Any) -> list[Sequence[Any]]:
    """Each fraction's scan, dose, fractions and plan_fractions."""
    given = frames_of(fractions).nodes if isinstance(fractions, slicer.vtkMRMLSequenceNode) else fractions
    rows = [row if isinstance(row, list | tuple) else [row] for row in given] if isinstance(given, list | tuple) else []
    if not (rows and all(0 < len(row) <= 4 for row in rows)):
        raise ChronoRegError("Give the fractions as a list of (scan, dose), or as the path of a table or a folder.")
    return [[*row, None, None, None][:4] for row in rows]
