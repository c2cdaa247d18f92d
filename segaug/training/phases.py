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
        """The step from which all steps are of one kind."""
        return max(it for it in (0, self.frozen_steps, self.first_taught_step) if it < ENDLESS)

    def batches(self, start: int, goes_on: Callable[[int], bool]) -> Generator[Pair, None, None]:
        """Each step's labelled batch, and its unlabelled one or None. Closing ends the workers.

        After each view that is encoded, `goes_on` is told how many are left, and may end it all.
        """
        for step in range(start, self.frozen_steps):
            caches = [cache for cache in self.caches if step >= cache.steps.start]
            if not all(goes_on(left) for cache in caches for left in cache.prepare(step)):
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
