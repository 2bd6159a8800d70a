import pytest

import bridge
from tests.core.operators.library import build_library
from tests.support import run_python


def test_load_library_registers_custom_operator(tmp_path):
    build_library(tmp_path)
    output = run_python(
        """
        import numpy as np, bridge
        assert not hasattr(bridge.ops.acme, "scale")
        for _ in range(2):
            bridge.load_library("libacmé.so")
        scale = bridge.ops.acme.scale
        print(scale(np.ones(1)).tolist(), scale(np.ones(1), by=3).tolist(), dir(bridge.ops.acme))
        """,
        cwd=tmp_path,
    )
    assert output == "[2.0] [3.0] ['scale']\n"


def test_load_library_rejects_missing_and_invalid_files(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.so"):
        bridge.load_library(tmp_path / "absent.so")
    (tmp_path / "text.so").write_text("hello")
    with pytest.raises(OSError, match="must be a shared library"):
        bridge.load_library(tmp_path / "text.so")
