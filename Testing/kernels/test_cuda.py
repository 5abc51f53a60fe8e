import contextlib
import importlib.util
import math
import sys
import types

import numpy as np
import pytest

import corelib
from corelib.kernels import select_kernels
from corelib.kernels.cpu import KERNELS
from corelib.kernels.cuda import COMPILER_OPTIONS, cuda_source
from corelib.progress import silent
from corelib.registration.methods import method_of
from corelib.registration.pair import ImagePair
from corelib.registration.qa.assessing import assess
from corelib.settings.quality import QualitySettings
from corelib.settings.registration import RegistrationSettings
from Testing.conftest import needs
from Testing.host.cupy_on_host import cupy_on_host, kernel_names
from Testing.scenes import mean_distance, moved, rotation


def compile_with_nvrtc(source, architecture):
    """The machine code, which is empty on failure, and the log."""
    needs(importlib.util.find_spec("cuda"), "NVRTC needs cuda-bindings, from the test extra.")
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
    options = [option.encode() for option in (*COMPILER_OPTIONS, f"--gpu-architecture={architecture}")]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    code = bytearray()
    if status == nvrtc.nvrtcResult.NVRTC_SUCCESS:
        code = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, code)
    return code, log.decode().strip("\0")


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_nvrtc_compiles_every_kernel_without_a_warning(architecture):
    on_both = set(KERNELS) - {"invert", "match_patches", "vote"}
    code, log = compile_with_nvrtc(cuda_source(), architecture)
    assert log == ""
    assert set(kernel_names(cuda_source())) == on_both
    assert all(f".text.{name}\0".encode() in code for name in on_both)


def test_nvrtc_rejects_broken_source():
    code, log = compile_with_nvrtc(cuda_source().replace("own_voxel(out);", "own_voxel(out)", 1), "sm_90")
    assert not code
    assert "error" in log


def test_the_host_build_rejects_arguments_that_do_not_fit(cuda_on_host):
    kernels = select_kernels("cuda")
    with pytest.raises(AssertionError, match="do not fit"):
        kernels.run("jacobian", kernels.zeros(3, 2, 2, 2), 1.0, kernels.zeros(1, 2, 2, 2))


@pytest.mark.usefixtures("host_cupy")
@pytest.mark.parametrize(("barrier", "total"), [("__syncthreads();", 1023), ("", 0), ("if (i) __syncthreads();", None)])
def test_the_host_build_shows_a_barrier_that_is_missing_or_not_reached_by_all(tmp_path, barrier, total):
    source = f"""extern "C" __global__ void pass(unsigned long long at) {{
        float* values = (float*)at; const int i = threadIdx.x;
        values[i] = 1; {barrier} if (i) values[1024] += values[i - 1];
    }}"""
    launch = cupy_on_host(tmp_path).RawModule(code=source, options=()).get_function("pass")
    values = np.zeros(1025, np.float32)
    with pytest.raises(AssertionError, match="hang") if total is None else contextlib.nullcontext():
        launch((1,), (1024,), (np.uint64(values.ctypes.data),))
        assert values[-1] == total


@pytest.mark.parametrize("kernels", ["cuda-on-host", "gpu"], indirect=True)
@pytest.mark.parametrize("preset", ["default", "fast", "accurate", "paper"])
def test_cuda_and_cpu_fields_agree(request, kernels, preset):
    """With a turned moving image, a mask and NaN, so that every path of the solver runs."""
    # The host build runs one thread after another.
    phantom = request.getfixturevalue("phantom" if "gpu" in request.node.name else "coarse_phantom")
    voxels = phantom.exhale.array.astype(np.float32)
    voxels[20:23, 30:33, 20:24] = np.nan
    pair = corelib.Volume(voxels, phantom.exhale.grid), moved(phantom.inhale, rotation(0, 5, 9), (20, 0, -10))
    options = {
        "preset": preset,
        "fixed_mask": phantom.exhale_lungs,
        "params": {"iterations": 60} if preset == "paper" else {},
    }
    on_cuda, on_cpu = (corelib.register(*pair, device=device, **options) for device in ("auto", "cpu"))
    assert (on_cuda.device, on_cpu.device, on_cuda.init) == ("cuda", "cpu", "rigid")
    assert mean_distance(on_cuda.field.vectors_mm, on_cpu.field.vectors_mm) < 0.001


@pytest.mark.parametrize("kernels", ["cuda-on-host", "gpu"], indirect=True)
def test_cuda_and_cpu_fields_agree_on_a_real_pair(kernels, data):
    pair = [corelib.read_volume(data / "lung/followup-pair" / name) for name in ("baseline.mha", "followup.mha")]
    on_cuda, on_cpu = (corelib.register(*pair, device=device).field.vectors_mm for device in ("cuda", "cpu"))
    assert mean_distance(on_cuda, on_cpu) < 0.01


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_only_the_images_go_up_and_only_the_field_comes_down(cuda_on_host, coarse_phantom, preset):
    cuda_on_host.uploads.clear()
    cuda_on_host.downloads.clear()
    params = {"iterations": 3} if preset == "paper" else {}
    corelib.register(coarse_phantom.exhale, coarse_phantom.inhale, preset=preset, params=params)
    shape, (*thumbnails, field) = coarse_phantom.exhale.grid.shape, cuda_on_host.downloads
    assert [upload for upload in cuda_on_host.uploads if len(upload) == 4] == [(1, *shape)] * 2
    assert field == (3, *shape)
    assert [math.prod(own) < 40**3 for own in thumbnails] == [True] * 2


def test_the_checks_use_the_images_and_fields_that_are_on_the_device(cuda_on_host, coarse_phantom):
    def assessed(device):
        method = method_of(RegistrationSettings("fast", device=device))
        solution = method.solve(ImagePair(coarse_phantom.exhale, coarse_phantom.inhale), silent, both_ways=True)
        cuda_on_host.uploads.clear()
        return assess(solution, QualitySettings())

    on_cpu, on_cuda = assessed("cpu"), assessed("cuda")
    assert not {(channels, *coarse_phantom.exhale.grid.shape) for channels in (1, 3)} & set(cuda_on_host.uploads)
    assert on_cuda.verdict == on_cpu.verdict
    assert on_cuda.measured.match == pytest.approx(on_cpu.measured.match, abs=1e-3)
    assert np.median(abs(on_cuda.radius.array / on_cpu.radius.array - 1)) < 0.01


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_trial_downloads_only_the_vectors_at_its_points(cuda_on_host, coarse_phantom, preset):
    marks = {"fixed_landmarks": coarse_phantom.exhale_points, "moving_landmarks": coarse_phantom.inhale_points}
    options = {"preset": preset, "params": {"iterations": 3} if preset == "paper" else {}, "vary": ["smoothness"]}
    cuda_on_host.downloads.clear()
    tuned = corelib.tune(coarse_phantom.exhale, coarse_phantom.inhale, evaluations=4, **marks, **options)
    # The untuned field, which is a part of the result, comes before them.
    first = cuda_on_host.downloads.index((3, *coarse_phantom.exhale.grid.shape))
    assert cuda_on_host.downloads[first + 1 : first + len(tuned.trials)] == [(3, tuned.points)] * 3


def test_a_compile_error_is_named_and_auto_warns_of_it(host_cupy, monkeypatch, caplog):
    class CompileException(Exception):  # noqa: N818
        pass

    def compile_module():
        raise CompileException(
            'kernels.cu(3): warning #177-D: unused\nkernels.cu(9): error: identifier "x" is undefined'
        )

    cupy = types.ModuleType("cupy")
    cupy.cuda, cupy.RawModule = host_cupy.cuda, lambda **_: types.SimpleNamespace(compile=compile_module)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    with pytest.raises(corelib.ChronoRegError, match=r'could not be compiled \(kernels.cu\(9\): error: identifier "x"'):
        select_kernels("cuda")
    assert select_kernels("auto").device == "cpu"
    assert [(record.levelname, "could not be compiled" in record.message) for record in caplog.records] == [
        ("WARNING", True)
    ]


def without_driver():
    def fail():
        raise RuntimeError("cudaErrorInsufficientDriver")

    cupy = types.ModuleType("cupy")
    cupy.cuda = types.SimpleNamespace(runtime=types.SimpleNamespace(getDevice=fail))
    return cupy


@pytest.mark.parametrize(("cupy", "cause"), [(None, "pip install"), (without_driver(), "cudaErrorInsufficientDriver")])
def test_without_a_gpu_cuda_is_an_error_and_auto_takes_the_cpu(monkeypatch, cupy, cause):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    with pytest.raises(corelib.ChronoRegError, match=cause):
        select_kernels("cuda")
    assert select_kernels("auto").device == "cpu"
