"""Pools look-ups on their tables' device. The distinct rows go up in one copy, and their gradients come down in one."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional

from congru import _core
from congru.torch.transfers import download, host_room, upload
from congru.torch.uses import Use, hand_on_gradient, prepare_for_gradient, refuse_second_derivative


@dataclasses.dataclass
class _Group:
    """Look-ups that are pooled as one."""

    width: int
    mode: str
    has_weights: bool
    places: list[int] = dataclasses.field(default_factory=list)  # Among all uses.
    lookups: list[_core.Lookup] = dataclasses.field(default_factory=list)
    have_gradients: list[bool] = dataclasses.field(default_factory=list)


class _Rows(torch.autograd.Function):
    """Makes each group's rows, which are on the device already, depend on the tables' weights."""

    @staticmethod
    def forward(ctx: Any, uses: Sequence[Use], groups: list[_Group], rows: list[torch.Tensor], *_: Any) -> Any:
        ctx.uses, ctx.groups = uses, groups
        ctx.set_materialize_grads(False)
        return tuple(rows)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        uses, nodes = ctx.uses, ctx.next_functions
        refuse_second_derivative(uses)
        results: list[torch.Tensor | None] = [None] * len(uses)
        groups = [group for group, gradient in zip(ctx.groups, gradients, strict=True) if gradient is not None]
        on_host = download([gradient for gradient in gradients if gradient is not None], torch.float32)
        for group, gradient in zip(groups, on_host, strict=True):
            places = [at for at, has_one in zip(group.places, group.have_gradients, strict=True) if has_one]
            fates = [prepare_for_gradient(uses[at][0].rows, nodes[at][0]) for at in places]
            _core.add_joined_gradient(group.lookups, group.have_gradients, gradient.numpy())
            for at, fate in zip(places, fates, strict=True):
                results[at] = hand_on_gradient(uses[at][0].rows, uses[at][1], fate)
        return None, None, None, *results


class _Split(torch.autograd.Function):
    """Into each look-up's bags. A table whose bags were not used has no gradient, which is not one of zeros."""

    @staticmethod
    def forward(ctx: Any, group: _Group, are_trained: list[bool], pooled: torch.Tensor) -> Any:
        ctx.group, ctx.sizes = group, [lookup.bags for lookup in group.lookups]
        ctx.set_materialize_grads(False)
        outs = [part.clone() for part in pooled.split_with_sizes(ctx.sizes)]
        ctx.mark_non_differentiable(*(out for out, is_trained in zip(outs, are_trained, strict=True) if not is_trained))
        return tuple(outs)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        ctx.group.have_gradients = [gradient is not None for gradient in gradients]
        like = next((gradient for gradient in gradients if gradient is not None), None)
        if like is None:
            return None, None, None
        pairs = zip(gradients, ctx.sizes, strict=True)
        return (
            None,
            None,
            torch.cat([like.new_zeros(size, like.shape[1]) if one is None else one for one, size in pairs]),
        )


def _upload(groups: list[_Group], device: torch.device) -> list[list[torch.Tensor]]:
    """For each group: its rows; each id's place among them; the bags' starts; and the ids' positions, if needed."""
    counts = [_core.joined_sizes(group.lookups) for group in groups]
    sizes = [
        [-(-floats // 2), ids, bags, ids * group.has_weights]
        for group, (floats, ids, bags) in zip(groups, counts, strict=True)
    ]
    room = host_room(sum(map(sum, sizes)), torch.int64, device)
    for group, own, part, count in zip(
        groups, sizes, room.split_with_sizes(list(map(sum, sizes))), counts, strict=True
    ):
        numbers = part.numpy()
        _core.join_lookups(group.lookups, numbers[: own[0]].view("float32")[: count[0]], numbers[own[0] :])
    parts = iter(upload(room, device).split_with_sizes([size for own in sizes for size in own]))
    return [
        [next(parts).view(torch.float32)[:floats].view(-1, group.width), next(parts), next(parts), next(parts)]
        for group, (floats, _, _) in zip(groups, counts, strict=True)
    ]


def pool_on_device(uses: Sequence[Use], device: torch.device) -> list[torch.Tensor]:
    by_kind: dict[tuple[int, str, bool], _Group] = {}
    for at, (weight, lookup, weights) in enumerate(uses):
        kind = weight.rows.width, lookup.mode, weights is not None
        group = by_kind.setdefault(kind, _Group(*kind))
        group.places.append(at)
        group.lookups.append(lookup)
    groups = list(by_kind.values())
    uploaded = _upload(groups, device)
    apply: Any = _Rows.apply
    all_rows = apply(uses, groups, [parts[0] for parts in uploaded], *[use[0] for use in uses])
    outs: list[Any] = [None] * len(uses)
    for group, rows, (_, places, starts, positions) in zip(groups, all_rows, uploaded, strict=True):
        own: list[Any] = [uses[at] for at in group.places]
        factors = None
        if group.has_weights:
            factors = torch.cat([use[2].to(device, torch.float32).reshape(-1) for use in own])[positions]
        pooled = functional.embedding_bag(places, rows, starts, mode=group.mode, per_sample_weights=factors)
        with torch._C.DisableTorchFunctionSubclass():
            are_trained = [use[0].requires_grad or (use[2] is not None and use[2].requires_grad) for use in own]
        split: Any = _Split.apply
        for at, out in zip(group.places, split(group, are_trained, pooled), strict=True):
            outs[at] = out
    return outs
