"""Arrays that wait on disk, so that memory need not hold them all."""

import itertools
from collections.abc import Iterator, MutableMapping
from pathlib import Path

import numpy as np

from corelib.files import naming


class Shelf(MutableMapping[str, np.ndarray]):
    """`folder` is its own, and is for the caller to remove."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._paths = folder, dict[str, Path]()
        self._unused = (folder / f"{number}.npy" for number in itertools.count())

    def __setitem__(self, name: str, values: np.ndarray) -> None:
        with naming(self._folder.parent, "written"):
            np.save(self._paths.setdefault(name, next(self._unused)), values)

    def __getitem__(self, name: str) -> np.ndarray:
        return np.load(self._paths[name])

    def __delitem__(self, name: str) -> None:
        self._paths.pop(name).unlink()

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)
