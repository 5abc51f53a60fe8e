"""What a solve asks of a GPU, counted without one: python -m Testing.benchmarks.launches [--pair NAME]."""

import argparse
import sys
import tempfile
from pathlib import Path

import corelib
from Testing.benchmarks import pairs
from Testing.benchmarks.sliding import OFF
from Testing.benchmarks.tables import print_header, print_row
from Testing.host.cupy_on_host import COUNTS, cupy_on_host

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pair", choices=pairs.NAMES, default="breathing-pair")
    pair, kinds = pairs.load(parser.parse_args().pair), ("launches", "array operations", "waits")
    with tempfile.TemporaryDirectory() as folder:
        sys.modules["cupy"] = cupy_on_host(Path(folder))
        print_header(("", "Kernels' launches", "CuPy's array operations", "Waits for the device"))
        for name, params in (("`default`", {}), ("Without sliding", OFF)):
            COUNTS.clear()
            corelib.register(pair.fixed, pair.moving, params=params, device="cuda")
            print_row((name, *(f"{COUNTS[kind]:,}" for kind in kinds)))
