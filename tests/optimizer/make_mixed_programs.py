"""Run with torch: write seeded random programs of mixed dtypes, identity constants and aliased writes.

    python make_mixed_programs.py OUTPUT_DIRECTORY SEED

It writes one model as scripted.pt, traced.pt, exported.pt2 and decomposed.pt2, its source as programs.py, and
the inputs and eager torch's outputs as expected.pkl.
"""

import importlib
import pickle
import sys
from pathlib import Path
from random import Random

import torch

PROGRAM_COUNT, STEP_COUNT = 12, 7
INPUTS = {
    "flags": torch.tensor([True, False, True]),
    "uint8s": torch.tensor([3, 0, 1], dtype=torch.uint8),
    "counts": torch.tensor([2, -1, 0], dtype=torch.int32),
    "floats": torch.tensor([0.5, -2.0, 0.0]),
    "doubles": torch.tensor([1.0, 0.25, -4.0], dtype=torch.float64),
}
HEADER = """
import torch

def scale(x: torch.Tensor, factor: int):
    return x * factor

class Base(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.one, self.zero, self.two, self.float_one = 1, 0, 2, 1.0
        self.register_buffer("long_one", torch.tensor(1))
        self.register_buffer("long_zero", torch.tensor(0))
        self.register_buffer("double_one", torch.tensor(1.0, dtype=torch.float64))
"""
OPERANDS = [
    *("1", "0", "1.0", "0.0", "2", "self.one", "self.zero", "self.float_one", "(self.two - 1)"),
    *("self.long_one", "self.long_zero", "self.double_one", "(self.double_one + self.long_zero)"),
    *("torch.ones((), dtype=torch.float64)", "torch.zeros((), dtype=torch.int64)", "{b}"),
]
STEPS = [
    *["{a} * {operand}", "{a} + {operand}"] * 4,
    "{a} - {operand}",
    "{a} / self.double_one",
    "{a} / 1",
    "{a} / torch.ones((), dtype=torch.float64)",
    "{a} + {a}",
    "{a} > 0",
    "({a} > 0) * 1 + ({b} > 0) * self.one",
    "scale({a}, self.one)",
    "{a}.type_as({b}.double())",
    "torch.cat([torch.cat([{a}, {b}]), {a}])[2:5]",
    "({a} * {operand}).add_(1)",
    "torch.dropout({a} * 1, 0.5, False).add_(1)",
    "torch.zeros(3, dtype=torch.float64).type_as(doubles).add_({a})",
    "torch.atleast_1d({a} * 2).add_(1) + {a} * 2",
    "torch.addmm(floats, floats.view(3, 1), floats.view(1, 3))[0] * {a}",
]


def generate_program(random, name, base_class):
    """Return the source of the module `name`, omitting each candidate step that raises in eager torch."""
    scope = {"torch": torch, "self": base_class(), "scale": torch.mul, **INPUTS}
    names, lines = list(INPUTS), []
    while len(lines) < STEP_COUNT:
        a, b = (random.choice(["flags", names[-1], random.choice(names)]) for _ in range(2))
        expression = random.choice(STEPS).format(a=a, b=b, operand=random.choice(OPERANDS).format(b=b))
        variable = f"v{len(lines)}"
        try:
            scope[variable] = eval(expression, scope)
        except RuntimeError:
            continue
        names.append(variable)
        lines.append(f"        {variable} = {expression}\n")
    # An output is never merged with another, so a copy of each value is returned.
    outputs = ", ".join(f"{variable}.clone()" for variable in names[len(INPUTS) :])
    header = f"class {name}(Base):\n    def forward(self, {', '.join(INPUTS)}):\n"
    return f"{header}{''.join(lines)}        return [{outputs}]\n"


def generate_model(seed):
    random, definitions, parameters = Random(seed), {}, ", ".join(INPUTS)
    exec(HEADER, definitions)
    names = [f"Program{index}" for index in range(PROGRAM_COUNT)]
    programs = "".join(generate_program(random, name, definitions["Base"]) for name in names)
    return f"""{HEADER}{programs}
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.programs = torch.nn.ModuleList([{", ".join(f"{name}()" for name in names)}])

    def forward(self, {parameters}):
        outputs: list[torch.Tensor] = []
        for program in self.programs:
            outputs += program({parameters})
        return outputs
"""


def write_models(output_directory, seed):
    (output_directory / "programs.py").write_text(generate_model(seed))
    sys.path.insert(0, str(output_directory))
    model, inputs = importlib.import_module("programs").Model().eval(), tuple(INPUTS.values())
    arrays = [[tensor.numpy() for tensor in tensors] for tensors in (inputs, model(*inputs))]
    (output_directory / "expected.pkl").write_bytes(pickle.dumps(arrays))
    torch.jit.script(model).save(output_directory / "scripted.pt")
    torch.jit.trace(model, inputs, strict=False, check_trace=False).save(output_directory / "traced.pt")
    program = torch.export.export(model, inputs)
    torch.export.save(program, output_directory / "exported.pt2")
    torch.export.save(program.run_decompositions(), output_directory / "decomposed.pt2")


if __name__ == "__main__":
    write_models(Path(sys.argv[1]), int(sys.argv[2]))
