"""Which calls and which pixels feed the statistics.

Every choice depends on the step alone, so ranks agree on it and a resumed run repeats it.
"""

import math
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

LONGEST_INTERVAL = 8
UPDATES_PER_MEMORY = 6
# Wide features cost more, but the table reads only C of their directions, and so needs no more
# pixels. Once calls are left out, their pixels are limited to so many numbers, or to the floor.
MAX_NUMBERS, PIXELS_FLOOR = 1 << 21, 4096
SOFT_LABEL_CLASSES = 4  # A soft label counts for this many of its likeliest classes.
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2

Rows = tuple[Tensor, Tensor, Tensor]  # Values (P, A), labels (P,) and weights (P,).


class Sampler:
    def __init__(
        self, update_every: int | None, max_pixels: int | None, memory: float | None
    ) -> None:
        for name, value in (("update_every", update_every), ("max_pixels", max_pixels)):
            if value is not None and not (isinstance(value, int) and value >= 1):
                raise ValueError(f"{name} must be None or a whole number from 1, not {value!r}.")
        by_memory = int(min((memory or 0) / UPDATES_PER_MEMORY, LONGEST_INTERVAL))
        self.update_every, self.max_pixels = update_every or max(by_memory, 1), max_pixels

    def calls_at(self, step: int) -> int:
        """For how many calls this one stands in the statistics; 0 if it is left out."""
        interval, place = divmod(step, self.update_every)
        if interval == 0:  # The statistics start empty.
            return 1
        # At a fixed place, a loader that repeats its order could show the same batches forever.
        chosen = int(interval * GOLDEN_RATIO % 1 * self.update_every)
        return self.update_every if place == chosen else 0

    def rows(self, values: Tensor, labels: Tensor, step: int) -> Rows:
        """A sample of `values`, each with its nearest label.

        Takes values (N, h, w, ...) with labels (N, H, W), the like for volumes, or values (N, ...)
        with labels (N,) or soft labels (N, C).
        """
        if labels.is_floating_point():
            weights, classes = labels.detach().topk(min(SOFT_LABEL_CLASSES, labels.shape[1]))
            rows = values.flatten(1).repeat_interleave(classes.shape[1], 0)
            return rows, classes.flatten(), weights.flatten()
        every = 1
        if labels.ndim > 1:
            shape = values.shape[: labels.ndim]
            every = self._stride(shape, values.shape[labels.ndim :].numel(), step)
            places, label_places = _places(shape, labels.shape, every, step % every, labels.device)
            values = values.flatten(0, labels.ndim - 1) if every == 1 else values[places]
            labels = labels.reshape(-1)[label_places]
        weights = torch.full(labels.shape, float(every), device=labels.device)
        return values.flatten(1), labels, weights

    def _stride(self, shape: torch.Size, width: int, step: int) -> int:
        limit = self.max_pixels
        if limit is not None and self.calls_at(step) > 1:
            limit = min(limit, max(MAX_NUMBERS // width, PIXELS_FLOOR))
        if limit is None or shape.numel() <= limit:
            return 1
        # Half the limit, since picking a pixel out costs more than taking it with all the others.
        every = math.ceil(2 * shape.numel() / limit)
        while math.gcd(every, shape[-1]) > 1:  # Or the same columns come up in every row.
            every += 1
        return every


@lru_cache(maxsize=64)
def _places(
    shape: torch.Size, label_shape: torch.Size, every: int, phase: int, device: torch.device
) -> tuple[tuple[Tensor, ...], Tensor]:
    """Each sampled pixel's index on each axis, and its nearest label's place in the flat labels."""
    # Every phase has the same length, so that a GPU sees one shape.
    chosen = torch.arange(shape.numel() // every, device=device) * every + phase
    places = [chosen // shape[axis + 1 :].numel() % size for axis, size in enumerate(shape)]
    label_places = places[0]
    for place, size, label_size in zip(places[1:], shape[1:], label_shape[1:], strict=True):
        label_places = label_places * label_size + _nearest(label_size, size, device)[place]
    return tuple(places), label_places


def _nearest(source: int, target: int, device: torch.device) -> Tensor:
    indices = torch.arange(source, dtype=torch.float32, device=device)
    return F.interpolate(indices[None, None], target, mode="nearest")[0, 0].long()
