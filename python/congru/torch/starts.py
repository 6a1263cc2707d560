"""How a table's rows start, as a distribution that the servers can draw from."""

import dataclasses
import math
from typing import Any

import torch

aten = torch.ops.aten


@dataclasses.dataclass(frozen=True)
class Start:
    """Uniform within `spread` of the mean, or normal with that deviation and truncated to the limits."""

    normal: bool = False
    mean: float = 0
    spread: float = 0
    lowest: float = -math.inf
    highest: float = math.inf

    @property
    def bound(self) -> float | None:
        """If the store's `bound` says it all."""
        return self.spread if self == Start(spread=self.spread) else None

    def fill(self, values: torch.Tensor) -> None:
        if not self.normal or self.spread == 0:
            values.uniform_(self.mean - self.spread, self.mean + self.spread)
        elif math.isinf(self.lowest) and math.isinf(self.highest):
            values.normal_(self.mean, self.spread)
        else:
            torch.nn.init.trunc_normal_(values, self.mean, self.spread, self.lowest, self.highest)

    def mapped(self, factor: float, shift: float = 0) -> "Start":
        if factor == 0:
            return Start(mean=shift)
        lowest, highest = sorted(limit * factor + shift for limit in (self.lowest, self.highest))
        return Start(self.normal, self.mean * factor + shift, self.spread * abs(factor), lowest, highest)


def start_after(operation: Any, given: tuple[Any, ...], options: dict[str, Any], before: Start | None) -> Start | None:
    """Of a table after that operation in place, if it has one. `before` is None for rows that have been trained."""
    if not all(isinstance(one, int | float) for one in given):
        return None
    kind = operation.overloadpacket
    if kind in (aten.uniform_, aten.normal_):
        first, second = given[0] if given else 0, given[1] if len(given) > 1 else 1
        if kind == aten.normal_:
            return Start(True, first, second)
        return Start(False, (first + second) / 2, (second - first) / 2)
    if kind in (aten.fill_, aten.zero_):
        return Start(mean=given[0] if given else 0)
    if before is None or options or len(given) != 1:
        return None
    if kind in (aten.mul_, aten.div_):
        return before.mapped(given[0] if kind == aten.mul_ else 1 / given[0])
    if kind in (aten.add_, aten.sub_):
        return before.mapped(1, given[0] if kind == aten.add_ else -given[0])
    return None
