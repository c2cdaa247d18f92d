"""Muon (Jordan et al., 2024): momentum whose singular values are all brought near 1.

torch's own always iterates in bfloat16, which many CPUs only emulate, and cannot skip a step.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
COEFFICIENTS, ITERATIONS = (3.4445, -4.7750, 2.0315), 5  # Of its Newton–Schulz iteration.


class Muon(torch.optim.Optimizer):
    """For contiguous weights, each taken as a matrix with a row for each output."""

    found_inf: Tensor
    """A scalar that is 1 if the step is to be skipped, as for torch's fused optimisers."""

    def __init__(self, groups: Iterable[dict[str, Any]], precision: torch.dtype) -> None:
        super().__init__(groups, {"lr": 0.0})
        self.precision = precision if precision == torch.bfloat16 else torch.float32

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        kept = 1 - self.found_inf
        for group in self.param_groups:
            for weight in (it for it in group["params"] if it.grad is not None):
                if "momentum" not in self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
                momentum, gradient = (
                    self.state[weight]["momentum"],
                    weight.grad.nan_to_num_(0, 0, 0),
                )
                momentum.lerp_(gradient, kept * (1 - MOMENTUM))
                ahead = (gradient * kept).lerp_(momentum, MOMENTUM).flatten(1).to(self.precision)
                update = _orthogonal(ahead).reshape_as(weight) + group["weight_decay"] * weight
                weight.addcmul_(update, kept, value=-group["lr"])


def _orthogonal(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    linear, cubic, quintic = COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=linear)
    return matrix
