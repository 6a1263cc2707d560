"""Moves values between the host and another device, in as few copies as it can, and through pinned memory."""

from collections.abc import Sequence
from typing import Any

import torch


def host_room(size: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """For values that come from that device, or go there."""
    return torch.empty(size, dtype=dtype, device="cpu", pin_memory=device.type == "cuda")


def upload(room: torch.Tensor, device: torch.device) -> torch.Tensor:
    """It does not wait, so leave `room` as it is. PyTorch hands its memory out again only once it has been read."""
    return room.to(device, non_blocking=device.type == "cuda")


def download(tensors: Sequence[torch.Tensor], dtype: torch.dtype) -> list[torch.Tensor]:
    """Each on the host, contiguous and of that type, with one copy for each other device."""
    results: list[Any] = [one.detach().to(dtype).contiguous() if one.is_cpu else None for one in tensors]
    by_device: dict[torch.device, list[int]] = {}
    for at, result in enumerate(results):
        if result is None:
            by_device.setdefault(tensors[at].device, []).append(at)
    for device, places in by_device.items():
        flat = [tensors[at].detach().to(dtype).reshape(-1) for at in places]
        joined = torch.cat(flat) if len(flat) > 1 else flat[0]
        room = host_room(len(joined), dtype, device).copy_(joined)
        for at, part in zip(places, room.split_with_sizes([len(one) for one in flat]), strict=True):
            results[at] = part.view(tensors[at].shape)
    return results
