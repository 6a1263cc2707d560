"""Lets a model's weights change between its passes, while any number of threads go on calling it."""

import contextlib
import inspect
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch


class Passes:
    """A lock that passes share, and that a change has alone. A pass inside another one is part of that."""

    def __init__(self) -> None:
        self._reset()
        reset = weakref.WeakMethod(self._reset)
        os.register_at_fork(after_in_child=lambda: (method := reset()) and method())

    def _reset(self) -> None:
        self._changed = threading.Condition(threading.Lock())
        self._running: set[int] = set()
        self._is_closed = False
        self.one_change = threading.Lock()

    def run(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        if (thread := threading.get_ident()) in self._running:
            return function(*arguments, **keywords)
        try:
            with self._changed:
                while self._is_closed:
                    self._changed.wait()
                self._running.add(thread)
            return function(*arguments, **keywords)
        finally:
            with self._changed:
                self._running.discard(thread)
                if self._is_closed:
                    self._changed.notify_all()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """With `one_change`."""
        if threading.get_ident() in self._running:
            raise RuntimeError(
                "refresh() would change the weights in the middle of this pass; call it outside the model"
            )
        with self._changed:
            patience, self._is_closed = 0.1, True
            try:
                # A pass may be waiting for one that it has given to another thread, so the door opens now and then.
                while not self._changed.wait_for(lambda: not self._running, patience):
                    self._is_closed = False
                    self._changed.notify_all()
                    self._changed.wait(0.01)
                    patience, self._is_closed = 2 * patience, True
                yield
            finally:
                self._is_closed = False
                self._changed.notify_all()


class OnePass:
    """Stands in for a method of one module. In a copy or a pickle, it is just that method."""

    def __init__(self, module: torch.nn.Module, name: str, passes: Passes | None = None) -> None:
        self._module, self._name, self._passes = module, name, passes

    @property
    def __wrapped__(self) -> Any:
        return getattr(type(self._module), self._name).__get__(self._module)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        method = getattr(type(self._module), self._name)
        if self._passes is None:
            return method(self._module, *arguments, **keywords)
        return self._passes.run(method, self._module, *arguments, **keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        return OnePass, (self._module, self._name)


def guard_passes(model: torch.nn.Module, passes: Passes) -> None:
    """A request may enter at any module that has weights, and by any method that the model's author wrote."""
    for module in model.modules():
        if next(module.parameters(), None) is None and next(module.buffers(), None) is None:
            continue
        own = [
            kind for kind in type(module).__mro__ if not kind.__module__.startswith(("torch.", "congru.", "builtins"))
        ]
        names = {
            name
            for kind in own
            for name in vars(kind)
            if not name.startswith("_") and not hasattr(torch.nn.Module, name)
        }
        for name in names | {"forward"}:
            is_free = isinstance(vars(module).get(name), OnePass | None)
            if is_free and inspect.isfunction(inspect.getattr_static(type(module), name)):
                vars(module)[name] = OnePass(module, name, passes)


def unguard(module: torch.nn.Module) -> None:
    for name in [name for name, value in vars(module).items() if isinstance(value, OnePass)]:
        del vars(module)[name]
