"""A rank's copies of the store's parameters, and which of them the script has edited."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy
import torch
from torch._compile import _disable_dynamo

from congru import _core
from congru._values import Pickler
from congru.store import Store


def gradient_on_host(gradient: torch.Tensor) -> Any:
    """Autograd may give a sparse one, or zeros without memory."""
    return on_host(torch.zeros_like(gradient) if gradient._is_zerotensor() else gradient.to_dense()).numpy()


def uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """As torch.compiler.disable, which would import the compiler at once."""
    return _disable_dynamo(function)


def on_host(values: torch.Tensor, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """As the store takes them. They are not copied if they are so already."""
    return values.detach().to("cpu", dtype).contiguous()


class Copies:
    """An edit through `.data` or NumPy leaves no trace in a tensor's version, so this goes by checksums."""

    def __init__(self, store: Store, tensors: Mapping[str, torch.Tensor]) -> None:
        self.tensors = dict(tensors)
        self._store = store
        self._arrange()

    def _arrange(self) -> None:
        self._addresses = [value.data_ptr() for value in self.tensors.values()]
        self._rooms: dict[str, torch.Tensor] = {}  # On the host. For a tensor there, its own memory.
        self._elsewhere: dict[str, torch.Tensor] = {}  # The checksums of the others.
        for name, value in self.tensors.items():
            if value.is_cpu and value.dtype == torch.float32 and value.is_contiguous():
                self._rooms[name] = value.detach()
            else:
                self._rooms[name] = torch.empty(value.shape, dtype=torch.float32, device="cpu")
                self._elsewhere[name] = _checksum(value)
        self._wanted = [(name, None, room.numpy()) for name, room in self._rooms.items()]
        self._watched = [name for name in self._rooms if name not in self._elsewhere]
        self._watch = _core.WatchedArrays([self._rooms[name].numpy() for name in self._watched])
        self._watch.mark()

    def _have_moved(self) -> bool:
        return self._addresses != [value.data_ptr() for value in self.tensors.values()]

    def pull(self) -> None:
        if not self.tensors:
            return
        if self._have_moved():
            self._arrange()
        self._store.core.pull(self._wanted, False)
        for name in self._elsewhere:
            self._elsewhere[name] = _checksum(self.tensors[name].detach().copy_(self._rooms[name]))
        self._watch.mark()

    def edited(self) -> list[str]:
        """Since the last pull, or the last `send`."""
        names = [self._watched[place] for place in self._watch.changed()]
        if self._have_moved():
            others = set(self._watched).difference(names)
            names += [name for name in others if not torch.equal(on_host(self.tensors[name]), self._rooms[name])]
        for name, checksum in self._elsewhere.items():
            if not torch.equal(_checksum(self.tensors[name]).cpu(), checksum.cpu()):
                names.append(name)
        return names

    def send(self, names: list[str]) -> None:
        for name in names:
            self._store.core.edit(name, None, on_host(self.tensors[name]).numpy())
        if names:
            self.mark()

    def mark(self) -> None:
        """From here on, the present values are no edit."""
        self._arrange()


def _checksum(values: torch.Tensor) -> torch.Tensor:
    """On the tensor's own device. The products tell the order of the values."""
    bits = values.detach().float().flatten().view(torch.int32)
    return torch.stack([bits.sum(), (bits[1:] * bits[:-1]).sum()])


def _tensor_of(raw: Any, dtype: torch.dtype, shape: tuple[int, ...], device: str) -> torch.Tensor:
    values = torch.from_numpy(numpy.array(raw)).view(dtype) if len(raw) else torch.empty(0, dtype=dtype, device="cpu")
    return values.reshape(shape).to(device)


class TensorPickler(Pickler):
    """PyTorch's own way takes all that a view is a part of, and gives other bytes each time."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is not torch.Tensor or value.layout != torch.strided or value.is_quantized:
            return NotImplemented
        flat = torch.empty(value.numel(), dtype=value.dtype, device="cpu").copy_(value.detach().reshape(-1))
        return _tensor_of, (flat.view(torch.uint8).numpy(), value.dtype, tuple(value.shape), value.device.type)
