"""Load libtorch, verify a matrix product and print a JSON report. `doctor` runs this in a child process."""

import json
import re
import sys
import time
from pathlib import Path

import jpype

from bridge.errors import BridgeError, SetupError
from bridge.runtime import jvm

# Distinguishes the report from the output of native code.
REPORT_PREFIX = "torchbridge-report: "
_NUMERIC_LIBRARY = re.compile(r"(?!(lib)?jni).*(blas|mkl|omp[\d.-]|torch_cpu)")


def run_self_test() -> dict[str, object]:
    start_time = time.perf_counter()
    settings = jvm.get_active_settings()
    seconds = time.perf_counter() - start_time
    torch = jpype.JClass("org.bytedeco.pytorch.global.torch")
    ones = torch.ones(jpype.JArray(jpype.JLong)([64, 64]))
    if (total := torch.matmul(ones, ones).sum().item().toDouble()) != 64**3:
        raise SetupError(f"incorrect product of two 64x64 matrices of ones: sum {total}, expected {64**3}")
    build = str(torch.show_config().getString())
    return {
        "version": _search_group(r"TORCH_VERSION=([\w.]+)", build),
        "blas": _search_group(r"BLAS_INFO=(\w+)", build),
        "onednn": _search_group(r"(?:MKL-DNN|oneDNN) v([\d.]+)", build),
        "cpu_capability": _search_group(r"CPU capability usage: (.+)", build),
        "threads": settings.threads,
        "libraries": list_numeric_libraries(),
        "start_seconds": round(seconds, 2),
    }


def _search_group(pattern: str, text: str) -> str | None:
    match = re.search(pattern, text)
    return match[1] if match else None


def list_numeric_libraries() -> list[str]:
    """Return the paths of the loaded BLAS, OpenMP and libtorch libraries, which determine rounding."""
    files = set(map(str, jpype.JClass("org.bytedeco.javacpp.Loader").getLoadedLibraries().values()))
    # On Linux, include the libraries that Python loaded, to which libtorch may have bound instead.
    if (maps := Path("/proc/self/maps")).exists():
        files.update(re.findall(r" (/.*)", maps.read_text(errors="replace")))
    return sorted(filter(is_numeric_library, files))


def is_numeric_library(file: str) -> bool:
    return bool(_NUMERIC_LIBRARY.match(Path(file).name))


if __name__ == "__main__":
    try:
        report = run_self_test()
    except BridgeError as error:
        report = {"error": str(error)}
    sys.stdout.write(f"{REPORT_PREFIX}{json.dumps(report)}\n")
