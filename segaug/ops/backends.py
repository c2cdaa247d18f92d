"""Choosing who computes the fused loss: the Triton kernel, or torch."""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Literal, get_args

import torch
from torch import Tensor

from segaug.ops import torch_backend
from segaug.ops.eager import without_autocast
from segaug.ops.problem import Problem, Sums
from segaug.ops.self_check import agrees, fixed_noise

Backend = Literal["auto", "torch", "triton"]
BACKENDS = get_args(Backend)
MAX_KERNEL_CLASSES = 4096  # Beyond this, one cell's logits no longer fit in registers.


def choose_backend(backend: Backend, problem: Problem) -> Callable[[Problem], Sums]:
    if backend not in BACKENDS:
        raise ValueError(f"backend must be 'auto', 'torch' or 'triton', not {backend!r}.")
    logits = problem.logits
    if backend == "triton":
        import triton

        if not (logits.is_cuda or triton.knobs.runtime.interpret):
            raise ValueError("backend='triton' needs CUDA tensors; on a CPU use backend='auto'.")
        return _run_kernel
    if backend == "auto" and _suits_kernel(logits):
        resizes = logits.shape[2:] != problem.labels.shape[1:]
        extras = problem.table is not None, problem.weight is not None, problem.label_smoothing > 0
        gradients = problem.with_gradients, problem.with_table_gradient
        if _kernel_works(logits.device, problem.classes, resizes, *extras, *gradients):
            return _run_kernel
    return torch_backend.compute


def _run_kernel(problem: Problem) -> Sums:
    from segaug.ops import triton_backend

    return triton_backend.compute(problem)


def _suits_kernel(logits: Tensor) -> bool:
    return (
        logits.is_cuda
        and logits.dtype != torch.float64
        and logits.shape[1] <= MAX_KERNEL_CLASSES
        # The kernel's atomic adds land in any order.
        and not torch.are_deterministic_algorithms_enabled()
        and _has_triton(logits.device)
    )


@cache
def _has_triton(device: torch.device) -> bool:
    supported = torch.version.hip is None and torch.cuda.get_device_capability(device) >= (8, 0)
    return supported and find_spec("triton") is not None


@cache
def _kernel_works(
    device: torch.device,
    classes: int,
    resizes: bool,
    with_table: bool,
    with_weight: bool,
    with_smoothing: bool,
    with_gradients: bool,
    with_table_gradient: bool,
) -> bool:
    """Try a tiny problem of this form. Triton compiles each form apart, and each may fail."""
    labels = (classes * fixed_noise(2, 9, 11, device=device)).long()
    labels[:, 0] = -1
    table = fixed_noise(classes, classes, device=device) if with_table else None
    problem = Problem(
        4 * fixed_noise(2, classes, *((3, 5) if resizes else (9, 11)), device=device),
        labels,
        None if table is None else table.requires_grad_(with_table_gradient),
        fixed_noise(classes, device=device) + 0.5 if with_weight else None,
        ignore_index=-1,
        align_corners=False,
        with_gradients=with_gradients,
        label_smoothing=0.3 * with_smoothing,
    )
    with torch.no_grad(), without_autocast(device):
        return agrees(
            "the Triton kernel",
            lambda: _run_kernel(problem),
            lambda: torch_backend.compute(problem),
        )
