"""A rank's copy of the model: at one step of the store, with the script's edits on top."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

import torch

from congru import _core
from congru._values import from_bytes, to_bytes
from congru.rules import Rule
from congru.store import Array, NotLoaded, Path, Store, Value
from congru.torch.buffers import Buffers
from congru.torch.copies import TensorPickler, declare_form, gradient_on_host, on_host
from congru.torch.dense import DenseParameters, Hook, StateHook, refuse_shared_memory
from congru.torch.generators import keeping_generators, seed_generators
from congru.torch.hints import Hint, send_hints
from congru.torch.later import Later
from congru.torch.rows import SMALL_TABLE
from congru.torch.tables import Table, rows_for, table_modules
from congru.torch.traps import Traps
from congru.torch.weight import TableWeight, become_table_weight, is_on_servers, whole_gradients

# At close(), a rank keeps this many values of tables, since the servers go.
_KEPT_AT_CLOSE = 16 * SMALL_TABLE


def plain_name(name: str) -> str:
    """Without what torch.compile adds."""
    return f"{name}.".replace("_orig_mod.", "").rstrip(".")


class Replica(Store):
    """It is the Optimizer's store, so that the model follows whatever the script asks of that."""

    def __init__(self, *, clip: float, staleness: int, seed: int | None) -> None:
        own_seed = torch.initial_seed() if seed is None else seed
        if seed is None:
            own_seed = (own_seed ^ own_seed >> 32) & 0xFFFFFFFF
        # Unless a script seeds it, torch's generator has a random seed of 64 bits.
        is_chosen = seed is not None or torch.initial_seed() < 1 << 32
        super().__init__(
            clip=clip, staleness=staleness, seed=own_seed, follows_seed=seed is None, chooses_seed=is_chosen
        )
        self._has_staleness = staleness > 0
        self.tables: dict[str, TableWeight] = {}
        self.pooler = _core.Pooler()
        self.hints: list[Hint] = []  # They wait until the present slice has its own rows.
        self.in_loop = self.is_closed = False
        self._traps = Traps()
        self.catch_up = self._traps.spring
        self._later = Later(self.note_later_read)
        self._loading: torch.nn.Module | None = None
        self._onces = 0

    def take(
        self,
        model: torch.nn.Module,
        parameters: Mapping[str, Any],
        rules: Mapping[str, Rule],
        with_buffers: bool,
        earlier: Store | None = None,
    ) -> None:
        """Declares them all, from rank 0's values. The tables of `earlier` are going to be loaded."""
        self._model, modules = model, table_modules(model)
        refuse_shared_memory(parameters)
        listings = {}
        for name, weight in parameters.items():
            if type(weight) is not TableWeight and id(weight) not in modules:
                continue
            rows = weight.rows if type(weight) is TableWeight else rows_for(modules[id(weight)])
            values = None if type(weight) is TableWeight else weight.detach()
            if not is_on_servers(weight):
                rows.name, values = name, rows.held if values is None else values
            is_loaded = earlier is not None and rows.store is earlier
            if rows.count is None and not is_loaded:
                listings[name] = rows.listing() if values is None else (modules[id(weight)].ids, values)
            elif rows.store and not is_loaded:
                values = rows.whole()
            rows.declare(self, name, rules[name], None if rows.count is None else values)
            self.tables[name] = weight if type(weight) is TableWeight else become_table_weight(weight, rows)
        dense = {name: value for name, value in parameters.items() if name not in self.tables}
        self.dense = DenseParameters(self, dense, rules)
        named = {plain_name(name): module for name, module in model.named_modules()}
        self.buffers = Buffers(self, named if with_buffers else {})
        self._declare_aliases(model, {**parameters, **self.buffers.by_name()})
        # Every rank must do this, though only rank 0 may have been given rows.
        for name, (ids, values) in listings.items():
            self.core.assign(name, on_host(ids, torch.int64).numpy(), on_host(values).numpy())
        for name, weight in self.tables.items():
            weight.rows.attach(self, name, self.pooler)
            weight.rows.catch_up, weight.rows.together = self.catch_up, self.together
            weight.rows.hand_out = self._later.read
            if weight.rows.count is None and id(weight) in modules:
                modules[id(weight)]._buffers.pop("ids", None)
        self.core.barrier()
        self.follow(everything=True)
        self._later.unmark()
        self._hook_into(model)

    def _declare_aliases(self, model: torch.nn.Module, declared: Mapping[str, torch.Tensor]) -> None:
        """So that an export has every name that state_dict() gives a tied weight."""
        names: dict[int, list[str]] = {}
        for name, value in (
            *model.named_parameters(remove_duplicate=False),
            *model.named_buffers(remove_duplicate=False),
        ):
            if plain_name(name) not in declared:
                names.setdefault(id(value), []).append(plain_name(name))
        for name, value in declared.items():
            if id(value) in names:
                declare_form(self, name, value.shape, value.dtype, names[id(value)])

    def _hook_into(self, model: Any) -> None:
        hooks = list(self.dense.hooks)
        for module in model.modules():
            hooks += [Hook(functools.partial(action, module)) for action in (self._begin_load, self._end_load)]
            module._register_load_state_dict_pre_hook(hooks[-2])
            module.register_load_state_dict_post_hook(hooks[-1])
            if isinstance(module, Table):
                hooks.append(StateHook(self._hand_out_state))
                module._register_state_dict_hook(hooks[-1])  # type: ignore[no-untyped-call]
        # An earlier Optimizer of this model no longer has a say in it.
        for earlier in getattr(model, "_congru_hooks", ()):
            earlier.action = None
        model._congru_hooks = hooks

    def _hand_out_state(self, state: dict[str, Any], prefix: str) -> None:
        if self._later.is_on and (key := prefix + "weight") in state:
            state[key] = self._later.read(state[key].clone())

    def _begin_load(self, module: torch.nn.Module) -> None:
        self.catch_up()
        if self._loading is None:
            self._loading = module

    def _end_load(self, module: torch.nn.Module) -> None:
        """After the outermost module's load_state_dict. Every rank calls that, and rank 0's values count."""
        if module is not self._loading:
            return
        self._loading = None
        if self.is_closed:
            return
        self._later.unmark()
        edited = self.dense.edited()
        edited += self.dense.replace({plain_name(name): one for name, one in self._model.named_parameters()})
        self.dense.send(edited if self.rank == 0 or self.in_loop else [])
        if self.in_loop:
            return
        if self.rank == 0:
            self.send_edits()
        self.core.barrier()
        self.follow(everything=True)

    def follow(self, everything: bool = False) -> None:
        """Brings the model to the store's step."""
        self._traps.remove()
        self._later.unmark()
        self.dense.pull(everything)
        self.buffers.pull()
        for weight in self.tables.values():
            weight.rows.follow_store()
        if not self.in_loop:
            self.mark_later_weights()

    def mark_later_weights(self) -> None:
        if self.core.catching_up():
            self._later.mark([*self.dense.parameters.values(), *self.buffers.tensors()])

    def prepare(self) -> None:
        """Before this class looks at the model's tensors."""
        self.catch_up()
        self._later.unmark()

    def follow_when_used(self, action: Callable[[], None]) -> None:
        self._traps.set([*self.dense.parameters.values(), *self.buffers.tensors()], action)

    def stop_waiting_for_use(self) -> None:
        self._traps.remove()

    def edited_parameters(self) -> list[str]:
        held = [name for name, weight in self.tables.items() if weight.rows.held is not None]
        return self.dense.edited() + [name for name in held if self.tables[name].rows.is_edited()]

    def _send_parameters(self, edited: list[str]) -> None:
        self.dense.send([name for name in edited if name not in self.tables])
        for name in edited:
            if name in self.tables:
                self.tables[name].rows.send_edit()

    def send_edits(self) -> None:
        self.prepare()
        self._send_parameters(self.edited_parameters())
        self.buffers.send(self.buffers.edited())

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """Around a call that every rank makes."""
        self.require_open()
        if not self.in_loop:
            self.send_edits()
        yield
        self.follow(everything=True)

    def require_open(self) -> None:
        if self.is_closed:
            raise RuntimeError("the Optimizer is closed; make a new one")

    def send_hints(self) -> None:
        if self.hints:
            hints, self.hints = self.hints, []
            send_hints(self, hints)

    def end_slice(self, trained: set[str], share: float, figures: dict[str, float]) -> None:
        """Sends the edits, and the gradients of those parameters. One that is not finite stops all."""
        self.send_hints()
        edited = self.edited_parameters()
        if edited and self._has_staleness and (self.workers > 1 or self.in_loop):
            raise RuntimeError(
                f'"{edited[0]}" was edited, which would undo the updates of other slices; '
                "train without staleness, or edit it before a barrier"
            )
        buffer_changes, edited_buffers = self.buffers.changes()
        pushes: list[tuple[str, Any, Any]] = [*buffer_changes, *self.dense.gradients(trained)]
        lookups = []
        for (name, weight), from_autograd in zip(
            self.tables.items(), whole_gradients(self.tables.values()), strict=True
        ):
            rows = weight.rows
            if rows.store is not self:
                raise RuntimeError(f'a later Optimizer has taken "{name}"; use that one')
            if name not in trained:
                continue
            if from_autograd is not None or not rows.options.is_lazy:
                if (whole := weight.gather_gradient()) is not None:
                    pushes.append((name, None, gradient_on_host(whole)))
            elif rows.lookups:
                lookups += rows.lookups
            elif rows.gradient:
                lookups += rows.gradient.lookups
                if merged := rows.gradient.merged_rows():
                    pushes.append((name, merged[0].numpy(), on_host(merged[1]).numpy()))

        def send_the_rest() -> None:
            self._send_parameters(edited)
            self.buffers.send(edited_buffers)
            self.buffers.mark([name for name, _, _ in buffer_changes])
            if figures:
                self.core.log(figures)

        self.core.push_and_step(lookups, pushes, share, send_the_rest)

    def drop_gradients(self) -> None:
        for value in self.dense.parameters.values():
            value.grad = None
        for weight, from_autograd in zip(self.tables.values(), whole_gradients(self.tables.values()), strict=True):
            weight.rows.drop_gradient()
            if from_autograd is not None:
                weight.grad = None

    def has_gradients(self) -> bool:
        dense = any(value.grad is not None for value in self.dense.parameters.values())
        whole = any(one is not None for one in whole_gradients(self.tables.values()))
        return dense or whole or any(weight.rows.gradient for weight in self.tables.values())

    def barrier(self) -> None:
        with self.together():
            super().barrier()

    def assign(self, name: str, values: Array, ids: Array = None) -> None:
        with self.together():
            super().assign(name, values, ids)

    def load(self, folder: Path, strict: bool = True) -> NotLoaded:
        with self.together():
            if not self.in_loop:
                self.core.barrier()  # What is not in the save keeps its edits.
            return super().load(folder, strict)

    def once(self, function: Callable[[], Value]) -> Value:
        def find(_: object) -> tuple[bytes, dict[str, float]]:
            self.follow(everything=True)
            with keeping_generators():
                seed_generators(self.core.seed(), "once", self._onces)
                value = to_bytes(function(), TensorPickler)
            self.send_edits()
            return value, {}

        self._onces += 1
        with self.together():
            return cast(Value, from_bytes(self.core.find_value(None, find, {})))

    def save(self, folder: Path) -> None:
        self.prepare()
        edited = self.edited_parameters()
        if edited and (self.workers > 1 or self.in_loop) and not self.core.catching_up():
            raise RuntimeError(
                f'"{edited[0]}" was edited, and the servers do not have that yet; '
                "save outside the loop, after optimizer.store.barrier() on every rank"
            )
        if not self.in_loop and self.workers == 1:
            self.send_edits()
        super().save(folder)
        if not self.in_loop:
            self.mark_later_weights()

    def finish(self) -> None:
        """For Optimizer.close. Servers in this process stay as long as the model does."""
        if self.is_closed:
            return
        self.prepare()
        if self.has_own_servers:
            self.core.barrier()
        else:
            self._keep_small_tables()
            self.close()
        self.is_closed = True

    def _keep_small_tables(self) -> None:
        room = _KEPT_AT_CLOSE
        for name, weight in self.tables.items():
            rows = weight.rows
            size = self.row_count(name) * rows.width if rows.count is None else rows.size
            if size <= room:
                room -= size
                rows.listing() if rows.count is None else rows.whole()
