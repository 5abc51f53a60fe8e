"""Where a batch's pairs run: in a child process, or on a Dask cluster. Either yields each job with its outcome."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
import uuid
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from typing import Any, TypeVar

from corelib.errors import ChronoRegError, MissingPackageError
from corelib.settings.packages import CLUSTER, install_command

Outcome = dict[str, Any]
"""Its `error` is empty if the job is finished."""
GPU_FAULT = "gpu_fault"
"""The key of an outcome whose process must not be given another job."""
Job = TypeVar("Job", bound=Callable[[], Outcome])
_KILLED = "Its process died. The system may have stopped it for lack of memory."
_CONNECT_SECONDS = 15
_RESTART_SECONDS = 60

_log = logging.getLogger(__name__)


def on_this_machine(jobs: Sequence[Job]) -> Generator[tuple[Job, Outcome], None, None]:
    """One at a time, since each uses every core. In a child, so that a crash costs only its own pair."""
    waiting = list(reversed(jobs))
    while waiting:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _follow_parent) as pool:
            child = pool.submit(os.getpid).result()
            try:
                is_sound = True
                while waiting and is_sound:
                    job = waiting.pop()
                    outcome = pool.submit(job).result()
                    is_sound = not outcome.pop(GPU_FAULT, False)
                    yield job, outcome
            except BrokenProcessPool:
                yield job, {"error": _KILLED}
            except BaseException:
                with suppress(OSError):
                    os.kill(child, signal.SIGTERM)
                raise


def _follow_parent() -> None:
    def exit_with(parent: Any) -> None:
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.getLogger("corelib").addHandler(logging.NullHandler())
    threading.Thread(target=exit_with, args=(multiprocessing.parent_process(),), daemon=True).start()


def on_cluster(jobs: Sequence[Job], address: str) -> Generator[tuple[Job, Outcome], None, None]:
    """One task for each worker at a time. Dask gives a dead worker's task to another."""
    try:
        import distributed
    except ModuleNotFoundError as error:
        raise MissingPackageError(
            "--scheduler needs Dask.", f"Run {install_command(sys.executable, [CLUSTER])}"
        ) from error
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise ChronoRegError(f"No Dask scheduler answers at {address} ({error}).", "Check the address.") from error
    waiting, running = list(reversed(jobs)), dict[Any, Job]()
    with client:
        watch = _Watch()
        while waiting or running:
            workers = _workers(client, address)
            gpus = sum(worker["resources"].get("GPU", 0) >= 1 for worker in workers)
            watch.check(len(workers), gpus)
            while waiting and len(running) < (gpus if watch.had_gpus else len(workers) or 1):
                job = waiting.pop()
                key, resources = f"chronoreg-{uuid.uuid4().hex}", {"GPU": 1} if gpus else None
                running[client.submit(type(job).__call__, job, key=key, resources=resources)] = job
            # Not for long, so that workers that join are put to use.
            with suppress(TimeoutError, distributed.client.FutureCancelledError):
                distributed.wait(list(running), timeout=2, return_when="FIRST_COMPLETED")
            for future in [future for future in running if future.done()]:
                outcome = _outcome(future, distributed.KilledWorker)
                if outcome.pop(GPU_FAULT, False):
                    spoilt = list(client.who_has([future])[future.key])
                    # Otherwise Dask would do the same pair again in the new worker.
                    client.cancel([future])
                    _replace_workers(client, spoilt)
                yield running.pop(future), outcome


class _Watch:
    """A cluster may take long to get its first worker. One that has lost its last gets only a while to replace it."""

    def __init__(self) -> None:
        self.had_gpus = self._had_workers = False
        self._since: float | None = None

    def check(self, workers: int, gpus: int) -> None:
        self.had_gpus |= gpus > 0
        self._had_workers |= workers > 0
        kind = "worker with a GPU" if self.had_gpus else "worker"
        if gpus if self.had_gpus else workers:
            self._since = None
        elif self._since is None:
            self._since = time.monotonic()
            _log.info("Waiting for the cluster to have a %s.", kind)
        elif self._had_workers and time.monotonic() - self._since > _RESTART_SECONDS:
            raise ChronoRegError(
                f"The cluster's last {kind} is gone.", "Start one, and run the same command to resume."
            )


def _replace_workers(client: Any, addresses: list[str]) -> None:
    """A worker without a nanny cannot be restarted, and would fail every pair that is left."""
    try:
        client.restart_workers(addresses)
    except (OSError, ValueError):
        _log.warning("The GPU of worker %s failed, so it is retired. Start it again.", ", ".join(addresses))
        client.retire_workers(addresses, close_workers=True)


def _workers(client: Any, address: str) -> list[dict[str, Any]]:
    try:
        return list(client.sync(client.scheduler.identity, n_workers=-1)["workers"].values())
    except (OSError, AttributeError, RuntimeError) as error:
        raise ChronoRegError(f"The scheduler at {address} is gone.", "Run the same command to resume.") from error


def _outcome(future: Any, killed: type[Exception]) -> Outcome:
    try:
        return future.result()
    except killed:
        return {"error": _KILLED}
    except Exception as error:
        return {"error": f"The cluster could not run it ({error!r}). Check that the workers have ChronoReg."}
