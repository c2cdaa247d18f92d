"""The batches of the remaining steps: first from cached features, then from the images."""

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

from segaug.data.loader import Batch, Crops, LabelledBatches, UnlabelledBatch, UnlabelledBatches
from segaug.data.workers import in_workers
from segaug.training.feature_cache import FeatureCache

Pair = tuple[Batch | Crops, UnlabelledBatch | Crops | None]
ENDLESS = 2**53  # The loop ends the batches, since a run may change its number of steps.
FORWARD_SHARE = 1 / 3  # Of the time of a step.
TAUGHT_STEP = 2 + FORWARD_SHARE  # Twice the images, and the teacher's pass.


def work(start: int, stop: int, first_taught_step: float) -> float:
    """The time of these steps, where one without unlabelled images takes 1."""
    return stop - start + (TAUGHT_STEP - 1) * max(stop - max(start, first_taught_step), 0)


def steps_for(amount: float, first_taught_step: int) -> float:
    """How many steps from the first make up this `amount` of `work`."""
    return min(amount, first_taught_step) + max(amount - first_taught_step, 0) / TAUGHT_STEP


@dataclass
class Phases:
    labelled: LabelledBatches
    unlabelled: UnlabelledBatches | None
    caches: list[FeatureCache]
    """Of the labelled images and perhaps the others, each for its own steps."""
    frozen_steps: int
    first_taught_step: int
    workers: int = 0
    pin_memory: bool = False

    @property
    def last_start(self) -> int:
        """The step from which the encoder stays as it is: frozen, or training."""
        return self.frozen_steps if self.frozen_steps < ENDLESS else 0

    def batches(self, start: int, goes_on: Callable[[int], bool]) -> Generator[Pair]:
        """Each step's labelled batch, and its unlabelled one or None. Closing ends the workers.

        After each view that is encoded, `goes_on` is told how many are left, and may end it all.
        """
        for step in range(start, self.frozen_steps):
            caches = [cache for cache in self.caches if step >= cache.steps.start]
            later = sum(it.count // it.stream.sharding.ranks for it in self.caches[len(caches) :])
            if not all(goes_on(left + later) for it in caches for left in it.prepare(step)):
                return
            yield caches[0].make(step), caches[1].make(step) if caches[1:] else None
        for cache in self.caches:
            cache.views = []
        yield from self._from_images(max(start, self.frozen_steps))

    def _from_images(self, start: int) -> Iterator[Pair]:
        taught = max(self.first_taught_step, start)
        workers = -(-self.workers // 2) if self.unlabelled else self.workers
        with ExitStack() as stack:

            def stream(make: Callable[[int], Any], first: int) -> Iterator[Any]:
                batches = in_workers(make, range(first, ENDLESS), workers, self.pin_memory)
                return stack.enter_context(closing(batches))

            others = stream(self.unlabelled.make, taught) if self.unlabelled else iter(())
            unlabelled = chain(repeat(None, taught - start), others)
            yield from zip(stream(self.labelled.make, start), unlabelled, strict=False)
