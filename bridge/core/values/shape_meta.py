"""The layout properties that libtorch derives from a tensor's sizes and strides."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from jpype import JBoolean, JLong

from bridge.core.base import enums
from bridge.core.base.equality import Comparable, require_instance
from bridge.core.base.native_calls import build_vector
from bridge.core.values.numbers import SymBool, SymInt, require_int
from bridge.errors import BridgeOverflowError, BridgeValueError
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own
from bridge.runtime.threads import exclusive, guarded

FLAGS = (
    *("is_contiguous", "is_channels_last_contiguous", "is_channels_last_3d_contiguous"),
    *("is_channels_last", "is_channels_last_3d", "is_non_overlapping_and_dense"),
)
# libtorch 2.10 writes an assumption about this flag into `is_contiguous`, so it is stored in Python.
_PYTHON_SIDE_FLAG = "is_channels_last_contiguous"
# A SymInt below this is stored as a node that does not support arithmetic.
_MIN_STRIDE = -(2**62)


def _create_flag_property(name: str, doc: str) -> Any:
    def set_flag(self: SymbolicShapeMeta, value: bool) -> None:
        self.assume(**{name: value})

    @guarded
    def get_flag(self: SymbolicShapeMeta) -> bool:
        meta = self.raw
        if name == _PYTHON_SIDE_FLAG and name in self._assumed:
            return self._assumed[name]
        return bool(getattr(meta, name)().expect_bool())

    return property(get_flag, set_flag, doc=f"{doc} Assignment calls `assume`.")


class SymbolicShapeMeta(Comparable):
    """The geometry of a tensor, without its elements. Each change invalidates the derived properties.

    Args:
        sizes: The size of each dimension.
        strides: The stride of each dimension, in elements. The default is contiguous.
        storage_offset: The offset of the first element, in elements.
        strides_valid: False for a tensor without strides, such as a sparse one.

    Raises:
        ValueError: A size or the offset is negative, or `sizes` and `strides` differ in length.
        OverflowError: The product of `sizes` exceeds the int64 range.
    """

    __slots__ = ("_assumed",)
    __match_args__ = ("sizes", "strides", "storage_offset")
    __hash__ = None  # type: ignore[assignment]
    _assumed: dict[str, bool]

    @guarded
    def __init__(
        self,
        sizes: Sequence[int] = (0,),
        strides: Sequence[int] | None = None,
        storage_offset: int = 0,
        *,
        strides_valid: bool = True,
    ) -> None:
        self._pointer = own(J.SymbolicShapeMeta())
        self._set_geometry(sizes, strides)
        self._set_storage_offset(storage_offset)
        self._set_strides_valid(strides_valid)

    @classmethod
    @guarded
    def _adopt(cls, pointer: Native) -> Self:
        meta = super()._adopt(pointer)
        # The Java object may have stale cached flags, or fewer strides than sizes.
        meta._set_geometry(meta.sizes, meta.strides)
        return meta

    @exclusive
    def resize(self, sizes: Sequence[int], strides: Sequence[int] | None = None) -> None:
        """Set `sizes` and `strides` together, which can change `ndim`. Raises as the constructor does."""
        self._set_geometry(sizes, strides)

    def _set_geometry(self, sizes: Sequence[int], strides: Sequence[int] | None) -> None:
        sizes = _require_ints(sizes, "sizes", 0)
        contiguous = _compute_contiguous_strides(sizes)
        strides = contiguous if strides is None else _require_ints(strides, "strides", _MIN_STRIDE)
        if len(strides) != len(sizes):
            raise BridgeValueError(
                f"length mismatch: {len(sizes)} sizes, {len(strides)} strides; set both with resize()"
            )
        meta = self.raw
        meta.sizes_(_build_dim_vector(sizes))
        meta.strides_(_build_dim_vector(strides))
        meta.refresh_numel()
        self._set_assumptions({})

    @property
    @guarded
    def sizes(self) -> tuple[int, ...]:
        meta = self.raw
        return _read_dim_vector(meta.sizes_())

    @sizes.setter
    @exclusive
    def sizes(self, sizes: Sequence[int]) -> None:
        self._set_geometry(sizes, self.strides)

    @property
    @guarded
    def strides(self) -> tuple[int, ...]:
        meta = self.raw
        return _read_dim_vector(meta.strides_())

    @strides.setter
    @exclusive
    def strides(self, strides: Sequence[int]) -> None:
        self._set_geometry(self.sizes, strides)

    @property
    @guarded
    def storage_offset(self) -> int:
        meta = self.raw
        return int(meta.storage_offset_().expect_int())

    @storage_offset.setter
    @exclusive
    def storage_offset(self, offset: int) -> None:
        self._set_storage_offset(offset)

    def _set_storage_offset(self, offset: int) -> None:
        self.raw.storage_offset_(SymInt(_require_at_least(0, offset, "storage_offset")).raw)

    @property
    @guarded
    def strides_valid(self) -> bool:
        """False for a tensor that has no strides, such as a sparse one. Every layout flag is then false."""
        return bool(self.raw.strides_valid_())

    @strides_valid.setter
    @exclusive
    def strides_valid(self, valid: bool) -> None:
        self._set_strides_valid(valid)

    def _set_strides_valid(self, valid: bool) -> None:
        self.raw.strides_valid_(JBoolean(SymBool(valid).value))
        self._set_assumptions({})

    @property
    @guarded
    def ndim(self) -> int:
        return int(self.raw.dim())

    @property
    @guarded
    def numel(self) -> int:
        """The number of elements."""
        meta = self.raw
        return int(meta.numel().expect_int())

    is_contiguous: bool = _create_flag_property(
        "is_contiguous", "Whether the elements are contiguous in row-major order."
    )
    is_channels_last_contiguous: bool = _create_flag_property(
        "is_channels_last_contiguous", "Whether four dimensions are contiguous in N, H, W, C order."
    )
    is_channels_last_3d_contiguous: bool = _create_flag_property(
        "is_channels_last_3d_contiguous", "Whether five dimensions are contiguous in N, D, H, W, C order."
    )
    is_channels_last: bool = _create_flag_property(
        "is_channels_last", "Whether the strides are ordered N, H, W, C."
    )
    is_channels_last_3d: bool = _create_flag_property(
        "is_channels_last_3d", "Whether the strides are ordered N, D, H, W, C."
    )
    is_non_overlapping_and_dense: bool = _create_flag_property(
        "is_non_overlapping_and_dense", "Whether it is contiguous in some order of its dimensions."
    )

    def is_contiguous_in(self, memory_format: str) -> bool:
        """Return whether the geometry is contiguous in `memory_format`, such as "channels_last".

        Raises:
            ValueError: `memory_format` is unknown.
        """
        enums.MEMORY_FORMATS.get_code(memory_format)
        is_channels_last = memory_format.startswith("channels_last")
        return bool(
            getattr(self, f"is_{memory_format}_contiguous") if is_channels_last else self.is_contiguous
        )

    @exclusive
    def assume(self, **flags: bool) -> None:
        """Override layout flags until the sizes or strides change: `assume(is_contiguous=True)`.

        Dependent flags, such as `is_non_overlapping_and_dense`, are recomputed.

        Raises:
            ValueError: A keyword of `flags` is not a layout flag.
        """
        for name in flags:
            enums.EnumTable("layout flag", FLAGS).get_code(name)
        self._set_assumptions(self._assumed | {name: SymBool(value).value for name, value in flags.items()})

    def _set_assumptions(self, assumed: dict[str, bool]) -> None:
        meta = self.raw
        meta.refresh_contiguous()
        self._assumed = assumed
        if assumed.get(_PYTHON_SIDE_FLAG) and self.ndim in (4, 5):
            assumed = {"is_non_overlapping_and_dense": True} | assumed
        for name, value in assumed.items():
            if name != _PYTHON_SIDE_FLAG:
                getattr(meta, name.replace("is_", "assume_", 1))(SymBool(value).raw)

    @property
    @guarded
    def known(self) -> frozenset[str]:
        """The names of the properties (`numel`, layout flags) computed or assumed since the last change."""
        meta = self.raw
        return frozenset([*self._assumed, *(n for n in ("numel", *FLAGS) if getattr(meta, f"has_{n}")())])

    @exclusive
    def refresh_numel(self) -> None:
        """Invalidate the cached `numel`. The setters already do this."""
        self.raw.refresh_numel()

    @exclusive
    def refresh_layout(self) -> None:
        """Invalidate the cached layout flags and discard all assumptions."""
        self._set_assumptions({})

    @guarded
    def _get_equality_key(self) -> tuple[Any, ...]:
        return self.sizes, self.strides, self.storage_offset, self.strides_valid, dict(self._assumed)

    @guarded
    def __copy__(self) -> SymbolicShapeMeta:
        duplicate = object.__new__(SymbolicShapeMeta)
        duplicate._pointer, duplicate._assumed = own(J.SymbolicShapeMeta(self.raw)), dict(self._assumed)
        return duplicate

    def __reduce__(self) -> tuple[object, ...]:
        return _restore, self._get_equality_key()

    def _describe(self) -> str:
        sizes, strides, offset, valid, assumed = self._get_equality_key()
        text = f"SymbolicShapeMeta(sizes={sizes}, strides={strides}"
        text += f", storage_offset={offset}" * bool(offset) + ", strides_valid=False" * (not valid) + ")"
        return f"<{text} assuming {assumed}>" if assumed else text


def _restore(
    sizes: Sequence[int], strides: Sequence[int], offset: int, valid: bool, assumed: dict[str, bool]
) -> SymbolicShapeMeta:
    """Rebuild a pickled SymbolicShapeMeta. Pickles store this function's module and name."""
    meta = SymbolicShapeMeta(sizes, strides, offset, strides_valid=valid)
    meta.assume(**assumed)
    return meta


def _require_ints(values: Sequence[int], parameter_name: str, minimum: int) -> list[int]:
    is_vector = isinstance(values, np.ndarray) and values.ndim == 1
    require_instance(
        values, np.ndarray if is_vector else Sequence, f"a sequence of ints for {parameter_name}"
    )
    return [
        _require_at_least(minimum, value, f"{parameter_name}[{index}]") for index, value in enumerate(values)
    ]


def _require_at_least(minimum: int, value: object, parameter_name: str) -> int:
    number = require_int(value, parameter_name)
    if number < minimum:
        raise BridgeValueError(f"invalid {parameter_name}: expected at least {minimum}, got {number}")
    return number


def _compute_contiguous_strides(sizes: Sequence[int]) -> list[int]:
    strides = [1]
    for size in reversed(sizes):
        strides.append(strides[-1] * max(size, 1))
        if strides[-1] >= 2**63:
            raise BridgeOverflowError(f"the product of sizes {tuple(sizes)} is out of range for int64")
    return strides[-2::-1] if sizes else []


def _build_dim_vector(numbers: Sequence[int]) -> Native:
    return build_vector(J.SymDimVector(), [own(J.SymInt(JLong(number))) for number in numbers])


def _read_dim_vector(vector: Native) -> tuple[int, ...]:
    return tuple(int(vector.at(index).expect_int()) for index in range(vector.size()))
