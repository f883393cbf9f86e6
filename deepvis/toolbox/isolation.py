"""Keep the library's results independent of the PyTorch modes that a calling program has entered."""

from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from functools import lru_cache, wraps

import torch


def without_autocast[**Parameters, Result](function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Run `function` with autocast off on every device."""

    @wraps(function)
    def run_without_autocast(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        with ExitStack() as stack:
            for device_type in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps", "xpu")):
                stack.enter_context(torch.autocast(device_type, enabled=False))
            return function(*arguments, **keywords)

    return run_without_autocast


def isolate_from_caller[**Parameters, Result](function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Run `function` with gradients on, autocast and inference mode off, and the CPU as the default device.

    All of these are local to the thread. The default dtype is not, so code names its dtypes instead.
    """

    @wraps(function)
    def run_isolated(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        default_device = nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu")
        with torch.inference_mode(False), default_device:  # leaving inference mode also enables gradients
            return function(*arguments, **keywords)

    return without_autocast(run_isolated)


def is_tracing() -> bool:
    """Whether new tensors are symbolic or wrapped, as under export, compilation, fake tensors or `torch.func`."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return True
    tensor = torch.empty(0, device="cpu")
    return type(tensor) is not torch.Tensor or torch.func.debug_unwrap(tensor) is not tensor


def cache_tensors[**Parameters, Result](function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """`lru_cache` for a `function` that returns constant tensors of fixed dtypes. Tracing bypasses the cache."""
    cached: Callable[..., Result] = lru_cache(maxsize=256)(isolate_from_caller(function))

    @wraps(function)
    def get_tensors(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        return (function if is_tracing() else cached)(*arguments, **keywords)

    return get_tensors
