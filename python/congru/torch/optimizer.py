"""The optimizer that puts a model into the store."""

import contextlib
import copy
import hashlib
import math
import warnings
from collections.abc import Iterator
from typing import Any, NoReturn

import torch

from congru.rules import Rule
from congru.store import Path, Store
from congru.torch.dense import DenseState, Hook
from congru.torch.determinism import deterministic_on_gpus
from congru.torch.rnn import keep_out_of_autocast
from congru.torch.rows import Table


class Optimizer(torch.optim.Optimizer):
    """Holds all of a model's parameters in the store, starting from rank 0's, and updates them there.

    `rule` is for the ordinary parameters, and `tables`, which is the same by default, for Congru's embedding modules.
    Each of the two is a parameter group. `clip` limits the norm of the whole gradient. With `staleness`, a slice may
    run that many steps ahead of the slowest. `seed` is for the tables' starting values, and for `steps`.
    """

    _step_supports_amp_scaling = True  # So that a GradScaler shows itself to `step`.

    def __init__(
        self,
        model: torch.nn.Module,
        rule: Rule,
        tables: Rule | None = None,
        clip: float | None = None,
        staleness: int = 0,
        seed: int = 1,
    ) -> None:
        if not isinstance(model, torch.nn.Module):
            raise TypeError("pass the torch.nn.Module itself, not model.parameters(), which leaves out Congru's tables")
        tables = tables or rule
        for argument, given in (("rule", rule), ("tables", tables)):
            if not isinstance(given, Rule):
                raise TypeError(f"{argument} must be a rule such as congru.Adam(lr=1e-3), and not {given!r}")
        self._tables = {
            f"{name}.weight".lstrip("."): one for name, one in model.named_modules() if isinstance(one, Table)
        }
        self.store = Store(rule, clip=clip or 0, staleness=staleness, seed=seed)
        self.rank, self.workers = self.store.rank, self.store.workers
        self._model = model
        self._dense = DenseState(model, self.store, rule)
        for name, table in self._tables.items():
            table.declare(self.store, name, tables)
        for name, table in self._tables.items():
            table.attach(self.store, name)
        self._dense.pull(frozen_too=True)

        groups = [{"params": list(self._dense.parameters.values()), "lr": rule.lr}]
        if self._tables:
            groups.append({"params": [table.anchor for table in self._tables.values()], "lr": tables.lr})
        super().__init__(groups, {"lr": rule.lr})
        self._rules_rates = [float(group["lr"]) for group in self.param_groups]
        self._rate_factor = 1.0
        self._seed = seed
        self._scheduled: dict[Any, int] = {}  # The step that each scheduler given to `steps` is at.
        self._in_loop = False
        self._left_loop_early = False
        self._count_of_last_loop = -1
        self._hook_into(model)

    def _hook_into(self, model: Any) -> None:
        hook = Hook(self._catch_up)
        model.register_forward_pre_hook(hook)
        model.register_state_dict_pre_hook(hook)
        # An earlier Optimizer of this model no longer has a say in it.
        for earlier in getattr(model, "_congru_hooks", ()):
            earlier.action = None
        model._congru_hooks = [hook, *self._dense.hooks]
        keep_out_of_autocast(model)

    def _catch_up(self) -> None:
        if self._left_loop_early:
            self._left_loop_early = False
            self._dense.pull()

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Also drops the tables' gradients. `step` does this itself."""
        for value in self._dense.parameters.values():
            value.grad = None
        for table in self._tables.values():
            while table.used:
                table.used.pop().clear_gradient()

    def step(self, weight: float | None = None) -> None:  # type: ignore[override]
        """Ends this slice. The update is from the mean over the slices, weighted if they give weights."""
        if callable(weight):
            raise TypeError("step() takes no closure; call backward() first")
        if hasattr(self, "grad_scale"):
            raise TypeError(
                "a GradScaler is not supported; autocast to torch.bfloat16, which needs none, "
                "since on a GPU the Optimizer runs the model's RNNs in float32"
            )
        weight = 1.0 if weight is None else float(weight)
        if not 0 <= weight < math.inf:
            raise ValueError(f"weight is {weight}, but must be finite and not negative")
        self._dense.refuse_edits()
        # In a loop, the store hears of the rate only from the slices, and any of them may be this rank's last.
        factor = self._factor_of_rates()
        if self._in_loop or factor != self._rate_factor:
            self.store.scale_rates(factor)
        self._rate_factor = factor
        lookups = [lookup for table in self._tables.values() for lookup in table.used]
        self.store.core.push_gradients(lookups, self._dense.gradients() + self._dense.buffer_changes())
        self.store.step(weight=weight)
        self.zero_grad()
        if not self._in_loop:
            self._dense.pull()

    def _factor_of_rates(self) -> float:
        pairs = zip(self.param_groups, self._rules_rates, strict=True)
        factors = [float(group["lr"]) / first for group, first in pairs if first > 0 and group["params"]] or [1.0]
        if not math.isclose(factors[0], factors[-1], rel_tol=1e-6):
            raise RuntimeError(
                f"the rates of the dense parameters and of the tables have changed by {factors[0]:g} and "
                f"{factors[-1]:g} times, but must change in proportion; "
                "remove the scheduler's minimum rate, or give each parameter group its own"
            )
        return factors[0]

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
        """Yields the (step, slice) pairs that this rank is to compute, with torch's generators seeded for each.

        Every rank calls it. It resumes from `folder`. After a failure a pair may be given again, so the same pair must
        give the same data. When it ends, every rank's model has the final weights.

        On a GPU, PyTorch uses only deterministic algorithms during the loop, unless the script has called
        torch.use_deterministic_algorithms itself.

        A rank sees only some steps, so do not step a `scheduler` yourself: give it here.
        """
        self._dense.refuse_edits()
        self._check_loop(count, slices, scheduler)
        first_state = scheduler and (
            self._scheduled.get(scheduler, getattr(scheduler, "last_epoch", 0)),
            copy.deepcopy(scheduler.state_dict()),
            [group["lr"] for group in self.param_groups],
        )
        self._in_loop = self._left_loop_early = True
        last_step = None
        settings = contextlib.ExitStack()
        try:
            settings.enter_context(deterministic_on_gpus(self._model))
            for step, part in self.store.steps(
                count,
                slices=slices,
                folder=folder,
                checkpoint_steps=checkpoint_steps,
                checkpoint_seconds=checkpoint_seconds,
            ):
                self._left_loop_early = False
                # What is frozen here may have been trained in steps that this rank did not see.
                self._dense.pull(frozen_too=last_step not in (step - 1, step))
                last_step = step
                self.zero_grad()
                if scheduler and first_state:
                    self._move_scheduler(scheduler, step, *first_state)
                key = hashlib.blake2b(f"{self._seed} {step} {part}".encode(), digest_size=8).digest()
                # cuDNN's RNNs then rebuild their dropout state, which would otherwise depend on this rank's past.
                torch.manual_seed(int.from_bytes(key, "little"))
                yield step, part
                if self._has_gradients():
                    raise RuntimeError(
                        f"slice {part} of step {step} has gradients, but did not end; "
                        "call optimizer.step() after backward(), or optimizer.zero_grad() to leave the slice out"
                    )
        finally:
            settings.close()
            self._in_loop = False
            self._left_loop_early = True
        self._left_loop_early = False
        self._count_of_last_loop = count
        self._dense.pull(frozen_too=True)
        if scheduler and first_state:
            self._move_scheduler(scheduler, min(count, self.store.steps_done()), *first_state)

    def _has_gradients(self) -> bool:
        dense = any(value.grad is not None for value in self._dense.parameters.values())
        return dense or any(table.used for table in self._tables.values())

    def _check_loop(self, count: int, slices: int | None, scheduler: object) -> None:
        if isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
            raise TypeError(
                "ReduceLROnPlateau needs a score; step it yourself between loops, with the same on each rank"
            )
        has_own_scheduler = scheduler is None and not self._scheduled and "initial_lr" in self.param_groups[0]
        if has_own_scheduler and max(self.workers, slices or 1) > 1:
            warnings.warn(
                "a scheduler that is stepped in the loop advances once per slice of this rank, not once per "
                "training step; pass it to steps(scheduler=) and do not step it yourself",
                stacklevel=3,
            )
        if count <= self._count_of_last_loop:
            warnings.warn(
                f"steps({count}) has nothing to do: its argument is the total number of steps, including those of "
                f"earlier loops, and {self._count_of_last_loop} are done",
                stacklevel=3,
            )

    def _move_scheduler(
        self, scheduler: Any, step: int, first_step: int, first_state: dict[str, Any], first_rates: list[float]
    ) -> None:
        """A rollback goes back to earlier steps, which a scheduler can reach only from its start."""
        at = self._scheduled.get(scheduler, first_step)
        if at > step:
            at = first_step
            scheduler.load_state_dict(copy.deepcopy(first_state))
            for group, rate in zip(self.param_groups, first_rates, strict=True):
                group["lr"] = rate
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # That it steps before the optimizer has.
            for _ in range(at, step):
                scheduler.step()
        self._scheduled[scheduler] = max(at, step)

    def save(self, folder: Path) -> None:
        """Saves all parameters, tables of any size and the rules' state. One rank's call is enough."""
        self.store.save(folder)

    def load(self, folder: Path) -> None:
        """Every rank calls this. It also takes the folder of `steps`."""
        self.store.load(folder)
        self._rate_factor = math.nan
        self._count_of_last_loop = -1
        self._dense.pull(frozen_too=True)

    def close(self) -> None:
        """Waits until this rank's steps are applied. The end of the program does this too."""
        self._catch_up()
        self.store.close()

    def state_dict(self) -> NoReturn:
        raise RuntimeError("the optimizer's state is on the servers; use save(folder) and load(folder)")

    def load_state_dict(self, state_dict: object) -> NoReturn:
        self.state_dict()
