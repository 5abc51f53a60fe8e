"""Optuna's tree-structured Parzen estimator (TPE), in the unit cube."""

import importlib.util
import sys
from collections.abc import Callable, Hashable

import numpy as np

from corelib.errors import MissingPackageError
from corelib.settings.packages import TPE, install_command
from corelib.tuning.annealing import Position, Walk, reflected

STARTS = 10
# The widths of ever larger steps away from a setting that has been tried. The last ones land anywhere.
_ESCAPES = np.minimum(0.01 * np.arange(5000), 1)


def require_optuna() -> None:
    if not importlib.util.find_spec("optuna"):
        raise MissingPackageError(
            "The search 'tpe' needs Optuna, the extra 'tpe'.", f"Run {install_command(sys.executable, [TPE])}"
        )


def estimate(starts: list[Position], random: np.random.Generator, setting: Callable[[Position], Hashable]) -> Walk:
    """Positions with the same `setting` are one trial. It ends when it finds no new one."""
    require_optuna()
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        sampler = optuna.samplers.TPESampler(n_startup_trials=0, seed=int(random.integers(2**32)))
        study = optuna.create_study(sampler=sampler)
    finally:
        optuna.logging.set_verbosity(verbosity)
    axes: dict[str, optuna.distributions.BaseDistribution] = {
        str(axis): optuna.distributions.FloatDistribution(0, 1) for axis in range(len(starts[0]))
    }
    waiting, tried = list(starts), set()
    while True:
        if waiting:
            position = waiting.pop(0)
        else:
            asked = study.ask(axes)
            # On a lattice TPE keeps asking for its best setting, so it is told of a new one nearby instead.
            study.tell(asked, state=optuna.trial.TrialState.FAIL)
            wanted = np.array([asked.params[axis] for axis in axes])
            for width in _ESCAPES:
                position = reflected(random.normal(wanted, width))
                if setting(position) not in tried:
                    break
            else:
                return
        tried.add(setting(position))
        cost = yield position
        place = dict(zip(axes, position.tolist(), strict=True))
        study.add_trial(optuna.trial.create_trial(params=place, distributions=axes, value=cost))
