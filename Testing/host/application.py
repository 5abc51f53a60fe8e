"""Enough of the Slicer application round a real MRML scene to load modules and run their panels."""

import importlib.util
import os
import sys
import time
import types
from functools import partial
from pathlib import Path

import slicer
from PySide6 import QtCore, QtWidgets

from Testing.host import qt_adaptor, scripted_module, widgets
from Testing.host.dicom import DicomDatabase

_LOGICS = {
    "Colors": "vtkSlicerColorLogic",
    "Markups": "vtkSlicerMarkupsLogic",
    "Plots": "vtkSlicerPlotsLogic",
    "Segmentations": "vtkSlicerSegmentationsModuleLogic",
    "Sequences": "vtkSlicerSequencesLogic",
    "Volumes": "vtkSlicerVolumesLogic",
}


class Application:
    """It is `slicer.app`. It records the dialogs, installations, samples and pages that a user would see."""

    def __init__(self, folder):
        self.temporaryPath, self.defaultScenePath = str(folder), str(folder.parent / "Documents")
        self.errors, self.questions, self.installs, self.samples, self.urls = [], [], [], {}, []
        self.agrees, self.chooses_file, self.types = True, lambda suggested: suggested, ""
        self.slicerUserSettingsFilePath = str(folder / "Slicer.ini")
        self._panels, self._startup_environment = [], dict(os.environ)
        self._qt, self._started = qt_adaptor.application(), []
        self._settings = QtCore.QSettings(self.slicerUserSettingsFilePath, QtCore.QSettings.Format.IniFormat)
        self._make_scene(folder)
        self._make_modules()

    def processEvents(self):
        self._qt.processEvents()

    def userSettings(self):
        return qt_adaptor.Wrapped(self._settings)

    def layoutManager(self):
        return None

    def connect(self, signature, slot):
        assert signature == "startupCompleted()"
        self._started.append(slot)

    def newPanelParent(self):
        parent = widgets.qMRMLWidget()
        QtWidgets.QVBoxLayout(parent)
        parent.resize(460, 640)
        parent.show()
        return qt_adaptor.Wrapped(parent)

    def load(self, path):
        """As at start-up: only the module's own folder is added to the path."""
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        parent = types.SimpleNamespace(path=str(path))
        setattr(slicer.modules, path.stem.lower(), parent)
        module = self.reloadModule(path.stem)
        getattr(module, path.stem)(parent)
        while self._started:
            self._started.pop()()
        return module

    def reloadModule(self, name):
        spec = importlib.util.spec_from_file_location(name, getattr(slicer.modules, name.lower()).path)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
        return sys.modules[name]

    def open(self, name):
        panel = getattr(sys.modules[name], f"{name}Widget")(self.newPanelParent())
        panel.setup()
        panel.enter()
        self._panels.append(panel)
        return panel

    def quit(self):
        """Slicer cleans up each panel as it unloads the modules."""
        while self._panels:
            self._panels.pop().cleanup()

    def run_until(self, condition, patience_seconds=300):
        deadline = time.monotonic() + patience_seconds
        while not condition():
            assert time.monotonic() < deadline, "It never happened."
            assert not qt_adaptor.slot_errors
            self.processEvents()
            time.sleep(0.01)

    def _show_dialog(self, shown, text):
        """Timers go on firing while a modal dialog is open."""
        shown.append(text)
        self.processEvents()

    def _make_scene(self, folder):
        scene = slicer.mrmlScene = slicer.vtkMRMLScene()
        cache, transfers, self._logic = (
            slicer.vtkCacheManager(),
            slicer.vtkDataIOManager(),
            slicer.vtkSlicerApplicationLogic(),
        )
        cache.SetRemoteCacheDirectory(str(folder / "cache"))
        transfers.SetCacheManager(cache)
        scene.SetDataIOManager(transfers)
        scene.SetCacheManager(cache)
        self._logic.SetMRMLScene(scene)
        # The colours' logic complains without these. It only warns that it finds no files there.
        self._logic.SetHomeDirectory(str(folder))
        self._logic.SetShareDirectory("share")
        slicer.modules = types.SimpleNamespace()
        for name, kind in _LOGICS.items():
            logic = getattr(slicer, kind)()
            logic.SetMRMLApplicationLogic(self._logic)
            logic.SetMRMLScene(scene)
            self._logic.SetModuleLogic(name, logic)
            setattr(slicer.modules, name.lower(), types.SimpleNamespace(logic=partial(lambda own: own, logic)))
        slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(scene, True)
        self._layout = slicer.vtkMRMLLayoutLogic()
        self._layout.SetMRMLScene(scene)

    def _make_modules(self):
        def register(*, sampleName, uris, nodeNames, thumbnailFileName, customDownloader, category, fileNames):
            assert isinstance(uris, str)
            assert Path(thumbnailFileName).is_file()
            self.samples[sampleName] = partial(customDownloader, None)

        def install(arguments):
            assert type(arguments) is list
            self.installs.append((arguments, Path(arguments[arguments.index("--constraint") + 1]).read_text()))

        slicer.dicomDatabase = DicomDatabase()
        slicer.app, slicer.ScriptedLoadableModule = self, scripted_module
        sys.modules.update(
            qt=qt_adaptor.qt_module(
                lambda url: slicer.app.urls.append(url),
                lambda path: slicer.app.chooses_file(path),
                lambda: slicer.app.types,
            ),
            ctk=qt_adaptor.ctk_module(),
            SampleData=types.SimpleNamespace(
                SampleDataLogic=types.SimpleNamespace(registerCustomSampleDataSource=register)
            ),
        )
        sys.modules["slicer.ScriptedLoadableModule"] = scripted_module
        vars(slicer.util).update(
            errorDisplay=lambda text, *, textFormat: self._show_dialog(self.errors, text),
            confirmOkCancelDisplay=lambda text: self._show_dialog(self.questions, text) or self.agrees,
            pip_install=install,
            startupEnvironment=lambda: dict(self._startup_environment),
        )
