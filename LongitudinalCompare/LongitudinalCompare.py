"""The LongitudinalCompare module of 3D Slicer."""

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
    from LongitudinalCompareLib.Logic import LongitudinalCompareLogic
    from LongitudinalCompareLib.Samples import registerSample
    from LongitudinalCompareLib.SelfTest import LongitudinalCompareTest
    from LongitudinalCompareLib.Widget import LongitudinalCompareWidget
else:
    from corelib.slicer_host.outdated import OutdatedLogic as LongitudinalCompareLogic
    from corelib.slicer_host.outdated import OutdatedTest as LongitudinalCompareTest
    from corelib.slicer_host.outdated import OutdatedWidget as LongitudinalCompareWidget

__all__ = ["LongitudinalCompare", "LongitudinalCompareLogic", "LongitudinalCompareTest", "LongitudinalCompareWidget"]


class LongitudinalCompare(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        ScriptedLoadableModule.__init__(self, parent)
        parent.title = "LongitudinalCompare"
        parent.categories = ["Quantification"]
        parent.dependencies = []
        parent.contributors = ["The ChronoReg developers"]
        parent.helpText = (
            "<b>Track</b> one patient's visits, with no training: see what is new, gone, grown or shrunk, and measure "
            "structures. Sample Data has such a patient. Or <b>Train</b> a network on a table of subjects, times and "
            "images, and <b>Compare</b> any subject's visits with it. For research; not a medical device."
        )
        parent.acknowledgementText = "The network is PaIRNet, by Heejong Kim and Mert R. Sabuncu (MIDL 2023)."
        if _IS_SUPPORTED:
            restore_after_loading()
            # A module that is dropped onto a running Slicer never hears that it has started.
            registerSample()
            slicer.app.connect("startupCompleted()", registerSample)
