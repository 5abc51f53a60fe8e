"""Bringing a job's folder into the scene."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import slicer

from corelib.errors import ChronoRegError
from corelib.files import remove_staging, staging_folders
from corelib.geometry import DisplacementField, Landmarks
from corelib.geometry.grid import grid_record
from corelib.io import read_field, read_volume
from corelib.results import names
from corelib.results.names import REPORT_FILE, TEST_FILE
from corelib.results.uncertainty import SHOWN_UP_TO_MM, Place, place_in_words
from corelib.results.verdict import Verdict
from corelib.slicer_host.additions import Additions
from corelib.slicer_host.checks import HEADER, check_rows
from corelib.slicer_host.hierarchy import mark_drawn_on, place_under, study_of
from corelib.slicer_host.interpolation import keep_linear
from corelib.slicer_host.originals import point_at_originals
from corelib.slicer_host.outputs import own_parent, tie
from corelib.slicer_host.results import JobResult, PairResult, TrainingResult
from corelib.slicer_host.tables import LivePlot, fill_table, fill_table_node
from corelib.slicer_host.transforms import fill_linear_node, fill_transform_node, linear_matrix, probed, to_world
from corelib.slicer_host.verdicts import GRADE_ATTRIBUTE, mark
from corelib.slicer_host.volumes import corners_of, fill_markups_node, fill_volume_node, own_grid

DIVERGING = "vtkMRMLColorTableNodeFileDivergingBlueRed.txt"
BLUE_TO_YELLOW = "vtkMRMLColorTableNodeFilePlasma.txt"
_UTF8 = 106  # VTK_ENCODING_UTF_8
Loaded = TypeVar("Loaded", bound=JobResult)


def present(node: Any) -> Any:
    """None if it was deleted while the job ran."""
    return node if node and slicer.mrmlScene.IsNodePresent(node) else None


class FolderLoader:
    """Its nodes' names begin with `name`, and they go under the study of the `anchors`.

    `plot` is the one to show while the job runs.
    """

    def __init__(self, name: str, folder: Path, state: Callable[[], Any], *anchors: Any) -> None:
        self._anchors = anchors
        self._name, self._folder, self._state, self._additions = name, folder, state, Additions()
        self.plot: LivePlot | None = None
        # They may belong to another process that is still at work there.
        self._others = staging_folders(folder)

    def add_points(self, points: list[dict[str, float]]) -> None:
        """Only a job with a live plot sends any."""

    def add_field(self, field: DisplacementField) -> None:
        """Only a job on one pair sends its field ahead of its result."""

    def withdraw(self) -> None:
        self._additions.withdraw()
        remove_staging(self._folder, but=self._others)

    def _add(self, node_class: str, role: str) -> Any:
        return self._additions.add(node_class, f"{self._name} {role}".strip())

    def _finished(self, result: Loaded) -> Loaded:
        self._mark(result.verdict)
        place_under(study_of(*self._anchors), self._additions)
        result.store(self._state())
        return result

    def _mark(self, verdict: Verdict | None) -> None:
        """Every node that was added, unless it has a verdict of its own."""
        for node in self._additions:
            if verdict and not node.GetAttribute(GRADE_ATTRIBUTE):
                mark(node, verdict["grade"], " ".join(verdict["reasons"]))

    def _report(self) -> Any:
        """As a node, the report is saved with the scene."""
        report = self._add("vtkMRMLTextNode", "report")
        report.SetForceCreateStorageNode(report.CreateStorageNodeAlways)
        report.SetText((self._folder / REPORT_FILE).read_text(encoding="utf-8"), _UTF8)
        return report

    def _table(self, file: str, role: str, text_columns: Sequence[str] = ("label",)) -> Any:
        if not (self._folder / file).exists():
            return None
        node = self._add("vtkMRMLTableNode", role)
        fill_table_node(node, self._folder / file, text_columns)
        return node

    def _volume(self, file: str, role: str, window: tuple[float, float] | None, colours: str = "") -> Any:
        node = self._add("vtkMRMLScalarVolumeNode", role)
        fill_volume_node(node, read_volume(self._folder / file))
        _set_window(node, window)
        if colours and slicer.mrmlScene.GetNodeByID(colours):
            node.GetDisplayNode().SetAndObserveColorNodeID(colours)
        return node

    def _radius(self, file: str) -> Any:
        node = self._volume(file, "uncertainty", (0, SHOWN_UP_TO_MM), BLUE_TO_YELLOW)
        # A slice view draws it only while it shows the volume.
        legend = slicer.modules.colors.logic().AddDefaultColorLegendDisplayNode(node)
        legend.SetTitleText("Radius, mm")
        return node

    def _points(self, role: str, points: Landmarks, descriptions: Sequence[str]) -> Any:
        # A new list becomes the one that clicks add to, while the user may be placing guides.
        selection = slicer.mrmlScene.GetNodeByID("vtkMRMLSelectionNodeSingleton")
        active = selection.GetActivePlaceNodeClassName(), selection.GetActivePlaceNodeID()
        node = self._add("vtkMRMLMarkupsFiducialNode", role)
        node.CreateDefaultDisplayNodes()
        selection.SetActivePlaceNodeClassName(active[0])
        selection.SetActivePlaceNodeID(active[1])
        fill_markups_node(node, points)
        for number, description in enumerate(descriptions):
            node.SetNthControlPointDescription(number, description)
        node.SetLocked(True)
        return node

    def _segmentation(self, file: str, role: str, image: Any = None) -> Any:
        """`image` is the scan that it lies on."""
        if not (self._folder / file).exists():
            return None
        read_segmentation(node := self._add("vtkMRMLSegmentationNode", role), self._folder / file)
        node.CreateDefaultDisplayNodes()
        mark_drawn_on(node, image)
        return node


def read_segmentation(node: Any, path: Path) -> Any:
    storage = slicer.vtkMRMLSegmentationStorageNode()
    storage.SetFileName(str(path))
    if not storage.ReadData(node):
        raise ChronoRegError(f"Slicer could not read {path.name}.")
    return node


def window_of(volume: Any) -> tuple[float, float] | None:
    display = volume and volume.GetDisplayNode()
    is_shown = display and display.IsA("vtkMRMLScalarVolumeDisplayNode") and display.GetWindow() > 0
    return (display.GetWindowLevelMin(), display.GetWindowLevelMax()) if is_shown else None


def _set_window(volume: Any, window: tuple[float, float] | None) -> None:
    if window:
        volume.GetDisplayNode().AutoWindowLevelOff()
        volume.GetDisplayNode().SetWindowLevelMinMax(*window)


class PairLoader(FolderLoader):
    """It takes what it needs from the moving volume at once, because that may be changed or deleted meanwhile.

    `outputs` are the user's transform and volume, or None. They are filled last, so that a failure leaves them alone.
    """

    _transform: Any = None

    def __init__(
        self,
        fixed: Any,
        moving: Any,
        outputs: Sequence[Any],
        folder: Path,
        state: Callable[[], Any],
        *,
        temporary: bool,
    ) -> None:
        super().__init__(moving.GetName(), folder, state, fixed, moving)
        self._fixed, self._moving, self._outputs, self._replaced = fixed, moving, outputs, own_parent(moving, moving)
        self._to_world, self._temporary, self._window = to_world(moving), temporary, window_of(moving)
        # A segmentation has no grid of its own.
        self._placement = (
            {
                "fixed": corners_of(fixed, to_world(fixed)),
                "moving": grid_record(own_grid(moving)),
                "moving_corners": corners_of(moving, None),
            }
            if all(node.IsA("vtkMRMLVolumeNode") for node in (fixed, moving))
            else None
        )

    def add_points(self, points: list[dict[str, float]]) -> None:
        if not self.plot:
            lines, dots = {"best_mm": "Best so far"}, {"error_mm": "Trials"}
            self.plot = LivePlot(self._additions, f"{self._name} convergence", "trial", "Mean error (mm)", lines, dots)
        self.plot.extend(points)

    def add_field(self, field: DisplacementField) -> None:
        if not self._outputs[0]:
            self._add_field(field)

    def load(self, record: dict[str, Any]) -> PairResult:
        if not self._temporary:
            point_at_originals(self._folder)
        if record["transform"] != "deformable" and (placed := linear_matrix(self._to_world)) is not None:
            self._transform = self._add("vtkMRMLLinearTransformNode", "transform")
            fill_linear_node(self._transform, np.linalg.inv(placed) @ record["initial_matrix"])
        elif not present(self._transform):
            self._add_field(read_field(self._folder))
        radius, warped = record.get("uncertainty") or {}, self._volume(names.WARPED_FILE, "warped", self._window)
        # For one lung, it is a part of the fixed volume's.
        grid = own_grid(warped)
        found = {"grid": grid_record(grid), "probes": probed(self._transform, grid)}
        fill_table(checks := self._add("vtkMRMLTableNode", "checks"), HEADER, check_rows(record), HEADER)
        result = PairResult(
            record=record,
            _placement=self._placement and self._placement | found,
            fixed=present(self._fixed),
            moving=present(self._moving),
            transform=self._transform,
            warped=warped,
            jacobian=self._volume(names.JACOBIAN_FILE, "Jacobian", (0.5, 1.5), DIVERGING),
            uncertainty=self._radius(names.UNCERTAINTY_FILE) if "median_mm" in radius else None,
            places=self._places(radius["places"]) if radius.get("places") else None,
            checks=checks,
            landmarkErrors=self._table(names.ERRORS_FILE, "landmark errors"),
            trials=self._table(names.TRIALS_FILE, "trials") if "tuning" in record else None,
            convergence=self.plot and self.plot.chart,
            report=self._report(),
        )
        result = self._finished(self._into_outputs(result))
        tie(result.transform, self._moving, self._replaced)
        if self._temporary:
            shutil.rmtree(self._folder, ignore_errors=True)
        return result

    def _add_field(self, field: DisplacementField) -> None:
        self._transform = self._add("vtkMRMLGridTransformNode", "transform")
        fill_transform_node(self._transform, field, self._to_world)

    def _into_outputs(self, result: PairResult) -> PairResult:
        transform, volume = map(present, self._outputs)
        if transform:
            transform.SetAndObserveTransformFromParent(result.transform.GetTransformFromParent())
            keep_linear(transform)
        if volume:
            volume.CopyOrientation(result.warped)
            volume.SetAndObserveImageData(result.warped.GetImageData())
            volume.RemoveAttribute("DICOM.instanceUIDs")
            volume.CreateDefaultDisplayNodes()
            _set_window(volume, self._window)
        filled = {name: node for name, node in (("transform", transform), ("warped", volume)) if node}
        for name, node in filled.items():
            node.SetAndObserveTransformNodeID(None)
            self._additions.remove(getattr(result, name))
            if verdict := result.verdict:
                mark(node, verdict["grade"], " ".join(verdict["reasons"]))
        place_under(study_of(*self._anchors), filled.values())
        return replace(result, **filled)

    def _places(self, places: Sequence[Place]) -> Any:
        labels = [f"Check {number + 1}" for number in range(len(places))]
        points = Landmarks([place["fixed_mm"] for place in places], labels=labels)
        return self._points("places to check", points, list(map(place_in_words, places)))


class TrainingLoader(FolderLoader):
    """Folds and learning rates follow each other along one axis of epochs."""

    _loss: LivePlot | None = None
    _epochs_before = _epoch = 0.0

    def add_points(self, points: list[dict[str, float]]) -> None:
        if not (self.plot and self._loss):
            score = {"val_score": "Match" if points[0].get("val_dice") is None else "Dice"}
            score = {"val_accuracy": "Pairs in order"} if "val_accuracy" in points[0] else score
            self.plot = LivePlot(
                self._additions, f"{self._name} validation", "epoch", "".join(score.values()), score, {}
            )
            losses = {"loss": "Training", "val_loss": "Validation"}
            self._loss = LivePlot(self._additions, f"{self._name} loss", "epoch", "Loss", losses, {})
        for point in points:
            self._epochs_before = self._epochs_before if point["epoch"] else self._epoch
            self._epoch = point["epoch"] = self._epochs_before + point["epoch"]
        self.plot.extend(points)
        self._loss.extend(points)

    def load(self, record: dict[str, Any]) -> TrainingResult:
        result = TrainingResult(
            record=record,
            modelFolder=str(self._folder),
            validation=self.plot and self.plot.chart,
            loss=self._loss and self._loss.chart,
            test=self._table(TEST_FILE, "test results", ("fixed", "moving", "label", "subject")),
            report=self._report(),
        )
        result.store(self._state())
        return result
