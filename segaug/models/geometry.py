"""Which input sizes a network takes, and where its logits lie on them."""

from dataclasses import dataclass

import torch

from segaug.errors import UserError


@dataclass(frozen=True)
class Geometry:
    multiple: int
    """Sides are a multiple of this, plus `extra`."""
    extra: int = 0
    """1 puts the first and last logits exactly on the corner pixels."""
    smallest: int = 1
    fixed: tuple[int, int] | None = None
    """The one size that some transformer encoders accept."""

    def padded_size(self, size: tuple[int, int]) -> tuple[int, int]:
        if self.fixed is None:
            return self._padded_side(size[0]), self._padded_side(size[1])
        if size[0] > self.fixed[0] or size[1] > self.fixed[1]:
            raise UserError(
                f"This model.encoder takes at most {self.fixed[0]}×{self.fixed[1]} pixels, not "
                f"{size[0]}×{size[1]}. Make train.crop and eval.window no larger."
            )
        return self.fixed

    def _padded_side(self, side: int) -> int:
        # Unlike max(), sym_max() leaves the size free in an exported graph.
        side = (max if isinstance(side, int) else torch.sym_max)(side, self.smallest)
        return (side - self.extra + self.multiple - 1) // self.multiple * self.multiple + self.extra
