"""Comparison of the facades with a Java process, on the current presets and on 2.1.2."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import bridge
from bridge.core.objects.class_members import Slots
from bridge.core.values import scalar
from bridge.runtime import jar_manifest
from bridge.schema import api_mapping
from tests.conformance.facades import class_cases, scalar_symbol_shape_cases, value_cases
from tests.conformance.facades.case_model import get_mapped_members, iter_calls
from tests.conformance.facades.differences import (
    FACADE_DIFFERENCES,
    OLD_PRESETS_DIFFERENCES,
    find_disagreements,
    list_unexplained,
)
from tests.conformance.facades.java_runner import (
    OLD_PRESETS,
    get_versioned_signature,
    list_java_members,
    run_in_java,
)
from tests.conformance.facades.models import write_models
from tests.conformance.facades.python_runner import run_in_python

NO_PAYLOAD = "Java cannot construct this payload, so only mismatched tags are tested"
NEVER_SUCCESSFUL = {
    "IValue.shiftLeft(Pointer)": "Java cannot construct a C++ stream",
    "IValue.IValue(RRefInterface)": "Java cannot construct this payload",
    "IValue.IValue(PyObjectHolder)": "Java cannot construct this payload",
    **{
        f"IValue.to{kind}()": NO_PAYLOAD for kind in ("Blob", "Capsule", "RRef", "PyObject", "PyObjectHolder")
    },
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    directory = write_models(tmp_path_factory.mktemp("conformance"))
    cases = [
        case
        for module in (value_cases, scalar_symbol_shape_cases, class_cases)
        for generate_cases in module.CASES
        for case in generate_cases()
    ]
    steps = [step for case in cases for step in case.steps]
    with ThreadPoolExecutor(1) as pool:
        in_java = pool.map(
            lambda presets: run_in_java(steps, presets, directory), (jar_manifest.PRESETS, OLD_PRESETS)
        )
        python, printed = run_in_python(steps, directory)
        (java, java_printed), (old, _) = in_java
    return SimpleNamespace(
        directory=directory,
        cases=cases,
        steps=steps,
        python=python,
        java=java,
        old=old,
        printed=(java_printed, printed),
    )


def test_facades_match_java(results):
    disagreements = find_disagreements(results.steps, results.java, results.python)
    print(
        f"\n{len(results.cases):,} cases, {len(results.steps):,} steps; {len(disagreements)} differ in Python"
    )
    assert list_unexplained(disagreements, FACADE_DIFFERENCES) == []
    assert [item.reason for item in FACADE_DIFFERENCES if not any(map(item.matches, disagreements))] == []


def test_old_presets_match_current_presets(results):
    disagreements = find_disagreements(results.steps, results.java, results.old)
    absent, differing = results.old.count("absent"), sum(item.other != "absent" for item in disagreements)
    print(f"\n{len(results.steps) - absent:,} steps run on {OLD_PRESETS}; {differing} differ")
    assert list_unexplained(disagreements, OLD_PRESETS_DIFFERENCES) == []
    assert [
        item.reason for item in OLD_PRESETS_DIFFERENCES if not any(map(item.matches, disagreements))
    ] == []


def test_dump_output_matches_print(results):
    in_java, in_python = results.printed
    assert in_java == in_python == "-42\ntext\n[1, 2]\nNone\n"


def _collect_calls(steps, outcomes, predicate):
    return {
        (call.owner, call.member)
        for step, outcome in zip(steps, outcomes, strict=True)
        if predicate(outcome)
        for call in iter_calls(step.expression)
    }


def test_every_mapped_member_has_matching_successful_call(results):
    agreed = [
        java if java == python else "fails" for java, python in zip(results.java, results.python, strict=True)
    ]
    successful = _collect_calls(
        results.steps, agreed, lambda outcome: outcome not in ("fails", "overflows", "absent")
    )
    all_members = {
        (owner, member) for owner in api_mapping.RECEIVERS for member in get_mapped_members(owner).values()
    }
    unsuccessful = {f"{owner}.{member.signature}" for owner, member in all_members - successful}
    # `repr_str` always differs, because it contains an address.
    assert unsuccessful - {"ClassType.repr_str()"} == set(NEVER_SUCCESSFUL)


def test_old_presets_execute_every_available_member(results):
    present, executed = (
        list_java_members(OLD_PRESETS),
        _collect_calls(results.steps, results.old, lambda outcome: outcome != "absent"),
    )
    skipped = {
        f"{owner}.{member.signature}"
        for owner, member in _collect_calls(results.steps, results.old, bool) - executed
        if get_versioned_signature(OLD_PRESETS, owner, member) in present[owner]
    }
    assert skipped == set()


def _skip_refresh(meta, assumed):
    meta._assumed = assumed


MUTATIONS = {
    "IValue: queries": lambda patch: patch.setattr(bridge.IValue, "is_pointer", bridge.IValue.is_counted),
    "IValue: random": lambda patch: patch.setattr(
        bridge.DictView, "items", lambda d: [(k, d[k]) for k in sorted(d)]
    ),
    "IValue: ints against": lambda patch: patch.setattr(bridge.IValue, "equals", bridge.IValue.is_),
    "Scalar: 0.1": lambda patch: patch.setitem(scalar._FLOAT_ACCESSORS, "float16", "toBFloat16"),
    "Symbol": lambda patch: patch.setattr(
        bridge.Symbol, "name", property(lambda s: str(s).rpartition("::")[2])
    ),
    "SymbolicShapeMeta: setters": lambda patch: patch.setattr(
        bridge.SymbolicShapeMeta, "_set_assumptions", _skip_refresh
    ),
    "ClassType: attributes": lambda patch: patch.setattr(
        Slots, "slot", lambda slots, name: sorted(slots).index(name) if name in slots else slots[name]
    ),
}


@pytest.mark.parametrize("cases", MUTATIONS)
def test_comparison_detects_mutated_facade(results, cases, monkeypatch):
    steps, java = zip(
        *(row for row in zip(results.steps, results.java, strict=True) if row[0].case.startswith(cases)),
        strict=True,
    )
    MUTATIONS[cases](monkeypatch)
    mutated, _ = run_in_python(steps, results.directory)
    assert list_unexplained(find_disagreements(steps, java, mutated), FACADE_DIFFERENCES)
