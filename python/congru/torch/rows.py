"""What every table module has: rows that live in the store, and their place in a state_dict."""

import math
from typing import Any, Self

import torch

from congru import _core
from congru.rules import Rule
from congru.store import Store

# A uniform start within this has the variance of PyTorch's normal one.
UNIT_VARIANCE = math.sqrt(3)


def on_host(values: torch.Tensor, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """As the store takes them. They are not copied if they are so already."""
    return values.detach().to("cpu", dtype).contiguous()


class Table(torch.nn.Module):
    """The base of `Embedding` and `EmbeddingBag`.

    An `Optimizer` puts its rows into the store. Before that, it has only the rows that it was given.
    """

    def __init__(
        self,
        num_embeddings: int | None,
        embedding_dim: int,
        padding_idx: int | None,
        bound: float,
        min_count: int,
        max_rows: int | None,
        max_idle_steps: int | None,
    ) -> None:
        super().__init__()
        if embedding_dim < 1 or (num_embeddings is not None and num_embeddings < 1):
            raise ValueError(f"a table cannot have {num_embeddings} rows of width {embedding_dim}")
        if num_embeddings is not None and (min_count != 1 or max_rows or max_idle_steps):
            raise ValueError(
                "min_count, max_rows and max_idle_steps apply only to a table for any id; "
                "pass num_embeddings=None to make one"
            )
        if num_embeddings is not None and padding_idx is not None:
            if not -num_embeddings <= padding_idx < num_embeddings:
                raise ValueError(f"padding_idx is {padding_idx}, but the table has {num_embeddings} rows")
            padding_idx %= num_embeddings
        self.num_embeddings = num_embeddings
        self.embedding_dim = embedding_dim
        self.padding_idx = padding_idx
        self.bound = bound
        self.min_count = min_count
        self.max_rows = max_rows
        self.max_idle_steps = max_idle_steps
        self.frozen = False
        self.name = type(self).__name__  # In the store and in errors. An Optimizer gives it its name in the model.
        self.store: Store | None = None
        self.used: list[_core.Lookup] = []  # Those that have a gradient.
        self.spare = _core.SpareMemory()
        self.anchor = torch.zeros((), device="cpu", requires_grad=True)  # Makes autograd call the look-ups' backward.
        self._given: dict[str, torch.Tensor] = {}  # "weight", and for any id "ids", while there is no store.
        self._padding_row: torch.Tensor | None = None  # If it is not zeros.

    @classmethod
    def from_pretrained(cls, embeddings: torch.Tensor, freeze: bool = True, **options: Any) -> Self:
        """A table that starts as these rows."""
        if embeddings.dim() != 2:
            raise ValueError(f"the embeddings must have two dimensions, and have {embeddings.dim()}")
        table = cls(embeddings.shape[0], embeddings.shape[1], **options)
        table.set_rows(embeddings)
        return table.requires_grad_(not freeze)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """False freezes the table. The same call on a module around it does not reach it."""
        self.frozen = not requires_grad
        return self

    def __len__(self) -> int:
        if self.num_embeddings is not None:
            return self.num_embeddings
        return self.store.row_count(self.name) if self.store else len(self._given.get("ids", ()))

    def __bool__(self) -> bool:
        return True

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}"

    def declare(self, store: Store, name: str, rule: Rule) -> None:
        """For the Optimizer, which calls `attach` once all is declared."""
        if self.store:
            self._given = self._state()
        store.declare_table(
            name,
            self.num_embeddings,
            self.embedding_dim,
            bound=self.bound,
            rule=rule,
            values=None if self.num_embeddings is None else self._given.get("weight"),
            min_count=self.min_count,
            max_rows=self.max_rows,
            max_idle_steps=self.max_idle_steps,
        )

    def attach(self, store: Store, name: str) -> None:
        self.store, self.name = store, name
        given, self._given = self._given, {}
        if self.num_embeddings is None:
            # Every rank must call this, though only rank 0 may have been given rows.
            ids = given.get("ids", torch.empty(0, dtype=torch.int64, device="cpu"))
            weight = given.get("weight", torch.empty(0, self.embedding_dim, dtype=torch.float32, device="cpu"))
            store.assign(name, weight, ids)

    def fill_without_store(self, lookup: _core.Lookup) -> None:
        if "weight" not in self._given:
            raise RuntimeError(
                f"{self.name} has no rows yet; make the congru.torch.Optimizer first, or load a state_dict"
            )
        ids, weight = torch.from_numpy(lookup.distinct()), self._given["weight"]
        if self.num_embeddings is not None:
            return lookup.set_rows(weight[ids])
        rows = weight.new_zeros(len(ids), self.embedding_dim)
        known = torch.isin(ids, self._given["ids"])
        rows[known] = weight[torch.searchsorted(self._given["ids"], ids[known])]
        lookup.set_rows(rows)

    def set_rows(self, weight: torch.Tensor, ids: torch.Tensor | None = None) -> None:
        """Replaces all rows. Once there is an Optimizer, every rank must call this, and rank 0's rows count."""
        if (ids is None) != (self.num_embeddings is not None):
            raise ValueError(
                f"{self.name} needs `ids` in set_rows() if it is a table for any id (num_embeddings=None), "
                "and takes no `ids` otherwise"
            )
        shape = (self.num_embeddings if ids is None else len(ids), self.embedding_dim)
        if tuple(weight.shape) != shape:
            raise ValueError(f"{self.name} takes a weight of the shape {shape}, but was given {tuple(weight.shape)}")
        given = {"weight": on_host(weight)}
        if ids is not None:
            given["ids"], order = on_host(ids, torch.int64).sort()
            given["weight"] = given["weight"][order]
        elif self.padding_idx is not None:
            row = given["weight"][self.padding_idx]
            self._padding_row = row.clone() if row.any() else None
        if self.store:
            self.store.assign(self.name, given["weight"], given.get("ids"))
        else:
            self._given = {key: values.clone() for key, values in given.items()}

    def _state(self) -> dict[str, torch.Tensor]:
        if not self.store:
            if not self._given:
                raise RuntimeError(f"{self.name} has no rows yet; make the congru.torch.Optimizer first")
            return dict(self._given)
        if self.num_embeddings is None:
            ids = self.store.ids(self.name)
            return {"weight": torch.from_numpy(self.store.pull(self.name, ids)), "ids": torch.from_numpy(ids)}
        weight = torch.from_numpy(self.store.pull(self.name))
        if self.padding_idx is not None:
            weight[self.padding_idx] = 0 if self._padding_row is None else self._padding_row.cpu()
        return {"weight": weight}

    @property
    def weight(self) -> torch.Tensor:
        """A copy of all rows. Changing it changes nothing; `set_rows` does."""
        if not self.store and not self._given:
            raise AttributeError("weight")
        return self._state()["weight"].clone() if self._given else self._state()["weight"]

    def __getattr__(self, name: str) -> Any:
        if name == "weight":
            raise AttributeError(
                f"{self.name} has no weight until the Optimizer is made; "
                "to set its starting values, use bound= or from_pretrained"
            )
        return super().__getattr__(name)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + key: values for key, values in self._state().items()})

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        keys = [prefix + "weight"] + [prefix + "ids"] * (self.num_embeddings is None)
        unexpected_keys.extend(key for key in state_dict if key.startswith(prefix) and key not in keys)
        if missing := [key for key in keys if key not in state_dict]:
            return missing_keys.extend(missing)
        try:
            self.set_rows(*(state_dict[key] for key in keys))
        except ValueError as error:
            error_msgs.append(f"{keys[0]}: {error}")

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle has the rows themselves, and no store."""
        given = self._state() if self.store else self._given
        return self.__dict__ | {"store": None, "used": [], "spare": None, "_given": given}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """torch.load's map_location may have moved the rows."""
        given = {key: values.cpu() for key, values in state["_given"].items()}
        self.__dict__.update(state, spare=_core.SpareMemory(), _given=given)
