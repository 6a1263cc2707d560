"""Keeps a script that catches up from deciding by weights that are later than its place in the program.

Meanwhile the model's tensors are of a subclass, and so is all that is computed from them. They may be shown, and
edited, since the edit is dropped. But nothing may be decided by them, nor may they be saved or put back later.
"""

from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import torch

from congru import _core
from congru.store import LATER_WEIGHTS_FIX
from congru.torch.copies import uncompiled
from congru.torch.traps import reads_values

_DECIDE = {"__bool__", "is_nonzero"}
_WRITE = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__"}


def _refuse(use: str) -> NoReturn:
    raise RuntimeError(
        f"{_core.place_in_script()} {use} weights that were read while the run caught up after a restart, and which "
        f"are later than they were the first time; {LATER_WEIGHTS_FIX}"
    )


def _tensors_in(given: Any) -> list[torch.Tensor]:
    if isinstance(given, tuple | list):
        return [tensor for one in given for tensor in _tensors_in(one)]
    return [given] if isinstance(given, torch.Tensor) else []


class _LaterNumber(float):
    def _compare(self, _: object) -> NoReturn:
        _refuse("decides by")

    __lt__ = __le__ = __gt__ = __ge__ = _compare


def _arithmetic(name: str) -> Callable[..., Any]:
    def method(*given: Any) -> Any:
        result = getattr(float, name)(*given)
        return _LaterNumber(result) if isinstance(result, float) else result

    return method


for _name in ("add", "radd", "sub", "rsub", "mul", "rmul", "truediv", "rtruediv", "pow", "neg", "abs"):
    setattr(_LaterNumber, f"__{_name}__", _arithmetic(f"__{_name}__"))


class Later:
    """`on_read` is called whenever a marked tensor's values are used."""

    def __init__(self, on_read: Callable[[], None]) -> None:
        self._on_read = on_read
        self._marked: list[tuple[torch.Tensor, type]] = []
        self._subclasses: dict[type, type] = {}
        self.is_on = False

    def mark(self, tensors: Iterable[torch.Tensor]) -> None:
        self.unmark()
        self._marked, self.is_on = [(tensor, type(tensor)) for tensor in tensors], True
        for tensor, kind in self._marked:
            tensor.__class__ = self._subclass_of(kind)

    def unmark(self) -> None:
        for tensor, kind in self._marked:
            tensor.__class__ = kind
        self._marked, self.is_on = [], False

    def read(self, values: Any) -> Any:
        """For values that have come from a table."""
        if self.is_on:
            self._on_read()
            self._spread(values)
        return values

    def _spread(self, result: Any) -> Any:
        for one in result if isinstance(result, tuple | list) else [result]:
            if type(one) in (torch.Tensor, torch.nn.Parameter):
                one.__class__ = self._subclass_of(type(one))
        return result

    def _has_weights(self, given: Any) -> bool:
        with torch._C.DisableTorchFunctionSubclass():
            addresses = {tensor.data_ptr() for tensor, _ in self._marked}
            return any(hasattr(one, "_is_later") and one.data_ptr() in addresses for one in _tensors_in(given))

    def _use(self, function: Any, args: Any, kwargs: Any) -> Any:
        name = function.__name__
        writes = name in _WRITE or (name.endswith("_") and not name.endswith("__") and reads_values(function))
        if name in _DECIDE:
            _refuse("decides by")
        leaks = writes and not all(hasattr(one, "_is_later") for one in _tensors_in(args[0]))
        if not self.is_on and (name == "backward" or leaks):
            _refuse("goes on with")
        # The target may be a view, whose owner would show no mark.
        if leaks and self._has_weights(args[1:]):
            _refuse("keeps")
        with torch._C.DisableTorchFunctionSubclass():
            result = function(*args, **kwargs)
        takes_form = name.endswith("_like") or name.startswith("new_")
        gives_form = (name == "to" or name.endswith("_as")) and not hasattr(args[0], "_is_later")
        if not reads_values(function) or takes_form or gives_form:
            return result
        self._on_read()
        return _LaterNumber(result) if name == "item" and type(result) is float else self._spread(result)

    def _subclass_of(self, kind: type) -> type:
        def on_use(cls: type, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return self._use(function, args, kwargs or {})

        def copy(tensor: torch.Tensor, memo: dict[int, Any]) -> Any:
            return memo.setdefault(id(tensor), self._spread(_plain_copy(tensor, kind)))

        if kind not in self._subclasses:
            methods = {
                "__torch_function__": classmethod(uncompiled(on_use)),
                "__deepcopy__": copy,
                "__reduce_ex__": lambda *_: _refuse("saves"),
                "_is_later": True,
            }
            self._subclasses[kind] = type(kind.__name__, (kind,), methods)
        return self._subclasses[kind]


def _plain_copy(tensor: torch.Tensor, kind: type) -> torch.Tensor:
    with torch._C.DisableTorchFunctionSubclass():
        values = tensor.detach().clone()
        return torch.nn.Parameter(values, tensor.requires_grad) if issubclass(kind, torch.nn.Parameter) else values
