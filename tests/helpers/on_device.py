"""A pretended GPU, on which a tensor left on the wrong device fails as it would on a real one.

The numbers stay in ordinary memory, so results are the processor's and gradients work. A tensor counts as on the device
when its storage is marked, which its views and any parameter that takes it as data then share.
"""

import os
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch
from accelerate.state import AcceleratorState, GradientState, PartialState
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("cuda", 0)
_CPU = torch.device("cpu")
_ACROSS_DEVICES = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "new_tensor", "view_as", "expand_as"}
_INDEXING = {"__getitem__", "__setitem__"}


def _is_there(tensor):
    return getattr(tensor.untyped_storage(), "is_on_device", False)


def _tensors(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor) and leaf.layout == torch.strided]


def _placed(result, is_there, inputs=()):
    """A move makes a copy, so that the original stays where it was."""
    if isinstance(result, Tensor):
        pointers = {tensor.untyped_storage()._cdata for tensor in inputs if _is_there(tensor) != is_there}
        is_borrowed = not result.untyped_storage().resizable()  # from NumPy
        if result.untyped_storage()._cdata in pointers or (is_there and is_borrowed):
            result = result.clone()
    for tensor in _tensors(result):
        tensor.untyped_storage().is_on_device = is_there
    return result


def _check(name, args, kwargs):
    """Whether the operation runs on the device. Like CUDA, it takes single numbers and indices from the processor."""
    tensors = _tensors((args, kwargs))
    if not any(map(_is_there, tensors)):
        return False
    if name in ("numpy", "__array__"):
        raise TypeError(f"can't convert a {DEVICE} tensor to NumPy. Use Tensor.cpu() first.")
    if name in _INDEXING and not _is_there(args[0]):
        if name == "__setitem__" and not any(map(_is_there, _tensors(args[1]))) and _is_plain_slice(args[1]):
            return False  # a copy
        raise RuntimeError(f"{name}: a tensor on the processor was given indices or values on {DEVICE}")
    if name in _INDEXING:
        tensors = [] if _is_plain_slice(args[1]) else _tensors(args[2:])
    is_in_place = name.endswith("_") and not name.endswith("__")
    if any(not _is_there(one) and (one.ndim or (is_in_place and one is args[0])) for one in tensors):
        raise RuntimeError(f"{name}: expected all tensors to be on one device, but found {DEVICE} and cpu")
    if name not in _INDEXING and any(isinstance(leaf, np.ndarray) and leaf.ndim for leaf in tree_leaves(args)):
        raise TypeError(f"{name}: a {DEVICE} tensor was combined with a NumPy array")
    return True


def _is_plain_slice(index):
    return not any(isinstance(leaf, Tensor | np.ndarray) for leaf in tree_leaves(index))


def _destination(name, args, kwargs):
    """The device that the call asks for, if any, and its arguments with the processor in that place."""
    if kwargs.get("device") is not None:
        return torch.device(kwargs["device"]), args, kwargs | {"device": _CPU}
    if name == "cpu":
        return _CPU, args, kwargs
    if name in ("to", "type_as") and len(args) > 1:
        if isinstance(args[1], Tensor):
            return DEVICE if _is_there(args[1]) else _CPU, args, kwargs
        if isinstance(args[1], str | torch.device):
            return torch.device(args[1]), (args[0], _CPU, *args[2:]), kwargs
    return None, args, kwargs


class _Pretence(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.calls = Counter()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = func.__name__
        if name == "__get__" and func.__self__ is Tensor.device:
            return DEVICE if _is_there(args[0]) else func(*args)
        if name in ("device", "_parse_to"):
            return func(*args, **kwargs)
        destination, on_cpu, options = _destination(name, args, kwargs)
        if destination is not None and destination.type == "meta":
            return func(*args, **kwargs)
        if destination is not None:
            is_there = destination.type == DEVICE.type
        elif name in _ACROSS_DEVICES:
            is_there = _is_there(args[0])
        else:
            is_there = _check(name, args, kwargs)
        if is_there and kwargs.get("generator") is not None:
            raise RuntimeError(f"{name}: a generator on the processor cannot draw on {DEVICE}")
        self.calls[name] += is_there
        result = func(*on_cpu, **options)
        return _placed(result, is_there, _tensors(args)) if is_there or destination is not None else result


@contextmanager
def on_device():
    """Inside, Accelerate picks `DEVICE`. Yields how often each torch function has run there, by its name."""
    with (
        mock.patch.dict(os.environ, ACCELERATE_TORCH_DEVICE=str(DEVICE)),
        mock.patch.dict(PartialState._shared_state, clear=True),
        mock.patch.dict(AcceleratorState._shared_state, clear=True),
        mock.patch.dict(GradientState._shared_state, clear=True),
        mock.patch.multiple(
            torch.cuda, get_rng_state=mock.DEFAULT, set_rng_state=mock.DEFAULT, manual_seed=mock.DEFAULT
        ),
        _Pretence() as pretence,
    ):
        yield pretence.calls
