"""Keeping `torch.compile` and autocast out of code that is fused and picks its own precision."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import wraps

import torch


def eager[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """As `torch.compiler.disable`, but nobody pays for importing the compiler unless it runs."""
    disabled = torch._disable_dynamo(function)

    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return (disabled if torch.compiler.is_compiling() else function)(*args, **kwargs)

    return call


def without_autocast(device: torch.device) -> AbstractContextManager:
    # Asking is quicker than entering, which shows on small inputs.
    is_on = torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if is_on else nullcontext()
