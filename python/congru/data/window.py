"""Some rows in memory, in the order in which they are wanted."""

from collections.abc import Sequence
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


def arrange(columns: Sequence[Column], parts: Sequence[tuple[str, pyarrow.RecordBatch]], order: Array | None) -> Rows:
    """`parts` have their files' paths. Row N of the result is their row order[N]."""
    count = sum(len(batch) for _, batch in parts)

    def converted(column: Column) -> list[Any]:
        found = []
        for path, batch in parts:
            with naming(path):
                found.append((column.lists_of if column.is_list else column.values_of)(batch.column(column.name)))
        return found

    alike: dict[Any, list[Column]] = {}
    others: dict[str, Any] = {}
    for column in columns:
        if column.is_list:
            others[column.name] = _lists(converted(column), order)
        elif column.width:
            values = numpy.concatenate(converted(column))
            others[column.name] = values if order is None else values.take(order, 0)
        else:
            alike.setdefault(column.dtype, []).append(column)
    blocks = {}
    for dtype, members in alike.items():
        block = blocks[tuple(column.name for column in members)] = numpy.empty((len(members), count), dtype)
        room = numpy.empty(count, dtype)
        for column, row in zip(members, block, strict=True):
            numpy.concatenate(converted(column), out=row if order is None else room)
            if order is not None:
                room.take(order, out=row, mode="clip")
    return Rows(blocks, others)


def _lists(parts: list[tuple[Array, Array]], order: Array | None) -> tuple[Array, Array]:
    values = numpy.concatenate([values for values, _ in parts])
    offsets = numpy.concatenate([[0], *(lengths for _, lengths in parts)], dtype=numpy.int64).cumsum()
    if order is None:
        return values, offsets
    taken = numpy.empty_like(values), numpy.empty_like(offsets)
    _core.take_lists(values, offsets, order, *taken)
    return taken
