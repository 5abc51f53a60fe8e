"""Every argument of the public interface, given what it does not take."""

import inspect
from contextlib import suppress

import nibabel
import numpy as np
import pytest

import corelib
from corelib import tuning
from corelib.settings.comparison import ComparisonTraining
from corelib.settings.declaring import options_of
from corelib.settings.inputs import VisitColumns
from corelib.settings.networks import NetworkTraining
from corelib.settings.quality import QualitySettings
from corelib.settings.registration import RegistrationSettings

torch = pytest.importorskip("torch")
from corelib import curriculum, longitudinal  # noqa: E402

GRID = corelib.Grid(shape=(6, 7, 8), spacing_mm=(2, 2, 2))
IMAGE = corelib.Volume(np.random.default_rng(0).random(GRID.shape), GRID)
MASK = corelib.Volume(IMAGE.array > 0.5, GRID)
FIELD = corelib.DisplacementField(np.zeros((*GRID.shape, 3)), GRID)
POINTS = np.ones((2, 3))
TENSOR = torch.rand(1, 1, 8, 8, 8)
STRUCTURES = corelib.Structures({"a": MASK})
ROWS = [corelib.CohortRow(subject="a", image=IMAGE)]
NETWORK = curriculum.build_network("voxelmorph")
FRAME = {"shape": (8, 8, 8), "channels": 1, "usual_length": 8, "window": None}
MODEL = longitudinal.Model(networks=[], description={"frame": FRAME})
SPACE = {"x": tuning.Range(0, 1)}

# What is returned, and never made by a user.
RETURNED = {
    *("Accumulation", "Assessment", "Comparison", "Course", "DVH", "Model", "PairScore", "Prediction", "Registration"),
    *("Result", "RigidParameters", "Search", "Study", "Training", "Trial", "TunedError", "Tuning", "TuningTrial"),
    *("ChronoRegError", "CohortTracking", "Segmentation", "Tracking", "VisitChange"),
}
INSTANCES = {
    corelib.Grid: GRID,
    corelib.Volume: IMAGE,
    corelib.DisplacementField: FIELD,
    corelib.Structures: STRUCTURES,
    corelib.DVH: corelib.dvh(IMAGE, STRUCTURES)["a"],
    curriculum.Curriculum: curriculum.Curriculum(NETWORK, steps=3),
    curriculum.PairScore: curriculum.PairScore(fixed="a", moving="b", dice={}, folded_percent={}, seconds={}),
    longitudinal.PaIRNet: longitudinal.PaIRNet(),
}
# Members that the manual does not list, and those that take any name.
PRIVATE = {"about", "at", "position", "activations", "difficulty"}
# A value for each required argument: by its name or, where that differs, by its function's and its own.
RIGHT = {
    **dict.fromkeys(("fixed", "moving", "image", "volume", "dose", "doses", "planning"), IMAGE),
    **dict.fromkeys(("field", "first", "second", "result"), FIELD),
    **dict.fromkeys(("grid", "moving_grid"), GRID),
    **dict.fromkeys(("points_mm", "fixed_points_mm", "moving_points_mm", "indices"), POINTS),
    **dict.fromkeys(("path", "folder", "out", "study"), "absent.nrrd"),
    **{"array": IMAGE.array, "vectors_mm": FIELD.vectors_mm, "matrix": np.eye(4), "isocentre_mm": (0, 0, 0)},
    **{"shape": GRID.shape, "spacing_mm": (1, 1, 1), "subject": "a", "landmarks": corelib.Landmarks(POINTS)},
    **{"structures": STRUCTURES, "source": STRUCTURES, "masks": MASK, "fractions": "absent.csv", "cohort": ROWS},
    **{"network": NETWORK, "steps": 3, "name": "mean", "keys": ["a"], "similarity": TENSOR, "state": {}},
    **{"model": MODEL, "images": [IMAGE], "stage": "start", "atlases": "absent.csv"},
    **{"objective": lambda params: 1.0, "space": SPACE, "low": 0, "high": 1, "values": [1]},
}
OF_TENSORS = ("curriculum.warp", "local_correlation", "diffusion", "Curriculum.", "PaIRNet.", "Network.")
OPTIONS = {
    "corelib.register": RegistrationSettings,
    "corelib.tune": RegistrationSettings,
    "corelib.assess": QualitySettings,
    "corelib.read_visits": VisitColumns,
    "corelib.curriculum.train": NetworkTraining,
    "corelib.longitudinal.train": ComparisonTraining,
}
# The messages of these are older, and use the manual's words.
CALLED = {"low": "range", "high": "range", "step": "range"}


def public_calls():
    calls = {"Network.forward": NETWORK.forward, "Network.recompute_activations": NETWORK.recompute_activations}
    for package in (corelib, curriculum, longitudinal, tuning):
        for name in package.__all__:
            if callable(member := getattr(package, name)) and name not in RETURNED:
                calls[f"{package.__name__}.{name}"] = member
            for method, function in vars(member).items() if inspect.isclass(member) else ():
                if inspect.isfunction(function) and not method.startswith("_") and method not in PRIVATE:
                    calls[f"{name}.{method}"] = getattr(INSTANCES[member], method)
    return calls


CALLS = public_calls()


class BegunError(Exception):
    """The arguments were taken."""


def stop(fraction, activity):
    raise BegunError


def arguments_of(title):
    """The right ones, and the names of all."""
    parameters = inspect.signature(CALLS[title]).parameters.values()
    named = [one for one in parameters if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)]
    right = {one.name: RIGHT[one.name] for one in named if one.default is one.empty}
    if any(part in title for part in OF_TENSORS):
        right |= {
            name: TENSOR[:, :, 0] if "PaIRNet" in title else TENSOR for name in right if name not in ("keys", "state")
        }
    names = [one.name for one in named]
    more = options_of(OPTIONS[title]) if title in OPTIONS else ()
    return right | ({"progress": stop} if "progress" in names else {}), list(dict.fromkeys([*names, *more]))


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("title", CALLS)
def test_what_no_argument_takes_is_refused_by_its_name_and_nothing_is_written(title, tmp_path):
    right, names = arguments_of(title)
    for name in names:
        with pytest.raises(corelib.ChronoRegError, match=rf"\b{CALLED.get(name, name)}\b"):
            CALLS[title](**right | {name: object()})
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("title", CALLS)
def test_no_other_type_ends_in_another_error_than_ours(title):
    others = [None, "text", 2.5, [None], ["a", "b"], {"a": None}, np.ones((2, 5)), torch.ones(2, 5), print, GRID, FIELD]
    others += [STRUCTURES, IMAGE.to_simpleitk(), nibabel.Nifti1Image(np.ones((2, 2, 2, 2)), np.eye(4))]
    right, names = arguments_of(title)
    failures = []
    for name in names:
        for other in others:
            # These are right, and would let the work run; a tensor's shape is for torch to judge.
            if name == "progress" and (other is None or other is print):
                continue
            if isinstance(other, torch.Tensor) and any(part in title for part in OF_TENSORS):
                continue
            try:
                with suppress(corelib.ChronoRegError, BegunError):
                    CALLS[title](**right | {name: other})
            except Exception as error:
                failures.append(f"{name}={type(other).__name__}: {error!r}"[:200])
    assert failures == []


def test_the_error_says_what_is_taken_and_how_to_give_an_array():
    for given in (IMAGE.array, torch.ones(6, 7, 8)):
        with pytest.raises(corelib.ChronoRegError, match=r"as_volume\(array, spacing_mm=") as caught:
            FIELD.warp(given)
    taken = "a corelib.Volume, a path, a SimpleITK image or a nibabel image"
    assert caught.value.cause == f"moving must be {taken}, not Tensor."
    with pytest.raises(corelib.ChronoRegError, match="not a list that holds 'b'"):
        curriculum.train([*ROWS, "b"], "model")
    with pytest.raises(corelib.ChronoRegError, match=r"names must be a list \(each text\)"):
        STRUCTURES.select(["a"])
