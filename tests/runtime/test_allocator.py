import bridge
from bridge.runtime import allocator
from tests.support import ROOT


def test_load_returns_freed_pages_only_for_packed_weights(tmp_path, monkeypatch):
    original_path, optimized_path = ROOT / "examples/digits.pt", tmp_path / "optimized.pt"
    optimized = bridge.load(original_path).optimize()
    optimized.save(optimized_path)
    calls = []
    monkeypatch.setattr(allocator, "return_freed_pages", lambda: calls.append("trim"))
    bridge.load(original_path)
    assert calls == []
    bridge.load(optimized_path)
    assert calls == ["trim"]
