"""The panel on the real lung pairs. CI runs it under Slicer 5.10's package versions too."""

import pytest
import slicer

import corelib
from Testing.scenes import mean_distance
from Testing.slicer_host.conftest import markups_node, world_points


def choose_pair(panel, folder, names):
    """Loaded by Slicer's own reader. Returns both lists of landmarks."""
    for role, name in zip(("fixed", "moving"), names, strict=True):
        volume = slicer.modules.volumes.logic().AddArchetypeVolume(str(path := folder / name), role, 0)
        points = corelib.read_landmarks(path.with_name(f"{path.stem}_points.txt")).points_mm
        getattr(panel.ui, role).setCurrentNode(volume)
        getattr(panel.ui, f"{role}Landmarks").setCurrentNode(markups_node(points))
    return panel.ui.fixedLandmarks.currentNode(), panel.ui.movingLandmarks.currentNode()


@pytest.mark.parametrize(
    ("pair", "names", "most_mm"),
    [
        ("followup-pair", ("baseline.mha", "followup.mha"), 1.35),
        ("breathing-pair", ("exhale.nrrd", "inhale.nrrd"), 0.36),
    ],
)
def test_register_brings_the_landmarks_together(app, data, pair, names, most_mm):
    panel = app.open("OptFlowTuner")
    fixed, moving = choose_pair(panel, data / "lung" / pair, names)
    panel.ui.registerButton.click()
    app.run_until(lambda: not panel.job)
    assert app.errors == []
    moving.SetAndObserveTransformNodeID(panel.logic.lastResult().transform.GetID())
    assert mean_distance(world_points(fixed), world_points(moving)) < most_mm
