"""A replayed call returns the same result as a call through the codecs."""

import threading

import numpy as np
import pytest

import bridge
from bridge.core.calls.replay.cache import CALLS_BEFORE_REPLAY
from bridge.core.codecs.signature import Signature
from tests.core.samples import SAMPLER, compile_function

X = np.arange(3, dtype=np.float32)


@pytest.fixture(autouse=True)
def no_replay_time_limit(monkeypatch):
    monkeypatch.setattr("bridge.core.calls.replay.cache._QUICK_SECONDS", 60)


def prepare_replay(method, *args, **kwargs):
    for _ in range(CALLS_BEFORE_REPLAY):
        method(*args, **kwargs)
    assert len(method._replays.idle) == 1
    return method


def capture_outcome(method, *args):
    try:
        return repr(method(*args))
    except bridge.BridgeError as error:
        return type(error), str(error).partition("\n")[0]


@pytest.mark.parametrize(
    ("annotation", "sample", "others"),
    [
        ("int", 1, [-(2**63), 2**63 - 1, 2**63, True, 1.5, np.int8(3)]),
        ("float", 1.5, [float("nan"), -0.0, float("inf"), 2, 10**400, "1"]),
        ("float", 1, [2**53 + 1, 10**400, 0.5]),
        ("str", "word", ["", "é\0😀", "\udcff", "\ud800", b"\xff", "x" * 1024, "x" * 1025, "é" * 513, 1]),
        ("Tuple[str, Optional[str]]", ("", "b"), [("a\0", ""), ("a", None)]),
        ("bool", True, [False, 1]),
        (
            "Tensor",
            X,
            [X[::-1], X[:2], X[:1], X[None], X.astype(">f4"), X.astype(int), np.ma.array(X), [1.0]],
        ),
        ("Tensor", X[:0], [X]),
        ("Tensor", np.array(True), [np.array(False), np.array([True])]),
        ("Optional[Tensor]", None, [X]),
        ("Optional[Tensor]", X, [None]),
        ("List[int]", [], [[1], ()]),
        ("List[Optional[int]]", [1, None], [[2, None], [None, 1], [1, 2], [1], [1, None, 3], [1.0, None]]),
        ("Tuple[Tensor, List[float]]", (X, [1.0]), [(-X, [2.0]), (X, []), (X,), [X, [3.0]]]),
        ("Dict[str, int]", {'"a\n': 1, "b": 2}, [{'"a\n': 3, "b": 4}, {"b": 2, '"a\n': 1}, {"a": 1}, {}]),
    ],
)
def test_replay_matches_codecs_for_other_arguments(annotation, sample, others):
    source = f"def f(value: {annotation}) -> {annotation}: return value"
    reference, replayed = compile_function(source), prepare_replay(compile_function(source), sample)
    for value in [*others, sample]:
        assert capture_outcome(replayed, value) == capture_outcome(reference, value)


@pytest.mark.parametrize(
    "result",
    [
        "x[:n]",
        "x if n == 1 else x.double()",
        "x if n == 1 else x.to_sparse()",
        "x if n == 1 else x.repeat([100000])",
        "[x] * n",
        "(x, x if n == 1 else None)",
        "{str(n): x}",
        "'é'.zfill(1 if n == 1 else 1022 + n)",
        "'é'[:n]",
        "x * (1 // n)",
    ],
)
def test_replay_matches_codecs_for_other_result_signatures(result):
    source = f"def f(x: Tensor, n: int): return {result}"
    reference, replayed = compile_function(source), prepare_replay(compile_function(source), X, 1)
    for n in (2, 1, 3, 0, 1):
        assert capture_outcome(replayed, X, n) == capture_outcome(reference, X, n)


@pytest.mark.parametrize("result", ["x.t() * 2", "x[x > 1]", "x.repeat([len(x), 1])"])
def test_replay_supports_dynamic_shapes(result):
    source = f"def f(x: Tensor): return {result}"
    reference, replayed = compile_function(source), compile_function(source)
    shapes = [(rows, columns) for rows in range(10) for columns in range(10)] * 7
    for shape in [*shapes, (0, 10**6), (64, 64), (4096, 1), (4097, 1), (2, 2)]:
        x = np.arange(np.prod(shape), dtype=np.float64).reshape(shape)
        expected = reference.invoke(x).to_python()
        np.testing.assert_array_equal(replayed(np.asfortranarray(x)), expected, strict=True)
    assert replayed._replays.acquire_replay([np.ones((31, 2))]) is not None


def test_replay_supports_keywords_defaults_and_named_tuples():
    model = bridge.load(SAMPLER)
    forward = prepare_replay(model.methods["forward"], X, shift=1)
    assert (forward(X, shift=2).tolist(), forward(X, 2.0).tolist()) == ([8, 15], [12, 26])
    model.linear.bias = np.zeros(2, np.float32)
    assert forward(X).tolist() == [5, 14]
    reader = bridge.load(SAMPLER.parents[2] / "examples" / "digits.pt").methods["read"]
    image = np.eye(8, dtype=np.uint8)[None]
    before = reader(image)
    assert repr(prepare_replay(reader, image)(image)) == repr(before)


def test_replay_returns_independent_strings():
    keep = prepare_replay(compile_function("def f(text: str): return [text, text[:1] + text]"), "sum")
    assert [keep("mean"), keep("a"), keep(b"b")] == [["mean", "mmean"], ["a", "aa"], ["b", "bb"]]
    assert keep._replays.acquire_replay(["another"]).miss_count == 0


def test_replay_shares_no_memory_between_calls():
    model = bridge.load(SAMPLER)
    keep = prepare_replay(model.methods["keep"], X)
    first = keep(X)
    with bridge.enable_grad():
        kept = model.kept
        assert isinstance(keep(X), bridge.Tensor)
    keep(X + 1)
    assert first.tolist() == kept.numpy().tolist() == [0, 1, 2]
    reshape = prepare_replay(compile_function("def f(x: Tensor): return x.unsqueeze_(0).add_(1)"), X)
    assert reshape(X).tolist() == reshape(X).tolist() == [[1, 2, 3]]


def test_concurrent_replays_return_separate_results():
    double = prepare_replay(compile_function("def f(x: Tensor): return x * 2"), X)
    mismatches = []

    def call_repeatedly(number):
        x = np.full(3, number, np.float32)
        mismatches.extend(
            result for result in (double(x) for _ in range(500)) if (result != 2 * number).any()
        )

    threads = [threading.Thread(target=call_repeatedly, args=[number]) for number in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not mismatches


def test_replay_adds_no_live_handle():
    method = compile_function("def f(x: Tensor): return x")
    before = bridge.live_handles()
    prepare_replay(method, X)(X)
    assert bridge.live_handles() == before


def test_replay_preserves_strides_defaults_and_tracebacks():
    source = "def turn(x: Tensor, sizes: List[int] = [1]):\n  assert x.sum() > 0\n  return x.t() * len(sizes)"
    reference, replayed, x = compile_function(source), compile_function(source), np.ones((2, 3))
    replayed.schema.arguments[1].default.append(2)
    prepare_replay(replayed, x)
    assert (replayed(x).strides, replayed(x).tolist()) == (reference(x).strides, reference(x).tolist())
    with pytest.raises(AssertionError, match="line 2, in turn"):
        replayed(-x)


@pytest.mark.parametrize(("slow_step", "replays"), [("converting", 1), ("running", 0)])
def test_replay_threshold_excludes_conversion_time(monkeypatch, slow_step, replays):
    method, clock = bridge.compile("def same(x: Tensor):\n    return x").same, [0]
    owner, name = (Signature, "encode") if slow_step == "converting" else (method, "_run")
    step = getattr(owner, name)

    def run_slowly(*arguments):
        clock[0] += 100
        return step(*arguments)

    monkeypatch.setattr(owner, name, run_slowly)
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])
    for _ in range(CALLS_BEFORE_REPLAY):
        method(X)
    assert len(method._replays.idle) == replays
