import pkgutil

import pytest

import bridge
from tests.support import run_python

# The command-line package is imported only by the main thread.
PACKAGES = [
    module.name
    for module in pkgutil.walk_packages(bridge.__path__, "bridge.")
    if module.ispkg and module.name != "bridge.cli"
]


@pytest.mark.parametrize("package", PACKAGES)
def test_package_does_not_import_its_submodules(package):
    """That would deadlock with a thread that holds a submodule's import lock and waits for the package."""
    source = f"import sys, {package}; print([name for name in sys.modules if name.startswith('{package}.')])"
    assert run_python(source) == "[]\n"
