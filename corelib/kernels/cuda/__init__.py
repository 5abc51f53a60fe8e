"""Hand-written CUDA kernels, compiled and launched through CuPy."""

import importlib
import math
import weakref
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from corelib.errors import ChronoRegError, is_gpu_fault
from corelib.kernels.bands import Band, identity_band
from corelib.kernels.interface import Kernels, Stack

COMPILER_OPTIONS = ("--std=c++17",)
_THREADS_PER_BLOCK, _LONE_BLOCK = 256, 1024
# A launch from Python takes about as long as this many reads from the cache. Above so many taps, passes are quicker.
_READS_PER_LAUNCH, _FEW_TAPS, _MOST_TAPS = 2**26, 32, 256

# The structs of arguments.cuh.
_STACK = np.dtype([("data", "u8"), ("channels", "i4"), ("nz", "i4"), ("ny", "i4"), ("nx", "i4")])
_BAND = np.dtype([("starts", "u8"), ("weights", "u8"), ("size", "i4"), ("taps", "i4")])
_CONSTANTS = np.dtype([("values", "f4", 24), ("count", "i4")])


class NoCupyError(ChronoRegError):
    pass


class BrokenGpuError(ChronoRegError):
    """A GPU is there, but cannot run the kernels."""


def cuda_source() -> str:
    folder = Path(__file__).parent
    files = [folder / "arguments.cuh", *sorted(folder.glob("*.cu"))]
    return "\n".join(file.read_text(encoding="utf-8") for file in files)


class CudaKernels(Kernels):
    device = "cuda"
    most_nodes_swept_at_once = 2**15
    most_cached_nodes = 2**30
    rounds_between_checks = 4

    def __init__(self, cupy: ModuleType) -> None:
        self.xp = cupy
        properties = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())
        self.description = f"CUDA, {properties['name'].decode()}"
        # CuPy keeps one loaded copy of the module for each GPU.
        module = cupy.RawModule(code=cuda_source(), options=COMPILER_OPTIONS)
        module.compile()
        # Looking a kernel up builds a new object each time, and a registration has hundreds of launches.
        self._function = cache(module.get_function)
        self._uploaded_bands: weakref.WeakKeyDictionary[Band, tuple[Any, Any]] = weakref.WeakKeyDictionary()

    def free_bytes(self) -> int:
        return self.xp.cuda.runtime.memGetInfo()[0] + self.xp.get_default_memory_pool().free_bytes()

    def upload(self, array: ArrayLike) -> Stack:
        return self.xp.asarray(np.ascontiguousarray(array, np.float32))

    def copy_of(self, array: NDArray[Any]) -> Stack:
        # Small types cross the bus as they are.
        if array.dtype in (np.bool_, np.uint8, np.int16, np.uint16):
            return self.xp.asarray(np.ascontiguousarray(array)).astype(np.float32)
        return self.upload(array)

    def filter_passes(self, x: Band, y: Band, z: Band) -> list[tuple[Band, ...]]:
        """Axes share a launch while the product of their taps is small. Those that shrink most come first."""
        bands, sides = (x, y, z), [x.input_size, y.input_size, z.input_size]
        most = np.clip(_READS_PER_LAUNCH / (x.size * y.size * z.size), _FEW_TAPS, _MOST_TAPS)
        passes: list[list[Band]] = []
        for axis in sorted(range(3), key=lambda axis: bands[axis].size / bands[axis].input_size):
            taps = math.prod(band.taps for band in passes[-1]) if passes else 0
            if not passes or (min(taps, bands[axis].taps) > 1 and taps * bands[axis].taps > most):
                passes.append(list(map(identity_band, sides)))
            passes[-1][axis], sides[axis] = bands[axis], bands[axis].size
        return list(map(tuple, passes))

    def download(self, stack: Stack) -> NDArray[np.float32]:
        return self.xp.asnumpy(stack)

    def run(self, name: str, *arguments: Any) -> None:
        blocks, threads = math.ceil(math.prod(arguments[-1].shape[1:]) / _THREADS_PER_BLOCK), _THREADS_PER_BLOCK
        # Only the threads of one block can wait for each other.
        if name == "unfold" or (name == "relax" and len(arguments[1]) > 2):
            blocks, threads = 1, _LONE_BLOCK
        self._function(name)((blocks,), (threads,), tuple(map(self._by_value, arguments)))

    def _by_value(self, argument: Any) -> Any:
        """CuPy passes a NumPy array of one element by value, whatever its type."""
        if isinstance(argument, self.xp.ndarray):
            if argument.dtype != np.float32 or not argument.flags.c_contiguous:
                raise TypeError("Kernels take contiguous float32 arrays.")
            return np.array([(argument.data.ptr, *argument.shape)], _STACK)
        if isinstance(argument, Band):
            if argument not in self._uploaded_bands:
                self._uploaded_bands[argument] = (self.xp.asarray(argument.starts), self.xp.asarray(argument.weights))
            starts, weights = self._uploaded_bands[argument]
            return np.array([(starts.data.ptr, weights.data.ptr, argument.size, argument.taps)], _BAND)
        if isinstance(argument, np.ndarray):
            constants = np.zeros(1, _CONSTANTS)
            constants["values"][0, : len(argument)], constants["count"] = argument, len(argument)
            return constants
        return np.float32(argument)


def cuda_kernels() -> Kernels:
    """The kernels on CuPy's current GPU, or an error that says why there are none."""
    try:
        cupy = importlib.import_module("cupy")
        number = cupy.cuda.runtime.getDevice()
    # A missing driver or library each raises a type of its own.
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            raise NoCupyError(
                "CuPy is not installed.",
                "Run `pip install 'cupy-cuda13x[ctk]'`, or `pip install 'cupy-cuda12x[ctk]'` "
                "if nvidia-smi shows CUDA 12.",
            ) from error
        raise ChronoRegError(
            f"CuPy found no usable GPU ({_cause(error)}).",
            "Check that nvidia-smi lists one, and that CuPy is built for the CUDA version that it shows.",
        ) from error
    try:
        return _kernels_on(cupy, number)
    except Exception as error:
        if is_gpu_fault(error) or isinstance(error, MemoryError):
            problem, remedy = "it could not be started", "Check with nvidia-smi that it is free and has memory left."
        else:
            problem = "the CUDA kernels could not be compiled"
            remedy = "Install CuPy with its [ctk] extra, for the CUDA version that nvidia-smi shows."
        raise BrokenGpuError(f"There is a GPU, but {problem} ({_cause(error)}).", remedy) from error


def _cause(error: Exception) -> str:
    """A compiler's log may begin with warnings."""
    lines = str(error).strip().splitlines() or [repr(error)]
    return next((line for line in lines if "error" in line.lower()), lines[0]).strip()


@cache
def _kernels_on(cupy: ModuleType, device_number: int) -> Kernels:
    kernels = CudaKernels(cupy)
    # CuPy compiles its own array operations on first use, and that can fail where a raw module does not.
    (kernels.zeros(1) + 1).any().item()
    return kernels
