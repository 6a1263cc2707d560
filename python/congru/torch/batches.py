"""Loads the batches of `Optimizer.batches` and `Optimizer.evaluate`, from any place in an epoch."""

import collections
import hashlib
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset, default_collate
from torch.utils.data._utils.pin_memory import pin_memory as pinned

from congru import _core
from congru.data import Parquet
from congru.torch.generators import seed_generators

Places = tuple[int, int]  # The first of some places in the epoch's order, and their end.


def facts_of(data: Any, batch_size: int) -> dict[str, str]:
    """What all ranks, and a resumed run, must agree on. It also checks the two."""
    if isinstance(data, DataLoader):
        raise TypeError("give the DataLoader's dataset, and its collate_fn and num_workers, in place of the DataLoader")
    if isinstance(data, IterableDataset) or not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise TypeError(f"the data needs a length and an index, which a {type(data).__name__} lacks")
    if operator.index(batch_size) < 1:
        raise ValueError(f"batch_size is {batch_size}, but must be 1 or more")
    if len(data) == 0:
        raise ValueError("the data is empty")
    facts = data.facts() if isinstance(data, Parquet) else {"the number of examples": str(len(data))}
    mark = _mark_of(data, range(0, len(data), -(-len(data) // 64)))
    return facts | ({"the sample of the values": mark} if mark else {})


def _mark_of(data: Any, rows: Sequence[int]) -> str | None:
    """Only of tensors. Any other dataset may be slow to read, or give something else each time."""
    if type(data) is Subset:
        return _mark_of(data.dataset, [int(data.indices[row]) for row in rows])
    tensors = data.tensors if type(data) is TensorDataset else [data] if type(data) is torch.Tensor else []
    parts = [
        one.detach()[list(rows)].cpu().flatten().view(torch.uint8) for one in tensors if one.layout == torch.strided
    ]
    return hashlib.blake2b(torch.cat(parts).numpy().tobytes(), digest_size=8).hexdigest() if parts else None


class Source(torch.utils.data.Dataset[Any]):
    """Gives the batch of some places. `key` is a seed and a step, which decide the order and any randomness."""

    def __init__(self, data: Any, key: tuple[int, int], shuffle: bool, collate: Callable[[Any], Any] | None) -> None:
        self._data, self._key, self._shuffle, self._collate = data, key, shuffle, collate
        self._count = len(data)
        self._epoch: Any = None

    @property
    def loads_ahead_itself(self) -> bool:
        return isinstance(self._data, Parquet) and self._collate is None

    @property
    def makes_new_batches(self) -> bool:
        """A script's own collate_fn may fill the same tensors each time."""
        return self._collate is None

    def __getitem__(self, places: Places | None) -> Any:
        if places is None:
            return None
        data, (first, end) = self._data, places
        if not self.loads_ahead_itself:
            seed_generators(*self._key, "data", first)
        if isinstance(data, Parquet):
            self._epoch = self._epoch or data.epoch(self._key if self._shuffle else None)
            batch = data.batch_of(self._epoch.rows(first, end), torch.from_numpy)
            return self._collate(batch) if self._collate else batch
        order = (
            _core.shuffled(first, end - first, self._count, *self._key).tolist() if self._shuffle else range(*places)
        )
        if type(data) is TensorDataset and self._collate is None:
            return list(data[torch.tensor(order, device="cpu")])
        several = getattr(data, "__getitems__", None)
        return (self._collate or default_collate)(several(list(order)) if several else [data[at] for at in order])

    def close(self) -> None:
        if self._epoch:
            self._epoch.close()


def _as_it_is(batch: Any) -> Any:
    return batch


class Loader:
    """With workers, it loads what is expected next. A wrong guess costs only time."""

    def __init__(self, source: Source, num_workers: int, pin_memory: bool, options: dict[str, Any]) -> None:
        if unknown := options.keys() - {"worker_init_fn", "prefetch_factor", "multiprocessing_context", "timeout"}:
            raise TypeError(f"batches and evaluate do not take {min(unknown)}")
        self._source, self._pins = source, pin_memory and torch.accelerator.is_available()
        self._expected: Iterator[Places] = iter(())
        self._under_way: collections.deque[Places | None] = collections.deque()
        self._options = {"num_workers": num_workers, "pin_memory": self._pins, **options}
        self.has_workers = num_workers != 0 and not source.loads_ahead_itself
        self._batches: Iterator[Any] | None = None
        self._ahead: tuple[Places, Any, Exception | None] | None = None

    def _next_places(self) -> Iterator[Places | None]:
        """It never ends, since a rollback may bring more."""
        while True:
            self._under_way.append(next(self._expected, None))
            yield self._under_way[-1]

    def load(self, places: Places, then: Callable[[], Iterable[Places]]) -> Any:
        ahead, self._ahead = self._ahead, None
        if ahead is None or ahead[0] != places:
            return self._load(places, then)
        if ahead[2] is not None:
            raise ahead[2]
        return ahead[1]

    def peek(self, later: Callable[[], Iterable[Places]]) -> Any:
        """The batch that is expected next, if it can be loaded now."""
        places = next(iter(later()), None)
        if places is not None and (self.has_workers or self._source.makes_new_batches):
            try:
                self._ahead = places, self._load(places, lambda: itertools.islice(later(), 1, None)), None
            except Exception as error:
                self._ahead = places, None, error
        return self._ahead[1] if self._ahead else None

    def _load(self, places: Places, then: Callable[[], Iterable[Places]]) -> Any:
        if not self.has_workers:
            return pinned(self._source[places]) if self._pins else self._source[places]  # type: ignore[no-untyped-call]
        if places not in self._under_way:
            self._expected = itertools.chain([places], then())
        if self._batches is None:
            options: Any = {"collate_fn": _as_it_is, "generator": torch.Generator(), **self._options}
            self._batches = iter(DataLoader(self._source, None, sampler=self._next_places(), **options))
        while True:
            try:
                batch = next(self._batches)
            finally:
                loaded = self._under_way.popleft()
            if loaded == places:
                return batch

    def close(self) -> None:
        self._batches = None
        self._source.close()


class Slices:
    """Where each slice of an epoch's steps lies in the epoch's order."""

    def __init__(self, examples: int, batch_size: int, drop_last: bool, max_steps: int | None = None) -> None:
        self._examples, self._batch_size = examples, batch_size
        self.steps = examples // batch_size if drop_last else -(-examples // batch_size)
        if self.steps == 0:
            raise ValueError(f"drop_last leaves none of the {examples} examples; lower batch_size")
        if max_steps is not None and max_steps < 1:
            raise ValueError(f"max_steps is {max_steps}, but must be 1 or more")
        self.steps, self.count = min(self.steps, max_steps or self.steps), 1

    def places(self, step: int, part: int) -> Places:
        """`step` counts from the epoch's first."""
        first = step * self._batch_size
        size = min(self._batch_size, self._examples - first)
        return first + size * part // self.count, first + size * (part + 1) // self.count

    def weight(self, places: Places) -> float:
        """By its examples. A whole slice has 1, which spares its gradient a multiplication."""
        return (places[1] - places[0]) / -(-self._batch_size // self.count)

    def after(self, step: int, part: int, own: tuple[int, int]) -> Iterator[Places]:
        """For a rank that keeps getting `own`: a first slice, and a number of them."""
        parts = range(own[0], sum(own))
        pairs = itertools.chain(
            ((step, later) for later in parts if later > part),
            ((later, one) for later in range(step + 1, self.steps) for one in parts),
        )
        return (places for pair in pairs if (places := self.places(*pair))[0] < places[1])
