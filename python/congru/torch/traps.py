"""Notices the first use of any of some tensors, so that they need to be brought up to date only then."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from congru.torch.copies import uncompiled

_READ_NO_VALUES = {"grad", "requires_grad", "requires_grad_", "shape", "dtype", "device", "size", "numel", "dim"}
_READ_NO_VALUES |= {"element_size", "is_cpu", "is_cuda", "is_floating_point", "is_leaf", "layout", "ndim", "__len__"}


def reads_values(function: Any) -> bool:
    is_property = function.__name__ in ("__get__", "__set__")
    return (function.__self__ if is_property else function).__name__ not in _READ_NO_VALUES


class Traps:
    """While they are set, each tensor belongs to a subclass of its own class."""

    def __init__(self) -> None:
        self._action: Callable[[], None] | None = None
        self._tensors: list[tuple[torch.Tensor, type]] = []
        self._subclasses: dict[type, type] = {}

    def set(self, tensors: Iterable[torch.Tensor], action: Callable[[], None]) -> None:
        self.remove()
        self._action = action
        self._tensors = [(tensor, type(tensor)) for tensor in tensors]
        for tensor, kind in self._tensors:
            tensor.__class__ = self._subclasses.get(kind) or self._subclasses.setdefault(kind, self._subclass_of(kind))

    def remove(self) -> None:
        for tensor, kind in self._tensors:
            tensor.__class__ = kind
        self._action, self._tensors = None, []

    def spring(self) -> None:
        if action := self._action:
            self.remove()
            with torch.no_grad(), torch.inference_mode(False):
                action()

    def _subclass_of(self, kind: type) -> type:
        def on_use(cls: type, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if not reads_values(function):
                with torch._C.DisableTorchFunctionSubclass():
                    return function(*args, **kwargs or {})
            self.spring()
            return function(*args, **kwargs or {})

        def after_springing(name: str) -> Callable[..., Any]:
            def method(tensor: torch.Tensor, *given: Any) -> Any:
                self.spring()
                return getattr(tensor, name)(*given)

            return method

        methods = {name: after_springing(name) for name in ("__deepcopy__", "__reduce_ex__")}
        on_use_eagerly = uncompiled(on_use)
        return type(kind.__name__, (kind,), {"__torch_function__": classmethod(on_use_eagerly), **methods})
