"""`Optimizer.evaluate`: all ranks share the batches, and one reduces the results."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from congru._values import figures_in, from_bytes, to_bytes
from congru.torch.batches import Loader, Slices
from congru.torch.copies import TensorPickler
from congru.torch.generators import keeping_generators, seed_generators
from congru.torch.replica import Replica


@contextlib.contextmanager
def _in_evaluation_mode(model: torch.nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.eval()
        with torch.no_grad():
            yield
    finally:
        for module, mode in modes:
            module.training = mode


def evaluate(
    replica: Replica,
    model: torch.nn.Module,
    batches: Slices,
    open_loader: Callable[[], Loader],
    function: Callable[[Any], Any],
    reduce: Callable[[list[Any]], Any],
    facts: dict[str, str],
) -> Any:
    """Each rank takes a run of neighbouring batches, so that it reads only its own part of the data."""
    own = range(*(batches.steps * rank // replica.workers for rank in (replica.rank, replica.rank + 1)))

    def part() -> bytes:
        replica.follow(everything=True)
        results, seed = [], replica.core.seed()
        with contextlib.closing(open_loader()) as loader:
            for at in own:
                later = (batches.places(other, 0) for other in range(at + 1, own.stop))
                batch = loader.load(batches.places(at, 0), later.__iter__)
                seed_generators(seed, "evaluate", replica.steps_done(), at)  # The call also shows that it is not stuck.
                results.append(to_bytes(function(batch), TensorPickler))
        return to_bytes((batches.places(0, 0), results))

    def reduce_parts(parts: list[bytes]) -> tuple[bytes, dict[str, float]]:
        results: list[Any] = []
        while parts:
            first, own_results = from_bytes(parts.pop(0))
            if first != batches.places(0, 0):
                raise ValueError("the ranks have given evaluate different batch sizes; give all the same")
            results += map(from_bytes, own_results)
        seed_generators(replica.core.seed(), "reduce", replica.steps_done())
        value = reduce(results)
        return to_bytes(value, TensorPickler), figures_in(value)

    with replica.together(), keeping_generators(), _in_evaluation_mode(model):
        return from_bytes(replica.core.find_value(part, reduce_parts, facts))
