"""A table's `weight`: a parameter that has a shape and no memory, and sees every use.

Look-ups and initializers are carried out on the store. Any other operation gets all rows, or raises if the rank cannot
hold them. What it writes to them goes to the store as an edit.
"""

import copy
import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch._guards import TracingContext
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from congru.torch import lookups, uses
from congru.torch.copies import uncompiled
from congru.torch.gradients import NEED_MEMORY, SET_DATA, RowGradient, without_memory
from congru.torch.rows import SMALL_TABLE, Rows, has_room_for
from congru.torch.starts import Start, start_after

aten = torch.ops.aten
_GRAD = vars(torch._C.TensorBase)["grad"]
_plainly = torch._C.DisableTorchFunctionSubclass


class TableTensor(torch.Tensor):
    """Such as `weight.data`."""

    rows: Rows

    @staticmethod
    def __new__(cls, rows: Rows, requires_grad: bool = False) -> Any:
        self = without_memory(cls, rows.shape, rows.dtype, rows.device, requires_grad)
        self.rows = rows
        if cls is TableTensor:
            rows.aliases[id(self)] = self
        return self

    @classmethod
    @uncompiled
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with _plainly():
            if function in NEED_MEMORY:
                args = tree_map_only(TableTensor, lambda one: one._plain(), args)
            elif (handler := _HANDLERS.get(function)) and (result := handler(*args, **kwargs)) is not NotImplemented:
                return result
            return function(*args, **kwargs)

    @classmethod
    @uncompiled
    def __torch_dispatch__(cls, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        first, kwargs = args[0], kwargs or {}
        if operation in (aten.detach.default, aten.alias.default):
            return TableTensor(first.rows)
        if isinstance(first, TableTensor):
            rows = first.rows
            if operation.overloadpacket in _NEED_NO_VALUES:
                return operation(rows.like(), *args[1:], **kwargs)
            if operation.overloadpacket in _RESHAPE_IN_PLACE:
                if operation == aten.set_.source_Tensor and getattr(args[1], "rows", None) is rows:
                    return first
                raise RuntimeError(f"{rows.name} cannot change its shape or its memory; use it out of place")
            before = rows.options.start if rows.is_as_started else None
            if rows.draws_on_servers() and (start := start_after(operation, args[1:], kwargs, before)):
                keeps_zeros = operation.overloadpacket in (aten.mul_, aten.div_)
                rows.restart(start, rows.options.padding_row if keeps_zeros else None)
                return first
        whole_args, whole_kwargs = tree_map_only(TableTensor, TableTensor._whole, (args, kwargs))
        return operation(*whole_args, **whole_kwargs)

    def _whole(self) -> torch.Tensor:
        if TracingContext.try_get() and not torch.compiler.is_exporting():
            from torch._dynamo.exc import Unsupported

            # The compiler then leaves this operation out of its graph.
            raise Unsupported(f"a compiled graph cannot fetch {self.rows.name}; use it under torch.compiler.disable")
        if self.rows.store:
            uses.refuse_tracing(self.rows.name)
        return self.rows.whole()

    def _plain(self) -> torch.Tensor:
        return self._whole().detach().requires_grad_(self.requires_grad)

    def _for_a_copy(self) -> torch.Tensor:
        return self.rows.listing()[1] if self.rows.count is None else self._plain()

    def __repr__(self, **_: object) -> str:  # type: ignore[override]
        return f"{type(self).__name__}({self.rows.count}, {self.rows.width}, requires_grad={self.requires_grad})"

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return self._for_a_copy().detach().clone().requires_grad_(self.requires_grad)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._for_a_copy().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]


class TableWeight(TableTensor, torch.nn.Parameter):
    """A copy or a pickle of it is an ordinary parameter."""

    @property
    def grad(self) -> torch.Tensor | None:
        rows = self.rows
        if self.whole_gradient() is None:
            return RowGradient(rows.gradient) if rows.gradient else None
        whole: Any = self.gather_gradient()
        if not rows.is_shared:
            return whole  # type: ignore[no-any-return]
        guarded = rows.new_gradient()
        guarded.ids, guarded.values = torch.arange(len(whole), device="cpu"), whole
        self.grad = result = RowGradient(guarded)
        return result

    @grad.setter
    def grad(self, given: torch.Tensor | None) -> None:
        kept = given.gradient if isinstance(given, RowGradient) else None
        with _plainly():
            _GRAD.__set__(self, None if kept else given)
        if kept is not self.rows.gradient:
            self.rows.drop_gradient()
            self.rows.gradient = kept

    def whole_gradient(self) -> torch.Tensor | None:
        """What autograd has for it, from uses other than look-ups."""
        return whole_gradients([self])[0]

    def gather_gradient(self) -> torch.Tensor | None:
        """Of all uses, in one ordinary tensor."""
        whole = self.whole_gradient()
        whole = None if whole is None else whole.to_dense()
        if self.rows.gradient:
            whole = self.rows.gradient.as_whole() if whole is None else whole.add_(self.rows.gradient.as_whole())
        self.grad = whole
        return whole

    def move(self, like: torch.Tensor) -> None:
        """To the type and the device of that tensor."""
        if (like.dtype, like.device) != (self.rows.dtype, self.rows.device):
            self.rows.move(like)
            with _plainly():
                moved = TableTensor(self.rows)
                if torch._has_compatible_shallow_copy_type(self, moved):
                    return SET_DATA(self, moved)  # type: ignore[no-any-return]
            become_table_weight(self, self.rows)

    def _for_a_copy(self) -> torch.Tensor:
        return torch.nn.Parameter(super()._for_a_copy().detach(), self.requires_grad)

    def _is_only_a_recipe(self) -> bool:
        return self.rows.count is None and not self.rows.store

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        if self._is_only_a_recipe():
            return _any_id_weight(*self.__reduce_ex__(None)[1])
        copied: torch.Tensor = copy.deepcopy(self._for_a_copy())
        return copied

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self._is_only_a_recipe():
            rows = self.rows
            return _any_id_weight, (rows.width, rows.options, rows.like().new_empty(0), self.requires_grad)
        return super().__reduce_ex__(protocol)


def whole_gradients(weights: Iterable[TableWeight]) -> list[torch.Tensor | None]:
    with _plainly():
        return list(map(_GRAD.__get__, weights))


def _any_id_weight(width: int, options: Any, like: torch.Tensor, requires_grad: bool) -> TableWeight:
    return TableWeight(Rows(None, width, options, like), requires_grad)


def is_on_servers(weight: object) -> bool:
    return type(weight) is TableWeight and weight.rows.store is not None


def become_table_weight(parameter: torch.nn.Parameter, rows: Rows) -> Any:
    """The same object, so that ties, hooks and the script's own variables hold."""
    attributes, gradient = vars(parameter), parameter.grad
    hooks = list((parameter._backward_hooks or {}).values())
    later_hooks = list((parameter._post_accumulate_grad_hooks or {}).values())
    try:
        torch.utils.swap_tensors(parameter, TableWeight(rows, parameter.requires_grad))  # type: ignore[no-untyped-call]
    except RuntimeError as error:
        raise RuntimeError(
            f"{rows.name} is in use by a view or by the graph of an earlier result, so it cannot move to the servers; "
            "make the Optimizer first, or compute that result under torch.no_grad()"
        ) from error
    weight: Any = parameter
    vars(weight).update(attributes)
    weight.grad = gradient
    for hook in hooks:
        weight.register_hook(hook)
    for hook in later_hooks:
        weight.register_post_accumulate_grad_hook(hook)
    return weight


_NEED_NO_VALUES = {aten.new_empty, aten.new_zeros, aten.new_ones, aten.new_full, aten.new_empty_strided}
_RESHAPE_IN_PLACE = {
    *(aten.set_, aten.resize_, aten.resize_as_, aten.as_strided_),
    *(aten.t_, aten.transpose_, aten.squeeze_, aten.unsqueeze_),
}


def _can_look_up(weight: Any, ids: Any) -> bool:
    is_table = isinstance(weight, TableTensor) and weight.rows.store is not None
    has_no_other_gradient = type(weight) is TableWeight or not weight.requires_grad
    return is_table and has_no_other_gradient and getattr(ids, "dtype", None) in (torch.int64, torch.int32)


def _padding(weight: Any, padding_idx: int | None) -> int | None:
    return padding_idx if padding_idx is None or weight.rows.count is None else padding_idx % weight.rows.count


def _embedding(input: Any, weight: Any, **options: Any) -> Any:
    if not _can_look_up(weight, input) or options["max_norm"] is not None or options["scale_grad_by_freq"]:
        return NotImplemented
    return lookups.look_up_rows(weight, input, _padding(weight, options["padding_idx"]))


def _embedding_bag(input: Any, weight: Any, **options: Any) -> Any:
    if not _can_look_up(weight, input) or options["max_norm"] is not None or options["scale_grad_by_freq"]:
        return NotImplemented
    given = (options[name] for name in ("offsets", "per_sample_weights", "mode", "include_last_offset"))
    offsets, weights, mode, has_last = given
    padding = _padding(weight, options["padding_idx"])
    return lookups.look_up_bags(weight, input, offsets, weights, mode, has_last, padding, True)


def _get_item(weight: Any, ids: Any) -> Any:
    # One number gives a view, which the script may write to.
    if not isinstance(ids, torch.Tensor) or ids.dim() == 0 or not _can_look_up(weight, ids):
        return NotImplemented
    count = weight.rows.count
    return lookups.look_up_rows(weight, torch.where(ids < 0, ids + count, ids) if count else ids)


def _index_select(input: Any, dim: Any = None, index: Any = None, **options: Any) -> Any:
    if options or dim not in (0, -2) or not _can_look_up(input, index) or index.dim() != 1:
        return NotImplemented
    return lookups.look_up_rows(input, index)


def _set_data(target: torch.Tensor, given: torch.Tensor) -> None:
    if not isinstance(target, TableWeight):
        if isinstance(target, TableTensor):
            raise RuntimeError("this is only an alias of a table; set `.data` of the parameter itself")
        SET_DATA(target, given._whole() if isinstance(given, TableTensor) else given)
    elif getattr(given, "rows", None) is not target.rows:
        if given.shape != target.shape:
            raise RuntimeError(f"{target.rows.name} cannot change its shape; make a new table and a new Optimizer")
        target.rows.replace(given._whole() if isinstance(given, TableTensor) else given)
        SET_DATA(target, TableTensor(target.rows))


def _get_data(weight: Any) -> Any:
    """PyTorch asks no subclass in `other.data = weight.data`, which must therefore get real memory if it can."""
    rows = weight.rows
    is_cheap = rows.held is not None or rows.size <= SMALL_TABLE
    return (
        weight._whole().detach()
        if rows.count and (is_cheap or (rows.store and has_room_for(rows.size)))
        else NotImplemented
    )


def _note_hook(weight: Any, *_: object, **__: object) -> Any:
    if type(weight) is TableWeight:
        weight.rows.require_room()
        weight.rows.has_hooks = True
    return NotImplemented


def _share_memory(weight: Any) -> None:
    raise RuntimeError(f"{weight.rows.name} has no memory to share; start the processes with congru run")


_HANDLERS: dict[Any, Callable[..., Any]] = {
    functional.embedding: _embedding,
    functional.embedding_bag: _embedding_bag,
    torch.Tensor.__getitem__: _get_item,
    torch.Tensor.index_select: _index_select,
    torch.index_select: _index_select,
    SET_DATA: _set_data,
    vars(torch._C.TensorBase)["data"].__get__: _get_data,
    # Otherwise Module.to would put an ordinary parameter in its place.
    torch._has_compatible_shallow_copy_type: lambda *_: True,
    torch.Tensor.register_hook: _note_hook,
    torch.Tensor.register_post_accumulate_grad_hook: _note_hook,
    torch.Tensor.share_memory_: _share_memory,
}


def _on_servers_too(original: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """Alone among nn.init's usual functions, trunc_normal_ asks no subclass, and reads what it has drawn."""

    @functools.wraps(original)
    def trunc_normal(tensor: Any, mean: float, std: float, a: float, b: float, *more: Any, **options: Any) -> Any:
        if not isinstance(tensor, TableTensor) or not tensor.rows.draws_on_servers():
            return original(tensor, mean, std, a, b, *more, **options)
        tensor.rows.restart(Start(True, mean, std, a, b))
        return tensor

    return trunc_normal


torch.nn.init._no_grad_trunc_normal_ = _on_servers_too(torch.nn.init._no_grad_trunc_normal_)
