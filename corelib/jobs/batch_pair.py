"""One pair of a batch, wherever it runs."""

import hashlib
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError, is_gpu_fault, known_cause
from corelib.io.images.volumes import files_of
from corelib.io.pairs import input_paths
from corelib.io.tables.pair_tables import ListedPair
from corelib.jobs.summaries import headline
from corelib.records import RESULT_FILE, RESULT_FORMAT_VERSION, read_record, write_record
from corelib.settings.flow import parameter_values
from corelib.settings.quality import QualitySettings
from corelib.settings.registration import RegistrationSettings
from corelib.settings.tuning import TuningSettings
from corelib.version import __version__

BATCH_FILE = "batch.json"
_STAMP_FILE = "pair.json"
_FORMAT_VERSION = 1
# A worker with several threads has still only one GPU.
_ONE_AT_A_TIME = threading.Lock()

Outcome = dict[str, Any]
"""`error` is empty for a finished pair, which has its headline figures too."""
GPU_FAULT = "gpu_fault"
"""The key of an outcome whose process must not be given another pair."""


@dataclass(frozen=True)
class BatchSettings:
    registration: RegistrationSettings
    quality: QualitySettings
    tuning: TuningSettings | None = None

    def record(self) -> dict[str, Any]:
        """All that decides the results. The device does not: a batch may go on elsewhere."""
        flow, tuning = self.registration.flow, self.tuning
        return {
            "init": self.registration.init,
            "params": parameter_values(flow),
            **vars(self.quality),
            "tuning": tuning and {**vars(tuning), "vary": tuning.space_record(flow)},
        }


@dataclass(frozen=True)
class PairJob:
    pair: ListedPair
    settings: BatchSettings
    batch: Path
    run: int
    version: str = __version__

    def known_outcome(self) -> Outcome | None:
        """That of a bad row, or of a pair that was finished in this run from the same files."""
        if not self.pair.inputs:
            return {"error": self.pair.problem}
        with suppress(ChronoRegError, OSError):
            stamp = read_record(self._folder / _STAMP_FILE, _FORMAT_VERSION)
            if stamp.get("finished") == self._stamp():
                return _finished(read_record(self._folder / RESULT_FILE, RESULT_FORMAT_VERSION))
        return None

    def __call__(self) -> Outcome:
        try:
            with _ONE_AT_A_TIME:
                # A worker may have died between finishing the pair and saying so.
                return self.known_outcome() or _finished(self._run())
        except Exception as error:
            cause = known_cause(error) or f"An unexpected error: {error!r}. Run this pair alone to see where."
            return {"error": cause, **({GPU_FAULT: True} if is_gpu_fault(error) else {})}

    @property
    def _folder(self) -> Path:
        return self.batch / self.pair.folder

    def _stamp(self) -> dict[str, Any]:
        assert self.pair.inputs
        paths = [file for path in input_paths(self.pair.inputs) for file in files_of(path)]
        states = [(path.stat().st_size, int(path.stat().st_mtime)) for path in paths if path.is_file()]
        files = hashlib.sha256(repr(states).encode()).hexdigest()
        return {
            "run": self.run,
            "cells": self.pair.cells,
            "coordinates": self.pair.inputs.landmark_coordinates,
            "files": files,
        }

    def _run(self) -> dict[str, Any]:
        from corelib.jobs.register import register_files
        from corelib.jobs.result_folder import check_result_folder
        from corelib.jobs.tune import tune_files

        if self.version != __version__:
            raise ChronoRegError(
                f"A worker has ChronoReg {__version__}, not {self.version}.", "Install the same on all."
            )
        if not (self.batch / BATCH_FILE).is_file():
            raise ChronoRegError(f"A worker does not see {self.batch}.", "Choose a folder that all machines share.")
        inputs, settings, folder, stamp = self.pair.inputs, self.settings, self._folder, self._stamp()
        assert inputs
        # The stamp marks the folder as the batch's own, whatever state it is left in.
        if not (folder / _STAMP_FILE).exists():
            check_result_folder(folder, "tune", input_paths(inputs), overwrite=self.run > 1)
        write_record({"finished": None}, folder / _STAMP_FILE, _FORMAT_VERSION)
        options: dict[str, Any] = {"quality": settings.quality, "overwrite": True}
        if settings.tuning:
            record = tune_files(inputs, settings.registration, settings.tuning, folder, **options)
        else:
            record = register_files(inputs, settings.registration, folder, **options)
        write_record({"finished": stamp}, folder / _STAMP_FILE, _FORMAT_VERSION)
        return record


def _finished(record: dict[str, Any]) -> Outcome:
    more = {"device": record["device"], "seconds": record["seconds"]["total"], "warnings": " ".join(record["warnings"])}
    return {"error": "", **headline(record), **more}
