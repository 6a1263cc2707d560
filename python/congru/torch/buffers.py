"""Keeps a model's buffers equal to their copies in the store.

One of floats, such as a running mean, moves by the mean of the changes that the slices make to it. Any other takes the
value of the lowest slice that has changed it.
"""

from typing import Any

import torch

from congru import _core
from congru.rules import Add
from congru.store import Store
from congru.torch.copies import declare_form, on_host

_AVERAGED = (torch.float32, torch.float16, torch.bfloat16)
_LOW_BITS = ":low bits"  # After a buffer's name, for what float32 cannot hold of it.


def places_of_buffers(modules: dict[str, torch.nn.Module]) -> dict[str, tuple[torch.nn.Module, str]]:
    """Of those that belong in the store, by their names there."""
    places = {}
    for prefix, module in modules.items():
        if type(module).get_extra_state is not torch.nn.Module.get_extra_state:
            raise TypeError(
                f"{type(module).__name__} has get_extra_state(), which neither ranks nor saves would share; "
                "keep that state in a buffer, with register_buffer"
            )
        for key, buffer in module._buffers.items():
            if buffer is None or key in module._non_persistent_buffers_set or buffer.numel() == 0:
                continue
            name = f"{prefix}.{key}".lstrip(".")
            if buffer.is_complex() or buffer.layout != torch.strided:
                raise TypeError(f'the buffer "{name}" is complex or sparse; register it with persistent=False')
            places[name] = module, key
    return places


def saved_tensor(step: _core.SavedStep, name: str, like: torch.Tensor) -> torch.Tensor:
    """A buffer or a parameter, exactly as it was."""

    def pull(part: str) -> torch.Tensor:
        values = torch.empty(step.shape(part), dtype=torch.float32, device="cpu")
        step.pull(part, None, values.numpy())
        return values.flatten()

    low_bits = pull(name + _LOW_BITS) if step.has(name + _LOW_BITS) else None
    return _decode(pull(name), low_bits, _type_in_store(like)).reshape(like.shape)


def _type_in_store(buffer: torch.Tensor) -> torch.dtype:
    return torch.float32 if buffer.dtype in _AVERAGED else buffer.dtype


class Buffers:
    def __init__(self, store: Store, modules: dict[str, torch.nn.Module]) -> None:
        self._store = store
        self._places = places_of_buffers(modules)
        self._pulled: dict[str, torch.Tensor] = {}  # On the host, flat, and in the type that it was declared with.
        for name, buffer in self.by_name().items():
            self._pulled[name] = on_host(buffer, _type_in_store(buffer)).flatten().clone()
        self._rooms = {
            part: values.clone() for name, one in self._pulled.items() for part, values in _encode(name, one).items()
        }
        for part, values in self._rooms.items():
            store.declare_dense(part, values.numel(), values=values, rule=Add())
        for name in self._places:
            declare_form(store, name, self._buffer(name).shape, self._buffer(name).dtype)
        self._wanted = [(part, None, room.numpy()) for part, room in self._rooms.items()]

    def by_name(self) -> dict[str, Any]:
        return {name: module._buffers[key] for name, (module, key) in self._places.items()}

    def tensors(self) -> list[torch.Tensor]:
        return [one for module, key in self._places.values() if (one := module._buffers.get(key)) is not None]

    def _buffer(self, name: str) -> torch.Tensor:
        module, key = self._places[name]
        buffer = module._buffers.get(key)
        if buffer is None or buffer.numel() != self._pulled[name].numel():
            raise RuntimeError(f'the buffer "{name}" has changed its shape; register it with persistent=False')
        return buffer

    def _now(self, name: str) -> torch.Tensor:
        return on_host(self._buffer(name), self._pulled[name].dtype).flatten()

    def pull(self) -> None:
        if not self._wanted:
            return
        self._store.core.pull(self._wanted, False)
        for name, pulled in self._pulled.items():
            values, buffer = (
                _decode(self._rooms[name], self._rooms.get(name + _LOW_BITS), pulled.dtype),
                self._buffer(name),
            )
            if not _same(values, self._now(name)):
                buffer.detach().copy_(values.reshape(buffer.shape))
            pulled.copy_(self._now(name))

    def edited(self) -> list[str]:
        return [name for name, pulled in self._pulled.items() if not _same(self._now(name), pulled)]

    def changes(self) -> tuple[list[tuple[str, None, Any]], list[str]]:
        """What to push; and which to `send`, since a sum would not give their values."""
        pushes, others = [], []
        for name in self.edited():
            now, pulled = self._now(name), self._pulled[name]
            change = torch.where(now == pulled, 0, now - pulled) if now.dtype == torch.float32 else None
            if change is not None and _adds_up(pulled, change, now):
                pushes.append((name, None, change.numpy()))
            else:
                others.append(name)
        return pushes, others

    def send(self, names: list[str]) -> None:
        for name in names:
            for part, values in _encode(name, self._now(name)).items():
                self._store.core.edit(part, None, values.numpy())
        self.mark(names)

    def mark(self, names: list[str]) -> None:
        for name in names:
            self._pulled[name].copy_(self._now(name))


def _adds_up(before: torch.Tensor, change: torch.Tensor, after: torch.Tensor) -> bool:
    error = torch.where(change == 0, 0, before + change - after).abs().max()
    return bool(change.isfinite().all() and error <= 1e-5 * torch.where(change == 0, 0, after).abs().max())


def _same(one: torch.Tensor, other: torch.Tensor) -> bool:
    return torch.equal(one.view(torch.uint8), other.view(torch.uint8))


def _decode(rounded: torch.Tensor, low_bits: torch.Tensor | None, dtype: torch.dtype) -> torch.Tensor:
    if not dtype.is_floating_point:
        rounded = rounded.round()
    if low_bits is None:
        return rounded.to(dtype)
    if not dtype.is_floating_point:  # Rounding may have gone past the type's end.
        rounded = rounded.clamp(max=torch.iinfo(dtype).max * (1 - 2**-23))
    return (rounded.to(dtype).view(torch.int16) ^ low_bits.short()).view(dtype)


def _encode(name: str, values: torch.Tensor) -> dict[str, torch.Tensor]:
    rounded = values.float()
    if values.dtype == torch.float32 or values.element_size() <= 2:
        return {name: rounded}
    bits = values.view(torch.int16)
    low_bits = bits ^ _decode(rounded, torch.zeros_like(bits), values.dtype).view(torch.int16)
    return {name: rounded, name + _LOW_BITS: low_bits.float()}
