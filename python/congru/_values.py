"""The values of `once` and `evaluate`, which every rank gets and every checkpoint holds."""

import io
import numbers
import pickle
from collections.abc import Mapping
from typing import Any


class Pickler(pickle.Pickler):
    """Equal values give equal bytes in any process, since a resumed run compares them."""

    def persistent_id(self, value: Any) -> Any:
        if type(value) not in (set, frozenset):
            return None
        return type(value) is set, sorted(to_bytes(item, type(self)) for item in value)


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, saved: Any) -> Any:
        return (set if saved[0] else frozenset)(map(from_bytes, saved[1]))


def to_bytes(value: object, kind: type[Pickler] = Pickler, has_cycles: bool = False) -> bytes:
    if value is None:
        return b""
    pickler = kind(room := io.BytesIO(), 4)
    pickler.fast = not has_cycles  # Otherwise it notes which objects are the same one.
    try:
        pickler.dump(value)
    except (ValueError, RecursionError):
        if has_cycles:
            raise
        return to_bytes(value, kind, True)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise TypeError(f"what the function returns goes to other ranks, so it must be picklable: {error}") from error
    return room.getvalue()


def from_bytes(pickled: bytes) -> Any:
    return _Unpickler(io.BytesIO(pickled)).load() if pickled else None


def figures_in(value: Any) -> dict[str, float]:
    """The numbers that it has, if it is one or is a dict."""
    named = value if isinstance(value, Mapping) else {"score": value}
    scalars = {str(name): one.item() if getattr(one, "ndim", 1) == 0 else one for name, one in named.items()}
    return {name: float(one) for name, one in scalars.items() if isinstance(one, numbers.Real)}
