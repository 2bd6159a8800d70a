"""The translator, checked against the runtime's schemas and torch's OpInfo programs."""

import json
from pathlib import Path

from bridge.formats import operators
from scripts.sweep_opinfo import classify_program
from tests.support import ROOT, TORCH_PYTHON, needs_torch, run_child, run_python

REJECTED = {"aten::max.unary_out", "aten::min.unary_out", "aten::set.out"}
# Calls that resolve to an equivalent overload with different parameters.
EQUIVALENT = {
    "aten::view.dtype": "aten::view_copy.dtype",  # The translator rejects writes to the source or the view.
    "aten::range": "aten::range.step",  # step=1
    "aten::range.out_": "aten::range.out",
    "aten::all.all_out": "aten::all.dims_out",  # dim=None
    "aten::any.all_out": "aten::any.dims_out",
    "aten::special_round": "aten::round.decimals",
    "aten::special_round.out": "aten::round.decimals_out",
}
SAMPLE = [
    *[
        "add",
        "bitwise_and",
        "clamp",
        "linalg.eigh",
        "full",
        "gradient",
        "histogramdd",
        "index_put",
        "linalg.norm",
        "max",
        "pow",
    ],
    *[
        "nn.functional.interpolate",
        "split",
        "std",
        "to",
        "topk",
        "where",
        "__getitem__",
        "__rsub__",
        "uniform",
    ],
]


def test_operator_table_matches_runtime():
    # In a child, since other tests register operators of their own.
    output = run_python("from scripts.list_operators import *; print(*list_registered_schemas(), sep='\\n')")
    assert output == operators.TABLE.read_text(encoding="utf-8")


def get_required_types(qualified):
    """Return the types of the non-optional parameters of the overload `qualified`."""
    name, _, overload = qualified.partition(".")
    parameters = operators.get_overloads(name)[overload].parameters
    return [p.type.replace("Sym", "").lower() for p in parameters if not p.type.endswith("?")]


@needs_torch
def test_calls_resolve_to_exported_overload(tmp_path):
    process = run_child(Path(__file__).with_name("resolve_overloads.py"), tmp_path, python=TORCH_PYTHON)
    assert process.returncode == 0, process.stderr
    outcome = json.loads(process.stdout)
    assert outcome["calls"] > 5000
    assert {expected for expected, _, actual in outcome["mismatches"] if actual is None} == REJECTED
    for expected, style, actual in outcome["mismatches"]:
        if actual is None or actual == [EQUIVALENT.get(expected)]:
            continue
        (resolved,) = actual
        # libtorch renames aliases such as `absolute`; and None matches both Scalar? and Tensor?.
        is_alias = resolved.partition(".")[0] != expected.partition(".")[0]
        assert is_alias or style == "minimal", expected
        assert get_required_types(resolved) == get_required_types(expected), expected


@needs_torch
def test_opinfo_sample_matches_torch(tmp_path):
    only = (f"--only={name}" for name in SAMPLE)
    process = run_child(ROOT / "scripts" / "export_opinfo.py", tmp_path, *only, python=TORCH_PYTHON)
    assert process.returncode == 0, process.stderr
    outcomes = {program.stem: classify_program(program) for program in tmp_path.glob("*.pt2")}
    assert len(outcomes) > 50
    assert {name: outcome for name, outcome in outcomes.items() if outcome[0] != "agrees"} == {}
