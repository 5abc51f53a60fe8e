"""Where torch computes."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from corelib.errors import ChronoRegError
from corelib.memory import free_host_bytes, require_memory


def select_device(name: str, gpu: int = 0) -> torch.device:
    """For "cpu", "cuda" or "auto". `gpu` counts the processes on this machine."""
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise ChronoRegError(
            f"The device 'cuda' cannot be used: torch {torch.__version__} finds no GPU.",
            "Install a build of torch that suits the driver, or choose the device 'cpu'.",
        )
    if gpu >= torch.cuda.device_count():
        raise ChronoRegError(
            f"This machine has {torch.cuda.device_count()} GPUs.", "Start one process for each, no more."
        )
    return torch.device("cuda", gpu)


def mixed_precision(device: torch.device, wanted: bool, *, on_cpu: bool = False) -> torch.autocast:
    """Only bfloat16, whose range needs no scaling of the loss. A CPU without its instructions would be slower."""
    if device.type == "cuda":
        usable = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        # Processors with AMX have these too.
        usable = on_cpu and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return torch.autocast(device.type, torch.bfloat16, enabled=wanted and usable)


@contextmanager
def needing_memory(device: torch.device, estimated_bytes: float, task: str, remedy: str) -> Iterator[None]:
    """A GPU says at once when it is full. The host would swap or kill the process, so it is asked first."""
    if device.type == "cpu":
        require_memory(estimated_bytes, free_host_bytes(), task, remedy=remedy)
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise ChronoRegError(f"{task} ran out of GPU memory.", remedy) from error
