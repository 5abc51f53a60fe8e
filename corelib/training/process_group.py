"""The processes that torchrun started, or this one alone."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

from corelib.progress import Progress
from corelib.training.devices import select_device

Item = TypeVar("Item")
Value = TypeVar("Value")


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """The main process alone writes the results."""
        return self.rank == 0

    def gathered(self, value: Value) -> list[Value]:
        """Each process's value. They all wait for each other here."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def map(
        self, work: Callable[[Item], Value], items: Sequence[Item], progress: Progress, activity: str
    ) -> list[Value]:
        """Each process does a share of the work, and all get every result."""
        share, done = items[self.rank :: self.size], []
        for number, item in enumerate(share):
            progress(number / len(share), activity)
            done.append(work(item))
        shares = self.gathered(done)
        return [shares[number % self.size][number // self.size] for number in range(len(items))]

    def mean(self, value: Tensor) -> float:
        total = value.detach().clone()
        if self.size > 1:
            distributed.all_reduce(total)
        return float(total) / self.size

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            shared = tensor.contiguous()
            distributed.broadcast(shared, 0)
            tensor.copy_(shared)

    def synchronised(self, network: nn.Module) -> nn.Module:
        """The network, with its gradients averaged over the processes."""
        return nn.parallel.DistributedDataParallel(network) if self.size > 1 else network


@contextmanager
def joined(device_name: str) -> Iterator[ProcessGroup]:
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield ProcessGroup(select_device(device_name))
        return
    device, ours = select_device(device_name, int(os.environ.get("LOCAL_RANK", "0"))), not distributed.is_initialized()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if ours:
        distributed.init_process_group("nccl" if device.type == "cuda" and distributed.is_nccl_available() else "gloo")
    processes, logger = (
        ProcessGroup(device, distributed.get_rank(), distributed.get_world_size()),
        logging.getLogger("corelib"),
    )
    level = logger.level
    logger.setLevel(level if processes.is_main else logging.ERROR)
    try:
        yield processes
    finally:
        logger.setLevel(level)
    # Not after a failure: it would wait for the others, and torchrun stops them only once this process has ended.
    if ours:
        distributed.destroy_process_group()
