"""Tells the store which rows the next slice will look up."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from congru.torch.uses import ids_on_host, use_of

# A table's weight, its ids, whether they are an Embedding's, the padding, and whether it is in training mode.
Hint = tuple[Any, Any, bool, int | None, bool]


def send_hints(store: Any, hints: Sequence[Hint]) -> None:
    given = [hint[1] for hint in hints]
    if not hints[0][0].rows.is_on_cpu:
        given = ids_on_host(given)
    lookups = []
    for (weight, _, is_plain, padding, training), ids in zip(hints, given, strict=True):
        try:
            lookups.append(use_of(weight, ids, None, None, "rows" if is_plain else "hint", False, padding, training)[1])
        except IndexError:  # If the ids are really looked up, that will say so.
            continue
    store.pooler.sort_ids(lookups, torch.get_num_threads())
    store.core.prefetch_lookups(lookups)


class BatchHints:
    """Sees which tensors of a batch, or views of them, go straight into a table, and hints at the same of others."""

    def __init__(self, store: Any) -> None:
        self._store = store
        self._leaves: list[Any] = []
        self._seen: dict[Any, tuple[Any, int, Any, Any, bool, int | None]] = {}
        self._has_watched = store.has_own_servers

    @property
    def has_any(self) -> bool:
        return bool(self._seen)

    def close(self) -> None:
        self._set_watcher(None)

    def begin_slice(self, batch: Any) -> None:
        """Only a loop's first batch is watched."""
        if self._leaves:
            self._leaves = []
            self._set_watcher(None)
        elif not self._has_watched:
            self._has_watched, self._leaves = True, tree_leaves(batch)
            self._set_watcher(self._note)

    def _set_watcher(self, watcher: Any) -> None:
        weights: Iterable[Any] = self._store.tables.values()
        for weight in weights:
            weight.rows.on_lookup = watcher

    def _note(self, weight: Any, ids: Any, mode: str, padding: int | None) -> None:
        if mode == "hint" or not isinstance(ids, torch.Tensor):
            return
        for place, leaf in enumerate(self._leaves):
            if ids is leaf:
                self._seen[id(weight), place] = weight, place, None, None, mode == "rows", padding
            elif isinstance(leaf, torch.Tensor) and ids._base is leaf and leaf.is_contiguous():
                view = tuple(ids.shape), ids.stride(), ids.storage_offset()
                self._seen[id(weight), place, view] = weight, place, leaf.shape, view, mode == "rows", padding

    def give(self, batch: Any) -> None:
        leaves = tree_leaves(batch)
        for weight, place, shape, view, is_plain, padding in self._seen.values():
            ids = leaves[place] if place < len(leaves) else None
            if not isinstance(ids, torch.Tensor) or ids.dtype not in (torch.int64, torch.int32):
                continue
            if view is None or (ids.shape == shape and ids.is_contiguous() and ids.storage_offset() == 0):
                self._store.hints.append((weight, ids.as_strided(*view) if view else ids, is_plain, padding, True))
