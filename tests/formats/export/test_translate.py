"""Exports return eager torch's results, or are rejected with an error that names the cause."""

import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

import bridge
from bridge.errors import BridgeTypeError, ModelFileError, UnsupportedModelError
from tests.core.operators.library import build_library
from tests.formats.archives import rewrite_archive
from tests.support import ROOT, TORCH_PYTHON, needs_torch, run_child, run_python, run_torch

pytestmark = needs_torch

DECOMPOSED_CASES = ["bools", "numbers", "sizes", "data_dependent", "control", "stateful"]
MATCHING_CASES = [
    *["mixed", "records", "gathered", "options", "names", "rows", "tied", "promotion", "asserts"],
    "identities",
    *DECOMPOSED_CASES,
    *(f"{name}_decomposed" for name in DECOMPOSED_CASES),
]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    directory = tmp_path_factory.mktemp("exports")
    process = run_child(Path(__file__).with_name("make_cases.py"), directory, python=TORCH_PYTHON)
    assert process.returncode == 0, process.stderr
    return directory


def load_calls(cases, name):
    recorded = pickle.loads((cases / f"{name}.pkl").read_bytes())
    return [(to_input(args), to_input(kwargs), result) for args, kwargs, result in recorded]


def to_input(value):
    match value:
        case tuple((str("record"), dict(fields))):  # NumPy 2.6's arrays match a bare sequence pattern.
            return tuple(map(to_input, fields.values()))
        case dict():
            return {key: to_input(item) for key, item in value.items()}
        case list() | tuple():
            return type(value)(map(to_input, value))
    return value


def assert_result_equal(actual, expected, location="result"):
    if hasattr(actual, "_fields"):
        actual = "record", actual._asdict()
    assert type(actual) is type(expected), location
    if isinstance(expected, np.ndarray):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6, strict=True, err_msg=location)
    elif isinstance(expected, dict):
        assert list(actual) == list(expected), location
        for key in expected:
            assert_result_equal(actual[key], expected[key], f"{location}[{key!r}]")
    elif isinstance(expected, list | tuple):
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_result_equal(*pair, f"{location}[{index}]")
    else:
        assert actual == (pytest.approx(expected) if isinstance(expected, float) else expected), location


def assert_calls_match(model, recorded):
    for args, kwargs, expected in recorded:
        assert_result_equal(model(*args, **kwargs), expected)


@pytest.mark.parametrize("name", [*MATCHING_CASES, "keyword"])
def test_results_match_eager_torch(cases, name):
    # libtorch rewrites a graph during its first calls.
    assert_calls_match(
        bridge.load(cases / f"{name}.pt2"), load_calls(cases, name) * (1 if "stateful" in name else 3)
    )


@pytest.mark.parametrize("name", MATCHING_CASES)
def test_results_match_after_save(cases, name, tmp_path):
    bridge.load(cases / f"{name}.pt2").save(tmp_path / "again.pt")
    assert_calls_match(bridge.load(tmp_path / "again.pt"), load_calls(cases, name))


@pytest.mark.parametrize("name", MATCHING_CASES)
def test_results_match_after_optimize(cases, name):
    assert_calls_match(bridge.load(cases / f"{name}.pt2").optimize(), load_calls(cases, name))


@pytest.mark.parametrize("name", MATCHING_CASES)
def test_inspected_signatures_match_loaded_model(cases, name):
    model, report = bridge.load(cases / f"{name}.pt2"), bridge.inspect(cases / f"{name}.pt2")
    assert {m.name: m.signature for m in report.methods} == {
        n: str(m.schema) for n, m in model.methods.items()
    }
    assert report.obstacles == []
    assert report.training == ("stateful" in name)


@pytest.mark.parametrize("version", ["2.8", "2.9", "2.16"])
def test_load_accepts_archives_of_other_torch_versions(cases, version):
    path = ROOT / "tests" / "models" / f"mixed-{version}.pt2"
    assert bridge.inspect(path).torch_version.startswith(version)
    assert_calls_match(bridge.load(path), load_calls(cases, "mixed"))


def test_forward_flat_accepts_input_leaves(cases):
    (first, batch, count), keywords, expected = load_calls(cases, "mixed")[1]
    leaves = (batch["items"][0], *batch["pair"], None, "n")
    assert_result_equal(
        bridge.load(cases / "mixed.pt2").forward_flat(first, *leaves, count, **keywords), expected
    )


def test_view_accepts_non_contiguous_input(cases):
    (left, right), keywords, expected = load_calls(cases, "gathered")[0]
    strided = bridge.Tensor(np.repeat(left, 2)[::2], copy=False)
    assert_result_equal(bridge.load(cases / "gathered.pt2")(strided, right, **keywords), expected)


def build_ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"first": build_ones(4, 3, dtype=np.float64)}, TypeError, "'first' is float64, but .* for float32"),
        ({"first": build_ones(4)}, ValueError, r"'first' has shape \[4\], but .* for 2 dimensions"),
        ({"first": build_ones(4, 2)}, ValueError, "'first' has size 2 in dimension 1, but .* for 3"),
        ({"first": build_ones(41, 3)}, ValueError, "size 41 in dimension 0, but .* at most 40"),
        ({"first": build_ones(2, 3)}, ValueError, "size 2 in dimension 0, but .* at least 3"),
        (
            {"first": build_ones(5, 3)},
            ValueError,
            r"\['items'\]\[0\] has size 9 .* first.shape\[0\] \+ 1, which is 11",
        ),
        ({"even": build_ones(7)}, ValueError, r"'even' has size 7 .* of the form 2 \* n"),
        ({"flag": True}, ValueError, "'flag' is True, but .* for False only"),
        ({"name": "m"}, ValueError, r"\['name'\] is m, but .* for 'n' only"),
        ({"pair": (build_ones(6, 2), 1.5)}, ValueError, r"\['pair'\]\['right'\] is 1.5, but .* for 2.5 only"),
        ({"items": []}, ValueError, r"\['items'\] has 0 items, but .* for 1"),
        ({"items": "text"}, TypeError, r"\['items'\] must be of type List\[Tensor\]"),
        (
            {"extra": None},
            ValueError,
            r"'batch' has the keys .*extra.* for \['items', 'pair', 'none', 'name'\]",
        ),
    ],
)
def test_guards_reject_mismatched_inputs(cases, change, error, message):
    (first, batch, count), keywords, _ = load_calls(cases, "mixed")[0]
    arguments = {"first": first, "batch": batch, "count": count, **keywords}
    for name, value in change.items():
        (arguments if name in arguments else batch)[name] = value
    with pytest.raises(error, match=message):
        bridge.load(cases / "mixed.pt2")(**arguments)


def test_program_guards_and_assertions_are_enforced(cases):
    with pytest.raises(ValueError, match=r"exported for inputs where .*% 2 == 0"):
        bridge.load(cases / "gathered.pt2")(build_ones(5), build_ones(5))
    with pytest.raises(RuntimeError, match="values must be positive"):
        bridge.load(cases / "asserts.pt2")(-build_ones(3))
    with pytest.raises(RuntimeError, match=">= 1"):
        bridge.load(cases / "data_dependent.pt2")(-build_ones(6))


@pytest.mark.parametrize("name", ["writes", "writes_decomposed"])
def test_written_inputs_must_be_tensors(cases, name):
    model = bridge.load(cases / f"{name}.pt2")
    (target, other, state, converted), _, expected = load_calls(cases, name)[0]
    assert json.loads(model.extra_files["torchbridge/writes.json"]) == {
        "forward": ["target", "state"],
        "forward_flat": ["target", "state_cache"],
    }
    written, cache = bridge.Tensor(target), bridge.Tensor(state["cache"])
    with pytest.raises(BridgeTypeError, match="'target'"):
        model(target, other, {"cache": cache}, converted)
    with pytest.raises(BridgeTypeError, match="'state'"):
        model(written, other, state, converted)
    assert_result_equal(model(written, other, {"cache": cache}, converted), expected)
    assert_result_equal(written.numpy(), np.stack([target[0] + other, target[1]]))
    assert_result_equal(cache.numpy(), 2 * state["cache"])


def test_translation_preserves_weight_names_and_tying(cases):
    model = bridge.load(cases / "tied.pt2")
    state_dict = json.loads(
        run_torch(
            "import json, sys, torch; print(json.dumps(list(torch.load(sys.argv[1]))))", cases / "tied.pth"
        )
    )
    weights = {**dict(model.named_parameters()), **dict(model.named_buffers())}
    assert sorted(weights) == sorted(state_dict)
    model.load_weights(
        {name: np.zeros_like(array) for name, array in weights.items() if name != "head.weight"}
    )
    assert not dict(model.named_parameters())["head.weight"].any()
    model.load_weights(cases / "tied.pth")
    assert_calls_match(model, load_calls(cases, "tied"))
    assert bridge.inspect(cases / "tied.pt2").parameters == 5 * 4 + 2 * (4 * 4 + 4)


@pytest.mark.parametrize(
    ("name", "message"),
    [("autocast", "under autocast"), ("written_view", "aten::view.dtype"), ("opaque", "cases.Opaque")],
)
def test_convert_rejects_untranslatable_program(cases, tmp_path, name, message):
    with pytest.raises(UnsupportedModelError, match=f"{name}.pt2 cannot be translated.*{message}"):
        bridge.convert(cases / f"{name}.pt2", tmp_path / "out.pt")
    assert list(tmp_path.iterdir()) == []
    (obstacle,) = bridge.inspect(cases / f"{name}.pt2").obstacles
    assert message in obstacle.message


def test_custom_operator_requires_its_library(cases, tmp_path):
    with pytest.raises(UnsupportedModelError, match="cases::twice"):
        bridge.load(cases / "custom.pt2")
    assert "cases::twice" in bridge.inspect(cases / "custom.pt2").obstacles[0].message
    bridge.convert(cases / "custom.pt2", tmp_path / "custom.pt")
    output = run_torch(
        """
        import sys, torch
        library = torch.library.Library("cases", "DEF")
        library.define("twice(Tensor x) -> Tensor")
        library.impl("twice", lambda x: 2 * x, "CPU")
        print(torch.jit.load(sys.argv[1])(torch.tensor([1.0, 4.0])).tolist())
        """,
        tmp_path / "custom.pt",
    )
    assert output == "[2.0, 8.0]\n"


def test_convert_rejects_dtype_view_passed_to_custom_operator(cases, tmp_path):
    with pytest.raises(UnsupportedModelError, match=r"may write .*aten::view\.dtype"):
        bridge.convert(cases / "custom_written_view.pt2", tmp_path / "custom.pt")


def test_custom_operator_write_through_undeclared_alias_is_visible(cases, tmp_path):
    bridge.convert(cases / "custom_written_alias.pt2", tmp_path / "custom.pt")
    output = run_torch(
        """
        import sys, torch
        library = torch.library.Library("cases", "DEF")
        library.define("increment(Tensor(a!) x) -> Tensor")
        library.impl("increment", lambda x: x.add_(1).clone(), "CPU")
        model = torch.jit.load(sys.argv[1])
        print([[result[0].item() for result in model(torch.ones(2))] for _ in range(3)])
        """,
        tmp_path / "custom.pt",
    )
    assert json.loads(output) == [[3.0, 3.5, 2.0]] * 3


def test_custom_operator_writes_strided_tensor_and_rejects_array(cases, tmp_path):
    output = run_python(
        f"""
        import numpy as np, bridge
        bridge.load_library({str(build_library(tmp_path))!r})
        model = bridge.load({str(cases / "custom_written_input.pt2")!r})
        values = bridge.Tensor(np.zeros((3, 2), "float32")).t()
        # A copy back to this expanded tensor would raise an error.
        expanded = bridge.Tensor(np.float32([1, 2, np.nan])).expand(2, 3)
        print(model(values, dict(read=expanded)).tolist(), values.tolist())
        array = np.ones((2, 3), "float32")
        print(model(values, dict(read=array)).tolist())
        for call in (lambda: model(array, dict(read=array)), lambda: model.forward_flat(array, array)):
            try:
                call()
            except TypeError as error:
                print("'values' is written to in place" in str(error))
        """
    )
    assert output.splitlines() == [
        "[3.0, 5.0, nan] [[1.0, 1.0, 1.0], [0.0, 0.0, 0.0]]",
        "[4.0, 4.0, 4.0]",
        "True",
        "True",
    ]


def edit_export(cases, tmp_path, name, old, new, record="models/model.json"):
    def edit_record(entry, content):
        if not entry.endswith(record):
            return content
        assert old.encode() in content
        return content.replace(old.encode(), new.encode())

    return rewrite_archive(cases / f"{name}.pt2", tmp_path / "edited.pt2", edit_record)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("aten.log.default", "aten.novelty.default", "'aten::novelty', which libtorch 2.10 lacks"),
        ("aten.log.default", "aten.log.novel", "'aten::log.novel', which libtorch 2.10 lacks"),
        ('"name": "other"', '"name": "novel"', "has no parameter 'novel'"),
        ("aten.log.default", "x.y(print(1)).default", "invalid operator name"),
        ("aten.log.default", "higher_order.flex_attention", "'flex_attention'"),
        ('"major": 8', '"major": 9', r"version 9\.\d+ of the export schema"),
        ('"guards_code": [', '"guards_code": ["print(1)"', "'print'"),
    ],
)
def test_load_error_names_unsupported_feature(cases, tmp_path, old, new, message):
    with pytest.raises(UnsupportedModelError, match=message):
        bridge.load(edit_export(cases, tmp_path, "asserts", old, new))


def test_guard_accepts_integer_beyond_64_bits(cases, tmp_path):
    guard = f"L['values'].size()[0] <= {2**63} - L['values'].size()[0]"
    path = edit_export(cases, tmp_path, "asserts", '"guards_code": [', f'"guards_code": ["{guard}"')
    assert_calls_match(bridge.load(path), load_calls(cases, "asserts"))


def test_load_rejects_weight_larger_than_storage(cases, tmp_path):
    old, new = '"storage_offset": {"as_int": 0}', '"storage_offset": {"as_int": 1}'
    with pytest.raises(ModelFileError, match="exceeds the size of its storage"):
        bridge.load(edit_export(cases, tmp_path, "tied", old, new, "weights_config.json"))


def test_cuda_export_runs_on_cpu(cases, tmp_path):
    path = edit_export(cases, tmp_path, "sizes", '"type": "cpu", "index": null', '"type": "cuda", "index": 0')
    assert_calls_match(bridge.load(path), load_calls(cases, "sizes"))


def test_load_preserves_extra_files_of_bytes_and_deflated_archives(cases, tmp_path):
    old = ROOT / "tests" / "models" / "mixed-2.8.pt2"
    deflated = rewrite_archive(old, tmp_path / "deflated.pt2", compression=zipfile.ZIP_DEFLATED)
    for source in (deflated.read_bytes(), io.BytesIO((cases / "mixed.pt2").read_bytes())):
        model = bridge.load(source)
        assert dict(model.extra_files) == {"labels/en.txt": b"cat\ndog"}
        assert_calls_match(model, load_calls(cases, "mixed"))
    with pytest.raises(UnsupportedModelError, match=r"^the data cannot be translated"):
        bridge.load((cases / "opaque.pt2").read_bytes())
