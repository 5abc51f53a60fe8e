"""Bringing propagated and accumulated doses and structures into the scene."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import slicer

from corelib.results import names
from corelib.slicer_host.charts import colours_of, dvh_chart, volume_chart
from corelib.slicer_host.doses import mark_dose, tags_in, tags_saying, unit_in
from corelib.slicer_host.hierarchy import mark_drawn_on, place_under, study_of
from corelib.slicer_host.loaders import FolderLoader, present
from corelib.slicer_host.results import CourseResult, DoseResult, ExportResult, PropagationResult, SequenceResult
from corelib.slicer_host.transforms import to_world
from corelib.slicer_host.verdicts import mark
from corelib.slicer_host.volumes import corners_of

_SOURCE_ATTRIBUTE = "ChronoReg.Source"


class DoseFolderLoader(FolderLoader):
    _scan: Any = None
    """The volume that the doses lie on."""

    def _dose(self, file: str, role: str, tags: dict[str, Any], highest: float | None = None) -> Any:
        """The RTDOSE beside it, if there is one, says best what it is."""
        if not (path := self._folder / file).exists():
            return None
        node, written = self._volume(file, role, None), path.with_suffix(".dcm")
        tags = tags_in(written) if written.exists() else tags
        mark_drawn_on(node, present(self._scan))
        mark_dose(node, tags, highest or node.GetImageData().GetScalarRange()[1], study_of(*self._anchors))
        return node

    def _dvh(self, file: str, role: str, unit: str, record: dict[str, Any], structures: Any) -> Any:
        if not (table := self._table(file, f"{role} data", ())):
            return None
        scored = [row["name"] for row in record["structures"]]
        return dvh_chart(self._additions, f"{self._name} {role}", table, unit, scored, colours_of(present(structures)))


class PropagationLoader(DoseFolderLoader):
    """`target` is the volume that they are mapped onto. With `inverse`, they get its transform."""

    def __init__(
        self,
        structures: Any,
        dose: Any,
        tags: dict[str, Any],
        target: Any,
        folder: Path,
        state: Callable[[], Any],
        *,
        inverse: bool,
    ) -> None:
        super().__init__("", folder, state, target)
        self._scan, self._tags, self._inverse = target, tags, inverse
        self._onto = f"on {target.GetName()}" if target else "propagated"
        self._names = [node and node.GetName() for node in (structures, dose)]
        self._corners = target and corners_of(target, None if inverse else to_world(target))

    def load(self, record: dict[str, Any]) -> PropagationResult:
        (structures, dose), target = self._names, present(self._scan)
        result = PropagationResult(
            record=record,
            report=None,
            _placement={"image": self._corners, "is_own": self._inverse},
            image=target,
            structures=structures and self._segmentation(names.STRUCTURES_FILE, f"{structures} {self._onto}", target),
            dose=dose and self._dose(names.DOSE_FILE, f"{dose} {self._onto}", self._tags),
        )
        for node in self._additions if self._inverse and target else ():
            node.SetAndObserveTransformNodeID(target.GetTransformNodeID())
        return self._finished(result)


class AccumulationLoader(DoseFolderLoader):
    def __init__(
        self, study: SequenceResult, structures: Any, tags: dict[str, Any], folder: Path, state: Callable[[], Any]
    ) -> None:
        frames = study.frames
        super().__init__((frames.sequence or frames.nodes[0]).GetName(), folder, state, *frames.anchors)
        self._study, self._structures, self._tags = study, structures, tags

    def load(self, record: dict[str, Any]) -> DoseResult:
        study = self._study
        return self._finished(
            DoseResult(
                record=record,
                _placement={"image": (study._placement or {})["fixed"], "is_own": True, "frame": study.reference},
                image=present(study.sequence or study.volumes[study.reference]),
                dose=self._dose(names.DOSE_FILE, "accumulated dose", self._tags),
                dvh=self._dvh(names.DVH_FILE, "DVH", unit_in(self._tags) or record["units"], record, self._structures),
                structureDoses=self._table(names.DOSE_TABLE_FILE, "structure doses", ("name",)),
                report=self._report(),
            )
        )


class CourseLoader(DoseFolderLoader):
    """`rows` begin with each current fraction's scan and dose, where those were given as nodes."""

    def __init__(
        self, planning: Any, structures: Any, rows: Sequence[Sequence[Any]], folder: Path, state: Callable[[], Any]
    ) -> None:
        super().__init__(planning.GetName(), folder, state, planning)
        self._scan, self._structures = planning, structures
        self._scans, self._doses = [row[0] for row in rows], [row[1] for row in rows]
        self._corners = corners_of(planning, to_world(planning))

    def load(self, record: dict[str, Any]) -> CourseResult:
        volumes, highest = self._table(names.VOLUMES_FILE, "structure volumes", ("fraction",)), record["max_dose"]
        colours = colours_of(present(self._structures))
        gray = tags_saying(DoseUnits="GY")
        daily = self._daily_structures(record["fractions"])
        result = self._finished(
            CourseResult(
                record=record,
                _placement={"image": self._corners, "is_own": False},
                image=present(self._scan),
                scans=list(map(present, self._scans)),
                doses=list(map(present, self._doses)),
                dose=self._dose(names.DOSE_FILE, "accumulated dose", gray),
                eqd2=self._dose(names.EQD2_FILE, "EQD2", gray | tags_saying(DoseType="EFFECTIVE", DoseComment="EQD2")),
                planned=self._dose(names.PLANNED_FILE, "planned so far", gray, highest),
                dvh=self._dvh(names.DVH_FILE, "DVH", "Gy", record, self._structures),
                eqd2Dvh=self._dvh(names.EQD2_DVH_FILE, "EQD2 DVH", "Gy", record, self._structures),
                structureDoses=self._table(names.DOSE_TABLE_FILE, "structure doses", ("name", "note")),
                fractions=self._table(names.SUMMARY_FILE, "fractions", ("name", "problem")),
                volumes=volumes and volume_chart(self._additions, f"{self._name} volumes", volumes, colours),
                dailyStructures=[node for node, _ in daily],
                report=self._report(),
            )
        )
        for node, scan in daily:
            if node in self._additions:
                place_under(study_of(scan), [node])
        return result

    def _daily_structures(self, rows: Sequence[dict[str, Any]]) -> list[tuple[Any, Any]]:
        """With its scan, for each row. One that an earlier run loaded stays, with whatever has been mended in it."""
        nodes = slicer.util.getNodesByClass("vtkMRMLSegmentationNode")
        loaded, scans = {node.GetAttribute(_SOURCE_ATTRIBUTE): node for node in nodes}, iter(self._scans)
        found: list[tuple[Any, Any]] = []
        for row in rows:
            scan = present(next(scans, None)) if row["course"] == "current" else None
            file = f"{row['folder']}/{names.STRUCTURES_FILE}"
            if row["problem"] or not (self._folder / file).exists():
                found.append((None, None))
                continue
            source = hashlib.sha256((self._folder / file).read_bytes()).hexdigest()
            if not (node := loaded.get(source)):
                node = self._segmentation(file, f"structures on {scan.GetName() if scan else row['name']}", scan)
                node.SetAttribute(_SOURCE_ATTRIBUTE, source)
                node.SetDisplayVisibility(False)
                mark(node, row["verdict"], row["verdict_reasons"])
            found.append((node, scan))
        return found


class ExportLoader(FolderLoader):
    def load(self, record: dict[str, Any]) -> ExportResult:
        return ExportResult(record=record, report=None, folder=self._folder)
