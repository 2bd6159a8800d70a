"""Writes seeded operator calls with torch's results. Runs in the interpreter that has torch."""

import pickle
import re
import sys
import warnings

import numpy as np
import torch

# Operators with random, uninitialized or non-unique results, or an unchecked workspace argument.
EXCLUDED_OPERATORS = re.compile(
    r"^_|empty|backward|rand|resize|eig|svd|ldl|lu_(un|solve)|lstsq|ormqr|sparse|mkldnn|fbgemm|quant|cudnn|miopen"
    r"|rnn|lstm|gru|batch_norm|as_strided|unpool|fractional|ctc|segment|slow_conv|embedding_bag|^is_|^set|sym_"
)
SHAPES = [(3, 3), (3,), (2, 3, 4), (2, 2, 4, 4), (2, 2, 4, 4, 4)]


def generate_argument(argument, shape, integral, rng):
    type_name = str(argument.real_type).replace("SymInt", "int")
    if type_name.startswith("Optional["):
        return None
    if type_name == "Tensor" and (integral or argument.name in ("index", "indices")):
        return rng.integers(1, 2 + integral, shape)
    if type_name == "Tensor" and argument.name in ("mask", "condition"):
        return rng.random(shape) < 0.5
    if type_name == "Tensor":
        return rng.uniform(0.1, 0.9, shape).astype(np.float32)
    if type_name == "List[Tensor]":
        return [rng.uniform(0.1, 0.9, shape).astype(np.float32) for _ in range(2)]
    if type_name == "List[int]":
        return [0] if "dim" in argument.name else [1] * (argument.N or 2)
    if type_name == "int":
        return 0 if argument.name in ("dim", "dim0", "start", "source") else 1
    return {"float": 0.5, "number": 2, "bool": True, "ScalarType": "float64"}[type_name]


def to_torch(value):
    if isinstance(value, list):
        return list(map(to_torch, value))
    if isinstance(value, str) and value == "float64":
        return torch.float64
    return torch.tensor(value) if isinstance(value, np.ndarray) else value


def from_torch(result):
    if isinstance(result, list | tuple):
        return list(map(from_torch, result))
    return result.resolve_conj().resolve_neg().numpy() if isinstance(result, torch.Tensor) else result


def generate_case(name, overload):
    schema = overload._schema
    for integral in (False, True):
        for shape in SHAPES:
            rng = np.random.default_rng(list(name.encode()))
            try:
                required = {
                    item.name: generate_argument(item, shape, integral, rng)
                    for item in schema.arguments
                    if not item.has_default_value()
                }
                result = from_torch(overload(**{key: to_torch(value) for key, value in required.items()}))
            except KeyError, RuntimeError, IndexError, ValueError, TypeError:
                continue
            by_name = {
                item.name: required[item.name]
                for item in schema.arguments
                if item.kwarg_only and item.name in required
            }
            positional = [value for key, value in required.items() if key not in by_name]
            # Java has one overload without the defaults and one with all of them.
            all_arguments = [required.get(item.name, item.default_value) for item in schema.arguments]
            return name, schema.overload_name or "default", positional, by_name, all_arguments, result
    return None


def main():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    cases = []
    for qualified in sorted(torch._C._dispatch_get_all_op_names()):
        namespace, _, rest = qualified.partition("::")
        name, _, overload_name = rest.partition(".")
        if namespace != "aten" or EXCLUDED_OPERATORS.search(name):
            continue
        overload = getattr(getattr(torch.ops.aten, name), overload_name or "default", None)
        if (
            overload is None
            or overload._schema.is_mutable
            or torch.Tag.nondeterministic_seeded in overload.tags
        ):
            continue
        if any("Type" in str(item.real_type) for item in overload._schema.returns):
            continue
        if case := generate_case(name, overload):
            cases.append(case)
    with open(sys.argv[1], "wb") as file:  # noqa: PTH123
        pickle.dump(cases, file)


if __name__ == "__main__":
    main()
