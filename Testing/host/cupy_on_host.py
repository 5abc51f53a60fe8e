"""A stand-in for CuPy that runs the real CUDA source on the CPU.

It is stricter than NumPy where CuPy is: host and device arrays do not mix, and only the listed functions exist.
New arrays hold NaN and lie between guards, so that reading unset memory or writing past an end is noticed.
"""

import ctypes
import re
import subprocess
import types
from collections import Counter
from pathlib import Path

import numpy as np

_FUNCTIONS = (
    "add clip copyto exp flatnonzero isfinite log maximum minimum multiply ones percentile reciprocal sqrt tanh vdot "
    "zeros"
)
COUNTS = Counter()
"""Of our kernels' launches, CuPy's own operations, and the times that the host waits for the device."""
_GUARD = 64
_SENTINEL = np.float32(-1.2345e30)


class DeviceArray:
    __array_ufunc__ = None

    def __init__(self, values, guarded=None):
        self._values, self._guarded = np.asarray(values), guarded

    shape = property(lambda self: self._values.shape)
    dtype = property(lambda self: self._values.dtype)
    size = property(lambda self: self._values.size)
    nbytes = property(lambda self: self._values.nbytes)
    flags = property(lambda self: self._values.flags)
    data = property(lambda self: types.SimpleNamespace(ptr=self._values.ctypes.data))

    def __array__(self, *arguments, **options):
        raise TypeError("A device array must be downloaded explicitly.")

    def __len__(self):
        return len(self._values)

    def __bool__(self):
        COUNTS["waits"] += 1
        return bool(self._values)

    def __getitem__(self, index):
        # How many values a mask selects is known only to the device.
        COUNTS["waits"] += any(
            getattr(part, "dtype", None) == np.bool_ for part in (index if isinstance(index, tuple) else [index])
        )
        return DeviceArray(self._values[_index(index)], self._guarded)

    def __setitem__(self, index, value):
        COUNTS["array operations"] += 1
        self._values[_index(index)] = _on_device(value)

    def reshape(self, *shape):
        return DeviceArray(self._values.reshape(*shape), self._guarded)

    def item(self):
        COUNTS["waits"] += 1
        return self._values.item()

    def guards_are_whole(self):
        return self._guarded is None or (self._guarded[np.r_[:_GUARD, -_GUARD:0]] == _SENTINEL).all()


def _on_device(value):
    if isinstance(value, np.ndarray):
        raise TypeError("A host array was mixed with device arrays.")
    return value._values if isinstance(value, DeviceArray) else value


def _index(index):
    return tuple(map(_on_device, index)) if isinstance(index, tuple) else _on_device(index)


def _lifted(function):
    def call(*arguments, **options):
        COUNTS.update({"array operations": 1, "waits": function is np.flatnonzero})
        result = function(*map(_on_device, arguments), **{name: _on_device(value) for name, value in options.items()})
        return None if result is None else DeviceArray(result)

    return call


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod"):
    for _form in ("", "r", "i"):
        setattr(DeviceArray, f"__{_form}{_name}__", _lifted(getattr(np.ndarray, f"__{_form}{_name}__")))
for _name in (
    "__abs__",
    "__and__",
    "__invert__",
    "__gt__",
    "__le__",
    "__lt__",
    "__or__",
    "all",
    "any",
    "astype",
    "copy",
    "max",
    "mean",
    "min",
    "sum",
    "take",
):
    setattr(DeviceArray, _name, _lifted(getattr(np.ndarray, _name)))


def kernel_names(source):
    return re.findall(r"__global__ void (?:__launch_bounds__\(\w+\) )?(\w+)", source)


def build_library(source, folder):
    launchers = "".join(f"LAUNCHER({name})\n" for name in kernel_names(source))
    (folder / "kernels.cpp").write_text(f'#include "cuda_on_host.h"\n{source}\n{launchers}')
    flags = [
        "-std=c++17",
        "-O2",
        "-shared",
        "-fPIC",
        "-Wall",
        "-Werror",
        "-Wno-unknown-pragmas",
        "-fno-strict-aliasing",
    ]
    subprocess.run(
        ["c++", *flags, "-I", Path(__file__).parent, "kernels.cpp", "-o", "kernels.so"], cwd=folder, check=True
    )
    return ctypes.CDLL(str(folder / "kernels.so"))


def _launcher(function, allocations):
    function.restype = ctypes.c_bool

    def launch(grid, block, arguments):
        COUNTS["launches"] += 1
        assert 0 < grid[0] < 2**31
        assert 0 < block[0] <= 1024
        assert all(isinstance(value, np.ndarray | np.generic) and value.size == 1 for value in arguments)
        values = [np.array(value) for value in arguments]
        sizes = (ctypes.c_int * len(values))(*(-v.nbytes if v.dtype.kind == "f" else v.nbytes for v in values))
        pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        assert function(grid[0], block[0], len(values), sizes, pointers), (
            "The arguments do not fit the kernel, or it would hang."
        )
        assert all(array.guards_are_whole() for array in allocations), "A kernel wrote past an array."
        allocations.clear()

    return launch


def cupy_on_host(folder):
    """The module. Its `uploads` and `downloads` list the shapes that crossed the bus."""
    cupy = types.ModuleType("cupy")
    cupy.ndarray, cupy.uploads, cupy.downloads = DeviceArray, [], []
    allocations = []
    for name in _FUNCTIONS.split():
        setattr(cupy, name, _lifted(getattr(np, name)))

    cupy.concatenate = lambda arrays: DeviceArray(np.concatenate(list(map(_on_device, arrays))))

    def empty(shape, dtype):
        guarded = np.full(np.prod(shape) + 2 * _GUARD, _SENTINEL, dtype)
        guarded[_GUARD:-_GUARD] = np.nan
        allocations.append(DeviceArray(guarded[_GUARD:-_GUARD].reshape(shape), guarded))
        return allocations[-1]

    def asarray(array):
        cupy.uploads.append(array.shape)
        return DeviceArray(array.copy())

    def asnumpy(array):
        cupy.downloads.append(array.shape)
        COUNTS["waits"] += 1
        return array._values.copy()

    def raw_module(*, code, options):
        library = build_library(code, folder)
        return types.SimpleNamespace(
            compile=lambda: None, get_function=lambda name: _launcher(getattr(library, f"launch_{name}"), allocations)
        )

    runtime = types.SimpleNamespace(
        getDevice=lambda: 0,
        getDeviceProperties=lambda number: {"name": b"host build"},
        memGetInfo=lambda: (2**34, 2**34),
    )
    cupy.empty, cupy.asarray, cupy.asnumpy, cupy.RawModule = empty, asarray, asnumpy, raw_module
    cupy.cuda = types.SimpleNamespace(runtime=runtime)
    cupy.get_default_memory_pool = lambda: types.SimpleNamespace(free_bytes=lambda: 0)
    return cupy
