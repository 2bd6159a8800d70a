import inspect
import pkgutil
from importlib import import_module

import bridge


def iter_functions(namespace, module):
    for member in vars(namespace).values():
        member = getattr(member, "fget", member) if isinstance(member, property) else member
        member = member.__func__ if isinstance(member, classmethod | staticmethod) else member
        if inspect.isfunction(member) and member.__module__ == module:
            yield member
        elif namespace.__name__ == module and inspect.isclass(member) and member.__module__ == module:
            yield from iter_functions(member, module)


def test_every_signature_is_introspectable():
    """Annotations are evaluated lazily, so a name imported under TYPE_CHECKING can make this raise."""
    names = [item.name for item in pkgutil.walk_packages(bridge.__path__, "bridge.")]
    scripts = {"bridge.__main__", "bridge.conformance.torch_runner"}
    modules = [import_module(name) for name in names if name not in scripts]
    functions = [item for module in modules for item in iter_functions(module, module.__name__)]
    failures = []
    for function in functions:
        try:
            inspect.signature(function)
        except Exception as error:
            failures.append(f"{function.__module__}.{function.__qualname__}: {error}")
    assert len(functions) > 1000
    assert failures == []
