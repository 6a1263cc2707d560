"""Where a table's rows are: not yet drawn, in the store, or whole in this rank too."""

import contextlib
import dataclasses
import functools
import math
import os
import weakref
from collections.abc import Callable
from typing import Any

import torch

from congru import _core
from congru.rules import Rule
from congru.store import Store
from congru.torch.copies import Copies, declare_form, gradient_on_host, on_host
from congru.torch.gradients import Gradient
from congru.torch.starts import Start

# Up to here, holding a table costs next to nothing.
SMALL_TABLE = 1 << 22


def has_room_for(size: int) -> bool:
    """For that many values of a table, their gradient, and the copies in which those travel."""
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return 6 * 4 * size * ranks <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def whole_numbers(name: str, what: str, given: torch.Tensor) -> Any:
    if not isinstance(given, torch.Tensor) or given.dtype not in (torch.int64, torch.int32):
        found = given.dtype if isinstance(given, torch.Tensor) else type(given).__name__
        raise TypeError(f'the {what} for "{name}" must be a tensor of int64 or int32, and not {found}')
    if torch._C._functorch.is_batchedtensor(given):
        raise RuntimeError(f'torch.vmap cannot map a look-up in "{name}"; give it all ids at once')
    return on_host(given, torch.int64).numpy()


TENSORS = _core.Tensors(torch, whole_numbers, gradient_on_host)


@dataclasses.dataclass
class TableOptions:
    start: Start
    padding_row: int | None = None  # It starts as zeros.
    is_lazy: bool = True
    min_count: int = 1
    max_rows: int | None = None
    max_idle_steps: int | None = None
    storage: str = "fp32"


class Rows:
    """All tensors that stand for one table share this. `count` is None in a table for any id."""

    def __init__(self, count: int | None, width: int, options: TableOptions, like: torch.Tensor) -> None:
        self.count, self.width, self.options = count, width, options
        self.shape = (count or options.max_rows or 1, width)
        self._take_form_of(like)
        self.name = "the table"
        self.store: Store | None = None
        self.leave_optimizer()
        self.is_as_started = True  # Nobody has seen the rows, so the servers may draw them anew.
        self.has_hooks = self.is_shared = False
        self.table: Any = None  # With the next, once there is a store.
        self.pooler: Any = None
        self.lookups: list[_core.Lookup] = []  # They have its gradient, until something asks for `gradient`.
        self._gradient: Gradient | None = None
        self.held: torch.Tensor | None = None  # All rows, as the script has read or edited them.
        self._copies: Copies | None = None
        self._listing: tuple[torch.Tensor, torch.Tensor] | None = None
        self._is_replaced = False
        self.aliases: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def leave_optimizer(self) -> None:
        # The Optimizer's ways to bring the model up to date, and to make a call that waits for every rank.
        self.catch_up: Callable[[], None] = _nothing
        self.together: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
        self.hand_out: Callable[[torch.Tensor], torch.Tensor] = lambda values: values  # See later.py.
        self.on_lookup: Callable[..., None] | None = None  # See hints.py.

    def _take_form_of(self, like: torch.Tensor) -> None:
        self.dtype, self.device, self.is_on_cpu = like.dtype, like.device, like.is_cpu

    @property
    def gradient(self) -> Gradient | None:
        if self.lookups:
            self._gradient = self.new_gradient()
            self._gradient.lookups, self.lookups = self.lookups, []
        return self._gradient

    @gradient.setter
    def gradient(self, gradient: Gradient | None) -> None:
        self._gradient = gradient

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def require_room(self, size: int | None = None) -> None:
        needed = self.size if size is None else size
        if size is None and self.count is None:
            reason = "is a table for any id"
        elif not has_room_for(needed):
            reason = f"has {4 * needed / 2**30:.1f} GiB, which is too large for a rank"
        else:
            return
        raise RuntimeError(
            f"{self.name} {reason}, so its weight cannot be used whole. Look up the rows that you need, as in "
            "sampled or in-batch negatives, from a model with a congru.torch.Optimizer; set it with nn.init, "
            "keep it with optimizer.save, and export it with congru.torch.to_torch"
        )

    def zeros(self) -> torch.Tensor:
        self.require_room()
        with torch.inference_mode(False):
            return torch.zeros(self.shape, dtype=self.dtype, device=self.device)

    def whole(self) -> torch.Tensor:
        self.catch_up()
        self.is_as_started = False
        if self.held is not None:
            return self.held
        values = self.zeros()
        if not self.store:
            self.options.start.fill(values)
            if self.options.padding_row is not None:
                values[self.options.padding_row] = 0
        self._hold(values, pulls=True)
        return values

    def _hold(self, values: torch.Tensor, pulls: bool) -> None:
        copies = Copies(self.store, {self.name: values}) if self.store else None
        if copies and pulls:
            copies.pull()
        self.held, self._copies, self._is_replaced = values, copies, not pulls

    def replace(self, values: torch.Tensor) -> None:
        """As when `.data` is set: earlier aliases keep the old rows."""
        self.catch_up()
        if aliases := list(self.aliases.values()):
            old = Rows(self.count, self.width, self.options, self.like())
            old.held = self.whole()
            for alias in aliases:
                alias.rows = old
            self.aliases.clear()
        self.require_room()
        self._take_form_of(values)
        self._hold(values.detach().contiguous(), pulls=False)

    def listing(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Of a table for any id: its ids, ascending, and their rows."""
        self.catch_up()
        if self._listing is None:
            ids = torch.zeros(0, dtype=torch.int64, device="cpu")
            values = torch.zeros(0, self.width, dtype=torch.float32, device="cpu")
            if self.store:
                self.require_room(self.store.row_count(self.name) * self.width)
                ids = torch.from_numpy(self.store.ids(self.name))
                values = torch.from_numpy(self.store.pull(self.name, ids.numpy()))
            self._listing = ids, values
        return self._listing[0].to(self.device, copy=True), self._listing[1].to(self.device, self.dtype, copy=True)

    def follow_store(self) -> None:
        """The store has moved on. Views that the script still has of the whole must move with it."""
        self._listing, self.is_as_started = None, False
        if self.held is None or self._copies is None:
            return
        reference, offset = weakref.ref(self.held.untyped_storage()), self.held.storage_offset()
        self.held = self._copies = None
        if (storage := reference()) is not None:
            with torch.inference_mode(False):
                self._hold(self.like().new_empty(0).set_(storage, offset, self.shape, (self.width, 1)), pulls=True)

    def is_edited(self) -> bool:
        return self._copies is not None and (self._is_replaced or bool(self._copies.edited()))

    def send_edit(self) -> None:
        """Only the rows that differ, so that slices may edit different ones."""
        assert self.store is not None and self.held is not None and self._copies is not None
        values = on_host(self.held).numpy()
        ids = (values != self.store.pull(self.name)).any(1).nonzero()[0]
        self.store.core.edit(self.name, ids, values[ids])
        self._copies.mark()
        self._is_replaced = False

    def move(self, like: torch.Tensor) -> None:
        if self.held is not None or (self.store and self.count and self.size <= SMALL_TABLE):
            values = self.whole()
            is_edited, moved = self.is_edited(), values.to(like)
            is_exact = torch.equal(moved.to(values), values)
            self.replace(moved)
            self._is_replaced = is_edited or not is_exact
        self._take_form_of(like)
        if self.gradient:
            self.gradient.like = self.like()

    def draws_on_servers(self) -> bool:
        """Otherwise the rank draws, and gets the very numbers that PyTorch would."""
        return self.count is None or self.size > SMALL_TABLE if self.store else self.held is None

    def restart(self, start: Start, padding_row: int | None = None) -> None:
        self.options = dataclasses.replace(self.options, start=start, padding_row=padding_row)
        if self.store:
            self._redraw()
        self.is_as_started = True

    def _redraw(self) -> None:
        assert self.store is not None
        start, padding_row = self.options.start, self.options.padding_row
        with self.together():
            self.store.core.draw_rows(self.name, *dataclasses.astuple(start))
            if padding_row is not None:
                row = torch.tensor([padding_row], device="cpu")
                zeros = torch.zeros(self.width, dtype=torch.float32, device="cpu")
                self.store.core.edit(self.name, row.numpy(), zeros.numpy())
                self.store.core.barrier()

    def declare(self, store: Store, name: str, rule: Rule, values: torch.Tensor | None) -> None:
        options = self.options
        if not options.is_lazy:
            self.require_room()
        store.declare_table(
            name,
            self.count,
            self.width,
            bound=options.start.bound or 0,
            values=None if values is None else on_host(values),
            padding_row=options.padding_row if values is None else None,
            rule=rule,
            storage=options.storage,
            min_count=options.min_count,
            max_rows=options.max_rows,
            max_idle_steps=options.max_idle_steps,
        )
        declare_form(store, name, (self.count or 0, self.width), self.dtype)
        if options.start.bound is None and values is None:
            store.core.draw_rows(name, *dataclasses.astuple(options.start))

    def attach(self, store: Store, name: str, pooler: _core.Pooler) -> None:
        self.store, self.name, self.pooler = store, name, pooler
        self.table = _core.Table(name, self.count or 0, self.width, TENSORS)
        self.held = self._copies = self._listing = None

    def like(self) -> torch.Tensor:
        return _like(self.shape, self.dtype, self.device)

    def new_gradient(self) -> Gradient:
        return Gradient(self.like(), self.zeros, self.is_shared)

    def add_gradient(self, lookup: _core.Lookup) -> None:
        lookups = self._gradient.lookups if self._gradient else self.lookups
        if lookup not in lookups:
            lookups.append(lookup)

    def drop_gradient(self) -> None:
        while self.lookups:
            self.lookups.pop().clear_gradient()
        if self._gradient:
            self._gradient.drop_lookups()
            self._gradient = None


def _nothing() -> None:
    pass


@functools.cache
def _like(shape: tuple[int, int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.empty((), dtype=dtype, device=device).expand(shape)
