"""Ids for text."""

from collections.abc import Iterable
from typing import overload

import numpy
import numpy.typing

from congru import _core

Text = str | bytes | None
Ids = numpy.typing.NDArray[numpy.int64]

NULL_ID = -1


@overload
def hash_text(text: Text) -> int: ...  # type: ignore[overload-overlap]
@overload
def hash_text(text: Iterable[Text]) -> Ids: ...
def hash_text(text: Text | Iterable[Text]) -> int | Ids:
    """The id that `Parquet(hashed=)` gives a text, or the ids of several. No release will change it.

    It is the XXH3 of 64 bits of the UTF-8 bytes, without its lowest bit. That of None is -1.
    """
    if text is None or isinstance(text, str | bytes):
        return int(hash_text([text])[0])
    texts = list(text)
    if others := [one for one in texts if not isinstance(one, Text)]:
        raise TypeError(f"hash_text takes str, bytes or None, and not {others[0]!r}")
    encoded = [one.encode() if isinstance(one, str) else one or b"" for one in texts]
    ids = hash_runs(b"".join(encoded), numpy.cumsum([0, *map(len, encoded)]))
    ids[[at for at, one in enumerate(texts) if one is None]] = NULL_ID
    return ids


def hash_runs(text: bytes, offsets: numpy.typing.ArrayLike) -> Ids:
    ends = numpy.asarray(offsets, numpy.int64)
    ids = numpy.empty(len(ends) - 1, numpy.int64)
    _core.hash_texts(numpy.frombuffer(text, numpy.uint8), ends, ids)
    return ids
