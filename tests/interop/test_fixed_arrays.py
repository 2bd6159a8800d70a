"""Fixed-size arrays and tuples, which the presets declare as a pointer to their first element."""

import re

import jpype
import numpy as np
import pytest

import bridge
from bridge import java

# In every options header, these fields are arrays. Those of other types are listed in VECTOR_FIELDS.
ARRAY_FIELDS = {
    "kernel_size",
    "stride",
    "padding",
    "dilation",
    "output_padding",
    "output_size",
    "output_ratio",
    "betas",
}
VECTOR_FIELDS = {f"MaxUnpool{rank}dFuncOptions.output_size" for rank in (1, 2, 3)}
# The arguments of a class's constructor, by a pattern of its name. The first match applies.
CONSTRUCTOR_ARGUMENTS = {
    r"Adam|Conv\w*FuncOptions": (),
    r"Conv": (1, 1, 2),
    r"ConstantPad": (2, 0.0),
    r"LPPool": (2.0, 2),
    r"^Fold": (2, 2),
    r"": (2,),
}


def create_options(class_name):
    arguments = next(
        item for pattern, item in CONSTRUCTOR_ARGUMENTS.items() if re.search(pattern, class_name)
    )
    return getattr(java, class_name)(*arguments)


def get_expected_length(class_name):
    rank = re.search(r"(\d)d", class_name)
    return (int(rank[1]) if rank else 2) * (2 if "Pad" in class_name else 1)


def read_field(options, field_name):
    value = getattr(options, field_name)()
    # A convolution's padding is a variant, whose first alternative is the array.
    return list(value.get0() if hasattr(value, "get0") else value)


@pytest.fixture(scope="module")
def array_fields():
    """The names of the array fields of every options class, by Java's reflection."""
    fields = {}
    for class_name in filter(lambda name: "Options" in name, dir(java)):
        for method in getattr(java, class_name)._class_info.cls.getDeclaredMethods():
            name = str(method.getName())
            if method.getParameterCount() or f"{class_name}.{name}" in VECTOR_FIELDS:
                continue
            annotations = " ".join(map(str, method.getAnnotations()))
            if name in ARRAY_FIELDS or re.search(r"ExpandingArray|std::(array|tuple|pair)", annotations):
                fields.setdefault(class_name, []).append(name)
    # ExpandingArray (125), its variant (9), with optional elements (4), optional arrays (6) and betas (2).
    assert sum(map(len, fields.values())) == 146
    return fields


def test_array_setters_store_all_elements_and_preserve_other_fields(array_fields):
    for class_name, field_names in array_fields.items():
        options, length, expected = create_options(class_name), get_expected_length(class_name), {}
        for field_index, name in enumerate(field_names):
            step = 1 / 64 if name in ("betas", "output_ratio") else 1
            assert getattr(options, name)(7 * step) is options
            assert read_field(options, name) == [7 * step] * length, (class_name, name)
            expected[name] = [(10 * field_index + index) * step for index in range(length)][::-1]
            getattr(options, name)(expected[name])
        assert {name: read_field(options, name) for name in field_names} == expected, class_name


def test_array_setters_reject_invalid_length_and_preserve_value(array_fields):
    for class_name, field_names in array_fields.items():
        options, length = create_options(class_name), get_expected_length(class_name)
        for name in field_names:
            getattr(options, name)(1)
            for count in (length - 1, length + 1):
                with pytest.raises(ValueError, match=f"expected {length} numbers, got {count}"):
                    getattr(options, name)([3] * count)
            assert read_field(options, name) == [1] * length, (class_name, name)


def test_constructors_store_all_array_elements(array_fields):
    module_count = 0
    for class_name, field_names in array_fields.items():
        name = next((item for item in ("kernel_size", "output_size", "padding") if item in field_names), None)
        if name is None or re.match(r"Conv\w*FuncOptions", class_name):
            continue
        sizes = list(range(2, 2 + get_expected_length(class_name)))
        prefix = (1, 1) if "Conv" in class_name else (2.0,) if "LPPool" in class_name else ()
        prefix = (9,) if class_name == "FoldOptions" else prefix
        suffix = (0.0,) if "ConstantPad" in class_name else ()
        module_class = getattr(java, class_name.replace("Options", "Impl"), None)
        for value, expected in ((sizes, sizes), (3, [3] * len(sizes))):
            arguments = (*prefix, value, *suffix)
            assert read_field(getattr(java, class_name)(*arguments), name) == expected, class_name
            if module_class and "Fractional" not in class_name:
                assert read_field(module_class(*arguments).options(), name) == expected, class_name
                module_count += 1
        with pytest.raises(ValueError, match="expected"):
            getattr(java, class_name)(*prefix, [*sizes, 1], *suffix)
    assert module_count >= 70


# The expected shapes are those of torch.nn's modules.
@pytest.mark.parametrize(
    ("create_module", "expected"),
    [
        (lambda: java.AdaptiveAvgPool2dImpl(1), (1, 1)),
        (lambda: java.AdaptiveAvgPool2dImpl((None, 3)), (9, 3)),
        (
            lambda: java.AdaptiveMaxPool2dImpl(java.AdaptiveMaxPool2dOptions(1).output_size([2, None])),
            (2, 10),
        ),
        (lambda: java.AdaptiveAvgPool3dImpl([2, None, 4]), (2, 9, 4)),
        (lambda: java.AdaptiveMaxPool3dImpl(2), (2, 2, 2)),
        (
            lambda: java.FractionalMaxPool2dImpl(java.FractionalMaxPool2dOptions(2).output_size([3, 4])),
            (3, 4),
        ),
        (lambda: java.FractionalMaxPool2dImpl(java.FractionalMaxPool2dOptions(2).output_ratio(0.5)), (4, 5)),
        (lambda: java.FractionalMaxPool3dImpl(java.FractionalMaxPool3dOptions(2).output_size(3)), (3, 3, 3)),
        (
            lambda: java.FractionalMaxPool3dImpl(
                java.FractionalMaxPool3dOptions(2).output_ratio([0.25, 0.5, 0.75])
            ),
            (2, 4, 7),
        ),
        (lambda: java.MaxPool3dImpl(java.MaxPool3dOptions([1, 2, 3]).stride([3, 2, 1])), (3, 4, 8)),
        (lambda: java.ZeroPad2dImpl([1, 2, 3, 4]), (16, 13)),
        (lambda: java.ConstantPad3dImpl([1, 2, 3, 4, 5, 6], 0.0), (19, 16, 13)),
        (lambda: java.Conv2dImpl(java.Conv2dOptions(1, 1, [2, 3]).padding([0, 2]).dilation([3, 1])), (6, 12)),
        (lambda: java.ConvTranspose2dImpl(java.ConvTranspose2dOptions(1, 1, 2).stride([1, 2])), (10, 20)),
    ],
)
def test_output_shapes_match_torch(create_module, expected):
    features = np.ones((1, 1, *(8, 9, 10)[-len(expected) :]), np.float32)
    assert create_module().forward(features).shape == (1, 1, *expected)


def test_functions_accept_options_with_arrays():
    features = np.arange(24, dtype=np.float32).reshape(1, 1, 4, 6)
    pooled = java.torch.adaptive_avg_pool2d(features, java.AdaptiveAvgPool2dOptions([2, 3]))
    np.testing.assert_array_equal(pooled.numpy(), features.reshape(1, 1, 2, 2, 3, 2).mean((3, 5)))
    assert java.torch.unfold(features, java.UnfoldOptions([2, 3]).stride([1, 3])).shape == (1, 6, 6)


@pytest.mark.parametrize("name", ["Adam", "AdamW"])
def test_optimizer_preserves_betas_order(name):
    options = getattr(java, f"{name}Options")(0.1).weight_decay(0)
    assert options.betas() == (0.9, 0.999)
    assert options.betas((0.5, 0.9)).betas() == (0.5, 0.9)
    parameter = bridge.Tensor(np.float64([1]), requires_grad=True)
    optimizer = getattr(java, name)([parameter], options)
    expected, mean, variance = 1.0, 0.0, 0.0
    for step, gradient in enumerate((1.0, -3.0, 0.5), 1):
        optimizer.zero_grad()
        with bridge.enable_grad():
            java.Tensor.backward(java.torch.sum(java.torch.mul(parameter, gradient)))
        optimizer.step()
        mean, variance = 0.5 * mean + 0.5 * gradient, 0.9 * variance + 0.1 * gradient**2
        expected -= 0.1 * mean / (1 - 0.5**step) / ((variance / (1 - 0.9**step)) ** 0.5 + 1e-8)
    assert parameter.tolist() == pytest.approx([expected], rel=1e-12)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(("name", "value"), [("output_size", 3), ("output_ratio", 0.5)])
def test_optional_array_accepts_none(rank, name, value):
    field = getattr(getattr(java, f"FractionalMaxPool{rank}dOptions")(2), name)
    assert field() is None
    field(value)
    assert field() == [value] * rank
    field(None)
    assert field() is None


def test_array_arguments_validate_numpy_and_pointer_lengths():
    assert java.MaxPool2dOptions(np.array([2, 3])).kernel_size() == [2, 3]
    assert java.MaxPool2dOptions(1).stride(java.LongPointer([2, 3])).stride() == [2, 3]
    assert java.MaxPool2dOptions(jpype.JLong(2)).kernel_size() == [2, 2]
    assert java.AdaptiveAvgPool3dOptions(java.LongOptional(4)).output_size() == [4, 4, 4]
    optional = java.LongExpandingArrayOptional(java.LongPointer([5]))
    assert java.FractionalMaxPool2dOptions(2).output_size(optional).output_size() == [5, 5]
    for value in (np.array([3]), java.LongPointer([3]), java.LongPointer([3]).raw, java.LongPointer()):
        with pytest.raises(ValueError, match="expected 2 numbers"):
            java.Conv2dImpl(1, 1, value)


def test_array_results_contain_all_elements():
    assert java.torch.inferExpandGeometry([3, 1], [1, 1], [2, 3, 4]) == ([2, 3, 4], [0, 1, 0])
    # uint8, int8, int16, int32, int64, float16, float32, float64
    assert java.torch.scalarTypeItemSizes()[:8] == [1, 1, 2, 4, 8, 2, 4, 8]
    assert sorted(java.torch.globalContext().sDPPriorityOrder()) == [0, 1, 2, 3, 4]
    state = java.mt19937_engine(5489).data().state_()
    assert state == np.random.RandomState(5489).get_state()[1].tolist()


def test_complex_attribute_round_trips():
    node, name = java.Graph().create("prim::Constant"), "attr::value"
    node.c_(name, 1 + 2j)
    assert node.c(name) == 1 + 2j
