"""Between torch's parameter groups and the store's rules."""

import copy
import fnmatch
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from congru.rules import Rule
from congru.store import Store


def settings_of(rule: Rule) -> dict[str, Any]:
    return vars(rule) | {"lr": rule.lr}


def first_match(name: str, patterns: Iterable[str]) -> str | None:
    return next((pattern for pattern in patterns if fnmatch.fnmatchcase(name, pattern)), None)


def settings_in(groups: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A copy, to compare with later."""
    return [{key: _plain(value) for key, value in group.items() if key != "params"} for group in groups]


def _plain(setting: Any) -> Any:
    if isinstance(setting, tuple | list):
        return tuple(map(_plain, setting))
    return setting.tolist() if isinstance(setting, torch.Tensor) else setting


class Groups:
    """The script may change `param_groups` in any way, so this looks at them before each step."""

    def __init__(self, store: Store, rules: Mapping[str, Rule]) -> None:
        """`rules` has the one that each parameter was declared with."""
        self._store, self._rules = store, rules
        self._told: object = None
        self.trained: set[str] = set()

    def tell_store(self, groups: list[dict[str, Any]], parameters: Mapping[str, torch.Tensor]) -> None:
        settings, members = settings_in(groups), [list(map(id, group["params"])) for group in groups]
        if self._told == (settings, members):
            return
        names = {id(value): name for name, value in parameters.items()}
        told = []
        for own, keys in zip(settings, members, strict=True):
            by_kind: dict[type, list[str]] = {}
            for key in keys:
                if key not in names:
                    raise RuntimeError(
                        "a parameter group has a parameter that is not in the store; use add_param_group"
                    )
                by_kind.setdefault(type(self._rules[names[key]]), []).append(names[key])
            for alike in by_kind.values():
                rule = copy.copy(self._rules[alike[0]])
                vars(rule).update({key: own[key] for key in settings_of(rule) if key in own})
                told.append((alike, rule.for_the_store()))
        self._store.core.set_groups(told)
        self._told, self.trained = (settings, members), {name for alike, _ in told for name in alike}
