"""Operators that reallocate a shared tensor, list or dict exclude the threads that read it."""

from tests.support import run_python


def test_concurrent_reallocation_and_reads_are_safe():
    output = run_python(
        """
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np, bridge

        aten, tensor = bridge.ops.aten, bridge.Tensor(np.ones(1, "float32"))
        names, table = bridge.IValue(["a"]).to_list(), bridge.IValue({"a": 1}).to_dict()
        operations = [
            lambda size: tensor.set_(aten.ones([size])),
            lambda size: aten.ones([size], out=tensor),
            lambda size: tensor.resize_(1),
            lambda size: aten.extend(names, ["a"] * 20),
            lambda size: aten.clear(names),
            lambda size: aten._set_item(table, str(size), 1),
            lambda size: aten.clear(table),
        ]

        def run_operations(offset):
            values = set()
            for index in range(offset, offset + 70):
                operations[index % len(operations)](1 + index % 3 * 100_000)
                values |= {*np.unique(tensor.numpy()).tolist(), tensor.min().item(), *aten.values(table)}
                values |= set(aten.join("", names))
            return values

        with ThreadPoolExecutor(4) as executor:
            print(set().union(*executor.map(run_operations, range(4))) == {1, "a"})
        """
    )
    assert output == "True\n"
