"""What "Reload and Test" runs."""

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleTest

from OptFlowTunerLib.Logic import OptFlowTunerLogic
from OptFlowTunerLib.Samples import addBreathingChest


class OptFlowTunerTest(ScriptedLoadableModuleTest):
    def setUp(self) -> None:
        slicer.mrmlScene.Clear()

    def runTest(self) -> None:
        self.setUp()
        self.test_tuningBringsTheLandmarksTogether()

    def test_tuningBringsTheLandmarksTogether(self) -> None:
        self.delayDisplay("Tuning a generated chest")
        nodes = addBreathingChest((4, 4, 5))

        def distanceMm() -> float:
            fixed, moving = (
                slicer.util.arrayFromMarkupsControlPoints(nodes[f"{role}Landmarks"], world=True)
                for role in ("fixed", "moving")
            )
            return float((((fixed - moving) ** 2).sum(axis=1) ** 0.5).mean())

        self.assertGreater(distanceMm(), 5)
        result = OptFlowTunerLogic().tune(**nodes, evaluations=5)
        nodes["movingLandmarks"].SetAndObserveTransformNodeID(result.transform.GetID())
        self.assertLess(distanceMm(), 1.5)
        self.assertEqual(result.trials.GetNumberOfRows(), 5)
        self.delayDisplay("Passed")
