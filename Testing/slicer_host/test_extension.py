"""The extension as Slicer gets it, each time in a fresh interpreter."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import cmake
import pytest

from corelib.kernels import cpu_kernels
from corelib.kernels.interface import FLOW_KERNELS
from Testing.slicer_host.conftest import MODULES, ROOT

NOT_IN_SLICER = (
    "jinja2",
    "matplotlib",
    "nibabel",
    "numba",
    "psutil",
    "rich",
    "typer",
    "cupy",
    "torch",
    "safetensors",
    "openpyxl",
)


def in_slicer(folder, module, code, *, blocked=(), before=""):
    """Only the test host is importable, not the checkout."""
    shutil.copytree(ROOT / "Testing/host", folder / "Testing/host")
    script = f"""
import sys, pathlib
sys.path[:] = [entry for entry in sys.path if pathlib.Path(entry).resolve() != pathlib.Path({str(ROOT)!r})]
sys.modules.update(dict.fromkeys({blocked!r}))
from Testing.host.application import Application
app = Application(pathlib.Path.cwd())
{before}
module = app.load(pathlib.Path({str(module)!r}))
{code}
"""
    return subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True)


def test_a_checkouts_panel_opens_with_none_of_our_dependencies(tmp_path):
    blocked = (*NOT_IN_SLICER, "scipy", "SimpleITK", "pydicom")
    code = "print(app.open('OptFlowTuner').ui.obstacleLabel.text, *app.samples)"
    for name in MODULES[1:]:
        code += f"; app.load(pathlib.Path({str(ROOT / name / f'{name}.py')!r}))"
        code += f"; print(app.open({name!r}).ui.obstacleLabel.text)"
    done = in_slicer(tmp_path, ROOT / "OptFlowTuner/OptFlowTuner.py", code, blocked=blocked)
    assert (
        done.stdout
        == "Choose the fixed and the moving volume. BreathingChest Lung4DCT LungCourse\n"
        + "Choose the model's folder.\n" * 2
    ), done.stderr


def test_another_corelib_is_reported(tmp_path):
    (tmp_path / "corelib.py").touch()
    assert "another package has the name" in in_slicer(tmp_path, ROOT / "OptFlowTuner/OptFlowTuner.py", "").stderr


def test_cmake_installs_a_tree_that_passes_the_self_tests(tmp_path):
    program, build, prefix = Path(cmake.CMAKE_BIN_DIR) / "cmake", tmp_path / "build", tmp_path / "Slicer Extensions"
    for arguments in (
        ["-S", ROOT, "-B", build, f"-DSlicer_DIR={ROOT / 'Testing/host/cmake'}"],
        ["--build", build],
        ["--install", build, "--prefix", prefix],
    ):
        subprocess.run([program, *arguments], check=True, stdout=subprocess.DEVNULL)
    modules = prefix / "lib/Slicer-5.12/qt-scripted-modules"

    def files(folder):
        return {file.relative_to(folder) for file in folder.rglob("*.*") if "__pycache__" not in file.parts}

    sources = {"corelib" / file for file in files(ROOT / "corelib")}.union(*(files(ROOT / name) for name in MODULES))
    assert files(modules) == sources - {Path("CMakeLists.txt")}
    # With equal sources under equal dates, the compiled kernels and bytecode serve here too, which saves compiling.
    for source in (ROOT / "corelib").rglob("*.py"):
        installed = modules / source.relative_to(ROOT)
        assert installed.read_bytes() == source.read_bytes()
        shutil.copystat(source, installed)
    cpu_kernels().load(FLOW_KERNELS["features"])
    for cache in (ROOT / "corelib").rglob("__pycache__"):
        shutil.copytree(cache, modules / cache.relative_to(ROOT), ignore=shutil.ignore_patterns("*.tmp*", "*.pyc.*"))
    # Slicer's own process must do without the job's packages, as it does when jobs run elsewhere.
    code = "app.open('OptFlowTuner').logic.python = sys.executable; module.OptFlowTunerTest().runTest()"
    code += "; print(module.OptFlowTunerLogic().lastResult().report.GetText()[-200:])"
    for name in MODULES[1:]:
        code += f"; app.load(pathlib.Path({str(modules / f'{name}.py')!r})).{name}Test().runTest()"
    template = modules / "corelib/reports/templates/page.html"
    template.write_text(template.read_text().replace("<footer>", "<footer>Installed "))
    done = in_slicer(tmp_path, modules / "OptFlowTuner.py", code, blocked=NOT_IN_SLICER)
    assert (done.returncode, "<footer>Installed" in done.stdout) == (0, True), done.stderr


@pytest.mark.parametrize("name", MODULES)
def test_slicer_finds_the_module_in_a_dropped_checkout(name):
    assert [file.name for file in (ROOT / name).glob("*.py")] == [f"{name}.py"]
    assert f"\nclass {name}(ScriptedLoadableModule):" in (ROOT / name / f"{name}.py").read_text()
    assert not re.search(r"Qt::\w+::", (ROOT / name / f"Resources/UI/{name}.ui").read_text())
    assert (ROOT / name / f"Resources/Icons/{name}.svg").is_file()


def test_the_catalog_entry_agrees_with_the_build():
    entry, build = json.loads((ROOT / "ChronoReg.json").read_text()), (ROOT / "CMakeLists.txt").read_text()
    values = dict(re.findall(r'set\(EXTENSION_(\w+) "(.*)"\)', build))
    assert entry["scm_url"] == values["HOMEPAGE"] + ".git"
    assert (entry["build_dependencies"] or ["NA"]) == values["DEPENDS"].split()
    assert all((ROOT / values[name].partition("/main/")[2]).is_file() for name in ("ICONURL", "SCREENSHOTURLS"))
    # The catalog's check reads the file as text.
    assert all(
        values[name].startswith("https://") and "$" not in values[name] for name in ("ICONURL", "SCREENSHOTURLS")
    )
    assert entry["scm_url"].rpartition("/")[2].startswith("Slicer")


def test_slicer_5_8_gets_a_sentence(tmp_path):
    """Its Python is 3.9, so all that is imported must parse as that, and evaluate no union of types."""
    code = f"""
import ast
from PySide6 import QtWidgets
for name in {MODULES!r}:
    module = app.load(pathlib.Path({str(ROOT)!r}, name, name + ".py"))
    print(app.open(name).parent.target.findChild(QtWidgets.QLabel).text())
    try:
        getattr(module, name + "Logic")()
    except ValueError as error:
        print(error)
for own in [own for name, own in sys.modules.items() if name.startswith(("corelib", *{MODULES!r}))]:
    source = pathlib.Path(own.__file__).read_text()
    nodes = ast.walk(ast.parse(source, feature_version=(3, 9)))
    assert "__future__" in source or not any(isinstance(node, ast.BitOr) for node in nodes), own
"""
    done = in_slicer(tmp_path, ROOT / "OptFlowTuner/OptFlowTuner.py", code, before="sys.version_info = (3, 9, 10)")
    assert (done.stdout, done.returncode) == ("ChronoReg needs 3D Slicer 5.10 or later.\n" * 6, 0), done.stderr
