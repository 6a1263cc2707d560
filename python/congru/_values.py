"""The values of `once` and `evaluate`, which every rank gets and every checkpoint holds."""

import io
import numbers
import pickle
from collections.abc import Mapping
from typing import Any


def to_bytes(value: object, pickler: type[pickle.Pickler] = pickle.Pickler) -> bytes:
    if value is None:
        return b""
    room = io.BytesIO()
    try:
        pickler(room, 4).dump(value)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise TypeError(f"what the function returns goes to other ranks, so it must be picklable: {error}") from error
    return room.getvalue()


def from_bytes(pickled: bytes) -> Any:
    return pickle.loads(pickled) if pickled else None


def figures_in(value: Any) -> dict[str, float]:
    """The numbers that it has, if it is one or is a dict."""
    named = value if isinstance(value, Mapping) else {"score": value}
    scalars = {str(name): one.item() if getattr(one, "ndim", 1) == 0 else one for name, one in named.items()}
    return {name: float(one) for name, one in scalars.items() if isinstance(one, numbers.Real)}
