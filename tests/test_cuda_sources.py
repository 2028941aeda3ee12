"""Every CUDA source builds with NVIDIA's own compilers. Neither needs a card."""

import os
import re
import shutil
import subprocess
from importlib import import_module
from pathlib import Path

import pytest

SOURCES = sorted((Path(__file__).parents[1] / "kernels" / "cuda").glob("*.cu"))

pytestmark = pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.name)


@pytest.fixture
def nvrtc():
    load = import_module if os.environ.get("CI") else pytest.importorskip
    return load("cuda.bindings.nvrtc")


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_nvrtc_compiles_it_without_spills(nvrtc, source, architecture):
    options = [
        f"--gpu-architecture={architecture}".encode(),
        b"--std=c++17",
        b"--ftz=true",  # CuPy adds it
        b"--ptxas-options=-v",
    ]
    _, program = nvrtc.nvrtcCreateProgram(source.read_bytes(), source.name.encode(), 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    buffer = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, buffer)
    nvrtc.nvrtcDestroyProgram(program)
    log = buffer.decode()

    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log
    assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}, log


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on PATH")
def test_nvcc_compiles_it(source, tmp_path):
    command = ["nvcc", "-std=c++17", "-arch=sm_90", "-cubin", "-o", tmp_path / "out.cubin", source]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
