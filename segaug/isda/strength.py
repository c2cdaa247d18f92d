"""How strongly each class is augmented."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

# In squared logits. It keeps `auto` from magnifying a class that has next to no variance.
LEAST_VARIANCE = 0.01
# In logits. A margin erases a class that is not yet learned, so `auto` asks no more than the
# weakest class leads its rivals by beyond this.
LEAST_LEAD = 2.0
LEAST_SHARE = 0.01  # Of the margin. Even a tenth of it may cost a class that is not yet learned.
STRAY_SHARE = 0.02  # Of the share that a class would have if all were equally common.


@dataclass
class Strength:
    """λ for each class, rising evenly over `total_steps` calls."""

    final: float | Literal["auto"]
    margin: float
    balance: float
    total_steps: int

    def __post_init__(self) -> None:
        if self.final != "auto" and (isinstance(self.final, str) or not self.final >= 0):
            raise ValueError(f'strength must be "auto" or at least 0, not {self.final!r}.')
        for name, least in (("margin", 0), ("balance", 0), ("total_steps", 1)):
            if not getattr(self, name) >= least:
                raise ValueError(f"{name} must be at least {least}, not {getattr(self, name)}.")

    @property
    def trains_classifier(self) -> bool:
        """Whether gradients reach W through the table.

        They pull the weights of classes that are easily confused together, and can erase the rarer
        one. The paper's method has them; `auto` does without.
        """
        return self.final != "auto"

    def level(self, step: int) -> float:
        """λ at this call or, under `auto`, the largest mean shift at this call."""
        final = self.margin if self.final == "auto" else self.final
        return final * self._progress(step)

    def _progress(self, step: int) -> float:
        return min(step / self.total_steps, 1)

    def halves(
        self, step: int, variances: Tensor, classes: Tensor | slice, seen: Tensor, centres: Tensor
    ) -> Tensor:
        """λ/2 (K, 1) of K `classes`, from their `margin_variances` (K, C).

        `seen` (C,) counts each class's pixels, and `centres` (C, C) are its mean logits.
        """
        if self.final == "auto":
            # Classes that do not occur lie far away, and would use up the margin.
            presence = _commonness(seen).clamp(0.01, 1).to(variances.dtype)
            rivals = presence.sum() - presence
            leads = (centres.diagonal()[:, None] - centres) @ presence / rivals
            spare = leads.masked_fill_(presence < 1, torch.inf).min().sub_(LEAST_LEAD)
            affordable = spare.clamp_(LEAST_SHARE * self.margin, self.margin)
            mean = variances @ presence / rivals[classes]
            halves = affordable.mul_(self._progress(step)) / mean.add_(LEAST_VARIANCE)
        else:
            halves = variances.new_full((len(variances),), self.level(step) / 2)
        if self.balance:
            halves = halves * _balance_factors(seen, self.balance)[classes].to(halves.dtype)
        return halves[:, None]


def _commonness(seen: Tensor) -> Tensor:
    """Each class's pixel share, in units below which a class counts as a few stray pixels."""
    return seen / seen.sum().mul_(STRAY_SHARE / len(seen)).clamp_(min=1e-12)


def _balance_factors(seen: Tensor, balance: float) -> Tensor:
    """Factors (C,) proportional to `share^−balance` that average 1 over pixels."""
    factors = _commonness(seen).clamp(min=1) ** -balance
    return factors * seen.sum() / (factors @ seen).clamp(min=torch.finfo(seen.dtype).tiny)
