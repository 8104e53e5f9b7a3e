"""Compiles kernels.cu to kernels.ptx with the compilers in requirements.txt, and has the result assembled.

With --check it writes nothing, and fails unless kernels.ptx is current. It needs no GPU.
"""

import ctypes
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

HERE = Path(__file__).parent
NVIDIA = Path(sysconfig.get_path("purelib")) / "nvidia"
# Only what the source writes as `fma` is fused, so Affine rounds as it does on the CPU.
OPTIONS = ["--gpu-architecture=compute_75", "--std=c++17", "--fmad=false"]


def compile_to_ptx(source: Path, options: list[str]) -> bytes:
    # NVRTC opens this by name, and would not find it.
    ctypes.CDLL(str(next(NVIDIA.glob("cuda_nvrtc/lib/libnvrtc-builtins.so.*"))))
    nvrtc, program = ctypes.CDLL(str(NVIDIA / "cuda_nvrtc/lib/libnvrtc.so.12")), ctypes.c_void_p()

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, text)
        return text.value

    words = (ctypes.c_char_p * len(options))(*map(str.encode, options))
    status = nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.read_bytes(), source.name.encode(), 0, None, None)
    if status := status or nvrtc.nvrtcCompileProgram(program, len(options), words):
        sys.exit(f"NVRTC failed with status {status}:\n{fetch('ProgramLog').decode()}")
    return fetch("PTX")


def main() -> None:
    ptx, target = compile_to_ptx(HERE / "kernels.cu", OPTIONS), HERE / "kernels.ptx"
    if sys.argv[1:] != ["--check"]:
        target.write_bytes(ptx)
    elif target.read_bytes() != ptx:
        sys.exit(f"{target} is not what kernels.cu compiles to; run `cargo xtask ptx`")
    for gpu in ("sm_75", "sm_90"):
        ptxas = [f"{NVIDIA}/cuda_nvcc/bin/ptxas", f"--gpu-name={gpu}", "--warn-on-spills", "--warning-as-error"]
        subprocess.run([*ptxas, target, "--output-file", os.devnull], check=True)


if __name__ == "__main__":
    main()
