"""A cohort as the network sees it, kept on disk so that it need not fit in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from corelib.errors import ChronoRegError
from corelib.files import naming
from corelib.geometry.arrays import Doubles
from corelib.geometry.labels import Labels
from corelib.geometry.volume import volume_in_3d
from corelib.learned.inspection import ATLAS, Member
from corelib.learned.preprocessing import dimensions, network_grid, network_start, standardised, upright
from corelib.preprocessing.cohort import loaded
from corelib.preprocessing.intensities import prepared
from corelib.preprocessing.prepared_image import PreparedImage
from corelib.progress import Progress
from corelib.quality.overlap import resampled_labels
from corelib.training.process_group import ProcessGroup
from corelib.training.rows import refuse


@dataclass(frozen=True)
class StoredScan:
    """`labels` holds each label's place in the store's list of them, counted from 1."""

    number: int
    scan: PreparedImage
    labels: NDArray[np.uint32] | None


class Store:
    """Each scan is aligned once, to a reference. The start of any pair follows from that."""

    def __init__(self, members: Sequence[Member], spacing_mm: Doubles, folder: Path) -> None:
        self.members, self.spacing_mm, self._folder = members, spacing_mm, folder
        self.labels = sorted({label for member in members for label in member.facts.labels})
        self._extents = np.array([upright(member.facts.grid).extent_mm for member in members])
        self.extent_mm = np.median(self._extents, axis=0)
        self.dimensions = dimensions(members[0].facts.grid)
        sides = np.maximum(np.round(self.extent_mm / spacing_mm), 1).astype(int).tolist()
        self.usual_shape = (sides[2] if self.dimensions == 3 else 1, sides[1], sides[0])
        self._from_reference: list[Doubles] = []
        self._guessed: set[int] = set()

    def numbers(self, split: str) -> list[int]:
        return [number for number, member in enumerate(self.members) if member.split == split]

    def labelled(self, split: str) -> list[int]:
        return [number for number in self.numbers(split) if self.members[number].facts.labels]

    def share_labels(self, fixed: int, moving: int) -> bool:
        """Guessed ones do not count."""
        return not set(self.members[fixed].facts.labels).isdisjoint(self.members[moving].facts.labels)

    def guess_labels(
        self, guess: Callable[[PreparedImage], Labels], processes: ProcessGroup, progress: Progress
    ) -> None:
        """For the training scans that have none, and for the validation scans unless two of them have labels."""
        splits = ["train"] + ["val"] * (len(self.labelled("val")) < 2)
        lacking = sorted({number for split in splits for number in {*self.numbers(split)} - {*self.labelled(split)}})

        def keep(number: int) -> None:
            self._write_labels(number, guess(self.read(number, with_labels=False).scan))

        processes.map(keep, lacking, progress, "Guessing the missing labels")
        self._guessed = set(lacking)

    def fill(self, init: str, processes: ProcessGroup, progress: Progress) -> None:
        """Test scans are aligned too, so that a bad one is found now and not after the training."""
        oddness = abs(np.log(self._extents / self.extent_mm)).sum(axis=1)
        chosen = min(self.numbers(ATLAS) or self.numbers("train"), key=lambda number: oddness[number])
        reference = self._standardised(chosen)

        def keep(number: int) -> Doubles | str:
            try:
                scan = self._standardised(number)
                start = np.eye(4) if number == chosen else network_start(reference, scan, init).matrix
            except ChronoRegError as error:
                return str(error)
            self._write(number, scan)
            return start

        starts = processes.map(keep, range(len(self.members)), progress, "Aligning the images")
        rows = [member.row for member in self.members]
        refuse(rows, [(number, text) for number, text in enumerate(starts) if isinstance(text, str)])
        self._from_reference = [np.asarray(start) for start in starts]

    def start(self, fixed: int, moving: int) -> Doubles:
        return self._from_reference[moving] @ np.linalg.inv(self._from_reference[fixed])

    def read(self, number: int, *, with_labels: bool) -> StoredScan:
        facts = self.members[number].facts
        has_labels = facts.labels or number in self._guessed
        with naming(self._folder, "read"):
            values = self._load(str(number)).astype(np.float32)
            labels = self._load(f"{number}-labels") if with_labels and has_labels else None
        unknown = np.isnan(values)
        values[unknown] = 0
        known = (~unknown).astype(np.float32) if unknown.any() else None
        return StoredScan(number, PreparedImage(network_grid(facts.grid, self.spacing_mm), values, known), labels)

    def _load(self, name: str) -> np.ndarray:
        """Not .npy, whose header goes through Python's parser: in 3.11, that can fail in two threads at once."""
        return safetensors.numpy.load((self._folder / name).read_bytes())["array"]

    def _save(self, name: str, array: np.ndarray) -> None:
        with naming(self._folder, "written"):
            (self._folder / name).write_bytes(safetensors.numpy.save({"array": np.ascontiguousarray(array)}))

    def _standardised(self, number: int) -> PreparedImage:
        return standardised(prepared(loaded(self.members[number].row.image), None, "row's", raw=False), self.spacing_mm)

    def _write(self, number: int, scan: PreparedImage) -> None:
        member = self.members[number]
        if member.split == "test":
            return
        if member.row.label is not None:
            values = resampled_labels(volume_in_3d(loaded(member.row.label)), scan.grid, np.eye(4))
            self._write_labels(number, np.where(values == 0, 0, np.searchsorted(self.labels, values) + 1))
        self._save(str(number), scan.known_intensities().astype(np.float16))

    def _write_labels(self, number: int, codes: Labels) -> None:
        self._save(f"{number}-labels", codes.astype(np.min_scalar_type(len(self.labels))))
