"""A second device for PyTorch, which computes on the CPU but keeps a GPU's rules.

Its tensors do not mix with the CPU's, and NumPy cannot read them. Its GRU has the habits of cuDNN's.
"""

import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map

backend_registration._setup_privateuseone_for_python_backend("standin")
DEVICE = torch.device("standin", 0)
aten = torch.ops.aten
# CUDA lets these take tensors of both devices.
MIXING = {aten.copy_, aten.index, aten.index_put_, aten._index_put_impl_, aten._pack_padded_sequence}


class Elsewhere(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        self = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=DEVICE, **layout)
        self.on_cpu = values
        return self

    def __repr__(self):
        return f"Elsewhere({self.on_cpu})"

    def tolist(self):
        return self.on_cpu.tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments, options):
        if operation.overloadpacket == aten.to:  # Within another subclass's dispatch, autograd has not done this.
            return operation.decompose(*arguments, **options)
        tensors = [one for one in tree_leaves((arguments, options)) if isinstance(one, torch.Tensor)]
        others = [one for one in tensors if not isinstance(one, cls) and one.dim() > 0]
        may_mix = operation.overloadpacket in MIXING and (
            isinstance(arguments[0], cls) or operation == aten.copy_.default
        )
        if others and not may_mix:
            raise RuntimeError(f"{operation} expected all tensors to be on the same device")
        leaves = options.get("device") == torch.device("cpu")
        own_options = tree_map(unwrap, options) | ({"device": torch.device("cpu")} if "device" in options else {})
        with torch._C.DisableTorchFunction():
            result = operation(*tree_map(unwrap, arguments), **own_options)
        if leaves or not isinstance(arguments[0], cls | list | tuple) and operation == aten.copy_.default:
            return result
        if operation == aten._pack_padded_sequence.default:
            return cls(result[0]), result[1]
        result = tree_map(lambda one: cls(one) if isinstance(one, torch.Tensor) else one, result)
        return return_and_correct_aliasing(operation, arguments, options, result)


def unwrap(one):
    return one.on_cpu if isinstance(one, Elsewhere) else one


def empty(size, dtype=None, **_):
    return Elsewhere(torch.empty(size, dtype=dtype, device="cpu"))


def empty_strided(size, stride, dtype=None, **_):
    return Elsewhere(torch.empty_strided(size, stride, dtype=dtype, device="cpu"))


def arange(*bounds, dtype=None, **_):
    return Elsewhere(torch.arange(*bounds, dtype=dtype, device="cpu"))


def eye(size, dtype=None, **_):
    return Elsewhere(torch.eye(size, dtype=dtype, device="cpu"))


def copy_from(source, target, non_blocking=False):
    unwrap(target).copy_(unwrap(source))
    return target


def as_cudnn(overload, place_of_train):
    def refuse(gradient):
        raise RuntimeError("cudnn RNN backward can only be called in training mode")

    def gru(*arguments):
        def moved(one):
            if not isinstance(one, torch.Tensor) or not one.is_floating_point():
                return one
            if one.device != DEVICE:
                raise RuntimeError("a GRU expected all tensors to be on the same device")
            return one.cpu().half() if torch.is_autocast_enabled() else one.cpu()

        results = overload(*tree_map(moved, arguments))
        for result in results:
            if result.requires_grad and not arguments[place_of_train]:
                result.register_hook(refuse)
        return tuple(result.to(DEVICE) for result in results)

    return gru


library = torch.library.Library("aten", "IMPL")
for name, kernel in {
    "empty.memory_format": empty,
    "empty_strided": empty_strided,
    "arange": arange,
    "arange.start": arange,
    "arange.start_step": arange,
    "eye": eye,
    "_copy_from": copy_from,
}.items():
    library.impl(name, kernel, "PrivateUse1")
library.impl("gru.input", as_cudnn(aten.gru.input, 6), "AutogradPrivateUse1")
library.impl("gru.data", as_cudnn(aten.gru.data, 7), "AutogradPrivateUse1")
