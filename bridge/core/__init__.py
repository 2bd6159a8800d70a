"""The facades, codecs, calls and operators. This module registers the facades with the lower layers."""

from bridge.facade_registry import FacadeRegistry, facades


def _register_facades(registry: FacadeRegistry) -> None:
    # Deferred, so that unpickling a named tuple or a Device does not import every facade.
    from bridge.core.objects.class_type import ClassType
    from bridge.core.objects.module import wrap_object
    from bridge.core.types.named import EnumType, InterfaceType, NamedTupleType
    from bridge.core.values.ivalue import IValue
    from bridge.core.values.payloads import wrap_payload
    from bridge.core.values.tensor import Tensor
    from bridge.core.values.views import DictView, ListView, TupleView

    registry.tensor_class = Tensor
    registry.wrap_tensor = Tensor._adopt
    registry.wrap_object = wrap_object
    registry.wrap_payload = wrap_payload
    registry.view_classes = {"GenericList": ListView, "GenericDict": DictView, "Tuple": TupleView}
    registry.type_wrappers = {
        "ClassType": ClassType._from_type,
        "EnumType": EnumType._adopt_with_units,
        "InterfaceType": InterfaceType._adopt_with_units,
        "TupleType": NamedTupleType._adopt_with_units,
    }
    registry.create_ivalue = IValue
    registry.create_enum_type = EnumType


facades.populate = _register_facades
