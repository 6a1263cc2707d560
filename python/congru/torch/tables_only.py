"""Keeps DistributedDataParallel and the script's own optimizer away from the tables."""

import functools
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from congru.torch.tables import Table, table_modules


def _leave_tables_out(parent: torch.nn.Module, name: str, model: torch.nn.Module | None) -> None:
    if not isinstance(parent, DistributedDataParallel) or name != "module" or model is None:
        return
    tables = table_modules(model)
    for key, value in model.named_parameters(remove_duplicate=False):
        if id(value) in tables:
            parent.parameters_to_ignore |= {key, f".{key}"}
    for table in tables.values():
        if isinstance(table, Table):
            table.needs_optimizer = True


# Lightning wraps the model before it asks for the optimizers, so the import does this.
torch.nn.modules.module.register_module_module_registration_hook(_leave_tables_out)


def hide_from_other_optimizers(owner: torch.optim.Optimizer, weights: Iterable[torch.Tensor]) -> Callable[[], None]:
    """So that they may be made from model.parameters(). It lasts until the result is called, or `owner` goes."""
    hidden, kind = set(map(id, weights)), type(owner)
    taken: dict[int, list[tuple[dict[str, Any], list[torch.Tensor]]]] = {}

    def before(optimizer: Any, *_: object) -> None:
        if not isinstance(optimizer, kind):
            taken.setdefault(id(optimizer.param_groups), [(group, group["params"]) for group in optimizer.param_groups])
            for group in optimizer.param_groups:
                group["params"] = [value for value in group["params"] if id(value) not in hidden]

    def after(optimizer: Any, *_: object) -> None:
        for group, parameters in taken.pop(id(optimizer.param_groups), ()):
            group["params"] = parameters
        # Its zero_grad may come before the tables' step.
        if not isinstance(optimizer, kind) and "zero_grad" not in vars(optimizer) and has_tables(optimizer):
            optimizer.zero_grad = functools.partial(zero_grad, weakref.proxy(optimizer), type(optimizer).zero_grad)

    def has_tables(optimizer: Any) -> bool:
        return any(id(value) in hidden for group in optimizer.param_groups for value in group["params"])

    def zero_grad(optimizer: Any, original: Callable[..., None], *given: Any, **options: Any) -> None:
        is_in_closure = id(optimizer.param_groups) in taken
        before(optimizer)
        original(optimizer, *given, **options)
        if not is_in_closure:
            after(optimizer)

    handles = register_optimizer_step_pre_hook(before), register_optimizer_step_post_hook(after)

    def remove() -> None:
        hidden.clear()
        for handle in handles:
            handle.remove()

    return weakref.finalize(owner, remove)
