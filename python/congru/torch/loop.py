"""One loop of `Optimizer.steps`: the weights, seeds and rates that each slice starts from."""

import copy
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from congru.torch.generators import keeping_generators, seed_generators
from congru.torch.groups import settings_in
from congru.torch.replica import Replica

USE_BATCHES = (
    "each pair of steps() must be trained on before the next is taken, so nothing may read ahead in it; "
    "use optimizer.batches(data, batch_size, num_workers=...) in place of the DataLoader"
)


def refuse_reading_ahead() -> None:
    frame: Any = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith(("congru.", "torch.utils.data.")):
        if getattr(frame.f_locals.get("self"), "_num_workers", 0):
            raise RuntimeError(f"a DataLoader with workers has steps() as its sampler, but {USE_BATCHES}")
        frame = frame.f_back


class Schedule:
    """Keeps a scheduler at the step that a slice belongs to."""

    def __init__(self, scheduler: Any, groups: list[dict[str, Any]], step: int, offset: int) -> None:
        """It is at `step`, and its steps are the store's plus `offset`."""
        self.scheduler, self._groups, self._offset = scheduler, groups, offset
        self.step = self._first_step = step
        self._first_state, self._first_settings = copy.deepcopy(scheduler.state_dict()), settings_in(groups)
        self._epoch = getattr(scheduler, "last_epoch", None)

    def move_to(self, step: int) -> None:
        """A rollback goes back to earlier steps, which a scheduler can reach only from its start."""
        step += self._offset
        if self._epoch != getattr(self.scheduler, "last_epoch", None):
            raise RuntimeError("steps(scheduler=) steps the scheduler for you; remove your own scheduler.step()")
        if self.step > step:
            self.step = self._first_step
            self.scheduler.load_state_dict(copy.deepcopy(self._first_state))
            for group, settings in zip(self._groups, self._first_settings, strict=True):
                group.update(settings)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # That it steps before the optimizer has.
            for _ in range(self.step, step):
                self.scheduler.step()
        self.step, self._epoch = max(self.step, step), getattr(self.scheduler, "last_epoch", None)


class Loop:
    """After a slice's step, the model is read at the rank's next slice, where no update can come between two reads."""

    def __init__(
        self,
        replica: Replica,
        pairs: Iterator[tuple[int, int]],
        groups: list[dict[str, Any]],
        schedule: Schedule | None,
        has_folder: bool,
    ) -> None:
        self._replica, self._pairs, self._groups, self._schedule = replica, pairs, groups, schedule
        self._has_folder = has_folder
        self._pair: tuple[int, int] | None = None
        self._has_next = self._has_stepped = False
        self._settings: object = None
        self.weight = 1.0  # Of the slice, unless its step gives one.
        self.has_skipped_first: bool | None = None

    @property
    def _is_plain(self) -> bool:
        """This process sees every step once, as in a loop of PyTorch's. So it may do anything between two."""
        return self._replica.workers == 1 and self._replica.slices == 1 and not self._has_folder

    def run(self, load: Callable[[int, int], tuple[Any, float]]) -> Iterator[Any]:
        """`load` gives what the body gets for a step and a slice, and the slice's weight. An empty one has 0."""
        replica = self._replica
        replica.in_loop = True
        try:
            with keeping_generators():
                self._take_next()
                seed = replica.core.seed()
                while pair := self._pair:
                    self._has_next = self._has_stepped = False
                    replica.drop_gradients()
                    if self._schedule:
                        self._schedule.move_to(pair[0])
                    self._settings = settings_in(self._groups)
                    item, self.weight = load(*pair)
                    if self.weight:
                        seed_generators(seed, *pair)
                        yield item
                        if self.has_skipped_first is None:
                            self.has_skipped_first = not self._has_stepped
                    self._end_body(*pair)
        finally:
            replica.in_loop = False
            if self._pair and not self._is_plain:
                replica.follow_when_used(lambda: replica.follow(everything=True))
            elif not self._pair:
                replica.mark_later_weights()

    def _take_next(self) -> None:
        last, self._pair, self._has_next = self._pair, next(self._pairs, None), True
        # What is frozen here may have been trained in steps that this rank did not see.
        self._replica.follow(everything=not (last and self._pair and self._pair[0] - last[0] in (0, 1)))

    def before_step(self) -> None:
        if self._has_stepped:
            raise RuntimeError("step() was called twice for one slice; in a steps() loop, call it once for each")
        # The body may set rates before step(), unless a scheduler that `steps` was not given may be the one to do so.
        if not any("initial_lr" in group for group in self._groups) or self._schedule:
            self._settings = settings_in(self._groups)

    def after_step(self) -> None:
        self._has_stepped = True
        self._take_next() if self._is_plain else self._replica.follow_when_used(self._take_next)

    def _end_body(self, step: int, part: int) -> None:
        replica = self._replica
        replica.stop_waiting_for_use()
        if replica.has_gradients():
            raise RuntimeError(
                f"slice {part} of step {step} has gradients, but did not end; "
                "call optimizer.step() after backward(), or optimizer.zero_grad() to leave the slice out"
            )
        if not self._has_stepped:
            replica.send_edits()
        elif not self._is_plain:
            self._refuse_what_only_this_rank_would_know()
        if not self._has_next:
            self._take_next()

    def _refuse_what_only_this_rank_would_know(self) -> None:
        if self._settings != settings_in(self._groups):
            raise RuntimeError(
                "a rate or another setting has changed after step(), which happens once for each slice of this rank, "
                "and not once for each step; give the loop scheduler= and do not step it yourself, "
                "or set the rate from the step's number before optimizer.step()"
            )
        if edited := self._replica.edited_parameters() + self._replica.buffers.edited():
            raise RuntimeError(
                f'"{edited[0]}" was edited after step(), which neither the other slices nor a checkpoint would see; '
                "move the edit to the top of the loop's body, and repeat it after the loop"
            )
