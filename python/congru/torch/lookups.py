"""Fetches rows of the store, and pools them. Tables of one width are handled together."""

from collections.abc import Sequence
from typing import Any

import torch

from congru import _core
from congru.torch.copies import on_host
from congru.torch.device_pooling import pool_on_device
from congru.torch.rows import TENSORS, Rows
from congru.torch.uses import (
    Use,
    hand_on_gradient,
    ids_on_host,
    prepare_for_gradient,
    refuse_second_derivative,
    refuse_tracing,
    use_of,
)


class _Pool(torch.autograd.Function):
    """On the host, for look-ups of one width. Its tensors are their tables' weights, and then any sample weights."""

    @staticmethod
    def forward(ctx: Any, uses: Sequence[Use], *tensors: torch.Tensor | None) -> tuple[torch.Tensor, ...]:
        ctx.uses = uses
        ctx.set_materialize_grads(False)
        rows: Rows = uses[0][0].rows
        lookups = [use[1] for use in uses]
        sizes = [lookup.bags for lookup in lookups]
        out = torch.empty(sum(sizes), rows.width, dtype=torch.float32, device="cpu")
        rows.pooler.pool(TENSORS, lookups, out, torch.get_num_threads())
        if len(uses) == 1:
            return (out,)
        # Unlike views, these may be changed in place.
        outs = out.unsafe_split_with_sizes(sizes)
        if not all(needs := ctx.needs_input_grad[1:]):
            ctx.mark_non_differentiable(*(out for at, out in enumerate(outs) if not any(needs[at :: len(uses)])))
        return tuple(outs)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        uses, needs = ctx.uses, ctx.needs_input_grad
        refuse_second_derivative(uses)
        nodes = ctx.next_functions
        results: list[torch.Tensor | None] = [None] * len(needs)
        places = [at for at, gradient in enumerate(gradients) if gradient is not None]
        fates = [prepare_for_gradient(uses[at][0].rows, nodes[at][0]) for at in places]
        lookups, given = [uses[at][1] for at in places], [gradients[at] for at in places]
        uses[0][0].rows.pooler.backward(TENSORS, lookups, given, torch.get_num_threads())
        for at, fate in zip(places, fates, strict=True):
            weight, lookup, weights = uses[at]
            results[1 + at] = hand_on_gradient(weight.rows, lookup, fate)
            if weights is not None and needs[1 + len(uses) + at]:
                results[1 + len(uses) + at] = _weight_gradient(lookup, gradients[at], weights)
        return tuple(results)


def _weight_gradient(lookup: _core.Lookup, gradient: Any, weights: torch.Tensor) -> Any:
    of_weights = torch.zeros(weights.shape, dtype=torch.float32, device="cpu")
    lookup.write_weight_gradient(on_host(gradient).numpy(), of_weights.numpy())
    return of_weights.to(weights)


def _pool_on_host(uses: Sequence[Use]) -> Sequence[torch.Tensor]:
    tensors = [use[0] for use in uses]
    if any(use[2] is not None for use in uses):
        tensors += [use[2] for use in uses]
    outs: Sequence[torch.Tensor] = _Pool.apply(uses, *tensors)  # type: ignore[no-untyped-call]
    return outs


def _fetch(uses: Sequence[Use]) -> None:
    """All rows of one store come in one round trip."""
    by_store: dict[Any, list[Use]] = {}
    for use in uses:
        by_store.setdefault(use[0].rows.store, []).append(use)
    for store, own in by_store.items():
        store.catch_up()
        wanted = []
        for weight, lookup, _ in own:
            rows: Rows = weight.rows
            rows.is_as_started = False
            if rows.held is None:
                wanted.append(lookup)
            else:
                lookup.set_rows(on_host(rows.held[torch.from_numpy(lookup.distinct())]))
        if wanted:
            rows.pooler.sort_ids(wanted, torch.get_num_threads())
            store.core.fill_lookups(wanted)
        store.send_hints()


def look_up(uses: Sequence[Use]) -> list[torch.Tensor]:
    _fetch(uses)
    groups: dict[Any, list[int]] = {}
    for at, (weight, lookup, _) in enumerate(uses):
        rows: Rows = weight.rows
        # A GPU has no deterministic backward pass for maxima.
        groups.setdefault(rows.width if rows.is_on_cpu or lookup.mode == "max" else rows.device, []).append(at)
    outs: list[Any] = [None] * len(uses)
    for key, places in groups.items():
        own = [uses[at] for at in places] if len(groups) > 1 else uses
        for at, out in zip(places, _pool_on_host(own) if type(key) is int else pool_on_device(own, key), strict=True):
            rows = uses[at][0].rows
            if not rows.is_on_cpu or rows.dtype is not torch.float32:
                out = out.to(rows.device, rows.dtype)
            outs[at] = rows.hand_out(out)
    return outs


def look_up_bags(weight: Any, ids: Any, offsets: Any, *options: Any) -> torch.Tensor:
    """The options are those of `use_of`."""
    refuse_tracing(weight.rows.name)
    if not weight.rows.is_on_cpu:
        ids, offsets = ids_on_host([ids, offsets])
    return look_up([use_of(weight, ids, offsets, *options)])[0]


def look_up_rows(weight: Any, ids: torch.Tensor, padding: int | None = None, training: bool = True) -> torch.Tensor:
    return look_up_bags(weight, ids, None, None, "rows", False, padding, training).reshape(
        *ids.shape, weight.rows.width
    )
