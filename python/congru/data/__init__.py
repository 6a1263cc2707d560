"""Data for `Optimizer.batches` and `Optimizer.evaluate`. It needs no PyTorch, and only `Parquet` needs pyarrow."""

from congru.data.errors import DataError
from congru.data.hashing import hash_text
from congru.data.parquet import Parquet

__all__ = ["DataError", "Parquet", "hash_text"]
