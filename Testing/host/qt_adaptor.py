"""Slicer's `qt` module on PySide6. What PythonQt would refuse or ignore fails here, as does any unlisted name."""

import inspect
import types

from PySide6 import QtCore, QtGui, QtUiTools, QtWidgets

from Testing.host.widgets import STAND_INS, ctkPathLineEdit

# Each name exists in Qt 5.15 and in Slicer's widgets. Signals are listed with their signatures.
_MEMBERS = {
    "QObject": "name objectName className children",
    "QWidget": "enabled toolTip visible layout styleSheet",
    "QLayout": "addWidget setContentsMargins",
    "QFormLayout": "addRow",
    "QAbstractButton": "text checked click clicked() toggled(bool)",
    "QComboBox": "currentText currentIndex addItems clear currentTextChanged(QString)",
    "QLabel": "text",
    "QLineEdit": "text textChanged(QString)",
    "QListWidget": "currentRow addItems clear itemSelectionChanged() clicked(QModelIndex)",
    "QPlainTextEdit": "plainText appendPlainText clear",
    "QProgressBar": "value",
    "QAbstractSpinBox": "value minimum maximum specialValueText setRange",
    "QSpinBox": "valueChanged(int)",
    "QDoubleSpinBox": "decimals singleStep valueChanged(double)",
    "QTableWidget": "rowCount columnCount currentRow setHorizontalHeaderLabels setItem resizeColumnsToContents",
    "QTimer": "setInterval start stop timeout()",
    "QFile": "exists open",
    "QUiLoader": "load",
    "QSettings": "value setValue",
    "ctkCollapsibleButton": "text collapsed",
    "ctkPathLineEdit": "currentPath filters options currentPathChanged(QString) validInputChanged(bool)",
    "qMRMLNodeComboBox": "currentNode setCurrentNode setMRMLScene currentNodeChanged(vtkMRMLNode*)",
}

slot_errors = []
"""PythonQt prints an exception in a slot and goes on. Tests require that there is none."""


class Wrapped:
    def __init__(self, target):
        members = {name for kind, names in _MEMBERS.items() if target.inherits(kind) for name in names.split()}
        vars(self).update(target=target, members=members)

    def __getattr__(self, name):
        name = self._listed(name)
        if name == "className":
            return self.target.metaObject().className
        if self._is_property(name):
            return self.target.property(name)
        return lambda *arguments: _wrapped(getattr(self.target, name)(*map(_unwrapped, arguments)))

    def __setattr__(self, name, value):
        if not (self._is_property(self._listed(name)) and self.target.setProperty(name, value)):
            raise AttributeError(f"{name} of {self.className()} cannot be set to {value!r}.")

    def connect(self, signature, slot):
        name, _, kinds = self._listed(signature).rstrip(")").partition("(")
        count = min(len(inspect.signature(slot).parameters), len(kinds.split(",")) if kinds else 0)

        def call(*arguments):
            try:
                slot(*arguments[:count])
            except Exception as error:
                slot_errors.append(error)

        getattr(self.target, name).connect(call)

    def _listed(self, name):
        if name not in self.members:
            raise AttributeError(f"{name} is not listed for {self.target.metaObject().className()}.")
        return "objectName" if name == "name" else name

    def _is_property(self, name):
        return self.target.metaObject().indexOfProperty(name) >= 0


def _wrapped(value):
    if isinstance(value, list):
        return tuple(map(_wrapped, value))
    return Wrapped(value) if isinstance(value, QtCore.QObject) else value


def _unwrapped(value):
    return value.target if isinstance(value, Wrapped) else value


def _loader():
    loader = QtUiTools.QUiLoader()
    for widget in STAND_INS:
        loader.registerCustomWidget(widget)
    return Wrapped(loader)


def qt_module(on_open_url, on_file_dialog, on_text_dialog):
    def file(path, /):
        return Wrapped(QtCore.QFile(path))

    file.ReadOnly = QtCore.QFile.OpenModeFlag.ReadOnly
    qt = types.ModuleType("qt")
    vars(qt).update(
        QFile=file,
        QUiLoader=_loader,
        QLabel=lambda text, /: Wrapped(QtWidgets.QLabel(text)),
        QCheckBox=lambda: Wrapped(QtWidgets.QCheckBox()),
        QComboBox=lambda: Wrapped(QtWidgets.QComboBox()),
        QLineEdit=lambda: Wrapped(QtWidgets.QLineEdit()),
        QSpinBox=lambda: Wrapped(QtWidgets.QSpinBox()),
        QDoubleSpinBox=lambda: Wrapped(QtWidgets.QDoubleSpinBox()),
        QWidget=lambda: Wrapped(QtWidgets.QWidget()),
        QFormLayout=lambda parent, /: Wrapped(QtWidgets.QFormLayout(parent.target)),
        QTableWidgetItem=lambda text, /: QtWidgets.QTableWidgetItem(text),
        QBrush=lambda colour, /: QtGui.QBrush(colour),
        QColor=lambda name, /: QtGui.QColor(name),
        QFileDialog=types.SimpleNamespace(
            getSaveFileName=lambda parent, title, path, kinds, /: on_file_dialog(path),
            getOpenFileName=lambda parent, title, path, kinds, /: on_file_dialog(path),
            getExistingDirectory=lambda parent, title, path, /: on_file_dialog(path),
        ),
        QInputDialog=types.SimpleNamespace(getText=lambda parent, title, label, /: on_text_dialog()),
        QTimer=lambda: Wrapped(QtCore.QTimer()),
        QUrl=types.SimpleNamespace(fromLocalFile=QtCore.QUrl.fromLocalFile),
        QDesktopServices=types.SimpleNamespace(openUrl=lambda url, /: not on_open_url(url)),
        Qt=types.SimpleNamespace(PlainText=0),
    )
    return qt


def ctk_module():
    def path_line_edit():
        return Wrapped(ctkPathLineEdit())

    for name in ("Dirs", "Files", "DontResolveSymlinks"):
        setattr(path_line_edit, name, getattr(ctkPathLineEdit, name))
    return types.SimpleNamespace(ctkPathLineEdit=path_line_edit)


def application():
    return QtWidgets.QApplication.instance() or QtWidgets.QApplication(["host", "-platform", "offscreen"])
