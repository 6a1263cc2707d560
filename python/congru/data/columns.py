"""From Arrow's columns to NumPy's: int64, float32 or bool, with a value in place of each null."""

import dataclasses
from typing import Any

import numpy
import pyarrow
import pyarrow.compute
from pyarrow import types

from congru.data.hashing import NULL_ID, hash_runs, hash_text

Array = Any
_DTYPES = numpy.int64, numpy.float32, numpy.bool_


def plain_type(kind: pyarrow.DataType) -> pyarrow.DataType:
    """Without what only says how a writer has laid the values out."""
    if types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if types.is_list(kind) or types.is_large_list(kind):
        return pyarrow.list_(plain_type(kind.value_type))
    if types.is_fixed_size_list(kind):
        return pyarrow.list_(plain_type(kind.value_type), kind.list_size)
    return pyarrow.string() if types.is_large_string(kind) or types.is_string_view(kind) else kind


def common_type(one: pyarrow.DataType, other: pyarrow.DataType) -> pyarrow.DataType | None:
    """A file that has only nulls or empty lists in a column does not say what they would be."""
    if types.is_list(one) and types.is_list(other):
        item = common_type(one.value_type, other.value_type)
        return None if item is None else pyarrow.list_(item)
    return other if types.is_null(one) else one if types.is_null(other) or one == other else None


def _is_text(kind: pyarrow.DataType) -> bool:
    tests = types.is_string, types.is_binary, types.is_large_binary, types.is_fixed_size_binary
    return any(test(kind) for test in tests)


@dataclasses.dataclass
class Column:
    """A wrong type or a null that has no value is a ValueError, without the file's name."""

    name: str
    kind: pyarrow.DataType
    is_hashed: bool
    fill: Any
    wanted_dtype: Any

    def __post_init__(self) -> None:
        self.is_list = types.is_list(self.kind)
        self.width = self.kind.list_size if types.is_fixed_size_list(self.kind) else None
        self._item = item = self.kind.value_type if self.is_list or self.width else self.kind
        if self.is_hashed != _is_text(item) and not types.is_null(item):
            fix = "take it out of `hashed`" if self.is_hashed else f'give hashed=["{self.name}"] to make ids of it'
            raise ValueError(f'the column "{self.name}" is {self.kind}; {fix}, or leave it out of `columns`')
        self.dtype: Any
        if types.is_floating(item) or types.is_decimal(item):
            self.dtype = numpy.dtype(self.wanted_dtype or "float32").type
            usual: Any = NULL_ID if self.dtype == numpy.int64 else numpy.nan
        elif types.is_boolean(item):
            self.dtype, usual = numpy.bool_, None
        elif self.is_hashed or types.is_integer(item) or types.is_temporal(item) or types.is_null(item):
            self.dtype, usual = numpy.int64, NULL_ID
        else:
            raise ValueError(
                f'the column "{self.name}" is {self.kind}, which no tensor holds; leave it out of `columns`'
            )
        if numpy.dtype(self.wanted_dtype or self.dtype) != self.dtype or self.dtype not in _DTYPES:
            raise ValueError(f'`dtypes` can only make a column of floats "int64" or "float32"; see "{self.name}"')
        if self.is_hashed and isinstance(self.fill, str | bytes):
            self.fill = hash_text(self.fill)
        if self.fill is not None and self.dtype != numpy.float32 and self.dtype(self.fill) != self.fill:
            raise ValueError(f'the column "{self.name}" cannot hold {self.fill!r}; give `fill` a value of its type')
        self.fill = usual if self.fill is None else self.fill

    def values_of(self, array: pyarrow.Array) -> Array:
        """Of a column that is no list, or whose lists have one width."""
        if self.width is None:
            return self._items(array)
        values = numpy.empty((len(array), self.width), self.dtype)
        is_there = array.is_valid().to_numpy(zero_copy_only=False)
        values[~is_there] = self._value_for_null() if array.null_count else 0
        if is_there.any():
            values[is_there] = self._items(array.flatten()).reshape(-1, self.width)
        return values

    def lists_of(self, array: pyarrow.Array) -> tuple[Array, Array]:
        """Their values, and their lengths. A null is an empty list."""
        if types.is_null(array.type):
            return numpy.empty(0, self.dtype), numpy.zeros(len(array), numpy.int64)
        lengths = pyarrow.compute.list_value_length(array).fill_null(0)
        return self._items(array.flatten()), lengths.to_numpy().astype(numpy.int64)

    def _value_for_null(self) -> Any:
        if self.fill is None:
            raise ValueError(
                f'the column "{self.name}" has nulls; say what they are, as in fill={{"{self.name}": False}}'
            )
        return self.fill

    def _items(self, array: pyarrow.Array) -> Array:
        if types.is_dictionary(array.type):
            array = array.dictionary_decode()
        if array.null_count == len(array):
            return numpy.full(len(array), self._value_for_null() if len(array) else 0, self.dtype)
        values = self._numbers(array)
        if array.null_count:
            values = numpy.where(
                array.is_valid().to_numpy(zero_copy_only=False), values, self.dtype(self._value_for_null())
            )
        return values

    def _numbers(self, array: pyarrow.Array) -> Array:
        """With anything at all for a null."""
        if self.is_hashed:
            array = array.cast(pyarrow.large_binary())
            _, offsets, text = array.buffers()
            return hash_runs(text or b"", numpy.frombuffer(offsets, numpy.int64, len(array) + 1, 8 * array.offset))
        if types.is_boolean(array.type):
            return (array.fill_null(False) if array.null_count else array).to_numpy(zero_copy_only=False)
        if types.is_decimal(array.type):
            try:
                array = array.cast(pyarrow.int64() if self.dtype == numpy.int64 else pyarrow.float64())
            except pyarrow.ArrowInvalid:
                raise self._not_whole() from None
        letter = "f" if types.is_floating(array.type) else "u" if types.is_unsigned_integer(array.type) else "i"
        size = array.type.bit_width // 8
        raw = numpy.frombuffer(array.buffers()[1], f"{letter}{size}", len(array), size * array.offset)
        return self._from_floats(raw, array) if letter == "f" else raw.astype(self.dtype, copy=False)

    def _from_floats(self, raw: Array, array: pyarrow.Array) -> Array:
        """pandas writes whole numbers as float64 if some are missing, and float32 would make two ids one."""
        if raw.itemsize < 8 and numpy.isnan(self.fill):
            return raw.astype(self.dtype, copy=False)
        if array.null_count:
            raw = array.to_numpy(zero_copy_only=False)
        is_missing = None if numpy.isnan(self.fill) else numpy.isnan(raw)
        if is_missing is not None:
            raw = numpy.where(is_missing, 0, raw)
        try:
            with numpy.errstate(invalid="ignore", over="raise"):
                values = raw.astype(self.dtype, copy=False)
        except FloatingPointError:
            raise ValueError(f'the column "{self.name}" has numbers too large for float32; scale them') from None
        if self.dtype == numpy.int64 and not numpy.array_equal(values, raw):
            raise self._not_whole()
        is_large = not self.wanted_dtype and max(numpy.fmax.reduce(values), -numpy.fmin.reduce(values)) >= 1 << 24
        if is_large and _are_equal(raw, raw.round()) and not _are_equal(raw, values):
            raise ValueError(
                f'the column "{self.name}" has whole numbers that float32 would round; give dtypes={{"{self.name}": '
                '"int64"} if they are ids, or else "float32"'
            )
        return values if is_missing is None else numpy.where(is_missing, self.dtype(self.fill), values)

    def _not_whole(self) -> ValueError:
        return ValueError(
            f'the column "{self.name}" has numbers that are not whole, or beyond int64; take it out of `dtypes`'
        )


def _are_equal(one: Array, other: Array) -> bool:
    return numpy.array_equal(one, other, equal_nan=True)
