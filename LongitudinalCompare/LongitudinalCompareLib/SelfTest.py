"""What "Reload and Test" runs."""

import tempfile
from pathlib import Path

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleTest

from LongitudinalCompareLib.Logic import LongitudinalCompareLogic
from LongitudinalCompareLib.Samples import addLungFollowUp


class LongitudinalCompareTest(ScriptedLoadableModuleTest):
    def setUp(self) -> None:
        slicer.mrmlScene.Clear()

    def runTest(self) -> None:
        self.setUp()
        self.test_trackingMeasuresAShrinkingNodule()
        self.setUp()
        self.test_aTrainedNetworkFindsAnUnseenTumour()

    def test_trackingMeasuresAShrinkingNodule(self) -> None:
        self.delayDisplay("Tracking a generated patient")
        sample = addLungFollowUp((6, 6, 6))
        result = LongitudinalCompareLogic().track(sample["images"][::2], structures=sample["structures"])
        self.assertAlmostEqual(result.record["structures"][-1]["ratio"], (24 / 32) ** 3, delta=0.08)
        self.assertTrue(result.findings[0].GetSegmentation().GetSegmentIdBySegmentName("Shrunk"))
        self.delayDisplay("Passed")

    def test_aTrainedNetworkFindsAnUnseenTumour(self) -> None:
        from corelib.geometry.volume import volume_in_3d
        from corelib.jobs.generate_tumours import write_tumour_cohort
        from corelib.samples import tumour_visits
        from corelib.settings.comparison import TumourCohort
        from corelib.slicer_host.volumes import fill_volume_node

        self.delayDisplay("Training on generated tumours")
        logic, nodes = LongitudinalCompareLogic(), []
        first, *_, last = tumour_visits(1, seed=2)
        for visit in (first, last):
            nodes.append(slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", f"Visit {visit.time}"))
            fill_volume_node(nodes[-1], volume_in_3d(visit.image))
        with tempfile.TemporaryDirectory(dir=slicer.app.temporaryPath) as folder:
            # With jobs in another Python, Slicer's own may have no NIfTI writer.
            table = write_tumour_cohort(Path(folder), TumourCohort(subjects=30, nuisance=False), suffix=".nrrd")
            training = logic.train(
                table, Path(folder) / "model", epochs=50, side=32, batch_size=12, intensities="image", deformation="off"
            )
            result = logic.compare(nodes, model=training.modelFolder)
        self.assertGreater(training.record["test"]["accuracy"]["value"], 0.75)
        self.assertGreater(result.record["scores"][1], 0)
        change, inside = slicer.util.arrayFromVolume(result.change)[0], last.tumour.array > 0
        self.assertGreater(change[inside].mean(), 3 * change[~inside].mean())
        self.delayDisplay("Passed")
