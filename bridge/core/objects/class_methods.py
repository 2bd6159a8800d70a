"""Changes to the code of a class: its methods, static methods, properties and hooks."""

from jpype import JException, JLong

from bridge.core.base.equality import require_instance
from bridge.core.base.native_calls import list_function_names, list_functions
from bridge.core.calls.method import Method
from bridge.core.calls.unit_lock import UnitLock
from bridge.core.objects import class_metadata, method_compiler
from bridge.core.objects.class_attributes import ClassChanges
from bridge.core.values.numbers import require_int
from bridge.errors import BridgeIndexError, BridgeTypeError, BridgeValueError, FixedTypeError
from bridge.runtime.classes import J, Native
from bridge.runtime.exceptions import clean_message
from bridge.runtime.handles import own, own_cached
from bridge.runtime.strings import read_text, to_native_string
from bridge.runtime.threads import exclusive, guarded


class MethodChanges(ClassChanges):
    """Atomic changes to the code of a class. They are allowed even if the class has instances."""

    __slots__ = ()

    @exclusive
    def define(self, source: str) -> None:
        """Compile the methods in `source`. `__init__` may add attributes by assigning to them.

        Raises:
            CompileError: `source` is not valid TorchScript.
            BridgeValueError: A method's name is in use.
            FixedTypeError: `source` adds an attribute, or changes the signature of a removed method, although
                the class is fixed.
        """
        self._apply_change(
            "define a method", lambda target, unit: self._compile_methods(target, unit, source)
        )

    @exclusive
    def add_method(self, method: Method | str) -> None:
        """Add `method`: the source of one method, or a Method that was removed from this class.

        Raises:
            BridgeValueError: `method` is neither, or `define` would reject it.
        """
        self._apply_change("add a method", lambda target, unit: self._install_method(target, unit, method))

    @exclusive
    def remove_method(self, name: str) -> None:
        """Remove the method `name`. Existing `Method` objects stay callable.

        Raises:
            BridgeKeyError: There is no such method.
            FixedTypeError: A method, property, hook or another class depends on it.
        """
        self.methods._require_name(name)
        action, metadata = f"remove {name}()", self._get_metadata()
        self._require_original(action)
        accessors = [method.name for entry in self.properties.values() for method in entry[1:] if method]
        if metadata.is_embedded or name in accessors or (name == "forward" and self.hooks):
            raise FixedTypeError(f"cannot {action}: a property, a hook or another class depends on it")
        self._require_unused(action, name, "CallMethod")
        raw = self.raw
        function = raw.getMethod(to_native_string(name))
        metadata.removed.add(int(function.address()))
        if metadata.fixed_reason:
            metadata.former_signatures[name] = method_compiler.format_signature(function)
        raw.unsafeRemoveMethod(to_native_string(name))
        class_metadata.clear_method_caches()

    @exclusive
    def add_static_method(self, function: Method | str) -> None:
        """Add `function`, which has no `self`: its source, or a function from `bridge.compile`.

        Raises:
            BridgeTypeError: `function` belongs to a class.
            BridgeValueError: Its name is in use, or its source is not one valid function.
        """
        self._require_original("add a static method")
        if isinstance(function, Method):
            if isinstance(function.raw, J.Method) or read_text(function.raw.qualname().prefix()):
                raise BridgeTypeError(f"{function!r} belongs to a class; expected a free function or source")
            self.check_name_is_free(function.name)
            native = function.raw
            self._add_dependency(method_compiler.copy_unit_reference(function._unit))
        else:
            scratch = own(J.CompilationUnit())
            trial = self._require_single_function(
                method_compiler.compile_functions(self.raw, scratch, function, static=True)
            )
            self.check_name_is_free(read_text(trial.name()))
            native = self._require_single_function(
                method_compiler.compile_functions(self.raw, self._get_unit(), function, static=True)
            )
        raw = self.raw
        raw.addStaticMethod(native)
        self._get_metadata().static_methods.append(read_text(native.name()))

    @exclusive
    def add_property(self, name: str, getter: Method | str, setter: Method | str | None = None) -> None:
        """Add the property `name`.

        Args:
            name: The property's name.
            getter: A method of this class, or the source of a new one, that takes only `self`.
            setter: Likewise, but taking `self` and a value. None makes the property read-only.

        Raises:
            BridgeTypeError: An accessor has the wrong parameter count.
            BridgeValueError: `name` is invalid or in use, or an accessor is invalid.
        """
        self.check_name_is_free(name)

        def apply_change(target: Native, unit: Native) -> None:
            read = self._install_method(target, unit, getter, may_exist=True)
            write = None if setter is None else self._install_method(target, unit, setter, may_exist=True)
            if read.num_inputs() != 1 or (write is not None and write.num_inputs() != 2):
                raise BridgeTypeError(
                    f"the getter of {name!r} must take only self, and its setter self and a value"
                )
            if name in list_function_names(target.methods()):
                raise BridgeValueError(
                    f"accessor name {name!r} conflicts with the property name; use a name such as get_{name}"
                )
            target.addProperty(to_native_string(name), read, write)

        property_names = self._get_metadata().list_properties()
        self._apply_change(f"add {name!r}", apply_change)
        property_names.append(name)

    def add_forward_pre_hook(self, hook: Method | str) -> None:
        """Add a hook that runs before `forward`. A result other than None replaces the input.

        Args:
            hook: The source of `def hook(self, input: Tuple[...])`, or a removed method of this class.

        Raises:
            BridgeValueError: The class is not a module with a `forward`.
            BridgeTypeError: The signature of `hook` does not match `forward`.
        """
        self._add_hook("ForwardPreHook", hook)

    def add_forward_hook(self, hook: Method | str) -> None:
        """Add a hook that runs after `forward`. Its result replaces the output.

        Args:
            hook: The source of `def hook(self, input: Tuple[...], output)`, or a removed method of this
                class.

        Raises:
            BridgeValueError: The class is not a module with a `forward`.
            BridgeTypeError: The signature of `hook` does not match `forward`.
        """
        self._add_hook("ForwardHook", hook)

    @exclusive
    def _add_hook(self, kind: str, hook: Method | str) -> None:
        if not self.is_module or "forward" not in self.methods:
            raise BridgeValueError(
                f"{self} cannot have hooks: expected a module class with a `forward` method"
            )

        def apply_change(target: Native, unit: Native) -> None:
            function = self._install_method(target, unit, hook)
            # A hook that was a method too would be saved twice.
            target.unsafeRemoveMethod(to_native_string(read_text(function.name())))
            getattr(target, f"add{kind}")(function)
            _check_hook(target, kind, getattr(target, f"get{kind}s")().size() - 1, function)

        self._apply_change("add a hook", apply_change)

    def check_forward_pre_hook(self, index: int, hook: Method) -> None:
        """Raise TypeError unless `hook` could replace the pre-hook at `index`.

        Raises IndexError if `index` is out of range.
        """
        self._check_hook_at("ForwardPreHook", index, hook)

    def check_forward_hook(self, index: int, hook: Method) -> None:
        """Raise TypeError unless `hook` could replace the hook at `index`.

        Raises IndexError if `index` is out of range.
        """
        self._check_hook_at("ForwardHook", index, hook)

    @guarded
    def _check_hook_at(self, kind: str, index: int, hook: Method) -> None:
        raw, checked_index = self.raw, require_int(index, "index")
        count = getattr(raw, f"get{kind}s")().size()
        if not 0 <= checked_index < count:
            raise BridgeIndexError(f"hook index {checked_index} is out of range: {self} has {count} hooks")
        require_instance(hook, Method, "a Method")
        _check_hook(raw, kind, checked_index, _get_function(hook))

    def _apply_change(self, action: str, change: method_compiler.Change) -> None:
        self._require_original(action)
        trial_class = method_compiler.dry_run_change(self.raw, self._get_type_pointer(), change)
        if trial_class.numAttributes() != self.raw.numAttributes():
            self._require_mutable_layout(f"{action} that adds attributes")
            for slot in range(self.raw.numAttributes(), trial_class.numAttributes()):
                self.check_name_is_free(read_text(trial_class.getAttributeName(slot)))
                self._check_embedding(trial_class.getAttribute(slot))
        change(self.raw, self._get_unit())
        self._get_metadata().removed -= {int(f.address()) for f in self._list_own_functions()}
        UnitLock.from_unit(self._get_unit()).clear_analysis()
        class_metadata.clear_method_caches()

    def _list_own_functions(self) -> list[Native]:
        raw = self.raw
        return [
            function
            for vector in (raw.methods(), raw.getForwardHooks(), raw.getForwardPreHooks())
            for function in list_functions(vector)
        ]

    def _compile_methods(self, target: Native, unit: Native, source: str) -> list[Native]:
        if method_compiler.has_redefinition(target, unit, source):
            return self._recompile_methods(target, unit, source)
        functions = method_compiler.compile_functions(target, unit, source)
        if target.address() != self.raw.address():
            for function in functions:
                self._check_new_method(function)
        return functions

    def _recompile_methods(self, target: Native, unit: Native, source: str) -> list[Native]:
        """Compile `source` into an auxiliary unit, since the removed method keeps its name in `unit`."""
        metadata = self._get_metadata()
        # A copy stays in the class's unit, for the code that lists a unit's functions.
        for copy in method_compiler.compile_functions(target, unit, source, unique_prefix=True):
            target.unsafeRemoveMethod(to_native_string(read_text(copy.name())))
            metadata.removed.add(int(copy.address()))
        auxiliary_unit = own_cached(J.CompilationUnit())
        metadata.auxiliary_units.append(auxiliary_unit)
        return method_compiler.compile_functions(target, auxiliary_unit, source)

    def _check_new_method(self, function: Native) -> None:
        name = read_text(function.name())
        self.check_name_is_free(name)
        former = self._get_metadata().former_signatures.get(name)
        # An instance may be referenced through an interface, which libtorch does not check again.
        if former not in (None, method_compiler.format_signature(function)):
            raise FixedTypeError(f"{self} may have instances, so {name}() must keep its signature, {former}")

    def _install_method(
        self, target: Native, unit: Native, method: Method | str, *, may_exist: bool = False
    ) -> Native:
        """Add `method` to `target`, compiling it if it is source, and return its Java Function."""
        if not isinstance(method, Method):
            return self._require_single_function(self._compile_methods(target, unit, method))
        function = _get_function(method)
        existing = target.findMethod(to_native_string(method.name))
        if may_exist and existing is not None and existing.address() == function.address():
            return function
        if existing is not None or int(function.address()) not in self._get_metadata().removed:
            raise BridgeValueError(
                f"{method!r} is not a method that was removed from {self}; pass its source instead"
            )
        if target.address() != self.raw.address():
            self._check_new_method(function)
        target.addMethod(function)
        return function

    def _require_single_function(self, functions: list[Native]) -> Native:
        if len(functions) != 1:
            raise BridgeValueError(f"invalid source: expected 1 function, got {len(functions)}")
        return functions[0]


def _get_function(method: Method) -> Native:
    return method.raw.function() if isinstance(method.raw, J.Method) else method.raw


def _check_hook(class_type: Native, kind: str, index: int, hook: Native) -> None:
    try:
        getattr(class_type, f"check{kind}Schema")(JLong(index), hook.getSchema())
    except JException as exception:
        raise BridgeTypeError(clean_message(exception).partition("\n")[0]) from exception
