"""Keeps a model's ordinary parameters equal to their copies in the store."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from congru._core import PeerLost, StoreError
from congru.rules import RowWiseAdagrad, Rule
from congru.store import Store
from congru.torch.copies import Copies, declare_form, gradient_on_host, gradients_on_host, on_host

# A smaller gradient travels in less time than it takes to hand it over by itself.
_SENT_AHEAD_FROM_FLOATS = 1 << 15


class Hook:
    """A hook that does nothing in a copy or a pickle of the model, which has no store."""

    def __init__(self, action: Callable[..., None] | None = None) -> None:
        self.action = action

    def __call__(self, *arguments: object) -> None:
        if self.action:
            self.action()

    def __reduce__(self) -> tuple[Any, ...]:
        return Hook, ()


class StateHook(Hook):
    """The same for state_dict. Its action gets the state, and the module's prefix."""

    def __call__(self, *arguments: object) -> None:
        if self.action:
            self.action(*arguments[1:3])


def shape_in_store(value: torch.Tensor) -> tuple[int, int]:
    rows = len(value) if value.dim() > 1 else value.numel()
    return rows, value.numel() // rows


def belongs_in_store(name: str, value: torch.Tensor) -> bool:
    if isinstance(value, torch.nn.UninitializedParameter) or value.is_meta:
        raise TypeError(f'"{name}" has no values yet; run the model once, or move it off the meta device, first')
    if value.dtype != torch.float32 and value.requires_grad:
        raise TypeError(f'"{name}" is {value.dtype}, but the store trains float32; keep it so, and use torch.autocast')
    return value.dtype == torch.float32 and value.numel() > 0


def refuse_shared_memory(parameters: Mapping[str, torch.Tensor]) -> None:
    owners: dict[int, str] = {}
    for name, value in parameters.items():
        address = value.data_ptr() if type(value) is torch.nn.Parameter else 0
        if address and (owner := owners.setdefault(address, name)) != name:
            raise ValueError(
                f'"{owner}" and "{name}" are two parameters in the same memory, which the store would part; '
                "tie them as in `second.weight = first.weight`, or clone one"
            )


class DenseParameters:
    """The store has the true values. Those that have been neither trained nor edited are seldom pulled."""

    def __init__(self, store: Store, parameters: Mapping[str, torch.Tensor], rules: Mapping[str, Rule]) -> None:
        self._store, self.parameters = store, dict(parameters)
        self.hooks: list[Hook] = []
        self._passes_to_skip = dict.fromkeys(parameters, 0)  # After sending one ahead was of no use.
        for name, value in parameters.items():
            # Only dense parameters travel with every pull, and only tables have rows for a row-wise rule.
            as_table = isinstance(rules[name], RowWiseAdagrad) or not value.requires_grad
            declare: Any = (
                functools.partial(store.declare_table, has_fixed_shape=True) if as_table else store.declare_dense
            )
            declare(name, *shape_in_store(value), values=on_host(value), rule=rules[name])
            declare_form(store, name, value.shape, value.dtype)
            if not as_table and store.workers > 1 and value.numel() >= _SENT_AHEAD_FROM_FLOATS:
                self.hooks.append(Hook(functools.partial(self._send_ahead, name)))
                value.register_post_accumulate_grad_hook(self.hooks[-1])  # type: ignore[no-untyped-call]
        self._watch({name for name, value in parameters.items() if value.requires_grad})

    def _watch(self, moving: set[str]) -> None:
        pairs = self.parameters.items()
        self._moving = Copies(self._store, {name: value for name, value in pairs if name in moving})
        self._still = Copies(self._store, {name: value for name, value in pairs if name not in moving})

    def _send_ahead(self, name: str) -> None:
        """While backward goes on. If the store has closed or failed, the step says so."""
        self._passes_to_skip[name] -= 1
        # From another device, all gradients come in one copy.
        if self._passes_to_skip[name] < 0 and (gradient := self.parameters[name].grad) is not None and gradient.is_cpu:
            with contextlib.suppress(StoreError, PeerLost):
                if not self._store.send_ahead(name, gradient_on_host(gradient)):
                    self._passes_to_skip[name] = 100

    def pull(self, everything: bool) -> None:
        if self._still.tensors and self._store.workers > 1 and not everything:
            self._wake(set(self._store.core.changed(list(self._still.tensors))))
        self._moving.pull()
        if everything:
            self._still.pull()

    def edited(self) -> list[str]:
        return self._moving.edited(self._still)

    def send(self, edited: list[str]) -> None:
        """Also before a step without edits, which may be the first to train a parameter."""
        still = self._still.tensors
        for copies in (self._moving, self._still) if edited else ():
            copies.send([name for name in edited if name in copies.tensors])
        woken = {name for name, value in still.items() if value.requires_grad or value.grad is not None}
        self._wake(woken.union(name for name in edited if name in still))

    def _wake(self, names: set[str]) -> None:
        if names:
            self._watch(names.union(self._moving.tensors))

    def replace(self, parameters: Mapping[str, torch.Tensor]) -> list[str]:
        """load_state_dict(assign=True) puts new parameters in the place of the old. It returns their names."""
        names = [name for name, old in self.parameters.items() if parameters.get(name, old) is not old]
        if names:
            self.parameters.update({name: parameters[name] for name in names})
            self._watch(set(self._moving.tensors))
        return names

    def gradients(self, trained: set[str]) -> list[tuple[str, None, Any]]:
        found = {}
        for name, value in self.parameters.items():
            if (gradient := value.grad) is not None and name in trained:
                belongs_in_store(name, value)
                found[name] = gradient
        return [(name, None, one) for name, one in zip(found, gradients_on_host(list(found.values())), strict=True)]

    def keep_zero_gradients(self) -> None:
        """As after torch's zero_grad(set_to_none=False): what has ever had a gradient has one."""
        names = [name for name, value in self.parameters.items() if value.grad is None]
        for name, count in zip(names, self._store.core.updates(names) if names else (), strict=True):
            if count > 0:
                self.parameters[name].grad = torch.zeros_like(self.parameters[name])
