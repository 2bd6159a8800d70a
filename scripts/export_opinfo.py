"""Export each operator in torch's OpInfo table, for sweep_opinfo.py. It needs torch and expecttest:

    python scripts/export_opinfo.py DIRECTORY [--only NAME]... [--decompose] [--dynamic]

Each program writes NAME.pt2, and NAME.npz with its inputs and what torch's own run of the program returned.
"""

import argparse
import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

DTYPES = (torch.float32, torch.int64, torch.bool)


class Sample(torch.nn.Module):
    """One sample of an operator, with its tensors as the inputs and everything else fixed."""

    def __init__(self, function, sample):
        super().__init__()
        self.function = function
        self.leaves, self.spec = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))

    def clone_tensors(self):
        return tuple(leaf.detach().clone() for leaf in self.leaves if isinstance(leaf, torch.Tensor))

    def forward(self, *tensors):
        remaining_tensors = iter(tensors)
        leaves = [next(remaining_tensors) if isinstance(leaf, torch.Tensor) else leaf for leaf in self.leaves]
        arguments, keywords = pytree.tree_unflatten(leaves, self.spec)
        return tuple(pytree.tree_leaves(self.function(*arguments, **keywords)))


def to_array(value):
    if isinstance(value, torch.Tensor):
        return value.detach().numpy(force=True)
    return np.array("None" if value is None else value)


def has_fixed_values(program):
    operators = [
        node.target for node in program.graph.nodes if isinstance(node.target, torch._ops.OpOverload)
    ]
    return not any(
        torch.Tag.nondeterministic_seeded in op.tags or "empty" in op.name() or "resize" in op.name()
        for op in operators
    )


def write_program(info, dtype, stem, options):
    torch.manual_seed(0)
    samples = list(info.sample_inputs("cpu", dtype))
    # The first samples are often scalars or empty, which hide mistakes.
    module = Sample(info.op, samples[len(samples) // 2])
    inputs = module.clone_tensors()
    shapes = (tuple(dict.fromkeys(range(x.dim()), torch.export.Dim.AUTO) for x in inputs),)
    program = torch.export.export(
        module, inputs, dynamic_shapes=shapes if options.dynamic and inputs else None
    )
    if options.decompose:
        program = program.run_decompositions()
    arrays = {f"in{index}": to_array(tensor) for index, tensor in enumerate(module.clone_tensors())}
    results = program.module()(*module.clone_tensors())
    arrays |= {f"out{index}": to_array(result) for index, result in enumerate(results)}
    torch.export.save(program, f"{stem}.pt2")
    np.savez(f"{stem}.npz", **arrays, has_fixed_values=has_fixed_values(program))


def main():
    parser = argparse.ArgumentParser(
        description="Export a program for each operator in torch's OpInfo table."
    )
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", action="append", metavar="NAME", help="an operator's name in the table")
    parser.add_argument("--decompose", action="store_true", help="call run_decompositions() before saving")
    parser.add_argument("--dynamic", action="store_true", help="make every size dynamic where possible")
    options = parser.parse_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    written = skipped = 0
    for info in op_db:
        if options.only and info.name not in options.only:
            continue
        for dtype in (dtype for dtype in DTYPES if dtype in info.supported_dtypes("cpu")):
            name = ".".join(
                filter(None, [info.name, info.variant_test_name, str(dtype).removeprefix("torch.")])
            )
            try:
                write_program(info, dtype, options.directory / name, options)
                written += 1
            except Exception:  # torch cannot export, run or save it, or NumPy cannot hold its values.
                (options.directory / f"{name}.pt2").unlink(missing_ok=True)
                skipped += 1
    print(f"{written} programs written; {skipped} samples skipped")


if __name__ == "__main__":
    main()
