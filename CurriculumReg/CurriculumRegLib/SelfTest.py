"""What "Reload and Test" runs."""

import tempfile
from pathlib import Path

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleTest

from CurriculumRegLib.Logic import CurriculumRegLogic


class CurriculumRegTest(ScriptedLoadableModuleTest):
    def setUp(self) -> None:
        slicer.mrmlScene.Clear()

    def runTest(self) -> None:
        self.setUp()
        self.test_aTrainedNetworkRegistersUnseenScans()

    def test_aTrainedNetworkRegistersUnseenScans(self) -> None:
        from corelib.io import read_volume
        from corelib.outputs.cohorts import write_organ_cohort
        from corelib.slicer_host.volumes import fill_volume_node

        self.delayDisplay("Training on a generated cohort")
        logic, nodes = CurriculumRegLogic(), []
        with tempfile.TemporaryDirectory(dir=slicer.app.temporaryPath) as folder:
            training = logic.train(write_organ_cohort(Path(folder), 10), Path(folder) / "model", epochs=10)
            dice = training.record["test"]["dice"]
            self.assertGreater(dice["network"]["mean"], dice["start"]["mean"] + 0.01)
            for subject in training.record["splits"]["test"]:
                nodes.append(slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", f"Organ {subject}"))
                fill_volume_node(nodes[-1], read_volume(Path(folder) / f"images/{subject}.nrrd"))
            result = logic.register(*nodes, model=training.modelFolder)
        self.assertGreater(result.record["match"]["after"], result.record["match"]["after_init"])
        self.assertEqual(slicer.util.arrayFromVolume(result.warped).shape, slicer.util.arrayFromVolume(nodes[0]).shape)
        self.delayDisplay("Passed")
