"""What PyTorch needs to repeat its bits on a GPU. Its cudnn.benchmark is off unless the script turns it on."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from types import TracebackType
from typing import Any

import torch

# PyTorch's (mode, warn_only). It cannot tell whether a script has turned the mode off or has left it off. But warn_only
# has no effect while the mode is off, and a script's call replaces it, so it can mark that there was no call.
_NOT_CHOSEN, _STRICT = (False, True), (True, False)


def _mode() -> tuple[bool, bool]:
    return torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()


def _has_used_a_gpu() -> bool:
    initialized: bool = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    return initialized and any(map(torch.cuda.memory_allocated, range(torch.cuda.device_count())))


# Both must come before the script's own calls, so the import does them. cuBLAS reads its setting only once.
_WORKSPACE_IS_LATE = "CUBLAS_WORKSPACE_CONFIG" not in os.environ and _has_used_a_gpu()
os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
if not torch.are_deterministic_algorithms_enabled():
    torch._C._set_deterministic_algorithms(False, warn_only=True)  # The public call would import the compiler.


@contextlib.contextmanager
def deterministic_on_gpus(model: torch.nn.Module) -> Iterator[None]:
    """It changes nothing for a script that has made its own choice, or that uses only the CPU."""
    if _WORKSPACE_IS_LATE and _mode() == _NOT_CHOSEN:
        raise RuntimeError(
            "the GPU was used before congru.torch was imported, too late to have cuBLAS repeat its bits; import "
            "congru.torch first, or call torch.use_deterministic_algorithms(False) to do without the same bits"
        )
    is_open = True
    with contextlib.ExitStack() as undo:

        def begin() -> None:
            if is_open and _mode() == _NOT_CHOSEN:
                undo.enter_context(_strict())

        if not all(value.is_cpu for value in model.parameters()):
            begin()
        else:
            # A model of tables alone shows no device. This calls at once if CUDA has started, and else when it does.
            torch.cuda._lazy_call(begin)  # type: ignore[no-untyped-call]
        try:
            yield
        finally:
            is_open = False


@contextlib.contextmanager
def _strict() -> Iterator[None]:
    _explain_refusals()
    # The mode would also fill all new memory, which only a faulty program needs.
    switches: Any = torch.utils.deterministic
    filled, switches.fill_uninitialized_memory = switches.fill_uninitialized_memory, False
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        switches.fill_uninitialized_memory = filled
        if _mode() == _STRICT:
            torch.use_deterministic_algorithms(False, warn_only=True)


@functools.cache
def _explain_refusals() -> None:
    """PyTorch blames a call that the script never made. An error in a loop's body does not pass through `steps`."""
    show = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if isinstance(error, RuntimeError) and "use_deterministic_algorithms(True)" in str(error):
            error.add_note(
                "Congru turns this on in steps(), so that a GPU repeats its bits. Use another operation; or, to do "
                "without the same bits, call torch.use_deterministic_algorithms(False) after importing congru.torch."
            )
        show(kind, error, traceback)

    sys.excepthook = hook
