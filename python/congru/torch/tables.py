"""Embedding modules whose rows live on the servers."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from congru import _core
from congru.torch.rows import UNIT_VARIANCE, Table, on_host


@dataclasses.dataclass
class _Use:
    """One look-up in one table."""

    table: Table
    lookup: _core.Lookup
    device: torch.device
    weights: torch.Tensor | None

    @property
    def learns(self) -> bool:
        """In evaluation, a table for any id makes no rows and counts nothing."""
        table = self.table
        return torch.is_grad_enabled() and not table.frozen and (table.training or table.num_embeddings is not None)


class _Pool(torch.autograd.Function):
    """Pools rows that have arrived. Their gradient stays with the table until the Optimizer's step."""

    @staticmethod
    def forward(ctx: Any, use: _Use, anchor: torch.Tensor | None, weights: torch.Tensor | None) -> torch.Tensor:
        ctx.use = use
        out = torch.empty(use.lookup.bags, use.table.embedding_dim, dtype=torch.float32, device="cpu")
        use.lookup.pool(out.numpy())
        return out.to(use.device)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[None, None, torch.Tensor | None]:
        use: _Use = ctx.use
        gradient = gradients[0].detach().to("cpu", torch.float32)
        weights = use.weights if ctx.needs_input_grad[2] else None
        of_weights = None if weights is None else torch.zeros(weights.shape, dtype=torch.float32, device="cpu")
        use.lookup.backward((gradient if gradient.stride(1) == 1 else gradient.contiguous()).numpy(), of_weights)
        if ctx.needs_input_grad[1] and use.lookup not in use.table.used:
            use.table.used.append(use.lookup)
        return None, None, None if of_weights is None else of_weights.to(weights)


def _whole_numbers(table: Table, what: str, given: torch.Tensor) -> Any:
    if not isinstance(given, torch.Tensor) or given.dtype not in (torch.int64, torch.int32):
        found = given.dtype if isinstance(given, torch.Tensor) else type(given).__name__
        raise TypeError(f'the {what} for "{table.name}" must be a tensor of int64 or int32, and not {found}')
    return on_host(given, torch.int64).numpy()


def _use_of(
    table: Table, ids: torch.Tensor, starts: Any = None, weights: torch.Tensor | None = None, mode: str = "sum"
) -> _Use:
    lookup = _core.Lookup(
        table.name,
        table.num_embeddings or 0,
        table.embedding_dim,
        _whole_numbers(table, "ids", ids),
        starts,
        None if weights is None else on_host(weights).numpy(),
        mode,
        table.padding_idx,
        table.spare,
    )
    return _Use(table, lookup, ids.device, weights)


def _look_up(uses: Sequence[_Use]) -> list[torch.Tensor]:
    """All rows of one store come in one round trip."""
    for store in {use.table.store for use in uses}:
        own = [use for use in uses if use.table.store is store]
        if store:
            store.core.fill_lookups([(use.lookup, not use.learns) for use in own])
        for use in [] if store else own:
            use.table.fill_without_store(use.lookup)
    pool: Any = _Pool.apply
    return [pool(use, use.table.anchor if use.learns else None, use.weights) for use in uses]


class Embedding(Table):
    """As torch.nn.Embedding, with its rows on the servers. Updates are lazy, as with `sparse=True`.

    With None rows, any int64 is an id. Such an id gets its row once training has seen it in `min_count` slices. Beyond
    `max_rows` and `max_idle_steps`, the rows that were trained longest ago are dropped. Rows start uniform within
    `bound` of zero.
    """

    def __init__(
        self,
        num_embeddings: int | None,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        sparse: bool = True,
        bound: float = UNIT_VARIANCE,
        min_count: int = 1,
        max_rows: int | None = None,
        max_idle_steps: int | None = None,
    ) -> None:
        super().__init__(num_embeddings, embedding_dim, padding_idx, bound, min_count, max_rows, max_idle_steps)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        out = _look_up([_use_of(self, input)])[0].reshape(*input.shape, self.embedding_dim)
        if self._padding_row is None or self.padding_idx is None:
            return out
        return torch.where((input == self.padding_idx)[..., None], self._padding_row.to(out), out)


class EmbeddingBag(Table):
    """As torch.nn.EmbeddingBag, with its rows on the servers. See `Embedding` for the other arguments."""

    def __init__(
        self,
        num_embeddings: int | None,
        embedding_dim: int,
        *,
        mode: str = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        sparse: bool = True,
        bound: float = UNIT_VARIANCE,
        min_count: int = 1,
        max_rows: int | None = None,
        max_idle_steps: int | None = None,
    ) -> None:
        super().__init__(num_embeddings, embedding_dim, padding_idx, bound, min_count, max_rows, max_idle_steps)
        if mode not in ("sum", "mean", "max"):
            raise ValueError(f'mode is {mode!r}, but must be "sum", "mean" or "max"')
        self.mode = mode
        self.include_last_offset = include_last_offset

    def forward(
        self, input: torch.Tensor, offsets: torch.Tensor | None = None, per_sample_weights: torch.Tensor | None = None
    ) -> torch.Tensor:
        return _look_up([self._use(input, offsets, per_sample_weights)])[0]

    def _use(self, ids: torch.Tensor, offsets: torch.Tensor | None = None, weights: torch.Tensor | None = None) -> _Use:
        _whole_numbers(self, "ids", ids)
        if weights is not None and (self.mode != "sum" or weights.shape != ids.shape):
            raise ValueError(
                f'"{self.name}" takes per_sample_weights only with mode="sum", and in the shape of the ids'
            )
        if ids.dim() == 2 and offsets is None:
            return _use_of(self, ids, (torch.arange(len(ids), device="cpu") * ids.shape[1]).numpy(), weights, self.mode)
        if ids.dim() != 1 or offsets is None or offsets.dim() != 1:
            raise ValueError(f'"{self.name}" takes ids of two dimensions, or ids and offsets of one each')
        starts = _whole_numbers(self, "offsets", offsets)
        if self.include_last_offset:
            if len(starts) == 0 or starts[-1] != len(ids):
                raise ValueError(f'"{self.name}" has include_last_offset, so its offsets must end with {len(ids)}')
            starts = starts[:-1]
        return _use_of(self, ids, starts, weights, self.mode)


class EmbeddingBagCollection(torch.nn.ModuleDict):
    """Several bags, whose rows all come in one round trip."""

    def __init__(self, bags: Mapping[str, EmbeddingBag]) -> None:
        if others := [name for name, bag in bags.items() if not isinstance(bag, EmbeddingBag)]:
            raise TypeError(f'"{others[0]}" must be a congru.torch.EmbeddingBag')
        super().__init__(bags)

    def forward(self, inputs: Mapping[str, Sequence[torch.Tensor] | torch.Tensor]) -> dict[str, torch.Tensor]:
        """Takes (ids, offsets) or (ids, offsets, weights) by name, and returns the pooled rows by name."""
        uses = []
        for name, arguments in inputs.items():
            if name not in self:
                raise KeyError(f'there is no bag "{name}"; the collection has {", ".join(self)}')
            bag: Any = self[name]
            uses.append(bag._use(arguments) if isinstance(arguments, torch.Tensor) else bag._use(*arguments))
        return dict(zip(inputs, _look_up(uses), strict=True))
