"""Hands a DataFrame to the program as an Arrow file that has no name on disk, and ends with the call."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from congru._program import UsageError


def is_frame(data: Any) -> bool:
    """Of pandas, or any table that speaks Arrow, as those of Polars do."""
    return hasattr(data, "to_frame") or hasattr(data, "iloc") or hasattr(data, "__arrow_c_stream__")


@contextlib.contextmanager
def as_file(frame: Any, name: str) -> Iterator[str]:
    """Messages call it `name`, and count its rows from 1."""
    try:
        import pyarrow as pa
    except ImportError:
        raise UsageError("a DataFrame needs Apache Arrow; run: pip install 'congru[parquet]'") from None
    frame = frame.to_frame("text") if hasattr(type(frame), "to_frame") else frame
    table = _from_pandas(frame) if hasattr(frame, "iloc") else pa.table(frame)
    with tempfile.TemporaryFile() as file, tempfile.TemporaryDirectory() as folder:
        with pa.ipc.new_file(file, table.schema) as writer:
            writer.write_table(table.unify_dictionaries(), max_chunksize=1 << 16)
        file.flush()
        path = Path(folder, name)
        path.symlink_to(f"/proc/{os.getpid()}/fd/{file.fileno()}")
        yield str(path)


def _from_pandas(frame: Any) -> Any:
    """The index follows the columns, unless it only numbers the rows."""
    import pyarrow as pa

    columns = [(str(name), frame.iloc[:, at]) for at, name in enumerate(frame.columns)]
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        if name not in frame.columns and (name is not None or values.dtype.kind not in "iu"):
            columns.append(("index" if name is None else str(name), values.to_series()))
    return pa.table([_column(values) for _, values in columns], [name for name, _ in columns])


def _column(values: Any) -> Any:
    import pyarrow as pa

    if hasattr(getattr(values.dtype, "categories", None), "left"):
        values = values.map(str, na_action="ignore")  # The intervals that pandas.cut makes.
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        # Of mixed types, such as numbers among texts.
        return pa.array(values.astype(object).map(str, na_action="ignore"), pa.large_string(), from_pandas=True)
