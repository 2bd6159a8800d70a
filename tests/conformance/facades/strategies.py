"""Seeded Hypothesis values, generated in advance because Java runs all cases in one process."""

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.conformance.facades.case_model import create_fixture

INTS = st.integers(-(2**63), 2**63 - 1)
# Include the boundary values of every integer width.
NUMBERS = st.one_of(
    INTS,
    st.builds(
        lambda bits, step, sign: sign * 2**bits + step,
        st.integers(0, 62),
        st.integers(-1, 1),
        st.sampled_from([1, -1]),
    ),
    st.floats(),
    st.floats(-70_000, 70_000),
    st.complex_numbers(),
)
_LEAVES = {
    "int": INTS,
    "float": st.floats(),
    "bool": st.booleans(),
    "str": st.text(max_size=12),
    "complex": st.complex_numbers(),
}


def generate_examples(strategy, count):
    examples = []

    @settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def collect_example(value):
        examples.append(value)

    collect_example()
    return examples


def _build_list_strategy(item):
    annotation, values = item
    return f"List[{annotation}]", st.lists(values, max_size=10).map(
        lambda items: create_fixture("list", annotation, *items)
    )


def _build_optional_strategy(item):
    return f"Optional[{item[0]}]", st.none() | item[1]


def _build_tuple_strategy(items):
    annotations, values = zip(*items, strict=True)
    return f"Tuple[{', '.join(annotations)}]", st.tuples(*values).map(
        lambda items: create_fixture("tuple", *items)
    )


def _build_dict_strategy(key, item):
    def build_dict(entries):
        return create_fixture(
            "dict",
            key,
            item[0],
            create_fixture("list", key, *entries),
            create_fixture("list", item[0], *entries.values()),
        )

    return f"Dict[{key}, {item[0]}]", st.dictionaries(_LEAVES[key], item[1], max_size=4).map(build_dict)


_TYPES = st.recursive(
    st.sampled_from(list(_LEAVES.items())),
    lambda inner: st.one_of(
        inner.map(_build_list_strategy),
        inner.filter(lambda item: not item[0].startswith("Optional")).map(_build_optional_strategy),
        st.lists(inner, min_size=1, max_size=3).map(_build_tuple_strategy),
        st.builds(_build_dict_strategy, st.sampled_from(["int", "str"]), inner),
    ),
    max_leaves=3,
)
VALUES = _TYPES.flatmap(
    lambda typed: typed[1].map(lambda literal: create_fixture("value", typed[0], literal))
)


# Strides are dense in some permutation of the dimensions, with occasional perturbations.
@st.composite
def draw_geometry(draw):
    sizes = draw(st.lists(st.sampled_from([1, 2, 3, 2, 3, 0]), max_size=5))
    last_channels = [1, *range(len(sizes) - 1, 1, -1), 0] if len(sizes) > 1 else range(len(sizes))
    strides, step = [0] * len(sizes), 1
    for dimension in draw(st.just(last_channels) | st.permutations(range(len(sizes)))):
        strides[dimension] = step * draw(st.sampled_from([1, 1, 1, 1, 1, 1, 2, 0, -1]))
        step *= max(sizes[dimension], 1)
    return sizes, strides
