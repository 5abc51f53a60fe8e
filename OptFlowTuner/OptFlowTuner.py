"""The OptFlowTuner module of 3D Slicer."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModule

# Installed, corelib lies beside this file. In a checkout it is one folder up, which Slicer does not search.
_HERE = Path(__file__).resolve().parent
_ROOT = _HERE if (_HERE / "corelib").is_dir() else _HERE.parent
if str(_ROOT) not in sys.path:
    sys.path.append(str(_ROOT))

import corelib

if Path(corelib.__path__[0] if hasattr(corelib, "__path__") else corelib.__file__).resolve() != _ROOT / "corelib":
    raise ImportError(f"ChronoReg cannot load, because another package has the name of its own: {corelib}. Remove it.")

_IS_SUPPORTED = sys.version_info >= (3, 11)
if TYPE_CHECKING or _IS_SUPPORTED:
    from corelib.slicer_host.interpolation import restore_after_loading
    from OptFlowTunerLib.Logic import OptFlowTunerLogic
    from OptFlowTunerLib.Samples import registerSample
    from OptFlowTunerLib.SelfTest import OptFlowTunerTest
    from OptFlowTunerLib.Widget import OptFlowTunerWidget
else:
    from corelib.slicer_host.outdated import OutdatedLogic as OptFlowTunerLogic
    from corelib.slicer_host.outdated import OutdatedTest as OptFlowTunerTest
    from corelib.slicer_host.outdated import OutdatedWidget as OptFlowTunerWidget

__all__ = ["OptFlowTuner", "OptFlowTunerLogic", "OptFlowTunerTest", "OptFlowTunerWidget"]


class OptFlowTuner(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        ScriptedLoadableModule.__init__(self, parent)
        parent.title = "OptFlowTuner"
        parent.categories = ["Registration"]
        parent.dependencies = []
        parent.contributors = ["The ChronoReg developers"]
        parent.helpText = (
            "Deformable registration of two scans by optical flow, built for lung CT. <b>Register</b> uses a preset. "
            "<b>Tune</b> first finds the parameters that suit the pair, with landmarks or without. "
            "It also finds a 4DCT's ITVs, accumulates dose over its cycle or over a course, and exports DICOM. "
            "Sample Data has a patient for each job. For research; not a medical device."
        )
        parent.acknowledgementText = "The tuning follows Dou et al., Proc. SPIE 9786, 97860N (2016)."
        if not _IS_SUPPORTED:
            return
        restore_after_loading()
        # A module that is dropped onto a running Slicer never hears that it has started.
        registerSample()
        slicer.app.connect("startupCompleted()", registerSample)
