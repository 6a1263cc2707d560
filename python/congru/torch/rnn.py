"""Keeps RNNs out of autocast on a GPU.

Autocast runs cuDNN's RNNs in float16, whatever type it was asked for, and there small gradients become zero.
"""

import threading
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence


def keep_out_of_autocast(model: torch.nn.Module) -> None:
    """Its RNNs then compute in the type of their weights."""
    for module in model.modules():
        if isinstance(module, torch.nn.RNNBase) and not hasattr(module, "_congru_pause"):
            pause: Any = _Pause()
            module._congru_pause = pause
            module.register_forward_pre_hook(pause.begin, with_kwargs=True)
            module.register_forward_hook(pause.end, prepend=True, always_call=True)


def let_into_autocast(module: torch.nn.Module) -> None:
    """Undoes that for one module."""
    pause = vars(module).pop("_congru_pause", None)
    for hooks in (module._forward_pre_hooks, module._forward_hooks) if pause else ():
        for key in [key for key, hook in hooks.items() if getattr(hook, "__self__", None) is pause]:
            del hooks[key]
            module._forward_pre_hooks_with_kwargs.pop(key, None)
            module._forward_hooks_always_called.pop(key, None)


class _Pause:
    def __init__(self) -> None:
        self._threads: set[int] = set()  # Each has its own autocast.

    def begin(self, module: Any, arguments: Any, options: dict[str, Any]) -> Any:
        if not torch.is_autocast_enabled():  # This asks about CUDA's.
            return None
        weight = module.weight_ih_l0
        if weight.is_cpu:
            return None
        self._threads.add(threading.get_ident())
        torch.set_autocast_enabled(False)
        return _cast(arguments, weight.dtype), {name: _cast(one, weight.dtype) for name, one in options.items()}

    def end(self, *_: object) -> None:
        if self._threads and threading.get_ident() in self._threads:
            self._threads.remove(threading.get_ident())
            torch.set_autocast_enabled(True)


def _cast(given: Any, dtype: torch.dtype) -> Any:
    if isinstance(given, PackedSequence):
        return given._replace(data=given.data.to(dtype))
    if type(given) in (tuple, list):
        return type(given)(_cast(one, dtype) for one in given)
    return given.to(dtype) if isinstance(given, torch.Tensor) and given.is_floating_point() else given
