"""Fixtures. Only NumPy, SciPy and Numba are imported here, so that the kernel tests run on a bare GPU server."""

import gc
import importlib.util
import os
import pickle
import shutil
import sys
from contextlib import contextmanager
from unittest.mock import Mock

import pytest

import corelib
from corelib.kernels import select_kernels
from corelib.samples import breathing_pair
from Testing.host.cupy_on_host import cupy_on_host
from Testing.scenes import awkward_grid, data_folder, textured

# Large pages that are kept for the next array: fetching small ones anew takes a tenth of the time.
_MALLOC = "hugetlb=1", "mmap_max=0", f"trim_threshold={2**30}", f"top_pad={2**24}"

# The test processes already fill the cores. kernels/test_threads.py runs the kernels on several threads.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.update(NUMBA_NUM_THREADS="1", OMP_NUM_THREADS="1", OMP_WAIT_POLICY="passive")


def pytest_configure(config):
    # As in the command: the libraries load a fifth faster.
    gc.set_threshold(200_000)
    # OpenBLAS and glibc read these as they load, so the test processes must inherit them.
    if config.getoption("numprocesses", None):
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        os.environ.setdefault("GLIBC_TUNABLES", ":".join(f"glibc.malloc.{own}" for own in _MALLOC))


def pytest_collection_modifyitems(items):
    """These need no kernels, so one process runs them while another compiles, and not both compile."""
    items.sort(key=lambda item: item.path.parent.name != "longitudinal")


def pytest_collection_finish():
    """The libraries' millions of objects need not be searched for garbage again and again."""
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """On small images, a report takes as long as its solve. Unlike a fixture, this reaches shared fixtures too."""
    with pytest.MonkeyPatch.context() as patch:
        if (mark := item.get_closest_marker("unreported")) and all(mark.args):
            patch.setattr("corelib.reports.registration.DraftedReport", lambda *_: Mock(page=lambda *_: ""))
            patch.setattr("corelib.jobs.tune.tuning_report", lambda *_: "")
            patch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
            for report in ("course", "phases"):
                patch.setattr(f"corelib.reports.{report}.slice_viewer", lambda *_, **__: "")
        return (yield)


def needs(available, reason):
    """Skip where a tool is missing, except in CI, which installs them all."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def data():
    needs(data_folder().is_dir(), f"The real scans are not at {data_folder()}; set CHRONOREG_DATA.")
    return data_folder()


@pytest.fixture(scope="session")
def host_cupy(tmp_path_factory):
    needs(shutil.which("c++"), "Running the CUDA source on the CPU needs a C++ compiler.")
    return cupy_on_host(tmp_path_factory.mktemp("cuda"))


@pytest.fixture
def cuda_on_host(host_cupy, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", host_cupy)
    return host_cupy


@pytest.fixture(params=["cpu", "cuda-on-host", "gpu"])
def kernels(request):
    if request.param == "cuda-on-host":
        request.getfixturevalue("cuda_on_host")
    try:
        found = select_kernels("cpu" if request.param == "cpu" else "cuda")
    except corelib.ChronoRegError:
        if request.param != "gpu" or os.environ.get("CHRONOREG_REQUIRE_GPU"):
            raise
        pytest.skip("There is no usable GPU.")
    if request.param == "gpu" and os.environ.get("CHRONOREG_UNPOOLED"):
        # For compute-sanitizer, which knows the ends of an array only if it is an allocation of its own.
        found.xp.cuda.set_allocator(None)
    return found


@pytest.fixture
def undrawn(monkeypatch):
    """For tests that write many reports and open none: drawing charts takes a second for each."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


@contextmanager
def without_verdict():
    """In this process, results get no radius, and a verdict that says so. Each costs several registrations."""
    from corelib.registration.qa import assessing

    verdict = {"grade": "check", "reasons": ["The test asked for no verdict."], "notes": []}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(assessing, "judged", lambda *_: verdict)
        patch.setattr(assessing, "estimate_uncertainty", lambda *_: assessing.Uncertainty(None, "The test needs none."))
        yield


@pytest.fixture
def unjudged():
    """For tests that read neither verdict nor radius. It does not reach shared fixtures."""
    with without_verdict():
        yield


@pytest.fixture
def batch_here(monkeypatch):
    """Once it is called, a batch's pairs get no child process, whose imports take longer than they do."""

    def run(jobs):
        return ((job, pickle.loads(pickle.dumps(job))()) for job in jobs)

    return lambda: monkeypatch.setattr("corelib.execution.batches.on_this_machine", run)


@pytest.fixture(scope="session")
def awkward():
    return textured(awkward_grid())


@pytest.fixture(scope="session")
def phantom():
    return breathing_pair(spacing_mm=(4, 4, 5), seed=3)


@pytest.fixture(scope="session")
def coarse_phantom():
    """For tests that compare two ways to one result, whatever its accuracy."""
    return breathing_pair(spacing_mm=(6, 6, 7.5), seed=3)


def made_once(tmp_path_factory, name, make):
    """The test processes share one folder, which the first of them fills."""
    from filelock import FileLock

    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    with FileLock(folder.with_suffix(".lock")):
        if not (done := folder.with_suffix(".done")).exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            done.touch()
    return folder


@pytest.fixture(scope="session")
def trained_organs(tmp_path_factory):
    """A finished model's folder, beside its cohort."""
    needs(importlib.util.find_spec("torch"), "It needs torch, from the test extra.")
    from corelib.jobs.train_registration import train_files
    from corelib.outputs.cohorts import write_organ_cohort
    from corelib.settings.inputs import CohortInputs
    from corelib.settings.networks import NetworkTraining

    def train(folder):
        settings = NetworkTraining(epochs=10, curriculum="all", device="cpu")
        train_files(CohortInputs(cohort=write_organ_cohort(folder, 10)), settings, folder / "model")

    return made_once(tmp_path_factory, "organs", train) / "model"


@pytest.fixture(scope="session")
def trained_tumours(tmp_path_factory):
    """A finished comparison model's folder, beside its cohort."""
    needs(importlib.util.find_spec("torch"), "It needs torch, from the test extra.")
    from corelib.jobs.generate_tumours import write_tumour_cohort
    from corelib.jobs.train_comparison import train_comparison_files
    from corelib.settings.comparison import ComparisonTraining, TumourCohort
    from corelib.settings.inputs import VisitColumns

    def train(folder):
        table = write_tumour_cohort(folder, TumourCohort(subjects=30, nuisance=False))
        settings = ComparisonTraining(
            epochs=35, side=32, batch_size=12, device="cpu", intensities="image", deformation="off"
        )
        train_comparison_files(table, VisitColumns(measure="radius_mm"), settings, folder / "model")

    return made_once(tmp_path_factory, "tumours", train) / "model"
