"""Finding Parquet files, and reading their row groups."""

import contextlib
import dataclasses
import glob
import hashlib
import os
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow
import pyarrow.fs
import pyarrow.parquet

from congru.data.errors import DataError
from congru.data.urls import files_at, is_url, locate
from congru.store import Path

_SAMPLES, _SAMPLE_BYTES = 16, 1 << 14
_BUFFER_BYTES, _REMOTE_BUFFER_BYTES = 1 << 16, 1 << 20


def find_files(given: Iterable[Path]) -> list[str]:
    """In the order given, and each pattern's or folder's by name."""
    found: dict[str, str] = {}
    for one in map(os.fsdecode, given):
        paths = (
            [one]
            if os.path.isfile(one := os.path.expanduser(one))
            else sorted(path for path in _files_at(one) if _holds_data(path, one))
        )
        if not paths:
            raise DataError(f"there is no Parquet file at {one}")
        for path in paths:
            if (real := path if is_url(path) else os.path.realpath(path)) in found:
                raise DataError(f"{path} is named twice, so its rows would be read twice; name each file once")
            found[real] = path if is_url(path) else os.path.abspath(path)
    return list(found.values())


def _files_at(given: str) -> Iterable[str]:
    if is_url(given):
        return files_at(given)
    pattern = glob.escape(given) if os.path.isdir(given) else given
    return filter(
        os.path.isfile, {*glob.glob(pattern, recursive=True), *glob.glob(os.path.join(pattern, "**"), recursive=True)}
    )


def _holds_data(path: str, pattern: str) -> bool:
    """Spark and Hive leave _SUCCESS, _metadata and _temporary/ beside the data."""
    named = set(pattern.split(os.sep))
    return not any(part.startswith("_") and part not in named for part in path.split(os.sep))


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    try:
        yield
    except (DataError, MemoryError):
        raise
    except (pyarrow.ArrowException, OSError) as error:
        raise DataError(
            f"{path} cannot be read as Parquet: {str(error).strip()}; restore it, or leave it out"
        ) from None
    except ValueError as error:
        raise DataError(f"{path}: {error}") from None


def _place_of(path: str) -> tuple[Any, str]:
    return locate(path) if is_url(path) else (pyarrow.fs.LocalFileSystem(), path)


def _mark_of(file: Any) -> str:
    """Of a small file, and of the footer and some samples of a large one. A copy has the same."""
    size, digest = file.size(), hashlib.blake2b(digest_size=8)
    if size <= 1 << 20:
        digest.update(file.read_at(size, 0))
        return digest.hexdigest()
    for sample in range(_SAMPLES):
        digest.update(file.read_at(_SAMPLE_BYTES, size * sample // _SAMPLES))
    footer = min(size, 8 + int.from_bytes(file.read_at(4, size - 8), "little"))
    digest.update(file.read_at(footer, size - footer))
    return digest.hexdigest()


class File:
    def __init__(self, path: str) -> None:
        self.path = path
        files, inner = _place_of(path)
        self._changed_at = files.get_file_info(inner).mtime_ns
        with files.open_input_file(inner) as file:
            self.mark = _mark_of(file)

    def open(self) -> pyarrow.parquet.ParquetFile:
        files, inner = _place_of(self.path)
        if files.get_file_info(inner).mtime_ns != self._changed_at and File(self.path).mark != self.mark:
            raise DataError(f"{self.path} has changed since it was opened; restore it, and write new data to new files")
        return pyarrow.parquet.ParquetFile(
            inner,
            filesystem=files,
            buffer_size=_REMOTE_BUFFER_BYTES if is_url(self.path) else _BUFFER_BYTES,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
        )


@dataclasses.dataclass(frozen=True, slots=True)
class RowGroup:
    file: File
    number: int
    rows: int
    bytes: int  # About what its columns take when they are read.

    def read(self, columns: list[str], rows_each: int) -> Iterator[list[pyarrow.RecordBatch]]:
        """So many rows at a time, and then the rest. Only those are in memory."""
        left = self.rows
        with naming(self.file.path), self.file.open() as file:
            batches = file.iter_batches(rows_each, [self.number], columns, use_threads=False)
            rest = None
            while wanted := min(left, rows_each):
                parts: list[pyarrow.RecordBatch] = []
                left -= wanted
                while wanted:
                    if not (batch := rest or next(batches, None)):
                        raise OSError(f"row group {self.number} has fewer rows than the footer says")
                    parts.append(batch.slice(0, wanted))
                    rest, wanted = batch.slice(len(parts[-1])), wanted - len(parts[-1])
                yield parts
