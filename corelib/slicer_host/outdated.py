"""What the modules are in a Slicer before 5.10. This file, and all that it imports, must run on Python 3.9."""

from typing import Any

import qt
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleTest, ScriptedLoadableModuleWidget

from corelib.errors import ChronoRegError

_MESSAGE = "ChronoReg needs 3D Slicer 5.10 or later."


class OutdatedWidget(ScriptedLoadableModuleWidget):
    def setup(self) -> None:
        self.layout.addWidget(qt.QLabel(_MESSAGE))


class OutdatedLogic:
    def __init__(self, *_: Any) -> None:
        raise ChronoRegError(_MESSAGE)


class OutdatedTest(ScriptedLoadableModuleTest):
    def runTest(self) -> None:  # noqa: N802
        self.fail(_MESSAGE)
