"""A search's trials on disk, one line of JSON each, so that it can be resumed."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from corelib.errors import ChronoRegError, OccupiedError
from corelib.files import naming, writing
from corelib.geometry import Volume
from corelib.geometry.arrays import Doubles
from corelib.registration.tuning.case import Targets
from corelib.results.resuming import Identity

_FORMAT_VERSION = 1
_AFRESH = "Delete it to start again."


@dataclass(frozen=True)
class Outcome:
    """The error at each target, infinite where the solver diverged, and the folded voxels of the case's region."""

    errors_mm: Doubles
    folded: int
    seconds: float


class Checkpoint:
    """The first line says what is being tuned, and holds the target points. Without a path, nothing is kept."""

    def __init__(self, path: Path | None, identity: Identity, *, overwrite: bool = False) -> None:
        self._path, self._identity = path, identity
        self.targets: Targets | None = None
        self._outcomes: dict[str, Outcome] = {}
        if path and path.exists():
            try:
                with naming(path, "read"):
                    self._read(path)
            except ChronoRegError:
                if not overwrite:
                    raise
                self.targets, self._outcomes = None, {}

    def __len__(self) -> int:
        return len(self._outcomes)

    def begin(self, targets: Targets) -> None:
        """Write all that is known afresh, which also drops a line that was cut short."""
        self.targets = targets
        if self._path:
            points = {name: values.tolist() for name, values in vars(targets).items()}
            header = {"format_version": _FORMAT_VERSION, "search": self._identity.values, "targets": points}
            with writing(self._path) as draft:
                draft.write_text(
                    "".join([json.dumps(header), "\n", *map(self._line, self._outcomes)]), encoding="utf-8"
                )

    def get(self, params: Mapping[str, Any]) -> Outcome | None:
        return self._outcomes.get(_key(params))

    def add(self, params: Mapping[str, Any], outcome: Outcome) -> None:
        self._outcomes[_key(params)] = outcome
        if self._path:
            with naming(self._path, "written"), self._path.open("a", encoding="utf-8") as file:
                file.write(self._line(_key(params)))

    def _line(self, key: str) -> str:
        outcome = self._outcomes[key]
        errors = outcome.errors_mm.tolist() if np.isfinite(outcome.errors_mm).all() else None
        return json.dumps({"params": json.loads(key), **vars(outcome), "errors_mm": errors}) + "\n"

    def _read(self, path: Path) -> None:
        try:
            header, *trials = map(json.loads, path.read_text(encoding="utf-8").split("\n")[:-1])
            if header["format_version"] > _FORMAT_VERSION:
                raise ChronoRegError("It was written by a newer ChronoReg.", "Upgrade ChronoReg.")
            self._identity.require_same(header["search"], "search", f"Repeat its command to resume it. {_AFRESH}")
            self.targets = Targets(*(np.array(header["targets"][name], float) for name in ("fixed_mm", "moving_mm")))
            count = len(self.targets.fixed_mm)
            for trial in trials:
                errors = np.array(trial["errors_mm"] or [np.inf] * count, float).reshape(count)
                self._outcomes[_key(trial["params"])] = Outcome(errors, int(trial["folded"]), float(trial["seconds"]))
        except ChronoRegError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise OccupiedError("It is damaged, or is not a tuning checkpoint.", _AFRESH) from error


def begun_with(paths: Iterable[Path]) -> object:
    """The untuned parameters in the first checkpoint that can be read. `Checkpoint` says what is wrong with others."""
    for path in paths:
        with suppress(OSError, ValueError, LookupError, TypeError), path.open(encoding="utf-8") as file:
            return json.loads(file.readline())["search"]["parameters"]
    return None


def fingerprint(parts: Iterable[Volume | np.ndarray | None]) -> str:
    """It follows the content, so that inputs may be moved or renamed."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, Volume):
            digest.update(np.ascontiguousarray(part.array).data)
            part = np.append(part.grid.index_to_world, part.grid.shape)
        digest.update(b"none" if part is None else np.rint(part * 1000).astype("<i8").tobytes())
    return digest.hexdigest()


def _key(params: Mapping[str, Any]) -> str:
    return json.dumps({name: float(value) for name, value in params.items()}, sort_keys=True)
