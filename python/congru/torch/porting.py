"""From torch's own modules to Congru's, and back."""

import copy
from typing import Any, TypeVar

import torch
from torch import nn

from congru.store import check_storage
from congru.torch import rnn
from congru.torch.dense import Hook
from congru.torch.passes import unguard
from congru.torch.rows import Rows, TableOptions
from congru.torch.starts import Start
from congru.torch.tables import Embedding, EmbeddingBag, EmbeddingBagCollection
from congru.torch.weight import TableWeight, become_table_weight

Model = TypeVar("Model", bound=nn.Module)
_OURS: dict[type, type] = {nn.Embedding: Embedding, nn.EmbeddingBag: EmbeddingBag}


def convert(model: Model, min_rows: int = 0, storage: str = "fp32") -> Model:
    """Makes a table of each nn.Embedding and nn.EmbeddingBag with at least that many rows, in place.

    It keeps values, ties, freezing and names. One on the meta device gets its starting rows on the servers.
    """
    check_storage(storage)
    undrawn = set()
    for module in model.modules():
        is_plain = isinstance(module, nn.Embedding | nn.EmbeddingBag) and "table_options" not in vars(module)
        weight: Any = module._parameters.get("weight") if is_plain else None
        if weight is None or weight.numel() == 0 or len(weight) < min_rows:
            continue
        options = TableOptions(Start(normal=True, spread=1), vars(module)["padding_idx"])
        vars(module)["table_options"] = options
        module.__class__ = _OURS.get(type(module), type(module))
        if weight.is_meta:
            like = torch.empty(0, dtype=weight.dtype, device="cpu")
            become_table_weight(weight, Rows(len(weight), weight.shape[1], options, like))
            undrawn.add(module)
    for module in model.modules():
        if storage != "fp32" and "table_options" in vars(module):
            _set_storage(module, storage)
        _start_as_torchrec_does(module, undrawn)
    return model


def _set_storage(table: Any, storage: str) -> None:
    """Also of a table that was Congru's already."""
    table.table_options.storage = storage
    if type(table.weight) is TableWeight:
        table.weight.rows.options.storage = storage


def _start_as_torchrec_does(collection: Any, undrawn: set[nn.Module]) -> None:
    """Its EmbeddingBagCollection is made of torch's bags, which it leaves unset on the meta device."""
    if undrawn and hasattr(collection, "embedding_bag_configs") and hasattr(collection, "embedding_bags"):
        for config in collection.embedding_bag_configs():
            if (bag := collection.embedding_bags[config.name]) in undrawn:
                config.init_fn(bag.weight)


def to_torch(model: nn.Module) -> nn.Module:
    """A copy that needs no servers, and that torch.export, ONNX and TorchScript take."""
    return _without_congru(copy.deepcopy(model), {})


def _without_congru(module: Any, done: dict[nn.Module, nn.Module]) -> nn.Module:
    if module in done:
        return done[module]
    result: nn.Module = module
    if isinstance(module, Embedding | EmbeddingBag) and module.num_embeddings is None:
        result = _BagById(module) if isinstance(module, EmbeddingBag) else _EmbeddingById(module)
        result.train(module.training)
    elif isinstance(module, EmbeddingBagCollection):
        module.__class__ = _Bags  # type: ignore[assignment]
    else:
        module.__class__ = {ours: plain for plain, ours in _OURS.items()}.get(type(module), type(module))
    done[module] = result
    unguard(module)
    for name in ("table_options", "needs_optimizer", "_congru_hooks"):
        vars(module).pop(name, None)
    for hooks in (module._load_state_dict_pre_hooks, module._load_state_dict_post_hooks):
        for key in [key for key, hook in hooks.items() if isinstance(getattr(hook, "hook", hook), Hook)]:
            del hooks[key]
    rnn.let_into_autocast(module)
    for name, child in module._modules.items():
        module._modules[name] = child if child is None else _without_congru(child, done)
    return result


class _Places(nn.Module):
    """Each id's row, by a binary search in steps that ONNX has. After the rows come one of zeros and the padding."""

    ids: torch.Tensor

    def __init__(self, table: Any) -> None:
        super().__init__()
        ids = table._listing()[0]
        self.count = len(ids)
        self.register_buffer("ids", ids if self.count else ids.new_zeros(1))
        self.strides = [1 << bit for bit in reversed(range(max(1, self.count).bit_length()))]
        self.has_padding, self.padding = table.padding_idx is not None, table.padding_idx or 0

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        ids = ids.long()
        places = torch.zeros_like(ids)
        for stride in self.strides:
            further = (places + stride).clamp(max=self.ids.shape[0] - 1)
            places = torch.where(self.ids[further] <= ids, further, places)
        places = places.masked_fill(self.ids[places] != ids, self.count)
        return places.masked_fill(ids == self.padding, self.count + 1) if self.has_padding else places


def _rows_of(table: Any) -> torch.Tensor:
    return nn.functional.pad(table._listing()[1], (0, 0, 0, 2))


class _EmbeddingById(nn.Module):
    def __init__(self, table: Any) -> None:
        super().__init__()
        self.places = _Places(table)
        self.rows = nn.Embedding.from_pretrained(_rows_of(table))  # type: ignore[no-untyped-call]

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        rows: torch.Tensor = self.rows(self.places(input))
        return rows


class _BagById(nn.Module):
    def __init__(self, table: Any) -> None:
        super().__init__()
        self.places = _Places(table)
        self.rows = nn.EmbeddingBag.from_pretrained(
            _rows_of(table),
            mode=table.mode,
            include_last_offset=table.include_last_offset,
            padding_idx=self.places.count + 1 if self.places.has_padding else None,
        )

    def forward(
        self, input: torch.Tensor, offsets: torch.Tensor | None = None, per_sample_weights: torch.Tensor | None = None
    ) -> torch.Tensor:
        pooled: torch.Tensor = self.rows(self.places(input), offsets, per_sample_weights)
        return pooled


class _Bags(nn.ModuleDict):
    def forward(self, inputs: Any) -> dict[str, torch.Tensor]:
        return {
            name: self[name](given) if isinstance(given, torch.Tensor) else self[name](*given)
            for name, given in inputs.items()
        }
