"""Trusting a fast GPU path only once it has matched the torch path on this very machine."""

import logging
from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor

Results = Sequence[Tensor | None]


def agrees(name: str, fast: Callable[[], Results], plain: Callable[[], Results]) -> bool:
    """Whether `fast` runs and gives what `plain` gives. If not, one line says why."""
    try:
        for got, expected in zip(fast(), plain(), strict=True):
            # Loose enough for TF32 products, and far tighter than any real fault.
            if expected is not None and not (
                got is not None and (got - expected).norm() <= 1e-2 * expected.norm()
            ):
                raise ArithmeticError("its results differ from torch's")
    except Exception as error:  # Compilers, linkers and drivers raise every kind.
        say_fallback(name, error)
        return False
    return True


def say_fallback(name: str, error: Exception) -> None:
    reason = str(error).strip().partition("\n")[0][:200].rstrip(".") or type(error).__name__
    _say_once(f"segaug: {name} cannot be used here ({reason}), so the slower torch path is taken.")


def fixed_noise(*shape: int, device: torch.device) -> Tensor:
    """Numbers from 0 to 1 that leave torch's own generator alone."""
    generator = torch.Generator().manual_seed(len(shape))
    return torch.rand(shape, generator=generator, device="cpu", dtype=torch.float32).to(device)


@cache
def _say_once(line: str) -> None:
    logging.getLogger("segaug").warning(line)
