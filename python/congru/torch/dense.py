"""Keeps a model's ordinary parameters and buffers equal to their copies in the store."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch

from congru._core import PeerLost, StoreError
from congru.rules import Add, RowWiseAdagrad, Rule
from congru.store import Store
from congru.torch.rows import on_host

# A smaller gradient travels in less time than it takes to hand it over by itself.
_SENT_AHEAD_FROM_FLOATS = 1 << 15


class Hook:
    """A hook that does nothing in a copy or a pickle of the model, which has no store."""

    def __init__(self, action: Callable[[], None] | None = None) -> None:
        self.action = action

    def __call__(self, *arguments: object) -> None:
        if self.action:
            self.action()

    def __reduce__(self) -> tuple[Any, ...]:
        return Hook, ()


class DenseState:
    """The store has the true values. Each rank's model is a copy, which `pull` brings up to date.

    A buffer, such as a running mean, moves by the mean of the changes that the slices have made to it.
    """

    def __init__(self, model: torch.nn.Module, store: Store, rule: Rule) -> None:
        self._model, self._store = model, store
        self.parameters = {name: value for name, value in model.named_parameters() if _belongs_in_store(name, value)}
        self._trained = {name for name, value in self.parameters.items() if value.requires_grad}
        self._versions: dict[str, int] = {}
        self._pulled_parameters: dict[str, torch.Tensor] = {}  # On the host. For a model there, its own memory.
        self._pulled_buffers: dict[str, torch.Tensor] = {}
        self.hooks: list[Hook] = []
        self._passes_to_skip = dict.fromkeys(self.parameters, 0)  # After sending one ahead was of no use.
        for name, value in self.parameters.items():
            # Only dense parameters travel with every pull, and only tables have rows for a row-wise rule.
            as_table = isinstance(rule, RowWiseAdagrad) or not value.requires_grad
            rows = len(value) if value.dim() > 1 else value.numel()
            if as_table:
                store.declare_table(name, rows, value.numel() // rows, values=on_host(value), rule=rule)
            else:
                store.declare_dense(name, rows, value.numel() // rows, values=on_host(value), rule=rule)
            if not as_table and store.workers > 1 and value.numel() >= _SENT_AHEAD_FROM_FLOATS:
                self.hooks.append(Hook(functools.partial(self._send_ahead, name)))
                value.register_post_accumulate_grad_hook(self.hooks[-1])  # type: ignore[no-untyped-call]
        for prefix, module in model.named_modules():
            own = self._own_names(prefix, module)
            for name in sorted(own.keys() - self.parameters.keys()):
                self._pulled_buffers[name] = on_host(own[name]).clone()
                store.declare_dense(name, own[name].numel(), values=self._pulled_buffers[name], rule=Add())
            if own:
                self.hooks.append(Hook(functools.partial(self._assign, sorted(own))))
                module.register_load_state_dict_post_hook(self.hooks[-1])

    def _send_ahead(self, name: str) -> None:
        """While backward goes on. If the store has closed or failed, the step says so."""
        self._passes_to_skip[name] -= 1
        if self._passes_to_skip[name] < 0 and (gradient := self.parameters[name].grad) is not None:
            with contextlib.suppress(StoreError, PeerLost):
                if not self._store.send_ahead(name, on_host(gradient.to_dense()).numpy()):
                    self._passes_to_skip[name] = 100

    def _own_names(self, prefix: str, module: torch.nn.Module) -> dict[str, torch.Tensor]:
        """A shared parameter is under the name of its first owner."""
        names = {id(value): name for name, value in self.parameters.items()}
        own: dict[str, torch.Tensor] = {
            names[id(value)]: value for value in module.parameters(recurse=False) if id(value) in names
        }
        for name, buffer in module.named_buffers(prefix, recurse=False):
            if name.rpartition(".")[2] in module._non_persistent_buffers_set or buffer.numel() == 0:
                continue
            if buffer.is_complex() or buffer.layout != torch.strided:
                raise TypeError(f'the buffer "{name}" is complex or sparse; register it with persistent=False')
            own[name] = buffer
        return own

    def _assign(self, names: list[str]) -> None:
        for name in names:
            if name in self.parameters:  # load_state_dict(assign=True) puts new ones in their place.
                self.parameters[name] = self._model.get_parameter(name)
            value = self.parameters[name] if name in self.parameters else self._model.get_buffer(name)
            self._store.assign(name, on_host(value))
            if name in self._pulled_buffers:
                self._pulled_buffers[name] = on_host(value).clone()
        self._pull(names)

    def pull(self, frozen_too: bool = False) -> None:
        """After a step, only what can have changed is needed."""
        self._trained.update(name for name, value in self.parameters.items() if value.requires_grad)
        self._pull([*(self.parameters if frozen_too else self._trained), *self._pulled_buffers])

    def _pull(self, names: list[str]) -> None:
        rooms = {name: self._room_for(name) for name in names}
        self._store.core.pull([(name, None, room.numpy()) for name, room in rooms.items()], False)
        for name, room in rooms.items():
            if name in self.parameters:
                value = self.parameters[name]
                if room.data_ptr() != value.data_ptr():
                    value.detach().copy_(room)
                self._versions[name], self._pulled_parameters[name] = value._version, room
                continue
            # A buffer that no rank has changed keeps what float32 cannot hold, such as a large integer.
            buffer = self._model.get_buffer(name)
            if not _same(room, on_host(buffer)):
                buffer.detach().copy_(room if buffer.is_floating_point() else room.round())
            self._pulled_buffers[name] = on_host(buffer).clone()

    def _room_for(self, name: str) -> torch.Tensor:
        if name not in self.parameters:
            return torch.empty_like(self._pulled_buffers[name])
        value = self.parameters[name].detach()
        in_place = value.device.type == "cpu" and value.is_contiguous()
        return value if in_place else torch.empty(value.shape, dtype=torch.float32, device="cpu")

    def refuse_edits(self) -> None:
        """The next pull would undo them in silence."""
        for name, value in self.parameters.items():
            if value._version == self._versions[name]:
                continue
            # An RNN's flatten_parameters() moves its weights on a GPU, which counts as a version too.
            pulled = self._pulled_parameters[name]
            if pulled.data_ptr() == value.data_ptr() or not _same(pulled, on_host(value)):
                raise RuntimeError(
                    f'"{name}" was changed in place, but the store has its true values; '
                    "change it before the Optimizer is made, or through load_state_dict on every rank"
                )
            self._versions[name] = value._version

    def gradients(self) -> list[tuple[str, Any]]:
        pairs = self.parameters.items()
        return [(name, on_host(value.grad.to_dense()).numpy()) for name, value in pairs if value.grad is not None]

    def buffer_changes(self) -> list[tuple[str, Any]]:
        changes = []
        for name, pulled in self._pulled_buffers.items():
            now = on_host(self._model.get_buffer(name))
            if now.shape != pulled.shape:
                raise RuntimeError(f'the buffer "{name}" has changed its shape; register it with persistent=False')
            if _same(now, pulled):
                continue
            change = torch.where(now == pulled, 0, now - pulled)
            if not change.isfinite().all():
                raise StoreError(
                    f'the buffer "{name}" has changed to or from NaN or infinity; '
                    "if that is intended, register the buffer with persistent=False"
                )
            changes.append((name, change.numpy()))
        return changes


def _same(one: torch.Tensor, other: torch.Tensor) -> bool:
    return torch.equal(one.view(torch.int32), other.view(torch.int32))


def _belongs_in_store(name: str, value: torch.nn.Parameter) -> bool:
    if isinstance(value, torch.nn.UninitializedParameter) or value.is_meta:
        raise TypeError(f'"{name}" has no values yet; run the model once, or move it off the meta device, first')
    if value.dtype != torch.float32 and value.requires_grad:
        raise TypeError(f'"{name}" is {value.dtype}, but the store trains float32; keep it so, and use torch.autocast')
    return value.dtype == torch.float32 and value.numel() > 0
