"""Renaming of variables that would shadow a global name in saved source.

libtorch saves `self.torch` as `torch = self.torch`, which hides `torch` from the rest of the method.
"""

from bridge.core.ir.graph import find_nodes, get_graphs
from bridge.runtime.classes import Native

# The names that saved source relies on and that libtorch's printer does not reserve.
GLOBAL_NAMES = frozenset(
    {"torch", "annotate", "unchecked_cast", "uninitialized", "isinstance", "awaitable", "range", "print"}
    | {"bool", "int", "float", "complex", "str", "infj", "nanj", "NoneType", "Ellipsis"}
)


def rename_shadowing_variables(unit: Native) -> None:
    """Rename each variable in the CompilationUnit `unit` that would be saved under a global name."""
    for graph in get_graphs(unit):
        for node in find_nodes(graph, "prim::GetAttr"):
            if node.member_name in GLOBAL_NAMES:
                node.output.raw.setDebugName(f"{node.member_name}_")
