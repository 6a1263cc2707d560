"""One loop of `Optimizer.steps`: the weights, seeds and rates that each slice starts from."""

import contextlib
import copy
import hashlib
import random
import warnings
from collections.abc import Generator, Iterator
from typing import Any

import numpy
import torch

from congru.torch.groups import settings_in
from congru.torch.replica import Replica


class Schedule:
    """Keeps a scheduler at the step that a slice belongs to."""

    def __init__(self, scheduler: Any, groups: list[dict[str, Any]], step: int) -> None:
        self._scheduler, self._groups = scheduler, groups
        self.step = self._first_step = step
        self._first_state, self._first_settings = copy.deepcopy(scheduler.state_dict()), settings_in(groups)
        self._epoch = getattr(scheduler, "last_epoch", None)

    def move_to(self, step: int) -> None:
        """A rollback goes back to earlier steps, which a scheduler can reach only from its start."""
        if self._epoch != getattr(self._scheduler, "last_epoch", None):
            raise RuntimeError("steps(scheduler=) steps the scheduler for you; remove your own scheduler.step()")
        if self.step > step:
            self.step = self._first_step
            self._scheduler.load_state_dict(copy.deepcopy(self._first_state))
            for group, settings in zip(self._groups, self._first_settings, strict=True):
                group.update(settings)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # That it steps before the optimizer has.
            for _ in range(self.step, step):
                self._scheduler.step()
        self.step, self._epoch = max(self.step, step), getattr(self._scheduler, "last_epoch", None)


@contextlib.contextmanager
def _keeping_generators() -> Iterator[None]:
    """Which slice a rank has last is a matter of timing, so that must not reach the code after the loop."""
    python_state, numpy_state = random.getstate(), numpy.random.get_state()
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []  # type: ignore[no-untyped-call]
    try:
        with torch.random.fork_rng(gpus):
            yield
    finally:
        random.setstate(python_state)
        numpy.random.set_state(numpy_state)


def _seed_generators(seed: int, step: int, part: int) -> None:
    key = int.from_bytes(hashlib.blake2b(f"{seed} {step} {part}".encode(), digest_size=8).digest(), "little")
    # cuDNN's RNNs then rebuild their dropout state, which would otherwise depend on this rank's past.
    torch.manual_seed(key)
    # Python and NumPy have the same generator, which must not give the same numbers.
    random.seed(key)
    numpy.random.seed(key >> 32)


class Loop:
    """After a slice's step, the model is read at the rank's next slice, where no update can come between two reads."""

    def __init__(
        self,
        replica: Replica,
        pairs: Generator[tuple[int, int], None, None],
        groups: list[dict[str, Any]],
        schedule: Schedule | None,
        has_folder: bool,
    ) -> None:
        self._replica, self._pairs, self._groups, self._schedule = replica, pairs, groups, schedule
        self._has_folder = has_folder
        self._pair: tuple[int, int] | None = None
        self._has_next = self._has_stepped = False
        self._settings: object = None

    @property
    def _is_plain(self) -> bool:
        """This process sees every step once, as in a loop of PyTorch's. So it may do anything between two."""
        return self._replica.workers == 1 and self._replica.slices == 1 and not self._has_folder

    def __iter__(self) -> Iterator[tuple[int, int]]:
        replica = self._replica
        replica.send_edits()
        replica.in_loop = True
        try:
            with _keeping_generators():
                self._take_next()
                seed = replica.core.seed()
                while pair := self._pair:
                    self._has_next = self._has_stepped = False
                    replica.drop_gradients()
                    if self._schedule:
                        self._schedule.move_to(pair[0])
                    self._settings = settings_in(self._groups)
                    _seed_generators(seed, *pair)
                    yield pair
                    self._end_body(*pair)
        finally:
            self._pairs.close()
            replica.in_loop = False
            if self._pair and not self._is_plain:
                replica.follow_when_used(lambda: replica.follow(everything=True))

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
                "and not once for each step; give the scheduler to steps(scheduler=) and do not step it yourself, "
                "or set the rate from the step's number before optimizer.step()"
            )
        if edited := self._replica.edited_parameters() + self._replica.buffers.edited():
            raise RuntimeError(
                f'"{edited[0]}" was edited after step(), which neither the other slices nor a checkpoint would see; '
                "move the edit to the top of the loop's body, and repeat it after the loop"
            )
