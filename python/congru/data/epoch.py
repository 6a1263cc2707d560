"""One pass over Parquet files, which can begin anywhere.

The row groups are shuffled, and then taken a few at a time. Each such block is read in windows, which have an equal
share of each of its row groups, and whose rows are shuffled. So the order depends on no batch size and on no rank.
"""

import bisect
import concurrent.futures
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy

from congru import _core
from congru.data.columns import Column
from congru.data.files import RowGroup
from congru.data.window import Rows, Window

# A run resumes by this order, so these three are part of the format of a save.
_WINDOW_BYTES = 32 << 20
_WINDOW_ROWS = 1 << 17
_MOST_OPEN_COLUMNS = 120


@dataclasses.dataclass(frozen=True, slots=True)
class _Block:
    groups: tuple[RowGroup, ...]
    windows: int

    def rows_each(self, group: RowGroup) -> int:
        return -(-group.rows // self.windows)

    def rows_of(self, window: int) -> int:
        return sum(max(0, min(each := self.rows_each(one), one.rows - window * each)) for one in self.groups)


def _blocks_of(groups: Sequence[RowGroup], fewest: int) -> Iterator[_Block]:
    """Small row groups are read whole, as many as fill one window. Of large ones, `fewest` are open at once."""
    taken: list[RowGroup] = []
    size = rows = 0
    for group in groups:
        more_size, more_rows = size + group.bytes, rows + group.rows
        if len(taken) >= fewest and (more_size > _WINDOW_BYTES or more_rows > _WINDOW_ROWS):
            yield _Block(tuple(taken), max(-(-size // _WINDOW_BYTES), -(-rows // _WINDOW_ROWS)))
            taken, more_size, more_rows = [], group.bytes, group.rows
        taken.append(group)
        size, rows = more_size, more_rows
    if taken:
        yield _Block(tuple(taken), max(-(-size // _WINDOW_BYTES), -(-rows // _WINDOW_ROWS)))


def _permutation(count: int, seed: int, stream: int, part: int) -> Any:
    order = numpy.empty(count, numpy.uint32)
    _core.fill_permutation(order, seed, stream, part)
    return order


class Epoch:
    """With a `key`, which is a seed and a step, it is shuffled. A thread reads the next window meanwhile."""

    def __init__(
        self, groups: Sequence[RowGroup], columns: Sequence[Column], key: tuple[int, int] | None, reads_ahead: bool
    ) -> None:
        self._columns, self._key = columns, key
        if key:
            groups = [groups[at] for at in _permutation(len(groups), *key, 0)]
        fewest = max(1, min(4, _MOST_OPEN_COLUMNS // len(columns))) if key else 1
        self._windows = [(block, at) for block in _blocks_of(groups, fewest) for at in range(block.windows)]
        self._windows = [(block, at) for block, at in self._windows if block.rows_of(at)]
        self._starts = list(itertools.accumulate((block.rows_of(at) for block, at in self._windows), initial=0))
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "congru.data") if reads_ahead else None
        self._ahead: tuple[int, concurrent.futures.Future[Rows]] | None = None
        self._held: tuple[int, int, Rows] | None = None  # With its first place, and its end.
        self._rooms = Window(columns), Window(columns)
        self._streams: list[Iterator[Any]] = []
        self._streams_at: tuple[_Block, int] | None = None

    def rows(self, first: int, end: int) -> Rows:
        if not self._held or not self._held[0] <= first < self._held[1]:
            self._hold(bisect.bisect(self._starts, first) - 1)
        assert self._held
        start, stop = self._held[:2]
        part = self._held[2].part(first - start, min(end, stop) - start)
        return part if end <= stop else part.then(self.rows(stop, end))

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown(cancel_futures=True)
        self._held, self._ahead, self._streams, self._streams_at = None, None, [], None

    def _hold(self, number: int) -> None:
        self._held, ahead, self._ahead = None, self._ahead, None
        if not self._thread:
            rows = self._read(number)
        else:
            rows = (ahead[1] if ahead and ahead[0] == number else self._thread.submit(self._read, number)).result()
            if number + 1 < len(self._windows):
                self._ahead = number + 1, self._thread.submit(self._read, number + 1)
        self._held = self._starts[number], self._starts[number + 1], rows

    def _read(self, number: int) -> Rows:
        block, at = self._windows[number]
        place, self._streams_at = self._streams_at, None
        if not place or place[0] is not block or place[1] > at:
            names = [column.name for column in self._columns]
            self._streams, place = [group.read(names, block.rows_each(group)) for group in block.groups], (block, 0)
        parts = []
        for group, stream in zip(block.groups, self._streams, strict=True):
            # A row group can be read only from its start.
            parts += [(group.file.path, one) for one in next(itertools.islice(stream, at - place[1], None), ())]
            if at + 1 == block.windows:
                next(stream, None)  # It closes its file.
        self._streams_at = block, at + 1
        count = block.rows_of(at)
        places = _permutation(count, *self._key, 1 + number) if self._key else numpy.arange(count, dtype=numpy.uint32)
        return self._rooms[number % 2].fill(parts, places)
