"""The CurriculumReg module of 3D Slicer."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
    from CurriculumRegLib.Logic import CurriculumRegLogic
    from CurriculumRegLib.SelfTest import CurriculumRegTest
    from CurriculumRegLib.Widget import CurriculumRegWidget
else:
    from corelib.slicer_host.outdated import OutdatedLogic as CurriculumRegLogic
    from corelib.slicer_host.outdated import OutdatedTest as CurriculumRegTest
    from corelib.slicer_host.outdated import OutdatedWidget as CurriculumRegWidget

__all__ = ["CurriculumReg", "CurriculumRegLogic", "CurriculumRegTest", "CurriculumRegWidget"]


class CurriculumReg(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        ScriptedLoadableModule.__init__(self, parent)
        parent.title = "CurriculumReg"
        parent.categories = ["Registration"]
        parent.dependencies = []
        parent.contributors = ["The ChronoReg developers"]
        parent.helpText = (
            "<b>Train</b> a registration network on a cohort of scans, with or without a curriculum. Then "
            "<b>Register</b> scans like them with it. <b>Segment</b> fuses the labels of several atlases, and needs "
            "no training. For research; not a medical device."
        )
        parent.acknowledgementText = (
            'The curriculum follows "A plug-in curriculum scheduler for improved deformable medical image '
            'registration" (anonymous).'
        )
        if not _IS_SUPPORTED:
            return
        restore_after_loading()
