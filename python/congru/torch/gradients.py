"""A table's gradient: some rows, which look like a whole tensor."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from congru import _core
from congru.torch.copies import uncompiled

aten = torch.ops.aten


def without_memory(cls: type, shape: Any, dtype: torch.dtype, device: torch.device, requires_grad: bool = False) -> Any:
    with torch.inference_mode(False):
        return torch.Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device, requires_grad=requires_grad)


class Gradient:
    """It stays in the look-ups that made it, unless the script looks at it."""

    def __init__(self, like: torch.Tensor, make_whole: Callable[[], torch.Tensor], is_shared: bool = False) -> None:
        """`like` has the table's shape, type and device. With `is_shared`, other ranks have the rest of it."""
        self.like, self.make_whole, self.is_shared = like, make_whole, is_shared
        self.lookups: list[_core.Lookup] = []
        self.ids: torch.Tensor | None = None
        self.values: torch.Tensor | None = None
        self.whole: torch.Tensor | None = None  # In place of the values.

    def merge(self) -> Self:
        """Takes the rows out of the look-ups."""
        if not self.lookups:
            return self
        parts = [] if self.ids is None or self.values is None else [(self.ids, self.values)]
        for lookup in self.lookups:
            rows = torch.from_numpy(lookup.gradient()).to(self.like.device, self.like.dtype)
            parts.append((torch.from_numpy(lookup.distinct()), rows))
        self.drop_lookups()
        ids, values = torch.cat([ids for ids, _ in parts]), torch.cat([values for _, values in parts])
        if self.whole is not None and self.ids is not None:
            self.whole.index_add_(0, ids.to(values.device), values)
            self.ids = torch.cat([self.ids, ids])
            return self
        ids, places = torch.unique(ids, return_inverse=True)
        self.ids = ids
        self.values = values.new_zeros(len(ids), values.shape[1]).index_add_(0, places.to(values.device), values)
        return self

    def drop_lookups(self) -> None:
        while self.lookups:
            self.lookups.pop().clear_gradient()

    def as_whole(self) -> torch.Tensor:
        self.merge()
        if self.whole is None:
            assert self.ids is not None and self.values is not None
            whole = self.make_whole().to(self.values.dtype)
            self.whole, self.values = whole.index_copy_(0, self.ids.to(whole.device), self.values), None
        return self.whole

    def merged_rows(self) -> tuple[torch.Tensor, torch.Tensor] | None:
        """Those that are no longer in a look-up. To look at a gradient makes no further row take part in the step."""
        if self.ids is None:
            return None
        if self.whole is None:
            assert self.values is not None
            return self.ids, self.values
        taking_part = self.whole.any(1).cpu().index_fill_(0, self.ids, True)
        ids = taking_part.nonzero()[:, 0]
        return ids, self.whole[ids]

    def with_values(self, values: torch.Tensor) -> "Gradient":
        other = Gradient(self.like, self.make_whole, self.is_shared)
        other.ids, other.values = self.ids, values
        return other


class RowGradient(torch.Tensor):
    """What `weight.grad` gives. Norms, and operations that leave zeros alone, touch only the rows that it has."""

    gradient: Gradient

    @staticmethod
    def __new__(cls, gradient: Gradient) -> "RowGradient":
        like = gradient.merge().like
        dtype = like.dtype if gradient.values is None else gradient.values.dtype
        self: RowGradient = without_memory(cls, like.shape, dtype, like.device)
        self.gradient = gradient
        return self

    @classmethod
    @uncompiled
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function == SET_DATA and isinstance(args[0], cls):
            args[0].copy_(args[1])
            return None
        if function in NEED_MEMORY or function == SET_DATA:
            args = tree_map_only(cls, lambda one: one.gradient.as_whole(), args)
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **kwargs or {})

    @classmethod
    @uncompiled
    def __torch_dispatch__(cls, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        first, kwargs = args[0], kwargs or {}
        if operation in (aten.detach.default, aten.alias.default):
            return cls(first.gradient)
        if any(isinstance(one, cls) and one.gradient.is_shared for one in tree_leaves(args)):
            _require_linear(operation, args[1:])
        if isinstance(first, cls) and first.gradient.merge().values is not None:
            result = _on_rows(operation, first, args[1:], kwargs)
            if result is not None:
                return result
        whole_args, whole_kwargs = tree_map_only(cls, lambda one: one.gradient.as_whole(), (args, kwargs))
        return operation(*whole_args, **whole_kwargs)

    def __repr__(self, **_: object) -> str:  # type: ignore[override]
        return f"RowGradient(size={tuple(self.shape)}, ids={self.gradient.merge().ids})"

    def __deepcopy__(self, memo: object) -> torch.Tensor:
        return self.gradient.as_whole().clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.gradient.as_whole().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]


SET_DATA = vars(torch._C.TensorBase)["data"].__set__
# These do not go through the dispatcher.
NEED_MEMORY = {
    getattr(torch.Tensor, name)
    for name in (
        *("numpy", "tolist", "data_ptr", "const_data_ptr", "storage", "untyped_storage", "storage_type", "is_shared"),
        *("apply_", "map_", "map2_", "as_subclass", "__array__", "__dlpack__", "__dlpack_device__"),
    )
    if hasattr(torch.Tensor, name)
}


def _require_linear(operation: Any, given: Any) -> None:
    scales = operation.overloadpacket in (aten.zero_, aten.mul_, aten.div_, aten.mul, aten.div)
    if not scales or any(isinstance(one, torch.Tensor) for one in given):
        raise RuntimeError(
            "each rank has only its own part of a table's gradient, so the ranks would disagree about it; "
            "clip or inspect only the other parameters, and give the tables' Optimizer clip="
        )


def _on_rows(operation: Any, first: RowGradient, given: Any, options: dict[str, Any]) -> torch.Tensor | None:
    gradient, kind = first.gradient, operation.overloadpacket
    values: Any = gradient.values
    if any(isinstance(one, torch.Tensor) and one.dim() > 0 for one in tree_leaves((given, options))):
        return None
    zero_row = values.new_zeros(1, values.shape[1])
    is_norm = kind == aten.linalg_vector_norm and (len(given) < 2 or given[1] is None) and (*given, 2)[0] > 0
    result: torch.Tensor
    if is_norm or operation in (aten.sum.default, aten.any.default):
        result = operation(torch.cat([values, zero_row]), *given, **options)
        return result
    if torch.Tag.pointwise not in operation.tags and kind not in (aten.zero_, aten.clone):
        return None
    if operation(zero_row, *given, **options).any():
        return None
    result = operation(values, *given, **options)
    return first if result is values else RowGradient(gradient.with_values(result))
