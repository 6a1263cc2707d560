"""Points a model at a save, for serving."""

import math
from collections.abc import Sequence
from typing import Any, NoReturn, cast

import numpy
import torch

from congru import _core
from congru._program import UsageError
from congru.saved import SavedModel
from congru.store import Array, Path
from congru.torch.buffers import places_of_buffers, saved_tensor
from congru.torch.passes import Passes, guard_passes
from congru.torch.replica import plain_name
from congru.torch.tables import rows_for, table_modules
from congru.torch.weight import TableWeight, become_table_weight, is_on_servers


def restore(model: torch.nn.Module, folder: Path, strict: bool = True) -> SavedModel:
    """Fills the model's parameters and buffers, points its tables at the save, and sets evaluation mode.

    The result's `refresh()` brings the model to the newest checkpoint, between its passes. Unless `strict`, what only
    the model or only the save has is left out.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"restore() takes a torch.nn.Module and then a folder, and not {type(model).__name__}")
    return _Restored(model, folder, strict)


class _SavedTables:
    """What a table needs of a store, from a step of a save. It is its own `core`."""

    has_own_servers = True

    def __init__(self, step: _core.SavedStep) -> None:
        self.step, self.core = step, self

    def catch_up(self) -> None:
        """A save is never behind, and takes no hints."""

    send_hints = catch_up

    def fill_lookups(self, lookups: list[_core.Lookup]) -> None:
        self.step.fill_lookups(lookups)

    def row_count(self, name: str) -> int:
        return self.step.shape(name)[0]

    def ids(self, name: str) -> Array:
        return self.step.ids(name)

    def pull(self, wanted: str | Sequence[tuple[str, Array, Array]], ids: Array = None) -> Array:
        """As the store's, or as its core's."""
        if isinstance(wanted, str):
            out = numpy.empty(
                (self.row_count(wanted) if ids is None else len(ids), self.step.columns(wanted)), numpy.float32
            )
            self.step.pull(wanted, ids, out)
            return out
        for one in wanted:
            self.step.pull(*one)
        return None

    def _refuse(self, name: str, *_: object) -> NoReturn:
        raise RuntimeError(f'"{name}" is read from a save, and cannot be changed; change congru.torch.to_torch(model)')

    assign = edit = draw_rows = _refuse


class _Restored(SavedModel):
    def __init__(self, model: torch.nn.Module, folder: Path, strict: bool) -> None:
        super().__init__(folder)
        self._model, self._strict, self._passes = model, strict, Passes()
        step = self._now()
        self._store = _SavedTables(step)
        tensors, modules = self._fitting(step), table_modules(model)
        self._tables = {name: one for name, one in tensors.items() if type(one) is TableWeight or id(one) in modules}
        values, pooler = self._read(step, tensors), _core.Pooler()
        for name, weight in self._tables.items():
            if (
                is_on_servers(weight)
                and not isinstance(weight.rows.store, _SavedTables)
                and not weight.rows.store.is_closed
            ):
                raise RuntimeError(
                    f'an Optimizer is training "{name}"; restore another copy of the model, or use optimizer.load'
                )
        for name, weight in self._tables.items():
            if type(weight) is not TableWeight:
                modules[id(weight)]._buffers.pop("ids", None)
                become_table_weight(weight, rows_for(modules[id(weight)]))
            weight.rows.attach(cast(Any, self._store), name, pooler)
            weight.rows.leave_optimizer()
        self._write(step, tensors, values)
        guard_passes(model.eval(), self._passes)

    def _fitting(self, step: _core.SavedStep) -> dict[str, Any]:
        """The model's tensors that the save has, by name."""
        modules = table_modules(self._model)
        every: dict[str, Any] = {plain_name(name): one for name, one in self._model.named_parameters()}
        # An Optimizer keeps no others.
        stored = {
            name
            for name, one in every.items()
            if type(one) is TableWeight or id(one) in modules or (one.dtype == torch.float32 and one.numel() > 0)
        }
        buffers = places_of_buffers({plain_name(name): module for name, module in self._model.named_modules()})
        every |= {name: module._buffers[key] for name, (module, key) in buffers.items()}
        saved = set(step.names())
        missing, unexpected = (
            sorted((stored | set(buffers)) - saved),
            sorted(name for name in saved - set(every) if step.has(name)),
        )
        if self._strict and (missing or unexpected):
            lacking = f'the save lacks "{missing[0]}"' if missing else f'the model lacks "{unexpected[0]}"'
            raise UsageError(f"{lacking}; make the model as it was trained, or restore what fits with strict=False")
        fitting = {name: one for name, one in every.items() if name in saved}
        if not fitting:
            raise UsageError(f'the model has none of the save\'s parameters, such as "{min(saved)}"')
        for name, one in fitting.items():
            module = modules.get(id(one))
            is_for_any_id = (
                one.rows.count is None
                if type(one) is TableWeight
                else module is not None and module.num_embeddings is None
            )
            shape = tuple(step.shape(name))
            if is_for_any_id or step.is_for_any_id(name):
                fits = is_for_any_id and step.is_for_any_id(name) and one.shape[1] == shape[1]
            else:
                fits = math.prod(shape) == one.numel() if step.is_of_old_format else shape == one.shape
            if not fits:
                has, wants = (
                    f"is a table for any id, {size[-1]} wide" if any_id else f"has the shape {tuple(size)}"
                    for any_id, size in ((step.is_for_any_id(name), shape), (is_for_any_id, one.shape))
                )
                raise UsageError(
                    f'"{name}" {has} in the save, but {wants} in the model; make the model as it was trained'
                )
        return fitting

    def _read(self, step: _core.SavedStep, tensors: dict[str, Any]) -> dict[str, torch.Tensor]:
        return {name: saved_tensor(step, name, one) for name, one in tensors.items() if name not in self._tables}

    def _write(self, step: _core.SavedStep, tensors: dict[str, Any], values: dict[str, torch.Tensor]) -> None:
        for name, weight in self._tables.items():
            # Format 2 has random values there, which its release hid.
            if step.is_of_old_format and weight.rows.options.padding_row is not None:
                step.read_as_zeros(name, weight.rows.options.padding_row)
        self._store.step = step
        for name, value in values.items():
            if (own := tensors[name]).is_meta:
                value = value.to(own.dtype)
                torch.utils.swap_tensors(
                    own, torch.nn.Parameter(value, own.requires_grad) if isinstance(own, torch.nn.Parameter) else value
                )  # type: ignore[no-untyped-call]
            else:
                with torch.inference_mode(own.is_inference()):
                    own.detach().copy_(value)
        for weight in self._tables.values():
            weight.rows.follow_store()

    def _move_to(self, newer: _core.SavedStep) -> bool:
        with self._passes.one_change:
            if any(weight.rows.store is not self._store for weight in self._tables.values()):
                raise RuntimeError("a later restore() or Optimizer has taken the model's tables; use that one")
            tensors = self._fitting(newer)
            if lost := [name for name in self._tables if name not in tensors]:
                raise UsageError(f'the newest checkpoint lacks "{lost[0]}"; restore a new model from it')
            values = self._read(newer, tensors)
            with self._passes.paused():
                if has_moved := super()._move_to(newer):
                    self._write(newer, tensors, values)
        return has_moved
