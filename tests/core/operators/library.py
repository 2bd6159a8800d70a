"""A build of a shared library with custom operators in the namespaces `acme` and `cases`."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import run_torch

# Only the dispatcher's headers, which compile in a few seconds.
SOURCE = """
#include <ATen/core/Tensor.h>
#include <torch/library.h>

at::Tensor scale(const at::Tensor& x, double by) { return x.mul(by); }
TORCH_LIBRARY(acme, library) { library.def("scale(Tensor x, float by=2.0) -> Tensor", scale); }
TORCH_LIBRARY(cases, library) {
  library.def("twice(Tensor x) -> Tensor", [](const at::Tensor& x) { return x.mul(2); });
  library.def("increment(Tensor(a!) x) -> Tensor", [](at::Tensor& x) { return x.add_(1).clone(); });
}
"""


def build_library(output_directory):
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("requires g++ on Linux")
    output = run_torch(
        "import sys, importlib.util as u; print(sys.prefix, u.find_spec('torch').origin, sep='\\n')"
    )
    prefix, module = map(Path, output.splitlines())
    # A wheel keeps libtorch inside the package, and conda beside it.
    install_roots = [
        root for root in (module.parent, prefix) if (root / "include" / "torch" / "library.h").exists()
    ]
    if not install_roots:
        pytest.skip("the torch installation has no C++ headers")
    (output_directory / "acme.cpp").write_text(SOURCE)
    libtorch_flags = [
        f"-I{install_roots[0] / 'include'}",
        f"-L{install_roots[0] / 'lib'}",
        "-ltorch_cpu",
        "-lc10",
    ]
    command = ["g++", "-std=c++17", "-shared", "-fPIC", "acme.cpp", "-o", "libacmé.so", *libtorch_flags]
    subprocess.run(command, cwd=output_directory, check=True)
    return output_directory / "libacmé.so"
