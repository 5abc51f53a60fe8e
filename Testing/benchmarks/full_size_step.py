"""One training step of each full-size network: python -m Testing.benchmarks.full_size_step. It needs no SimpleITK."""

import argparse
import itertools
import time

import torch

from corelib.curriculum import build_network, diffusion, local_correlation, warp
from corelib.training.devices import mixed_precision, select_device

NETWORKS = ("pyramid", "voxelmorph", "transmorph", "hvit")


def measured(name, shape, device, recompute):
    """The second step, because the first also chooses kernels and makes Adam's state."""
    network = build_network(name, size="full").to(device)
    network.recompute_activations(recompute)
    optimiser = torch.optim.Adam(network.parameters(), 1e-4, fused=True)
    moving, fixed = torch.rand(2, 1, 1, *shape, device=device)
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    for _ in range(2):
        began = time.perf_counter()
        with mixed_precision(device, True):
            field = network(moving, fixed)
        optimiser.zero_grad()
        (diffusion(field) - local_correlation(warp(moving, field), fixed).mean()).backward()
        optimiser.step()
        # Reading a weight also waits for the GPU.
        assert next(network.parameters()).isfinite().all()
    peak = f"{torch.cuda.max_memory_allocated(device) / 2**30:.1f}" if device.type == "cuda" else "not measured"
    return f"{time.perf_counter() - began:.2f} | {peak}"


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", default=NETWORKS)
    parser.add_argument("--shape", nargs=3, type=int, default=(160, 192, 224))
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args(arguments)
    device = select_device(options.device)
    print("| Network | Activation checkpointing | Seconds | Peak GiB |\n" + "|---" * 4 + "|")
    for name, recompute in itertools.product(options.networks, (False, True)):
        try:
            cells = measured(name, options.shape, device, recompute)
        except torch.OutOfMemoryError:
            cells = "out of memory | "
        print(f"| {name} | {'on' if recompute else 'off'} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
