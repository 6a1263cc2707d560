"""Some rows in memory, in the order in which they are wanted."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy
import pyarrow

from congru import _core
from congru.data.columns import Array, Column
from congru.data.files import naming


class Rows:
    """The columns of one type that are no lists are the rows of one array, so that a batch takes few calls."""

    def __init__(self, blocks: dict[tuple[str, ...], Array], others: dict[str, Any]) -> None:
        self.blocks = blocks
        self.others = others  # Arrays of two dimensions; or a list's values and offsets, with one for its end.

    def part(self, first: int, end: int) -> "Rows":
        """A copy, which the script may keep or change."""
        others: dict[str, Any] = {}
        for name, column in self.others.items():
            if type(column) is tuple:
                values, offsets = column
                start = offsets[first]
                others[name] = values[start : offsets[end]].copy(), offsets[first : end + 1] - start
            else:
                others[name] = column[first:end].copy()
        return Rows({names: block[:, first:end].copy() for names, block in self.blocks.items()}, others)

    def then(self, more: "Rows") -> "Rows":
        others: dict[str, Any] = {}
        for name, column in self.others.items():
            if type(column) is tuple:
                values, offsets = more.others[name]
                others[name] = (
                    numpy.concatenate([column[0], values]),
                    numpy.concatenate([column[1], offsets[1:] + column[1][-1]]),
                )
            else:
                others[name] = numpy.concatenate([column, more.others[name]])
        return Rows({names: numpy.hstack([block, more.blocks[names]]) for names, block in self.blocks.items()}, others)


class Window:
    """Memory that one window after another uses, since fresh pages would cost more than the shuffling."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = columns
        self._alike: dict[Any, list[Column]] = {}
        for column in columns:
            if not column.is_list and not column.width:
                self._alike.setdefault(column.dtype, []).append(column)
        self._memory: dict[object, Array] = {}

    def _room(self, key: object, dtype: Any, *shape: int) -> Array:
        if len(self._memory.get(key, ())) < max(1, size := math.prod(shape)):
            self._memory[key] = numpy.empty(size + size // 8 + 1, dtype)
        return self._memory[key][:size].reshape(shape)

    def fill(self, parts: Sequence[tuple[str, pyarrow.RecordBatch]], places: Array) -> Rows:
        """`parts` have their files' paths. Their row N goes to places[N]."""
        targets = numpy.split(places, numpy.cumsum([len(batch) for _, batch in parts[:-1]], dtype=int))

        def pieces_of(column: Column) -> Iterator[tuple[Any, Array]]:
            for (path, batch), target in zip(parts, targets, strict=True):
                with naming(path):
                    values = (column.lists_of if column.is_list else column.values_of)(batch.column(column.name))
                yield values, target

        rows = Rows({}, {})
        for dtype, members in self._alike.items():
            names = tuple(column.name for column in members)
            rows.blocks[names] = self._room(names, dtype, len(members), len(places))
            for column, out in zip(members, rows.blocks[names], strict=True):
                for values, target in pieces_of(column):
                    _core.scatter(values, target, out)
        for column in self._columns:
            if column.is_list:
                rows.others[column.name] = self._lists(column, list(pieces_of(column)), len(places))
            elif column.width:
                out = rows.others[column.name] = self._room(column.name, column.dtype, len(places), column.width)
                for values, target in pieces_of(column):
                    out[target] = values
        return rows

    def _lists(self, column: Column, pieces: list[tuple[Any, Array]], count: int) -> tuple[Array, Array]:
        offsets = numpy.zeros(count + 1, numpy.int64)
        for (_, lengths), target in pieces:
            _core.scatter(lengths, target, offsets[1:])
        out = self._room(column.name, column.dtype, offsets.cumsum(out=offsets)[-1])
        for (values, lengths), target in pieces:
            _core.scatter_lists(values, lengths, target, offsets, out)
        return out, offsets
