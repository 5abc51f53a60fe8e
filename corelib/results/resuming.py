"""Whether an unfinished job is the one that is asked for again."""

import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from corelib.errors import OccupiedError
from corelib.settings.declaring import options_of

_DIGESTS = ("cohort", "images", "masks", "landmarks", "start")
_WORDS = {"cohort": "cohort's images or table", "planning": "planning CT", "vary": "values to try"}


class Identity:
    """All that decides a job's course: each of its settings that is not incidental, and `more`, which also replaces."""

    def __init__(self, *settings: Any, **more: Any) -> None:
        decisive = [(part, *item) for part in settings for item in options_of(part).items() if not item[1].incidental]
        self._defaults = _as_stored({name: option.default for _, name, option in decisive if name not in more})
        self.values = _as_stored({name: getattr(part, name) for part, name, _ in decisive} | more)

    def require_same(self, earlier: Mapping[str, Any], job: str, remedy: str = "Choose another folder.") -> None:
        """A setting that is newer than the earlier run had its default there."""
        changes = [
            f"the {_WORDS.get(name, name)}" if name in _DIGESTS or isinstance(value, dict) else f"{name} was {value}"
            for name, value in {**self._defaults, **earlier}.items()
            if self.values.get(name) != value
        ]
        if changes:
            raise OccupiedError(f"It holds a {job} that differs from this one: {'; '.join(changes)}.", remedy)


def _as_stored(values: Mapping[str, Any]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        return str(Path(value).absolute()) if isinstance(value, PathLike) else float(value)

    return json.loads(json.dumps(values, default=plain))
