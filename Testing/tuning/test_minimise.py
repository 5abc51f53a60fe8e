import itertools
import math
import sys

import numpy as np
import pytest

from corelib import ChronoRegError
from corelib.settings.flow import PRESETS
from corelib.settings.tuning import TuningSettings, parse_vary
from corelib.tuning import Choice, Range, minimise
from Testing.benchmarks import replay

SEARCHES = ("fsa-amc", "grid", "random", "tpe")
LATTICE = {"x": Range(-5, 5, step=1), "y": Range(0.1, 0.7, step=0.1), "kind": Choice(["a", "b"])}
SQUARE = {"x": Range(-5, 5), "y": Range(-5, 5)}


def bowl(params):
    return (params["x"] - 2) ** 2 + (params["y"] - 0.3) ** 2 + (params.get("kind") == "a")


def test_the_grid_holds_each_combination_once():
    found = minimise(bowl, LATTICE, search="grid")
    expected = itertools.product(range(-5, 6), [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7], "ab")
    assert [tuple(trial.params.values()) for trial in found.trials] == list(expected)
    assert found.best.params == {"x": 2, "y": 0.3, "kind": "b"}


def test_a_grid_with_few_evaluations_still_spans_the_space():
    told = []
    trials = minimise(bowl, LATTICE, search="grid", evaluations=30, progress=lambda *step: told.append(step)).trials
    assert [sorted({trial.params[name] for trial in trials}) for name in "xy"] == [[-4, -1, 1, 4], [0.2, 0.4, 0.6]]
    assert told[-1][1].startswith("Trial 24 of 24")


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("evaluations", [1, 2, 7, 60])
def test_the_budget_holds_the_start_is_first_and_nothing_is_repeated(search, evaluations):
    start, seen = {"x": 0.5, "y": 9, "kind": "a"}, []
    minimise(
        lambda params: seen.append(params) or bowl(params), LATTICE, search=search, evaluations=evaluations, start=start
    )
    assert seen[0] == start
    assert len({str(params) for params in seen}) == len(seen) <= evaluations
    assert search == "grid" or len(seen) == evaluations


@pytest.mark.parametrize("search", SEARCHES)
def test_a_small_space_is_exhausted(search):
    assert len(minimise(lambda params: params["x"], {"x": Range(1, 6, step=1)}, search=search).trials) == 6


@pytest.mark.parametrize("search", ["fsa-amc", "random", "tpe"])
def test_the_seed_decides_the_trials(search):
    first, again, other = (minimise(bowl, SQUARE, search=search, evaluations=30, seed=seed) for seed in (4, 4, 5))
    assert first == again != other


def test_tpe_beats_chance_in_silence_and_avoids_what_is_ruled_out(capfd, recwarn):
    def walled(params):
        return bowl(params) if params["x"] > -2 else math.nan

    tpe, random = (
        np.median([minimise(walled, SQUARE, search=search, evaluations=50, seed=seed).best.cost for seed in range(5)])
        for search in ("tpe", "random")
    )
    assert tpe < random / 4
    assert (*capfd.readouterr(), len(recwarn)) == ("", "", 0)


def test_tpe_exhausts_a_space_beside_an_unlisted_start():
    found = minimise(lambda params: params["x"], {"x": Range(1, 30, step=1)}, search="tpe", start={"x": 17.2})
    assert sorted(trial.cost for trial in found.trials) == sorted([17.2, *range(1, 31)])


def test_tpe_says_how_to_get_optuna(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(ChronoRegError, match=r'needs Optuna.* -m pip install "optuna'):
        minimise(bowl, SQUARE, search="tpe")


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_annealing_beats_chance_whatever_the_costs_unit(unit):
    def rippled(params):
        return unit * (bowl(params) + 1 - math.cos(5 * (params["x"] - 2)))

    annealed, random = (
        np.median([minimise(rippled, SQUARE, search=search, seed=seed).best.cost for seed in range(30)])
        for search in ("fsa-amc", "random")
    )
    assert annealed < random / 4


def test_annealing_neither_freezes_on_a_plateau_nor_piles_up_on_a_bound():
    flat = [trial.params["x"] for trial in minimise(lambda params: 1, SQUARE).trials]
    sloped = [trial.params["x"] for trial in minimise(lambda params: params["x"], SQUARE).trials]
    assert len(set(flat)) == 100
    assert -5 < min(sloped) < -4.9


def test_a_setting_without_a_finite_cost_is_ruled_out():
    assert 0 <= minimise(lambda params: params["x"] if params["x"] >= 0 else math.nan, SQUARE).best.cost < 0.2
    with pytest.raises(ChronoRegError, match="None of the 100 settings"):
        minimise(lambda params: math.inf, SQUARE)


def test_the_papers_claim_holds_on_the_stored_grid():
    grid = replay.stored_grid()
    gaps = np.array([min(replay.ours(grid, seed, "fsa-amc")) for seed in range(100)]) - min(grid.values())
    assert len(grid) == 40 * 35
    assert np.sum(gaps <= 0.05) >= 90


@pytest.mark.parametrize("axis", [Range(2, 50, step=3), Range(0.5, 9, step=1.5, log=True), Choice(["x", "y", "z"])])
def test_each_value_is_found_at_its_own_position(axis):
    assert tuple(axis.at(axis.position(value)) for value in axis.values) == axis.values
    assert (axis.at(0), axis.at(1)) == (axis.values[0], axis.values[-1])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Range(3, 1), "low < high"),
        (lambda: Range(0, 1, log=True), "0 < low"),
        (lambda: Range(0, 1, step=2), "fit into"),
        (lambda: Range(0, math.nan), "finite"),
        (lambda: Choice("ab"), "list of values"),
        (lambda: minimise(bowl, {}), "at least one"),
        (lambda: minimise(bowl, {"x": (0, 1)}), "Range or a Choice"),
        (lambda: minimise(bowl, SQUARE, search="grid"), "needs a step"),
        (lambda: minimise(bowl, SQUARE, start={"x": 1}), "each of x, y"),
        (lambda: parse_vary(["smoothness=0,5:2"]), "decimal points"),
        (lambda: TuningSettings(vary=["iterations"]).space(PRESETS["default"]), "no parameter 'iterations'"),
        (lambda: TuningSettings(vary={"iterations": Range(1, 9)}).space(PRESETS["paper"]), "whole number"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ChronoRegError, match=message):
        mistake()


def test_vary_as_users_type_it():
    assert parse_vary(["Smoothness = 100:900:50, pyramid-factor"]) == {
        "smoothness": Range(100, 900, step=50),
        "pyramid_factor": None,
    }
