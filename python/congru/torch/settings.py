"""The parameter groups' settings and the schedulers' state, as the run's journal and its saves hold them."""

import json
import weakref
from typing import Any, NamedTuple

import torch

from congru.torch.groups import settings_in


class _TellsItsOptimizer:
    """A scheduler's `optimizer`. No other sign shows an optimizer which schedulers it has."""

    def __set__(self, scheduler: Any, optimizer: Any) -> None:
        vars(scheduler)["optimizer"] = optimizer
        if isinstance(settings := getattr(optimizer, "_settings", None), Settings):
            settings.add(scheduler)


torch.optim.lr_scheduler.LRScheduler.optimizer = _TellsItsOptimizer()  # type: ignore[assignment]


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, bool | int | float | str)


def _plain_part(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if _is_plain(value)}


def _update(values: dict[str, Any], saved: dict[str, Any]) -> None:
    for key, value in saved.items():
        if isinstance(own := values.get(key), torch.Tensor):
            own.copy_(torch.tensor(value, dtype=own.dtype))
        else:
            values[key] = tuple(value) if isinstance(own, tuple) and isinstance(value, list) else value


class WithSettings(NamedTuple):
    """The value of a function that has changed them, as by stepping a scheduler."""

    value: Any
    text: str


class Settings:
    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self._optimizer = weakref.proxy(optimizer)
        self._declared = json.loads(json.dumps(self._groups()))
        self._schedulers: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self._added = 0
        self.steps: dict[Any, int] = {}  # Of each scheduler that a loop was given: the step that it is at.
        self._at_last_loop: str | None = None

    def add(self, scheduler: Any) -> None:
        self._added += 1
        self._schedulers[f"{type(scheduler).__name__} {self._added}"] = scheduler

    def _groups(self) -> list[dict[str, Any]]:
        return [_plain_part(group) for group in settings_in(self._optimizer.param_groups)]

    def text(self) -> str:
        schedulers = {
            name: {"state": _plain_part(vars(one)), "step": self.steps.get(one)}
            for name, one in self._schedulers.items()
        }
        return json.dumps({"declared": self._declared, "groups": self._groups(), "schedulers": schedulers})

    def are_the_scripts_own(self) -> bool:
        """If they then differ from a resumed run's, the user has changed them.

        A scheduler's state after the first loop does not count: it may follow scores that a restart has lost.
        """
        return self._at_last_loop is None or (not self._schedulers and self.text() != self._at_last_loop)

    def begin_loop(self, text: str) -> None:
        """So all ranks have the same, also one that has passed over the code that changed them."""
        self.restore(text)
        self._at_last_loop = self.text()
        self._optimizer._opt_called = True  # Or a scheduler would warn after a loop that this rank has passed over.

    def restore(self, text: str) -> None:
        if text and text != self.text():
            saved = json.loads(text)
            for group, settings in zip(self._optimizer.param_groups, saved["groups"], strict=False):
                _update(group, settings)
            for name, one in saved["schedulers"].items():
                if (scheduler := self._schedulers.get(name)) is not None:
                    _update(vars(scheduler), one["state"])
                    self.steps.update({} if one["step"] is None else {scheduler: one["step"]})

    def load(self, text: str) -> None:
        """What the script now declares otherwise stays. So does a rate that a loop's scheduler computes anew."""
        saved = json.loads(text) if text.startswith('{"declared"') else {"groups": []}
        if len(saved["groups"]) != len(self._optimizer.param_groups):
            return
        is_scheduled = any(one["step"] is not None for one in saved["schedulers"].values())
        pairs = zip(self._optimizer.param_groups, saved["groups"], self._declared, saved["declared"], strict=False)
        for group, settings, now, then in () if is_scheduled else pairs:
            _update(group, {key: settings[key] for key in now if key in settings and now[key] == then.get(key)})
