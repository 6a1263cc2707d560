"""Reads the weights of a checkpoint in place, for serving."""

import copy
import os
from typing import Any, NamedTuple, Self

import numpy

from congru import _core
from congru._program import UsageError
from congru.store import Array, Path


class Top(NamedTuple):
    """For each query, the rows with the largest dot products, the largest first."""

    ids: Array
    scores: Array


def _as_ids(given: Any) -> Array:
    ids = numpy.asarray(given)
    if ids.dtype.kind not in "iu" and ids.size > 0:
        raise TypeError(f"the ids must be whole numbers, and not {ids.dtype}")
    return ids.astype(numpy.int64, order="C", copy=False)


class SavedModel:
    """The newest checkpoint of a program's folder or of a built-in run, as a path or a URL.

    Rows are read from the files when they are asked for, so a table may be larger than memory. Any thread, and a forked
    child, may use it. Each call sees exactly one step.
    """

    def __init__(self, folder: Path) -> None:
        try:
            self._folder = _core.SavedFolder(os.fspath(folder))
        except RuntimeError as error:
            raise UsageError(str(error)) from None
        self._fixed: _core.SavedStep | None = None

    def _now(self) -> _core.SavedStep:
        return self._fixed or self._folder.current()

    @property
    def step(self) -> int:
        return self._now().step

    @property
    def digest(self) -> str:
        """It stands for all weights, and is what metrics.jsonl and `congru inspect` give for that step."""
        return self._now().digest

    @property
    def names(self) -> list[str]:
        return self._now().names()

    def refresh(self) -> bool:
        """Moves to the newest checkpoint whose values match its digest, and says whether it has moved."""
        newer = None if self._fixed else self._folder.newer()
        return newer is not None and self._move_to(newer)

    def _move_to(self, newer: _core.SavedStep) -> bool:
        return self._folder.move_to(newer)

    def snapshot(self) -> Self:
        """One that stays at the present step, for several calls that must agree."""
        fixed = copy.copy(self)
        fixed._fixed = self._now()
        return fixed

    def shape(self, name: str) -> tuple[int, ...]:
        try:
            return tuple(self._now().shape(name))
        except RuntimeError as error:
            raise UsageError(str(error)) from None

    def ids(self, name: str) -> Array:
        """Those that have a row, ascending."""
        try:
            return self._now().ids(name)
        except RuntimeError as error:
            raise UsageError(str(error)) from None

    def pull(self, name: str, ids: Array = None) -> Array:
        """The whole parameter, or the rows of `ids`, as float32. In a table for any id, one without a row is zeros."""
        now, ids = self._now(), None if ids is None else _as_ids(ids)
        try:
            out = numpy.empty(now.shape(name) if ids is None else (*ids.shape, now.columns(name)), numpy.float32)
            now.pull(name, ids, out)
        except RuntimeError as error:
            raise UsageError(str(error)) from None
        return out

    def top(self, name: str, queries: Array, k: int, *, threads: int = 0) -> Top:
        """For one query or for many. Of equal scores, the lowest id comes first. 0 threads means all cores."""
        now = self._now()
        queries = numpy.asarray(
            queries.detach().cpu().float() if hasattr(queries, "detach") else queries, numpy.float32, "C"
        )
        try:
            if queries.shape[-1:] != (now.columns(name),):
                raise ValueError(
                    f'the queries have the shape {queries.shape}, but a row of "{name}" has {now.columns(name)} values'
                )
            count, ids, scores = now.top(name, queries, k, threads)
        except RuntimeError as error:
            raise UsageError(str(error)) from None
        return Top(ids.reshape(*queries.shape[:-1], count), scores.reshape(*queries.shape[:-1], count))

    def __repr__(self) -> str:
        now = self._now()
        return f"SavedModel(step={now.step}, digest={now.digest!r})"
