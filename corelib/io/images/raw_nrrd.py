"""Writing uncompressed NRRD a slice at a time. SimpleITK needs two whole copies of a field, and four times as long."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from corelib.geometry import Grid
from corelib.io.verdicts import NRRD_ROOM

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long int"}


def write_raw_nrrd(array: NDArray[Any], grid: Grid, path: Path, header: Mapping[str, str]) -> None:
    """`array` has a last axis if each voxel is a vector. It need not be contiguous."""
    vectors = array.shape[grid.ndim :]
    dtype = np.dtype(f"<{array.dtype.kind}{min(array.itemsize, 8)}")
    fields = {
        "type": _type_name(dtype),
        "dimension": array.ndim,
        **({"space": "left-posterior-superior"} if grid.ndim == 3 else {"space dimension": 2}),
        "sizes": " ".join(map(str, (*vectors, *grid.shape[::-1]))),
        "space directions": " ".join(["none"] * len(vectors) + [*map(_vector, grid.index_to_world[:-1, :-1].T)]),
        "kinds": " ".join(["vector"] * len(vectors) + ["domain"] * grid.ndim),
        "endian": "little",
        "encoding": "raw",
        "space origin": _vector(grid.origin_mm),
    }
    lines = [f"{key}: {value}" for key, value in fields.items()] + [f"{key}:={value}" for key, value in header.items()]
    with path.open("wb") as file:
        file.write("\n".join(["NRRD0004", *lines, NRRD_ROOM, "\n"]).encode())
        for part in array:
            # NumPy interleaves whole components much faster than it copies short vectors.
            whole = np.stack(list(np.moveaxis(part, -1, 0)), -1) if vectors else part
            file.write(np.ascontiguousarray(whole, dtype).data)


def _type_name(dtype: np.dtype[Any]) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    sign = "unsigned " if dtype.kind == "u" else "signed " if dtype.itemsize == 1 else ""
    return sign + _INTEGERS[dtype.itemsize]


def _vector(values: ArrayLike) -> str:
    return f"({','.join(map(repr, np.asarray(values).tolist()))})"
