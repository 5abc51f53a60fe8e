"""The settings of a search over any space."""

from dataclasses import dataclass

from corelib.settings.declaring import Settings, choice, number

USUAL_EVALUATIONS = 100


@dataclass(frozen=True)
class SearchSettings(Settings):
    search: str = choice(
        "fsa-amc",
        ["fsa-amc", "grid", "random", "tpe"],
        "Fast simulated annealing, the exhaustive grid, random search, or Optuna's tree-structured Parzen estimator.",
    )
    evaluations: int = number(
        0, 0, 10_000_000, f"How many settings to try. 0 means {USUAL_EVALUATIONS}, or the whole of a grid."
    )
    seed: int = number(0, 0, 2**32 - 1, "The same seed gives the same trials.")

    @property
    def is_adaptive(self) -> bool:
        """Whether the costs so far decide what is tried next."""
        return self.search in ("fsa-amc", "tpe")
