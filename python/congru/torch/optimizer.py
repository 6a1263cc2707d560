"""The optimizer that puts a model into the store."""

import contextlib
import functools
import math
import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn, Self, cast

import torch
from torch.nn.parallel import DistributedDataParallel

from congru.rules import Rule
from congru.store import LoopOptions, NotLoaded, Path, Value, figures_of
from congru.torch import evaluation
from congru.torch.batches import Loader, Slices, Source, facts_of
from congru.torch.dense import belongs_in_store
from congru.torch.determinism import deterministic_on_gpus
from congru.torch.groups import Groups, first_match, settings_of
from congru.torch.hints import BatchHints
from congru.torch.loop import USE_BATCHES, Loop, Schedule, refuse_reading_ahead
from congru.torch.replica import Replica, plain_name
from congru.torch.rnn import keep_out_of_autocast
from congru.torch.settings import Settings, WithSettings
from congru.torch.state import StateOnServers, assign_state, pull_state
from congru.torch.tables import table_modules
from congru.torch.tables_only import hide_from_other_optimizers
from congru.torch.weight import TableWeight


class Optimizer(torch.optim.Optimizer):
    """Holds a model's parameters in the store, starting from rank 0's, and updates them there.

    `rule` is for the ordinary parameters, and for the tables too unless `tables` is given.
    Before both comes the first fnmatch pattern of `rules` that fits a parameter's name. Each rule is a parameter group,
    in that order. If `rule` is None, the ordinary parameters are left to the script's own optimizer.

    `clip` limits the norm of the whole gradient. With `staleness`, a slice may run that many steps ahead of the
    slowest. `seed` is for the tables' starting values and for the loops. By default it is rank 0's torch.manual_seed.
    """

    _step_supports_amp_scaling = True  # So that a GradScaler shows itself to `step`.

    def __init__(
        self,
        model: torch.nn.Module,
        rule: Rule | None,
        tables: Rule | None = None,
        clip: float | None = None,
        staleness: int = 0,
        seed: int | None = None,
        *,
        rules: Mapping[str, Rule] | None = None,
    ) -> None:
        if not isinstance(model, torch.nn.Module):
            raise TypeError("pass the torch.nn.Module itself, not model.parameters(), since the store needs the names")
        self._tables_are_a_group = tables is not None
        tables, rules = tables or rule, dict(rules or {})
        for argument, given in {"rule": rule or tables, "tables": tables, **rules}.items():
            if not isinstance(given, Rule):
                raise TypeError(f"{argument} must be a rule such as congru.Adam(lr=1e-3), and not {given!r}")
            given.for_the_store()
        assert tables is not None
        self._model = model.module if rule is None and isinstance(model, DistributedDataParallel) else model
        self._rule, self._table_rule, self._pattern_rules = rule, tables, rules
        self._options = {"clip": clip or 0, "staleness": staleness}
        self._parameters: dict[str, Any] = {}
        self._rules: dict[str, Rule] = {}
        self._left_out: dict[str, torch.Tensor] = {}  # Frozen ones of a type that the store lacks.
        groups = self._sort({plain_name(name): value for name, value in self._model.named_parameters()})
        self._open(seed)
        self.rank, self.workers = self.store.rank, self.store.workers
        self._loop: Loop | None = None
        self._schedule: Schedule | None = None
        self._is_made = self._keeps_zeros = self._may_have_read_ahead = False
        super().__init__(groups, settings_of(rule or tables))
        self._settings = Settings(self)
        self._state: Any = StateOnServers()
        self.state, self._is_made = self._state, True
        self._stop_hiding: Callable[[], None] | None = None
        if rule is None:
            self._stop_hiding = hide_from_other_optimizers(self, self._parameters.values())
        else:
            keep_out_of_autocast(model)
        self.store.mark_later_weights()

    def _sort(self, parameters: Mapping[str, Any], is_whole_model: bool = True) -> list[dict[str, Any]]:
        """Gives each its rule, and returns their groups."""
        modules = table_modules(self._model)
        rules: dict[str | bool, Any] = {False: self._rule, True: self._table_rule}
        rules.update(self._pattern_rules.items())
        members: dict[str | bool, list[Any]] = {key: [] for key in rules}
        for name, value in parameters.items():
            is_table = type(value) is TableWeight or id(value) in modules
            if not is_table and (self._rule is None or not belongs_in_store(name, value)):
                self._left_out.update({name: value} if self._rule else {})
                continue
            key = first_match(name, self._pattern_rules) or (is_table and self._tables_are_a_group)
            self._parameters[name], self._rules[name] = value, rules[key]
            members[key].append(value)
        if unused := [pattern for pattern in self._pattern_rules if not members[pattern] and is_whole_model]:
            raise ValueError(f'no parameter goes by the rule for "{unused[0]}"; see named_parameters() for their names')
        if not self._parameters and self._rule is None:
            raise ValueError("the model has no tables; call congru.torch.convert(model) first")
        kept = [key for key in rules if members[key] or (key is False and self._rule)]
        return [{"params": members[key], **settings_of(rules[key])} for key in kept]

    def _open(self, seed: int | None, earlier: Replica | None = None) -> None:
        self.store = Replica(seed=seed, **self._options)  # type: ignore[arg-type]
        self.store.take(self._model, self._parameters, self._rules, self._rule is not None, earlier)
        self._groups = Groups(self.store, self._rules)
        for weight in self.store.tables.values():
            weight.rows.is_shared = self._rule is None and self.store.workers > 1

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """The model's own parameters move here from their groups, with their state."""
        if not self._is_made:
            return super().add_param_group(param_group)
        given = param_group["params"]
        given = [given] if isinstance(given, torch.Tensor) else [one[1] if type(one) is tuple else one for one in given]
        names = {id(value): name for name, value in self._parameters.items()}
        if new := [value for value in given if id(value) not in names]:
            self._add_parameters(new)
            names = {id(value): name for name, value in self._parameters.items()}
        moved = set(map(id, given))
        for group in self.param_groups:
            group["params"] = [value for value in group["params"] if id(value) not in moved]
        given = [value for value in given if id(value) in names]
        settings = settings_of(self._rules[names[id(given[0])]]) if given else {}
        super().add_param_group(settings | param_group | {"params": given})

    def _add_parameters(self, new: list[torch.Tensor]) -> None:
        """A store's parameters are fixed, so a new store takes over."""
        if not self.store.has_own_servers or self._loop or self._rule is None:
            raise RuntimeError(
                "on a cluster, in a loop, and with tables only, add_param_group takes only what the Optimizer has "
                "already; make the parameter a part of the model before you make the Optimizer, frozen if you like"
            )
        names = {id(value): plain_name(name) for name, value in self._model.named_parameters()}
        first, earlier = len(self._parameters), self.store
        with tempfile.TemporaryDirectory() as folder:
            earlier.save(folder)
            named = {names.get(id(value), f"added.{first + place}"): value for place, value in enumerate(new)}
            self._sort(
                {f"{name}.{first}" if name in self._parameters else name: one for name, one in named.items()}, False
            )
            self._open(earlier.core.seed(), earlier)
            self.store.load(folder, strict=False)
        earlier.close()

    def _follow_replacements(self) -> None:
        """After load_state_dict(assign=True)."""
        dense = self.store.dense.parameters
        if new := {id(old): dense[name] for name in dense if (old := self._parameters[name]) is not dense[name]}:
            self._parameters.update(dense)
            for group in self.param_groups:
                group["params"] = [new.get(id(value), value) for value in group["params"]]

    def zero_grad(self, set_to_none: bool = True) -> None:
        """`step` does this itself."""
        self._keeps_zeros = not set_to_none
        self.store.drop_gradients()

    def step(
        self,
        closure: Callable[[], Any] | None = None,
        *,
        weight: float | None = None,
        log: Mapping[str, Any] | None = None,
    ) -> Any:
        """Ends this slice. The update is from the mean over the slices, weighted if they give weights.

        The same mean of each number in `log` goes to the progress line, metrics.jsonl and TensorBoard.
        """
        if hasattr(self, "grad_scale"):
            raise TypeError(
                "a GradScaler is not supported; autocast to torch.bfloat16, which needs none, "
                "since on a GPU the Optimizer runs the model's RNNs in float32"
            )
        if self._may_have_read_ahead and not self._loop:
            raise RuntimeError(f"step() was called after a loop whose first slice got none; {USE_BATCHES}")
        weight = float(weight) if weight is not None else self._loop.weight if self._loop else 1.0
        figures = figures_of(log or {})
        if not 0 <= weight < math.inf:
            raise ValueError(f"weight is {weight}, but must be finite and not negative")
        if self.state is not self._state:
            raise RuntimeError("the optimizer's state is on the servers; reset it with load_state_dict()")
        self.store.require_open()
        with torch.enable_grad():
            loss = closure() if closure is not None else None
        self._loop.before_step() if self._loop else self.store.prepare()
        for name, value in self._left_out.items():
            belongs_in_store(name, value)
        self._follow_replacements()
        if self._keeps_zeros:
            self.store.dense.keep_zero_gradients()
        self._groups.tell_store(self.param_groups, self._parameters)
        self.store.end_slice(self._groups.trained, weight, figures)
        self.store.drop_gradients()
        self._loop.after_step() if self._loop else self.store.follow()
        return loss

    def batches(
        self,
        data: Any,
        batch_size: int,
        slices: int | None = None,
        shuffle: bool = True,
        *,
        folder: Path | None = None,
        checkpoint_steps: int | None = None,
        checkpoint_seconds: float = 300,
        scheduler: torch.optim.lr_scheduler.LRScheduler | None = None,
        max_steps: int | None = None,
        collate_fn: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        drop_last: bool = False,
        pin_memory: bool = False,
        **worker_options: Any,
    ) -> Iterator[Any]:
        """One epoch of `data`, which has a length and an index. It is `steps`, with each pair's batch loaded.

        `batch_size` is the whole step's. This rank gets its slices of that, and the update is the mean over the step's
        examples. The order depends on the seed and the step alone. `max_steps` ends the epoch early. The other
        arguments are a DataLoader's.
        """
        facts = facts_of(data, batch_size) | {"batch_size": str(batch_size), "shuffle": str(bool(shuffle))}
        facts["drop_last"] = str(bool(drop_last))
        layout = Slices(len(data), batch_size, drop_last, max_steps)
        make_loader = functools.partial(Loader, num_workers=num_workers, pin_memory=pin_memory, options=worker_options)
        keeps_slices = make_loader(Source(data, (0, 0), shuffle, collate_fn)).has_workers
        options = LoopOptions(slices, folder, checkpoint_steps, checkpoint_seconds, facts, keeps_slices)

        def epoch() -> Iterator[Any]:
            with self._open_loop(layout.steps, options, scheduler) as loop:
                first, layout.count, core = self.store.first_step, self.store.slices, self.store.core
                loader = make_loader(Source(data, (core.seed(), first), shuffle, collate_fn))
                with contextlib.closing(loader), contextlib.closing(BatchHints(self.store)) as hints:

                    def load(step: int, part: int) -> tuple[Any, float]:
                        weight = layout.weight(places := layout.places(step - first, part))
                        later = functools.partial(layout.after, step - first, part, core.own_slices())
                        if not weight:
                            return None, 0
                        batch = loader.load(places, later)
                        hints.begin_slice(batch)
                        if hints.has_any:
                            hints.give(loader.peek(later))
                        return batch, weight

                    yield from loop.run(load)

        return epoch()

    def steps(
        self,
        count: int,
        slices: int | None = None,
        folder: Path | None = None,
        checkpoint_steps: int | None = None,
        checkpoint_seconds: float = 300,
        *,
        scheduler: torch.optim.lr_scheduler.LRScheduler | None = None,
    ) -> Iterator[tuple[int, int]]:
        """Yields the (step, slice) pairs that this rank is to compute, until `count` steps are done in all.

        Every rank calls it. It resumes from `folder`. After a failure a pair may be given again, so the same pair must
        give the same data; the random generators are seeded for each. When it ends, every rank has the final weights.

        On a GPU, PyTorch uses only deterministic algorithms during the loop, unless the script has called
        torch.use_deterministic_algorithms itself.

        A rank sees only some steps, so do not step a `scheduler` yourself: give it here.
        """
        refuse_reading_ahead()
        with self._open_loop(
            count, LoopOptions(slices, folder, checkpoint_steps, checkpoint_seconds), scheduler
        ) as loop:
            yield from loop.run(lambda *pair: (pair, 1.0))

    @contextlib.contextmanager
    def _open_loop(self, count: int, options: LoopOptions, scheduler: Any) -> Iterator[Loop]:
        self._check_loop(scheduler)
        self._settle_schedule()
        store, settings = self.store, self._settings
        if scheduler:
            settings.steps.setdefault(scheduler, getattr(scheduler, "last_epoch", 0))
        store.send_edits()
        store.core.set_settings(
            settings.text(), settings.are_the_scripts_own() and not store.may_have_decided_otherwise
        )
        try:
            with store.open_loop(count, options) as pairs, deterministic_on_gpus(self._model):
                settings.begin_loop(store.core.settings())
                if scheduler:
                    # An epoch begins wherever the run is, and so does its scheduler.
                    offset = settings.steps[scheduler] - store.first_step if options.epoch_of else 0
                    self._schedule = Schedule(scheduler, self.param_groups, settings.steps[scheduler], offset)
                self._loop = Loop(store, pairs, self.param_groups, self._schedule, bool(options.folder))
                yield self._loop
            self._may_have_read_ahead = bool(self._loop.has_skipped_first)
        finally:
            self._loop = None
        self._settle_schedule()

    def _settle_schedule(self) -> None:
        """Brings it to the end of its loop. After `break`, a rank knows that only once it has waited for the others."""
        if self._schedule and not self._loop:
            schedule, self._schedule = self._schedule, None
            schedule.move_to(self.store.steps_done())
            self._settings.steps[schedule.scheduler] = schedule.step

    def _check_loop(self, scheduler: object) -> None:
        self.store.require_open()
        if self._rule is None:
            raise RuntimeError(
                "steps() and batches() can neither share out nor resume the work of your own optimizer; "
                "with tables only, write an ordinary loop"
            )
        if self._loop:
            raise RuntimeError("an earlier loop of this Optimizer is still open; finish it, or close() it")
        if isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
            raise TypeError("ReduceLROnPlateau needs a score; step it yourself between loops, with that of evaluate()")

    def evaluate(
        self,
        data: Any,
        batch_size: int,
        function: Callable[[Any], Any],
        reduce: Callable[[list[Any]], Any] = sum,
        *,
        collate_fn: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        **worker_options: Any,
    ) -> Any:
        """Every rank calls this, between loops, and they share the batches, in evaluation mode and without gradients.

        `reduce` gets the list of `function`'s results in the data's order, on one rank. Every rank gets its value, and
        so does a rank that catches up, without computing it again.
        """

        def open_loader() -> Loader:
            source = Source(data, (self.store.core.seed(), self.store.steps_done()), False, collate_fn)
            return Loader(source, num_workers, pin_memory, worker_options)

        self._settle_schedule()
        facts = facts_of(data, batch_size)
        with deterministic_on_gpus(self._model):
            batches = Slices(len(data), batch_size, False)
            return evaluation.evaluate(self.store, self._model, batches, open_loader, function, reduce, facts)

    def once(self, function: Callable[[], Value]) -> Value:
        """Every rank calls this, between loops. It runs on one, and all get its value, as does one that catches up."""
        self._settle_schedule()

        def noting_settings() -> Any:
            before, value = self._settings.text(), function()
            return value if (after := self._settings.text()) == before else WithSettings(value, after)

        result = self.store.once(noting_settings)
        if isinstance(result, WithSettings):
            self._settings.restore(result.text)
        return cast(Value, result.value if isinstance(result, WithSettings) else result)

    def save(self, folder: Path) -> None:
        """Saves all parameters, tables of any size, and the rules' settings and state. One rank's call is enough."""
        self._settle_schedule()
        if not self._loop:
            self.store.core.set_settings(self._settings.text(), False)
        self.store.save(folder)

    def load(self, folder: Path, strict: bool = True) -> NotLoaded:
        """Every rank calls this. It also takes the folder of a loop. Unless `strict`, it loads what fits."""
        self._settle_schedule()
        missing, unexpected = self.store.load(folder, strict)
        self._settings.load(self.store.core.settings())
        return NotLoaded(*([name for name in names if ":" not in name] for names in (missing, unexpected)))

    def steps_done(self) -> int:
        """At this place in the script. In a loop, those before the slice's."""
        return self.store.steps_done()

    def close(self) -> None:
        """Waits until this rank's steps are applied. The end of the program does this too."""
        self.store.finish()
        if self._stop_hiding:
            self._stop_hiding()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.close()
        else:
            self.store.__exit__(kind, error, traceback)

    def _in_order_of_groups(self) -> dict[str, Any]:
        self._follow_replacements()
        names = {id(value): name for name, value in self._parameters.items()}
        return {names[id(value)]: value for group in self.param_groups for value in group["params"]}

    def state_dict(self) -> dict[str, Any]:
        """As torch.optim's, and a copy. For tables that a rank cannot hold, use `save`."""
        parameters = self._in_order_of_groups()
        state = pull_state(self.store, parameters, self._rules)
        return super().state_dict() | {
            "state": {at: state[name] for at, name in enumerate(parameters) if name in state}
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Every rank calls this, after the model's. It also takes torch.optim's state, for the same groups."""
        saved_groups, parameters = state_dict["param_groups"], self._in_order_of_groups()
        if [len(group["params"]) for group in saved_groups] != [len(group["params"]) for group in self.param_groups]:
            raise ValueError(
                "the state has other parameter groups than this Optimizer; give it the rules that make the same groups"
            )
        keys = zip(parameters, (key for group in saved_groups for key in group["params"]), strict=True)
        assign_state(
            self.store, parameters, self._rules, {name: state_dict["state"].get(key, {}) for name, key in keys}
        )
        for group, saved in zip(self.param_groups, saved_groups, strict=True):
            group.update({key: value for key, value in saved.items() if key not in ("params", "param_names")})

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError("an Optimizer cannot be copied or pickled; use its state_dict() or save()")
