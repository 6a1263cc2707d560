"""A rank's copies of the store's parameters, and which of them the script has edited."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy
import torch
from torch._compile import _disable_dynamo

from congru import _core
from congru._values import Pickler
from congru.store import Store
from congru.torch.transfers import download, host_room, upload


def gradient_on_host(gradient: torch.Tensor) -> Any:
    """Autograd may give a sparse one, or zeros without memory."""
    return gradients_on_host([gradient])[0]


def gradients_on_host(gradients: Sequence[torch.Tensor]) -> list[Any]:
    dense = [torch.zeros_like(one) if one._is_zerotensor() else one.to_dense().resolve_neg() for one in gradients]
    return [one.numpy() for one in download(dense, torch.float32)]


def declare_form(
    store: Store, name: str, shape: Sequence[int], dtype: torch.dtype, aliases: Sequence[str] = ()
) -> None:
    store.core.set_form(name, list(shape), str(dtype).removeprefix("torch."), list(aliases))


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
        self._rooms: dict[str, torch.Tensor] = {}  # The own memory of those that the store can write to.
        self._elsewhere: dict[torch.device, list[str]] = {}  # The others.
        for name, value in self.tensors.items():
            if value.is_cpu and value.dtype == torch.float32 and value.is_contiguous():
                self._rooms[name] = value.detach()
            else:
                self._elsewhere.setdefault(value.device, []).append(name)
        self._wanted = [(name, None, room.numpy()) for name, room in self._rooms.items()]
        self._watched = list(self._rooms)
        self._watch = _core.WatchedArrays([room for _, _, room in self._wanted])
        self._take_marks()

    def _checksums(self) -> list[torch.Tensor]:
        return [torch.stack([_checksum(self.tensors[name]) for name in names]) for names in self._elsewhere.values()]

    def _take_marks(self) -> None:
        self._watch.mark()
        self._marks = self._checksums() if self._elsewhere else []

    def _have_moved(self) -> bool:
        return self._addresses != [value.data_ptr() for value in self.tensors.values()]

    def pull(self) -> None:
        if not self.tensors:
            return
        if self._have_moved():
            self._arrange()
        self._pull_elsewhere() if self._elsewhere else self._store.core.pull(self._wanted, False)
        self._take_marks()

    def _pull_elsewhere(self) -> None:
        wanted, rooms = list(self._wanted), []
        for device, names in self._elsewhere.items():
            sizes = [self.tensors[name].numel() for name in names]
            rooms.append((host_room(sum(sizes), torch.float32, device), sizes))
            wanted += [
                (name, None, part.numpy())
                for name, part in zip(names, rooms[-1][0].split_with_sizes(sizes), strict=True)
            ]
        self._store.core.pull(wanted, False)
        for (device, names), (room, sizes) in zip(self._elsewhere.items(), rooms, strict=True):
            for name, part in zip(names, upload(room, device).split_with_sizes(sizes), strict=True):
                self.tensors[name].detach().copy_(part.view(self.tensors[name].shape))

    def _differences(self) -> list[torch.Tensor]:
        """For each other device, and on it: which of its tensors have changed."""
        if self._have_moved():
            now = [[_checksum(self.tensors[name]).cpu() for name in names] for names in self._elsewhere.values()]
            return [(torch.stack(own) != marks.cpu()).any(1) for own, marks in zip(now, self._marks, strict=True)]
        return [(now != marks).any(1) for now, marks in zip(self._checksums(), self._marks, strict=True)]

    def _edited_on_host(self) -> list[str]:
        names = [self._watched[place] for place in self._watch.changed()]
        if self._have_moved():
            others = set(self._watched).difference(names)
            names += [name for name in others if not torch.equal(on_host(self.tensors[name]), self._rooms[name])]
        return names

    def edited(self, *others: "Copies") -> list[str]:
        """Here and in the others, since the last pull or `send`."""
        every = [copies for copies in (self, *others) if copies.tensors]
        names = [name for copies in every for name in copies._edited_on_host()]
        if elsewhere := [own for copies in every for own in copies._elsewhere.values()]:
            changed = download([one for copies in every for one in copies._differences()], torch.bool)
            for own, flags in zip(elsewhere, changed, strict=True):
                names += [name for name, flag in zip(own, flags.tolist(), strict=True) if flag]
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
