"""The rules' state, under torch.optim's names."""

from collections.abc import Mapping
from typing import Any, NoReturn

import torch

from congru.rules import SGD, Adadelta, Adagrad, Adam, RowWiseAdagrad, Rule
from congru.torch.copies import on_host
from congru.torch.dense import shape_in_store
from congru.torch.replica import Replica


class StateOnServers(dict[Any, Any]):
    """For `optimizer.state`, where a reader or a writer would otherwise be ignored."""

    def _refuse(self, *_: object) -> NoReturn:
        raise RuntimeError("the optimizer's state is on the servers; use state_dict() and load_state_dict()")

    __getitem__ = __setitem__ = __delitem__ = clear = get = pop = setdefault = update = _refuse  # type: ignore[assignment]


def _kinds_of_state(rule: Rule) -> tuple[str, ...]:
    if isinstance(rule, SGD):
        return ("momentum_buffer",) if rule.momentum else ()
    if isinstance(rule, Adam):
        return "exp_avg", "exp_avg_sq"
    if isinstance(rule, Adadelta):
        return "square_avg", "acc_delta"
    return ("sum",) if isinstance(rule, Adagrad) else ()


def _extent(replica: Replica, name: str, value: Any) -> tuple[Any, tuple[int, int]]:
    """The ids of a table for any id, and the parameter's shape in the store."""
    if name not in replica.tables:
        return None, shape_in_store(value)
    rows = value.rows
    count = replica.row_count(name) if rows.count is None else rows.count
    rows.require_room(count * rows.width)
    return replica.ids(name) if rows.count is None else None, (count, rows.width)


def pull_state(replica: Replica, parameters: Mapping[str, Any], rules: Mapping[str, Rule]) -> dict[str, dict[str, Any]]:
    replica.catch_up()
    updates = zip(parameters, replica.core.updates(list(parameters)), strict=True)
    state = {name: {"step": torch.tensor(float(count), device="cpu")} for name, count in updates if count > 0}
    # The dense parameters' state of one kind comes all at once.
    for number in (1, 2):
        for name, own in state.items():
            rule, kinds = rules[name], _kinds_of_state(rules[name])
            if len(kinds) < number:
                continue
            ids, shape = _extent(replica, name, parameters[name])
            values = torch.empty(shape, dtype=torch.float32, device="cpu")
            replica.core.pull([(name, ids, values.numpy())], True, number)
            if ids is not None:
                own["ids"] = torch.from_numpy(ids)
            if isinstance(rule, RowWiseAdagrad):
                values = values[:, 0].clone()
            elif ids is None:
                values = values.reshape(parameters[name].shape)
            own[kinds[number - 1]] = values + rule.initial_accumulator_value if isinstance(rule, Adagrad) else values
    return state


def _as_in_store(name: str, rule: Rule, kind: str, own: Mapping[str, Any], value: Any, shape: tuple[int, int]) -> Any:
    if not own:
        return torch.zeros(shape, dtype=torch.float32, device="cpu")
    expected = shape[:1] if isinstance(rule, RowWiseAdagrad) else shape if "ids" in own else tuple(value.shape)
    if kind not in own or tuple(own[kind].shape) != expected:
        raise ValueError(f'the state of "{name}" needs {kind} of the shape {expected}; load that of the same rules')
    values = on_host(own[kind].to_dense())
    if isinstance(rule, Adagrad):
        values = (values - rule.initial_accumulator_value).clamp(min=0)
    return values[:, None].expand(shape).contiguous() if isinstance(rule, RowWiseAdagrad) else values


def assign_state(
    replica: Replica, parameters: Mapping[str, Any], rules: Mapping[str, Rule], state: Mapping[str, Mapping[str, Any]]
) -> None:
    """Every rank calls this, and rank 0's state counts."""
    if replica.in_loop:
        raise RuntimeError("load_state_dict waits for every rank, so call it before or after a loop")
    with replica.together():
        edits = []
        for name, value in parameters.items():
            own = state.get(name, {})
            for number, kind in enumerate(_kinds_of_state(rules[name]), 1):
                ids, shape = _extent(replica, name, value)
                if own and ids is not None and not torch.equal(torch.from_numpy(ids), own["ids"].cpu()):
                    raise ValueError(f'the state of "{name}" is for other ids; load the model\'s state_dict first')
                edits.append((name, ids, _as_in_store(name, rules[name], kind, own, value, shape).numpy(), number))
        for edit in edits if replica.rank == 0 else ():
            replica.core.edit(*edit)
        # torch.optim.SGD keeps no count, and needs to know only whether there has been a step.
        counts = {name: int(own.get("step", 1)) if own else 0 for name, own in state.items()}
        replica.core.set_updates([(name, counts.get(name, 0)) for name in parameters])
