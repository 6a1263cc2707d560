"""Parquet files as a dataset."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from congru.data.errors import DataError
from congru.store import Path

if TYPE_CHECKING:
    from congru.data.epoch import Epoch
    from congru.data.window import Rows


def _names(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(dict.fromkeys(given))


class Parquet:
    """The rows of files, folders or patterns, of any size. A batch is a dict by column.

    Whole numbers and times become int64, and other numbers float32. The text columns in `hashed` become the ids that
    `hash_text` gives. A list column is `(values, offsets)`, as a bag takes it, unless its type fixes its length.

    A null is an empty list, NaN, or else -1, unless `fill` gives its column another value.
    With `dtypes`, a column of floats may become "int64".
    """

    def __init__(
        self,
        files: Path | Iterable[Path],
        columns: Iterable[str] | None = None,
        *,
        hashed: Iterable[str] = (),
        fill: Mapping[str, float | str] | None = None,
        dtypes: Mapping[str, str] | None = None,
    ) -> None:
        try:
            from congru.data.files import find_files
            from congru.data.footers import scan
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(f"Parquet needs {error.name}; run: pip install congru[parquet]") from None
        self.files = find_files([files] if isinstance(files, str | os.PathLike) else files)
        if not self.files:
            raise DataError("no file is named")
        wanted = None if columns is None else _names(columns)
        self._groups, self._columns, self._marks = scan(self.files, wanted, _names(hashed), fill or {}, dtypes or {})
        self.columns = [column.name for column in self._columns]
        self._in_order: tuple[int, Epoch] | None = None  # With the process that has opened it.
        self._count = sum(group.rows for group in self._groups)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int | slice) -> dict[str, Any]:
        """A row, or for a range a batch, of NumPy's values. Rows that lie far apart are slow to get."""
        if not self._in_order or self._in_order[0] != os.getpid():
            self._in_order = os.getpid(), self.epoch(None, reads_ahead=False)
        places = range(self._count)[index]
        if isinstance(places, int):
            batch = self.batch_of(self._in_order[1].rows(places, places + 1))
            return {name: column[0] for name, column in batch.items()}
        if places.step != 1 or not places:
            raise IndexError("a range of a Parquet's rows must have a step of 1, and must not be empty")
        return self.batch_of(self._in_order[1].rows(places.start, places.stop))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_in_order": None}

    def facts(self) -> dict[str, str]:
        """What a resumed run must find again, wherever the files now are."""
        folder = os.path.commonpath([os.path.dirname(path) for path in self.files])
        names = [os.path.relpath(path, folder).encode(errors="replace").decode() for path in self.files]
        facts = {f'the file "{name}"': mark for name, mark in zip(names, self._marks, strict=True)}
        if names != sorted(names):
            facts["the order of the files"] = ", ".join(names)
        return facts | {"the list of columns": ", ".join(sorted(self.columns))}

    def epoch(self, key: tuple[int, int] | None, reads_ahead: bool = True) -> "Epoch":
        from congru.data.epoch import Epoch

        return Epoch(self._groups, self._columns, key, reads_ahead)

    def batch_of(self, rows: "Rows", convert: Callable[[Any], Any] = lambda array: array) -> dict[str, Any]:
        batch: dict[str, Any] = dict.fromkeys(self.columns)
        for names, block in rows.blocks.items():
            batch.update(zip(names, map(convert, block), strict=True))
        for name, column in rows.others.items():
            batch[name] = (convert(column[0]), convert(column[1][:-1])) if type(column) is tuple else convert(column)
        return batch
