"""Stand-ins for the widgets of Slicer and CTK, with only the members that the real ones have."""

import slicer
from PySide6 import QtCore, QtWidgets


def _stored(kind, name, default):
    return QtCore.Property(kind, lambda self: self.values.get(name, default), lambda self, to: self.store(name, to))


class _StandIn(QtWidgets.QWidget):
    def __init__(self, parent=None):
        super().__init__(parent)
        self.values = {}

    def store(self, name, value):
        self.values[name] = value

    def _fill(self, child):
        QtWidgets.QHBoxLayout(self).setContentsMargins(0, 0, 0, 0)
        self.layout().addWidget(child)
        return child


class qMRMLWidget(_StandIn):
    pass


class ctkCollapsibleButton(_StandIn):
    text = _stored(str, "text", "")
    collapsed = _stored(bool, "collapsed", False)

    def __init__(self, parent=None):
        super().__init__(parent)
        self.setContentsMargins(0, 22, 0, 0)
        self._title = QtWidgets.QLabel(self, styleSheet="background: #d4d4d4; padding: 2px", minimumWidth=2000)

    def store(self, name, value):
        super().store(name, value)
        self._title.setText(f"{'▸' if self.collapsed else '▾'} {self.text}")
        self.setMaximumHeight(22 if self.collapsed else 10_000)


class ctkPathLineEdit(_StandIn):
    """An empty path is invalid input, and is not announced as a path."""

    Dirs, Files, DontResolveSymlinks = 1, 2, 2
    currentPathChanged, validInputChanged = QtCore.Signal(str), QtCore.Signal(bool)
    filters = _stored(int, "filters", 3)
    options = _stored(int, "options", 0)
    currentPath = QtCore.Property(str, lambda self: self._edit.text(), lambda self, path: self._edit.setText(path))

    def __init__(self, parent=None):
        super().__init__(parent)
        self._edit, self._is_valid = self._fill(QtWidgets.QLineEdit()), False
        self._edit.textChanged.connect(self._announce)

    def backspace(self):
        self._edit.backspace()

    def browse_to(self, path):
        self.currentPath = str(path if self.options & self.DontResolveSymlinks else path.resolve())

    def _announce(self, path):
        was_valid, self._is_valid = self._is_valid, bool(path)
        if self._is_valid:
            self.currentPathChanged.emit(path)
        if self._is_valid != was_valid:
            self.validInputChanged.emit(self._is_valid)


class qMRMLNodeComboBox(_StandIn):
    """It follows a real scene. When its node is deleted it takes another; given one that it does not offer, none."""

    currentNodeChanged = QtCore.Signal(object)
    nodeTypes = _stored("QStringList", "nodeTypes", [])
    noneEnabled = _stored(bool, "noneEnabled", False)
    addEnabled = _stored(bool, "addEnabled", True)
    removeEnabled = _stored(bool, "removeEnabled", True)
    noneDisplay = _stored(str, "noneDisplay", "None")
    showChildNodeTypes = _stored(bool, "showChildNodeTypes", True)

    def __init__(self, parent=None):
        super().__init__(parent)
        self._box, self._scene, self._current = self._fill(QtWidgets.QComboBox()), None, None

    def setMRMLScene(self, scene):
        self._scene = scene
        for event in (scene.NodeAddedEvent, scene.NodeRemovedEvent):
            scene.AddObserver(event, lambda *_: self._follow_scene())
        self._follow_scene()

    def currentNode(self):
        return self._current

    def setCurrentNode(self, node):
        node, before = node if node is not None and node in self._offered() else None, self._current
        self._current = node
        self._box.clear()
        self._box.addItem(node.GetName() if node else self.noneDisplay)
        if node is not before:
            self.currentNodeChanged.emit(node)

    def _follow_scene(self):
        if (self._current is None and self.noneEnabled) or self._current in self._offered():
            self.setCurrentNode(self._current)
        else:
            self.setCurrentNode([None, *self._offered()][-1])

    def _offered(self):
        for kind in self.nodeTypes if self._scene else ():
            for node in slicer.util.getNodesByClass(kind, self._scene):
                if (self.showChildNodeTypes or node.GetClassName() == kind) and not node.GetHideFromEditors():
                    yield node


STAND_INS = (qMRMLWidget, ctkCollapsibleButton, ctkPathLineEdit, qMRMLNodeComboBox)
