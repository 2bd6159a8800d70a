import pytest

import bridge
from bridge.optimizer.onednn import attention, cpu_target, winograd
from bridge.runtime import jvm


@pytest.fixture
def bfloat16():
    if not bridge.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("this CPU does not support bfloat16")
    return "bfloat16"


@pytest.fixture
def all_convolutions_lowered(monkeypatch):
    """Lower isolated convolutions too, which the cost model skips as unprofitable."""
    monkeypatch.setattr("bridge.optimizer.onednn.convolution._select_profitable", list)


@pytest.fixture(params=[True, False], ids=["avx512", "avx2"])
def avx512(request, monkeypatch):
    """Whether the target is AVX-512 or AVX2. A model for either is correct on the other, but slower."""
    monkeypatch.setattr(cpu_target, "_detect_capability", lambda: "AVX512" if request.param else "AVX2")
    return request.param


@pytest.fixture
def small_winograd_chunks(monkeypatch):
    """Apply Winograd's method to small images too, and split them into chunks like large ones."""
    monkeypatch.setattr(winograd, "_OVERHEAD", winograd._Overhead(0, 0, 0, 0, 0, 0))
    monkeypatch.setattr(winograd, "_TILES_PER_THREAD", max(1, 12 // jvm.get_active_settings().threads))


@pytest.fixture
def multithreaded_attention(monkeypatch):
    """Enable attention's fast path for long inputs even on one core, and make it use several chunks."""
    monkeypatch.setattr(attention, "_is_multithreaded", lambda target: True)
    monkeypatch.setattr(attention, "_SCORES_PER_CHUNK", 2**18)
