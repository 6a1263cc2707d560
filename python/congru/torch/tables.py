"""Embedding modules whose rows live on the servers, once the model has an Optimizer.

Without one, as in a copy, their weight is an ordinary tensor and they are torch's own modules.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, Self, cast

import torch
from torch import nn
from torch.nn import functional

from congru.store import check_storage
from congru.torch import lookups, uses
from congru.torch.copies import on_host, uncompiled
from congru.torch.rows import Rows, TableOptions, whole_numbers
from congru.torch.starts import Start
from congru.torch.weight import TableWeight, is_on_servers

# A uniform start within this has the variance of PyTorch's normal one.
UNIT_VARIANCE = math.sqrt(3)


class Table(nn.Module):
    """The base of `Embedding` and `EmbeddingBag`. Away from the servers, one for any id has the buffer `ids`."""

    weight: Any
    ids: torch.Tensor
    num_embeddings: Any
    embedding_dim: int
    padding_idx: int | None
    max_norm: float | None
    scale_grad_by_freq: bool
    table_options: TableOptions
    needs_optimizer = False  # DistributedDataParallel has left it out.

    def _set_up(
        self, count: int | None, width: int, padding_idx: int | None, options: TableOptions, like: torch.Tensor
    ) -> None:
        nn.Module.__init__(self)
        check_storage(options.storage)
        if width < 1 or (count is not None and count < 1):
            raise ValueError(f"a table cannot have {count} rows of width {width}")
        if count is not None and (options.min_count != 1 or options.max_rows or options.max_idle_steps):
            raise ValueError(
                "min_count, max_rows and max_idle_steps apply only to a table for any id; "
                "pass num_embeddings=None to make one"
            )
        if count is None and not options.is_lazy:
            raise ValueError("a table for any id updates only the rows that were looked up; leave out sparse=False")
        if count is not None and padding_idx is not None:
            if not -count <= padding_idx < count:
                raise ValueError(f"padding_idx is {padding_idx}, but the table has {count} rows")
            padding_idx = options.padding_row = padding_idx % count
        self.num_embeddings, self.embedding_dim, self.padding_idx = count, width, padding_idx
        self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse = None, 2.0, False, False
        self.table_options = options
        self.weight = TableWeight(Rows(count, width, options, torch.empty(0, device="cpu") if like.is_meta else like))
        self.weight.requires_grad = True

    @classmethod
    def from_pretrained(cls, embeddings: torch.Tensor, freeze: bool = True, **options: Any) -> Self:
        """A table that starts as these rows."""
        if embeddings.dim() != 2:
            raise ValueError(f"the embeddings must have two dimensions, and have {embeddings.dim()}")
        table = cls(embeddings.shape[0], embeddings.shape[1], **options)
        device = options.get("device") or embeddings.device
        table.weight = nn.Parameter(embeddings.detach().to(device, table.weight.dtype, copy=True), not freeze)
        return table

    def reset_parameters(self) -> None:
        start, padding_row = self.table_options.start, self.padding_idx if self.num_embeddings else None
        if type(self.weight) is TableWeight and self.weight.rows.draws_on_servers():
            self.weight.rows.restart(start, padding_row)
            return
        start.fill(self.weight.detach())
        if padding_row is not None:
            self.weight.detach()[padding_row] = 0

    def __len__(self) -> int:
        if self.num_embeddings is not None:
            return int(self.num_embeddings)
        if not is_on_servers(self.weight):
            return len(self._listing()[0])
        self.weight.rows.catch_up()
        return int(self.weight.rows.store.row_count(self.weight.rows.name))

    def __bool__(self) -> bool:
        return True

    def set_rows(self, weight: torch.Tensor, ids: torch.Tensor | None = None) -> None:
        """Replaces all rows. Once there is an Optimizer, every rank must call this, and rank 0's rows count."""
        if (ids is None) != (self.num_embeddings is not None):
            raise ValueError("set_rows() needs `ids` in a table for any id (num_embeddings=None), and takes none else")
        shape = (self.num_embeddings if ids is None else len(ids), self.embedding_dim)
        if tuple(weight.shape) != shape:
            raise ValueError(f"the table takes a weight of the shape {shape}, but was given {tuple(weight.shape)}")
        own = self.weight
        if ids is not None:
            ids, order = on_host(ids, torch.int64).sort()
            weight = on_host(weight)[order]
            if (ids[1:] == ids[:-1]).any():
                raise ValueError("set_rows() was given an id twice")
        if is_on_servers(own):
            own.rows.store.assign(own.rows.name, on_host(weight).numpy(), ids)
        elif ids is None:
            own.detach().copy_(weight.detach())
        else:
            self.table_options = self._options()
            self.weight = nn.Parameter(weight.to(own.device, own.dtype), own.requires_grad)
            self.register_buffer("ids", ids.to(own.device), persistent=False)

    def prefetch(self, ids: torch.Tensor) -> None:
        """A hint that this rank's next slice will look these up, so that their rows travel while this one is computed.

        It changes no result.
        """
        weight: Any = self._parameters.get("weight")
        if (
            type(weight) is TableWeight
            and (store := cast(Any, weight.rows.store)) is not None
            and not store.has_own_servers
        ):
            is_plain = not isinstance(self, nn.EmbeddingBag)
            store.hints.append((weight, ids, is_plain, self.padding_idx, self.training))

    def _options(self) -> TableOptions:
        return self.weight.rows.options if type(self.weight) is TableWeight else self.table_options

    def _listing(self) -> tuple[torch.Tensor, torch.Tensor]:
        return self.weight.rows.listing() if type(self.weight) is TableWeight else (self.ids, self.weight.detach())

    def _looks_up_on_servers(self, weight: Any) -> bool:
        if is_on_servers(weight):
            return self.max_norm is None and not self.scale_grad_by_freq
        if torch.compiler.is_exporting():  # That puts a fake in the place of the weight.
            uses.refuse_tracing("the table")
        if self.needs_optimizer and torch.is_grad_enabled() and weight.requires_grad:
            raise RuntimeError(
                "DistributedDataParallel leaves Congru's tables out; "
                "make congru.torch.Optimizer(model, None, tables=rule) before training"
            )
        return False

    def _rows_by_id(self, ids: torch.Tensor) -> torch.Tensor:
        """Away from the servers. An id without a row reads as zeros."""
        whole_numbers("a table for any id", "ids", ids)
        uses.refuse_tracing("a table for any id")
        known, like = self._listing()
        ids = ids.to(known)
        is_padding = (
            ids == self.padding_idx if self.padding_idx is not None else torch.zeros_like(ids, dtype=torch.bool)
        )
        if len(known) > 0:
            places = torch.searchsorted(known, ids.contiguous()).clamp(max=len(known) - 1)
            found = (known[places] == ids) & ~is_padding
            rows = functional.embedding(places, self.weight) * found[..., None]
        else:
            found = torch.zeros_like(is_padding)
            rows = like.new_zeros(*ids.shape, self.embedding_dim)
            rows.requires_grad = self.weight.requires_grad and torch.is_grad_enabled()
        if rows.requires_grad and not (found | is_padding).all():
            rows.register_hook(_refuse_new_ids)  # type: ignore[no-untyped-call]
        return rows

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        weight = self._parameters.get("weight")
        if type(weight) is TableWeight:
            weight.move(fn(torch.empty(0, dtype=weight.dtype, device=weight.device)))
        moved: Self = super()._apply(
            lambda one: one if one is weight and type(one) is TableWeight else fn(one), recurse
        )  # type: ignore[no-untyped-call]
        return moved

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        if self.num_embeddings is None:
            ids, destination[prefix + "weight"] = self._listing()
            destination[prefix + "ids"] = ids
            return
        if type(self.weight) is TableWeight:
            self.weight.rows.whole()  # So that the result outlasts the servers.
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, metadata: Any, *rest: Any) -> None:
        if self.num_embeddings is not None:
            stays = {"assign_to_params_buffers": False} if is_on_servers(self._parameters.get("weight")) else {}
            return super()._load_from_state_dict(state_dict, prefix, metadata | stays, *rest)
        _, missing_keys, unexpected_keys, errors = rest
        for hook in self._load_state_dict_pre_hooks.values():
            hook(state_dict, prefix, metadata, *rest)
        keys = [prefix + "weight", prefix + "ids"]
        unexpected_keys.extend(key for key in state_dict if key.startswith(prefix) and key not in keys)
        if missing := [key for key in keys if key not in state_dict]:
            missing_keys.extend(missing)
            return
        try:
            self.set_rows(*(state_dict[key] for key in keys))
        except ValueError as error:
            errors.append(f"{keys[0]}: {error}")

    def __getstate__(self) -> dict[str, Any]:
        state = self.__dict__ | {"table_options": self._options(), "needs_optimizer": False}
        if self.num_embeddings is None and is_on_servers(self.weight):
            state["_buffers"] = self._buffers | {"ids": self._listing()[0]}
            state["_non_persistent_buffers_set"] = self._non_persistent_buffers_set | {"ids"}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_given" not in state:
            return super().__setstate__(state)  # type: ignore[no-untyped-call, no-any-return]
        # A pickle of format 2.
        names = ("min_count", "max_rows", "max_idle_steps", "padding_idx", "mode", "include_last_offset", "bound")
        options = {name: state[name] for name in names if name in state}
        type(self).__init__(self, state["num_embeddings"], state["embedding_dim"], **options)
        if given := state["_given"]:
            self.set_rows(given["weight"], given.get("ids"))
        self.requires_grad_(not state["frozen"]).train(state["training"])

    def __prepare_scriptable__(self) -> NoReturn:
        raise RuntimeError("TorchScript cannot compile Congru's tables; script congru.torch.to_torch(model)")


def _refuse_new_ids(_: torch.Tensor) -> None:
    raise RuntimeError(
        "only the servers can give a new id a row; train this model with congru.torch.Optimizer, or freeze its table"
    )


def _eagerly(function: Callable[..., Any]) -> Callable[..., Any]:
    """A look-up waits for the servers, which no compiled graph can."""
    outside = uncompiled(function)
    return lambda *given: (outside if torch.compiler.is_dynamo_compiling() else function)(*given)


class Embedding(Table, nn.Embedding):  # type: ignore[misc]
    """As torch.nn.Embedding, with its rows on the servers. Updates are lazy, unless `sparse` is False.

    With None rows, any int64 is an id. Such an id gets its row once training has seen it in `min_count` slices. Beyond
    `max_rows` and `max_idle_steps`, the rows that were trained longest ago are dropped. Rows start uniform within
    `bound` of zero. With `storage="bf16"`, the servers keep them in bfloat16.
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
        storage: str = "fp32",
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        options = TableOptions(Start(spread=bound), None, sparse, min_count, max_rows, max_idle_steps, storage)
        self._set_up(num_embeddings, embedding_dim, padding_idx, options, torch.empty(0, device=device, dtype=dtype))

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        rows: torch.Tensor = _rows_of(self, input)
        return rows


@_eagerly
def _rows_of(table: Embedding, ids: torch.Tensor) -> torch.Tensor:
    weight = table.weight
    if table._looks_up_on_servers(weight):
        return lookups.look_up_rows(weight, ids, table.padding_idx, table.training)
    if table.num_embeddings is None:
        return table._rows_by_id(ids)
    return nn.Embedding.forward(table, ids.to(weight.device))


class EmbeddingBag(Table, nn.EmbeddingBag):  # type: ignore[misc]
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
        storage: str = "fp32",
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        options = TableOptions(Start(spread=bound), None, sparse, min_count, max_rows, max_idle_steps, storage)
        self._set_up(num_embeddings, embedding_dim, padding_idx, options, torch.empty(0, device=device, dtype=dtype))
        if mode not in ("sum", "mean", "max"):
            raise ValueError(f'mode is {mode!r}, but must be "sum", "mean" or "max"')
        self.mode = mode
        self.include_last_offset = include_last_offset

    def forward(
        self, input: torch.Tensor, offsets: torch.Tensor | None = None, per_sample_weights: torch.Tensor | None = None
    ) -> torch.Tensor:
        pooled: list[torch.Tensor] = _pool([self], [(input, offsets, per_sample_weights)])
        return pooled[0]

    def _use_or_result(self, ids: Any, offsets: Any = None, weights: Any = None) -> Any:
        # Module.__getattr__ would take as long as all the rest.
        weight: Any = own if (own := self._parameters.get("weight")) is not None else self.weight
        has_last = self.include_last_offset
        if self._looks_up_on_servers(weight):
            return uses.use_of(weight, ids, offsets, weights, self.mode, has_last, self.padding_idx, self.training)
        ids, offsets, weights = (one if one is None else one.to(weight.device) for one in (ids, offsets, weights))
        if self.num_embeddings is not None:
            return nn.EmbeddingBag.forward(self, ids, offsets, weights)
        # Each id gets a row of its own, and the padding one more.
        rows = functional.pad(self._rows_by_id(ids).flatten(0, -2), (0, 0, 0, 1))
        places = torch.arange(ids.numel(), device=ids.device).reshape(ids.shape)
        if self.padding_idx is not None:
            places = places.masked_fill(ids == self.padding_idx, ids.numel())
        options = {"per_sample_weights": weights, "include_last_offset": has_last, "padding_idx": ids.numel()}
        return functional.embedding_bag(places, rows, offsets, mode=self.mode, **options)


@_eagerly
def _pool(bags: Sequence[EmbeddingBag], arguments: Sequence[Sequence[Any]]) -> list[torch.Tensor]:
    for bag in bags if uses.is_tracing() else ():
        if is_on_servers(bag.weight):
            uses.refuse_tracing(bag.weight.rows.name)
    if bags and is_on_servers(first := bags[0]._parameters.get("weight")) and not cast(Any, first).rows.is_on_cpu:
        numbers = iter(uses.ids_on_host([one for given in arguments for one in given[:2]]))
        arguments = [(*(next(numbers) for _ in given[:2]), *given[2:]) for given in arguments]
    parts = [bag._use_or_result(*given) for bag, given in zip(bags, arguments, strict=True)]
    fetched = lookups.look_up([part for part in parts if type(part) is tuple])
    if len(fetched) == len(parts):
        return fetched
    rest = iter(fetched)
    return [next(rest) if type(part) is tuple else part for part in parts]


class EmbeddingBagCollection(nn.ModuleDict):
    """Several bags, whose rows all come in one round trip."""

    def __init__(self, bags: Mapping[str, EmbeddingBag]) -> None:
        if others := [name for name, bag in bags.items() if not isinstance(bag, EmbeddingBag)]:
            raise TypeError(f'"{others[0]}" must be a congru.torch.EmbeddingBag')
        super().__init__(bags)

    def forward(self, inputs: Mapping[str, Sequence[torch.Tensor] | torch.Tensor]) -> dict[str, torch.Tensor]:
        """Takes (ids, offsets) or (ids, offsets, weights) by name, and returns the pooled rows by name."""
        try:
            bags = [self._modules[name] for name in inputs]
        except KeyError as error:
            raise KeyError(f'there is no bag "{error.args[0]}"; the collection has {", ".join(self)}') from None
        arguments = [
            given if type(given) is tuple or not isinstance(given, torch.Tensor) else (given,)
            for given in inputs.values()
        ]
        return dict(zip(inputs, _pool(bags, arguments), strict=True))


def table_modules(model: nn.Module) -> dict[int, Any]:
    """By the `id` of their weight. `convert` also marks subclasses of torch's modules, which keep their class."""
    found: dict[int, Any] = {}
    for module in model.modules():
        if "table_options" in vars(module) and (weight := module._parameters.get("weight")) is not None:
            found.setdefault(id(weight), module)
    return found


def rows_for(module: Any) -> Rows:
    """For a module whose weight is an ordinary parameter."""
    count = None if module.num_embeddings is None else len(module.weight)
    return Rows(count, module.weight.shape[1], dataclasses.replace(module.table_options), module.weight)
