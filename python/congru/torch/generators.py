"""The global random generators of torch, Python and NumPy."""

import contextlib
import functools
import hashlib
import random
from collections.abc import Iterator

import numpy
import torch


@contextlib.contextmanager
def keeping_generators() -> Iterator[None]:
    """What a rank has drawn last is a matter of timing and of failures, so that must not reach the code after this."""
    python_state, numpy_state = random.getstate(), numpy.random.get_state()
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []  # type: ignore[no-untyped-call]
    try:
        with torch.random.fork_rng(gpus):
            yield
    finally:
        random.setstate(python_state)
        numpy.random.set_state(numpy_state)


@functools.cache
def _has_only_the_cpu() -> bool:
    return torch.accelerator.current_accelerator(check_available=True) is None


def seed_generators(*parts: object) -> None:
    key = int.from_bytes(hashlib.blake2b(" ".join(map(str, parts)).encode(), digest_size=8).digest(), "little")
    # cuDNN's RNNs then rebuild their dropout state, which would otherwise depend on this rank's past.
    # The first call takes a hundredth of the time, since it notes no stack trace for devices that have not started.
    torch.default_generator.manual_seed(key) if _has_only_the_cpu() else torch.manual_seed(key)
    # Python and NumPy have the same generator, which must not give the same numbers.
    random.seed(key)
    numpy.random.seed(key >> 32)
