"""What the uncertainty costs. It needs no SimpleITK, so the GPU benchmark can run it."""

import statistics
import time

import corelib


def added_seconds(pair, device, rounds=3):
    """The solve, what the radius adds to the checks, and what it adds where they have no reverse registration."""

    def seconds(**options):
        began = time.perf_counter()
        corelib.assess(pair.fixed, pair.moving, result, device=device, **options)
        return time.perf_counter() - began

    figures = []
    for _ in range(rounds):
        result = corelib.register(pair.fixed, pair.moving, device=device)
        added = (seconds(consistency=both) - seconds(consistency=both, uncertainty=False) for both in (True, False))
        figures.append((result.seconds, *added))
    return list(map(statistics.median, zip(*figures, strict=True)))
