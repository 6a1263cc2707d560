"""The parameter store, over arrays of NumPy or of any library that has DLPack."""

import atexit
import contextlib
import dataclasses
import os
import sys
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping
from types import TracebackType
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy
import numpy.typing

from congru import _core, _torchrun
from congru._values import from_bytes, to_bytes
from congru.rules import SGD, Rule

Array = Any
Path = str | os.PathLike[str]
Value = TypeVar("Value")

LATER_WEIGHTS_FIX = (
    "read weights only inside evaluate() or once(), and keep them with save() and load(); to resume this run, "
    "skip that code while catching_up()"
)


class NotLoaded(NamedTuple):
    """The store's parameters that a save lacks, and the other way round. One whose shape differs is in both."""

    missing_keys: list[str]
    unexpected_keys: list[str]


@dataclasses.dataclass
class LoopOptions:
    slices: int | None
    folder: Path | None
    checkpoint_steps: int | None
    checkpoint_seconds: float
    epoch_of: dict[str, str] | None = None  # Facts of the data. The loop's count is then of its own steps.
    keeps_slices: bool = False


class _Later(numpy.ndarray[Any, Any]):
    """Values that were pulled while catching up, and what is computed from them."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if array.ndim == 0 else array.view(_Later)


def figures_of(log: Mapping[str, Any]) -> dict[str, float]:
    try:
        return {str(name): float(value.item() if hasattr(value, "item") else value) for name, value in log.items()}
    except (TypeError, ValueError, RuntimeError, AttributeError) as error:
        raise TypeError(f'log takes one number for each name, as in log={{"loss": loss}}: {error}') from None


def _as_ids(ids: Array) -> Array:
    return numpy.array(ids, dtype=numpy.int64) if isinstance(ids, list | tuple | range) else ids


def _after_its_stream(values: Array) -> Array:
    """The store waits for CUDA's default stream, so this has that stream wait for the one that the array is used on."""
    dlpack_cuda, default_stream = 2, 1
    if getattr(values, "__dlpack_device__", lambda: (None,))()[0] == dlpack_cuda:
        with contextlib.suppress(BufferError):  # PyTorch does this only for the current GPU.
            values.__dlpack__(stream=default_stream)
    return values


def check_storage(storage: str) -> None:
    if storage not in ("fp32", "bf16"):
        raise ValueError(f'storage is {storage!r}, but must be "fp32" or "bf16"')


class Store:
    """One rank's way to the parameters, as the C++ `congru::Store`.

    Under `congru run`, `torchrun` or a process group, they are on the job's servers, and else in this process. First
    declare every parameter. Then, for each slice that `steps` gives: pull, push any gradients, and call `step`.

    Values are float32 and ids are int64, both contiguous. A wrong call raises `StoreError` or `TypeError`, and does
    nothing. `PeerLost` means that the run is over. The store closes when the program ends.
    """

    def __init__(
        self,
        rule: Rule | None = None,
        *,
        clip: float = 0,
        staleness: int = 0,
        seed: int | None = None,
        follows_seed: bool = False,
        chooses_seed: bool = True,
    ) -> None:
        """`rule` is for the parameters that have none of their own. `clip` limits the norm of a step's gradient.

        Without a `seed` it is 1, or that of the run that a loop resumes. The last two are as in C++.
        """
        self._rule = rule or SGD(lr=0.01)
        self._shapes: dict[str, tuple[int, int]] = {}
        self._launcher = _torchrun.join()
        self.core = _core.Store(
            clip, staleness, 1 if seed is None else seed, follows_seed, chooses_seed and seed is not None
        )
        self.rank = self.core.rank
        self.workers = self.core.workers
        self.gpus = self.core.gpus
        self.has_own_servers = "CONGRU_ASSIGNMENT" not in os.environ
        self.first_step = self.slices = 0  # Of the latest loop.
        # It has read later weights, or been told that it is catching up.
        self.may_have_decided_otherwise = False
        self._may_be_behind = True
        self._has_read_later = self._in_loop = False
        if "CONGRU_RANK" in os.environ:
            _report_exceptions_to(self)
        atexit.register(_close_if_alive, weakref.ref(self))

    def declare_dense(
        self,
        name: str,
        rows: int,
        columns: int = 1,
        *,
        bound: float = 0,
        values: Array = None,
        rule: Rule | None = None,
    ) -> None:
        """A parameter that travels whole. It starts as rank 0's `values`, or else uniform within `bound` of zero."""
        self._declare(name, rows, columns, False, bound, values, rule)

    def declare_table(
        self,
        name: str,
        rows: int | None,
        columns: int,
        *,
        bound: float = 0,
        values: Array = None,
        padding_row: int | None = None,
        has_fixed_shape: bool = False,
        rule: Rule | None = None,
        storage: str = "fp32",
        min_count: int = 1,
        max_rows: int | None = None,
        max_idle_steps: int | None = None,
    ) -> None:
        """A parameter that travels by rows. With None rows, any int64 is an id, and the last three arguments apply."""
        check_storage(storage)
        if rows is not None:
            if min_count != 1 or max_rows or max_idle_steps:
                raise ValueError(f'"{name}": min_count, max_rows and max_idle_steps are for a table with None rows')
            self._declare(name, rows, columns, True, bound, values, rule, padding_row, has_fixed_shape)
        elif values is not None:
            raise ValueError(f'"{name}" is a table for any id, so give its rows to assign(), with their ids')
        else:
            own = (rule or self._rule).for_the_store()
            self.core.declare_any_id_table(name, columns, bound, min_count, max_rows or 0, max_idle_steps or 0)
            self.core.set_rule(name, own)
            self._shapes[name] = (0, columns)
        if storage == "bf16":
            self.core.keep_in_bf16(name)

    def _declare(
        self,
        name: str,
        rows: int,
        columns: int,
        table: bool,
        bound: float,
        values: Array,
        rule: Rule | None,
        padding_row: int | None = None,
        has_fixed_shape: bool = False,
    ) -> None:
        own = (rule or self._rule).for_the_store()
        self.core.declare(name, rows, columns, table, bound, _after_its_stream(values), padding_row, has_fixed_shape)
        self.core.set_rule(name, own)
        self._shapes[name] = (rows, columns)

    def pull(self, name: str, ids: Array = None, *, out: Array = None, known_only: bool = False) -> Array:
        """The whole parameter, or the rows of `ids`, in `out` or in a new NumPy array.

        With `known_only`, an id that has no row in a table for any id reads as zeros, as evaluation wants.
        """
        ids, is_new = _as_ids(ids), out is None
        out = self._room_for(name, ids) if is_new else _after_its_stream(out)
        self.core.pull([(name, ids, out)], known_only)
        return self._hand_out(out) if is_new else out

    def pull_all(self, ids_by_name: Mapping[str, Array], *, known_only: bool = False) -> dict[str, Array]:
        """As `pull` for several tables, in one round trip."""
        wanted = [(name, ids := _as_ids(given), self._room_for(name, ids)) for name, given in ids_by_name.items()]
        self.core.pull(wanted, known_only)
        return {name: self._hand_out(out) for name, _, out in wanted}

    def prefetch(self, name: str, ids: Array, *, known_only: bool = False) -> None:
        """A hint that this rank's next slice will pull these rows. Give it after this slice's pulls.

        They travel meanwhile, and then only those that this step has changed. It changes no result.
        """
        self.prefetch_all({name: ids}, known_only=known_only)

    def prefetch_all(self, ids_by_name: Mapping[str, Array], *, known_only: bool = False) -> None:
        self.core.prefetch([(name, _as_ids(ids)) for name, ids in ids_by_name.items()], known_only)

    def _hand_out(self, values: Array) -> Array:
        self._may_be_behind = self._may_be_behind and self.core.catching_up()
        if not self._may_be_behind:
            return values
        self.note_later_read()
        return values.view(_Later)

    def note_later_read(self) -> None:
        self.may_have_decided_otherwise = True
        if not self._has_read_later:
            self._has_read_later = True
            print(
                f"{_core.place_in_script()} reads later weights than it did the first time, since the run is catching "
                "up; evaluate() and once() would give the first time's values",
                file=sys.stderr,
            )

    def _room_for(self, name: str, ids: Array) -> Array:
        rows, columns = self._shapes.get(name, (0, 0))
        return numpy.empty((rows, columns) if ids is None else (*ids.shape, columns), numpy.float32)

    def push(self, name: str, values: Array, ids: Array = None) -> None:
        """Adds to this slice's gradient: of the whole parameter, or of the rows of `ids`, which may repeat."""
        self.core.push(name, _as_ids(ids), _after_its_stream(values))

    def send_ahead(self, name: str, values: Array) -> bool:
        """Begins to send what you expect to push for a dense parameter. It pushes nothing, and changes no result.

        It returns False if that has no use now.
        """
        return self.core.send_ahead(name, _after_its_stream(values))

    def step(self, count: int = 0, *, weight: float | None = None, log: Mapping[str, Any] | None = None) -> None:
        """Ends this slice. The slices' sum is divided by the total of their counts, or becomes their weighted mean.

        The mean of each number in `log` goes to the progress line, metrics.jsonl and TensorBoard.
        """
        if log:
            self.core.log(figures_of(log))
        self.core.step(count) if weight is None else self.core.step_weighted(weight)

    def steps(
        self,
        count: int,
        *,
        slices: int | None = None,
        folder: Path | None = None,
        checkpoint_steps: int | None = None,
        checkpoint_seconds: float = 300,
    ) -> Generator[tuple[int, int], None, None]:
        """Yields the (step, slice) pairs that this rank is to compute, until the store has done `count` steps in all.

        Every rank calls it. It resumes from `folder`. After a failure a pair may be given again, so the same pair must
        give the same data.
        """
        with self.open_loop(count, LoopOptions(slices, folder, checkpoint_steps, checkpoint_seconds)) as pairs:
            yield from pairs

    @contextlib.contextmanager
    def open_loop(self, count: int, options: LoopOptions) -> Iterator[Iterator[tuple[int, int]]]:
        was_open = self._in_loop
        try:
            self._in_loop = self._may_be_behind = True
            self.first_step, self.slices = self.core.enter_loop(
                count,
                options.slices or 0,
                os.fspath(options.folder or ""),
                options.checkpoint_steps or 0,
                options.checkpoint_seconds,
                options.epoch_of,
                self._launcher is not None,
                options.keeps_slices,
            )
            yield iter(self.core.next_slice, None)
        finally:
            if not was_open:
                self._in_loop = False
                self.core.leave_loop()

    def once(self, function: Callable[[], Value]) -> Value:
        """Every rank calls this, between loops. It runs on one, and all get its value, as does one that catches up."""
        return cast(Value, from_bytes(self.core.find_value(None, lambda _: (to_bytes(function()), {}), {})))

    def scale_rates(self, factor: float) -> None:
        """From this rank's next `step` on, every parameter has this many times the rate of its rule."""
        self.core.set_rate(factor)

    def steps_done(self) -> int:
        """At this place in the program, with those of a save that was loaded."""
        return self.core.steps_done()

    def catching_up(self) -> bool:
        """Whether the weights are later than they were at this place in the program, as after a restart."""
        self.may_have_decided_otherwise |= (is_behind := self.core.catching_up())
        return is_behind

    def row_count(self, name: str) -> int:
        """The rows that a table for any id has now."""
        return self.core.row_count(name)

    def ids(self, name: str) -> numpy.typing.NDArray[numpy.int64]:
        """Their ids, ascending."""
        return self.core.ids(name)

    def assign(self, name: str, values: Array, ids: Array = None) -> None:
        """Every rank calls this, and rank 0's values replace the parameter's. `ids`, ascending, are for any id."""
        if isinstance(values, _Later) and not self.core.catching_up():
            raise _core.StoreError(
                f"{_core.place_in_script()} assigns weights that were read while the run caught up after a restart, "
                f"and which are later than they were the first time; {LATER_WEIGHTS_FIX}"
            )
        self.core.assign(name, _as_ids(ids), _after_its_stream(values))

    def barrier(self) -> None:
        """Waits for every rank that has not ended."""
        self.core.barrier()

    def save(self, folder: Path) -> None:
        """Saves the values and the rules' state. One rank's call is enough."""
        self.core.save(folder)

    def load(self, folder: Path, strict: bool = True) -> NotLoaded:
        """Every rank calls this. Any number of ranks and servers may load a save, or without `strict` what fits."""
        return NotLoaded(*self.core.load(folder, strict))

    def close(self) -> None:
        """Waits until this rank's steps are applied. The other ranks then go on without it."""
        self._end(None)

    def _end(self, error: BaseException | None) -> None:
        if self.core.is_in_a_child:
            return
        try:
            if isinstance(error, Exception):
                self._start_again_after(error)
                self.core.fail(f"{type(error).__name__}: {error}"[:1000])
            else:
                self.core.close()
        except _core.PeerLost as loss:
            self._start_again_after(loss)
            raise
        finally:
            if self._launcher:
                self._launcher.leave()

    def _start_again_after(self, error: BaseException) -> None:
        if self._launcher and isinstance(error, _core.PeerLost):
            self._launcher.start_again_if_asked()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._end(error)


def _close_if_alive(reference: "weakref.ref[Store]") -> None:
    if (store := reference()) is None:
        return
    try:
        store.close()
    except (_core.PeerLost, _core.StoreError) as error:
        print(f"error: {error}", file=sys.stderr)
        _core.fail_at_exit()


def _report_exceptions_to(store: Store) -> None:
    """An exception would come again if the rank were started again, so it ends the run.

    Only the rank that raised it shows a traceback. The store lives on until then, even if the function that made it has
    returned.
    """
    show = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if isinstance(error, _core.PeerLost):
            store._start_again_after(error)
            print(f"error: {error}", file=sys.stderr)
        else:
            show(kind, error, traceback)
        sys.stderr.flush()
        # A launcher passes Ctrl-C on, so a rank may get it twice.
        with contextlib.suppress(_core.PeerLost, KeyboardInterrupt):
            store._end(error)

    sys.excepthook = hook
