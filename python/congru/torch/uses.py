"""One look-up in one table, from its arguments to what becomes of its gradient."""

from collections.abc import Sequence
from typing import Any

import torch

from congru import _core
from congru.torch.copies import on_host
from congru.torch.gradients import RowGradient
from congru.torch.rows import Rows
from congru.torch.transfers import download

# A table's weight, its look-up, and the sample weights. It is a tuple, since a step may make hundreds.
Use = tuple[Any, _core.Lookup, torch.Tensor | None]


def is_tracing() -> bool:
    return torch._C._is_tracing() or torch.compiler.is_exporting()


def refuse_tracing(name: str) -> None:
    if is_tracing():
        raise RuntimeError(
            f"{name} cannot be traced or exported, which would keep only the example's rows; "
            "export congru.torch.to_torch(model)"
        )


def ids_on_host(given: Sequence[Any]) -> list[Any]:
    """The same, but the ids and offsets among them come from their device together."""
    far = {
        id(one): one
        for one in given
        if isinstance(one, torch.Tensor) and not one.is_cpu and one.dtype in (torch.int64, torch.int32)
    }
    near = dict(zip(far, download(list(far.values()), torch.int64), strict=True))
    return [near.get(id(one), one) for one in given]


def use_of(
    weight: Any,
    ids: Any,
    offsets: Any,
    weights: torch.Tensor | None,
    mode: str,
    has_last_offset: bool,
    padding: int | None,
    training: bool,
) -> Use:
    """The mode "rows" gives each id's row."""
    rows: Rows = weight.rows
    host_weights = None
    if weights is not None:
        if mode != "sum" or weights.shape != getattr(ids, "shape", weights.shape):
            raise ValueError(
                f'"{rows.name}" takes per_sample_weights only with mode="sum", and in the shape of the ids'
            )
        host_weights = on_host(weights).numpy() if rows.is_on_cpu else None
    lookup = _core.Lookup(rows.table, ids, offsets, host_weights, mode, has_last_offset, padding)
    # In evaluation, an id without a row reads as zeros.
    if rows.count is None:
        with torch._C.DisableTorchFunctionSubclass():
            lookup.known_only = not (training and torch.is_grad_enabled() and weight.requires_grad)
    if rows.on_lookup:
        rows.on_lookup(weight, ids, mode, padding)
    return weight, lookup, weights


def refuse_second_derivative(uses: Sequence[Use]) -> None:
    if torch.is_grad_enabled():
        raise RuntimeError(
            f"a look-up in {uses[0][0].rows.name} has no second derivative; with create_graph=True, "
            "differentiate with respect to the rows that it returns"
        )


def prepare_for_gradient(rows: Rows, node: Any) -> bool | None:
    """Before a look-up in the table of that autograd `node` gets its gradient.

    It returns True if that just goes into `.grad`, which spares autograd a tensor; False if autograd wants it; and
    None if nobody does.
    """
    try:
        fate = not rows.has_hooks if node is not None and torch._C._will_engine_execute_node(node) else None
    except RuntimeError:  # It is one of the inputs of autograd.grad.
        fate = False
    if not fate and rows.gradient:
        rows.gradient.merge()
    return fate


def hand_on_gradient(rows: Rows, lookup: _core.Lookup, fate: bool | None) -> torch.Tensor | None:
    """Afterwards. It returns what autograd is to get."""
    if fate:
        rows.add_gradient(lookup)
        return None
    if fate is None:
        lookup.clear_gradient()
        return None
    own = rows.new_gradient()
    own.lookups.append(lookup)
    return own.as_whole() if rows.has_hooks else RowGradient(own)
