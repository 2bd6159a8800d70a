"""Round trips of generated types and values, and comparison with torch."""

import pickle

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import bridge
from tests.core.samples import compile_identity
from tests.support import needs_torch, run_torch

LEAVES = {
    "int": st.integers(-(2**63), 2**63 - 1),
    "float": st.floats(),
    "bool": st.booleans(),
    "str": st.text(max_size=4),
    "complex": st.complex_numbers(allow_nan=False),
}


def create_list_strategy(items):
    # Short lists are marshalled item by item, and long lists in bulk.
    return st.lists(items, max_size=3) | st.lists(items, min_size=8, max_size=10)


def to_list_type(item):
    return f"List[{item[0]}]", create_list_strategy(item[1])


def to_optional_type(item):
    return item if item[0].startswith("Optional") else (f"Optional[{item[0]}]", st.none() | item[1])


def to_tuple_type(items):
    names, values = zip(*items, strict=True)
    return f"Tuple[{', '.join(names)}]", st.tuples(*values)


def to_dict_type(key, item):
    return f"Dict[{key}, {item[0]}]", create_list_strategy(st.tuples(LEAVES[key], item[1])).map(dict)


def create_type_strategy(depth):
    leaves = st.sampled_from(list(LEAVES.items()))
    if depth == 0:
        return leaves
    inner = create_type_strategy(depth - 1)
    return st.one_of(
        inner.map(to_list_type),
        st.builds(to_dict_type, st.sampled_from(["str", "int"]), inner),
        st.lists(inner, min_size=1, max_size=3).map(to_tuple_type),
        inner.map(to_optional_type),
        leaves,
    )


typed_values = (
    create_type_strategy(2).map(to_list_type).flatmap(lambda pair: st.tuples(st.just(pair[0]), pair[1]))
)
seeded = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


@settings(seeded, max_examples=250)
@given(typed_values)
def test_round_trip_preserves_generated_values(case):
    annotation, value = case
    assert repr(compile_identity(annotation)(value)) == repr(value)
    assert repr(bridge.IValue(value).to_python()) == repr(value)


@needs_torch
def test_encoded_values_match_torch(tmp_path):
    cases = []

    @settings(seeded, max_examples=100)
    @given(typed_values)
    def collect_case(case):
        cases.append((f"def format_value(value: {case[0]}):\n    return '{{}}'.format(value)\n", case[1]))

    collect_case()
    path = tmp_path / "cases.pkl"
    path.write_bytes(pickle.dumps(cases))
    run_torch(
        """
        import pathlib, pickle, sys, torch
        path = pathlib.Path(sys.argv[1])
        cases = pickle.loads(path.read_bytes())
        texts = [torch.jit.CompilationUnit(code).format_value(value) for code, value in cases]
        path.write_bytes(pickle.dumps(texts))
        """,
        path,
    )
    assert [bridge.compile(source).format_value(value) for source, value in cases] == pickle.loads(
        path.read_bytes()
    )
