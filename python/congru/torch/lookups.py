"""Fetches and pools rows of the store, and keeps their gradient for the step."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

from congru import _core
from congru.torch.copies import on_host
from congru.torch.gradients import RowGradient
from congru.torch.rows import Rows

_CPU = torch.device("cpu")


@dataclasses.dataclass(slots=True)
class Use:
    """One look-up in one table."""

    weight: Any
    lookup: _core.Lookup
    sample_weights: torch.Tensor | None
    training: bool


class _Pool(torch.autograd.Function):
    """For several look-ups at once. Its tensors are their tables' weights, and then their sample weights."""

    @staticmethod
    def forward(ctx: Any, uses: Sequence[Use], *tensors: torch.Tensor | None) -> tuple[torch.Tensor, ...]:
        ctx.uses = uses
        ctx.set_materialize_grads(False)
        outs = []
        for use in uses:
            rows: Rows = use.weight.rows
            out = torch.empty(use.lookup.bags, rows.width, dtype=torch.float32, device="cpu")
            use.lookup.pool(out.numpy())
            outs.append(out if rows.dtype == torch.float32 and rows.device == _CPU else out.to(rows.device, rows.dtype))
        if len(uses) > 1:
            needs = ctx.needs_input_grad[1:]
            ctx.mark_non_differentiable(*(out for at, out in enumerate(outs) if not any(needs[at :: len(uses)])))
        return tuple(outs)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        count, nodes, needs = len(ctx.uses), ctx.next_functions, ctx.needs_input_grad
        if torch.is_grad_enabled():
            raise RuntimeError(
                f"a look-up in {ctx.uses[0].weight.rows.name} has no second derivative; with create_graph=True, "
                "differentiate with respect to the rows that it returns"
            )
        results: list[torch.Tensor | None] = [None] * (1 + 2 * count)
        for at, gradient in enumerate(gradients):
            if gradient is not None:
                of_both = _backward(ctx.uses[at], gradient, nodes[at][0], needs[1 + count + at])
                results[1 + at], results[1 + count + at] = of_both
        return tuple(results)


def _backward(use: Use, gradient: torch.Tensor, node: Any, needs_sample_gradient: bool) -> tuple[Any, Any]:
    """The gradients that autograd is to get: of the table, whose `node` it is, and of the sample weights."""
    rows: Rows = use.weight.rows
    accumulates, is_returned = _fate_of_gradient(node, rows)
    if not accumulates and rows.gradient:
        rows.gradient.merge()
    if not gradient.is_cpu or gradient.dtype != torch.float32 or gradient.stride(1) != 1:
        gradient = on_host(gradient)
    weights = use.sample_weights if needs_sample_gradient else None
    of_weights = None if weights is None else torch.zeros(weights.shape, dtype=torch.float32, device="cpu")
    use.lookup.backward(gradient.numpy(), of_weights)
    own = (accumulates and rows.gradient) or rows.new_gradient()
    if use.lookup not in own.lookups:
        own.lookups.append(use.lookup)
    of_table = None
    if accumulates:
        rows.gradient = own
    elif is_returned:
        of_table = own.as_whole() if rows.has_hooks else RowGradient(own)
    else:
        own.drop_lookups()
    return of_table, None if of_weights is None else of_weights.to(weights)


def _fate_of_gradient(node: Any, rows: Rows) -> tuple[bool, bool]:
    """Whether it just goes into `.grad`, which spares autograd a tensor; and else whether autograd wants it."""
    try:
        is_wanted = node is not None and torch._C._will_engine_execute_node(node)
    except RuntimeError:  # It is one of the inputs of autograd.grad.
        return False, True
    return is_wanted and not rows.has_hooks, is_wanted


def whole_numbers(name: str, what: str, given: torch.Tensor) -> Any:
    if not isinstance(given, torch.Tensor) or given.dtype not in (torch.int64, torch.int32):
        found = given.dtype if isinstance(given, torch.Tensor) else type(given).__name__
        raise TypeError(f'the {what} for "{name}" must be a tensor of int64 or int32, and not {found}')
    if torch._C._functorch.is_batchedtensor(given):
        raise RuntimeError(f'torch.vmap cannot map a look-up in "{name}"; give it all ids at once')
    return (given.contiguous() if given.is_cpu and given.dtype == torch.int64 else on_host(given, torch.int64)).numpy()


def refuse_tracing(name: str) -> None:
    if torch._C._is_tracing() or torch.compiler.is_exporting():
        raise RuntimeError(
            f"{name} cannot be traced or exported, which would keep only the example's rows; "
            "export congru.torch.to_torch(model)"
        )


def _use_of(weight: Any, ids: Any, starts: Any, weights: Any, mode: str, padding: int | None, training: bool) -> Use:
    rows: Rows = weight.rows
    host_weights = None if weights is None else on_host(weights).numpy()
    lookup = _core.Lookup(rows.name, rows.count or 0, rows.width, ids, starts, host_weights, mode, padding, rows.spare)
    return Use(weight, lookup, weights, training)


def use_of_bags(
    weight: Any,
    ids: torch.Tensor,
    offsets: torch.Tensor | None,
    weights: torch.Tensor | None,
    mode: str,
    include_last_offset: bool,
    padding: int | None,
    training: bool = True,
) -> Use:
    name = weight.rows.name
    refuse_tracing(name)
    numbers = whole_numbers(name, "ids", ids)
    if weights is not None and (mode != "sum" or weights.shape != ids.shape):
        raise ValueError(f'"{name}" takes per_sample_weights only with mode="sum", and in the shape of the ids')
    if numbers.ndim == 2 and offsets is None:
        starts = (torch.arange(len(numbers), device="cpu") * numbers.shape[1]).numpy()
        return _use_of(weight, numbers, starts, weights, mode, padding, training)
    if numbers.ndim != 1 or offsets is None or offsets.dim() != 1:
        raise ValueError(f'"{name}" takes ids of two dimensions, or ids and offsets of one each')
    starts = whole_numbers(name, "offsets", offsets)
    if include_last_offset:
        if len(starts) == 0 or starts[-1] != len(numbers):
            raise ValueError(f'"{name}" has include_last_offset, so its offsets must end with {len(numbers)}')
        starts = starts[:-1]
    return _use_of(weight, numbers, starts, weights, mode, padding, training)


def look_up_rows(weight: Any, ids: torch.Tensor, padding: int | None = None, training: bool = True) -> torch.Tensor:
    refuse_tracing(weight.rows.name)
    use = _use_of(weight, whole_numbers(weight.rows.name, "ids", ids), None, None, "sum", padding, training)
    return look_up([use])[0].reshape(*ids.shape, weight.rows.width)


def look_up(uses: Sequence[Use]) -> list[torch.Tensor]:
    """All rows of one store come in one round trip."""
    wanted: dict[Any, list[tuple[_core.Lookup, bool]]] = {}
    for use in uses:
        rows: Rows = use.weight.rows
        rows.catch_up()
        rows.is_as_started = False
        if rows.held is not None:
            use.lookup.set_rows(on_host(rows.held[torch.from_numpy(use.lookup.distinct())]))
            continue
        # In evaluation, an id without a row reads as zeros.
        known_only = rows.count is None and not (use.training and torch.is_grad_enabled() and use.weight.requires_grad)
        wanted.setdefault(rows.store, []).append((use.lookup, known_only))
    for store, lookups in wanted.items():
        store.core.fill_lookups(lookups)
    pool: Any = _Pool.apply
    outs = pool(uses, *[use.weight for use in uses], *[use.sample_weights for use in uses]) if uses else ()
    return [use.weight.rows.hand_out(out) for use, out in zip(uses, outs, strict=True)]
