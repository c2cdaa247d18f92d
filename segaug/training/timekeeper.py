"""Keeping `train.minutes` when the machine's speed changes after the plan was made."""

from dataclasses import dataclass
from time import monotonic
from typing import NamedTuple

from segaug.config import Config, override
from segaug.run import Run
from segaug.training.callbacks import Callbacks
from segaug.training.distributed import Cluster
from segaug.training.phases import Phases, steps_for, work
from segaug.training.schedule import Schedule
from segaug.training.validation import Validator

TOLERANCE = 0.05  # Of the budget. Within it, the plan stands.
LEAST_DECAY = 0.15  # Of the steps taken: so many more follow a cut, for the rate to fall.


class Deadline(NamedTuple):
    last_step: float
    """When that must end, on the monotonic clock."""
    budget: float
    """In seconds."""


@dataclass
class Timekeeper:
    """Looks at the clock each time that a quarter of the remaining steps is done.

    It changes nothing but the number of steps, and stores each change in the run's settings.
    """

    config: Config
    deadline: Deadline | None
    """Without one, it does nothing."""
    phases: Phases
    schedule: Schedule
    validator: Validator
    cluster: Cluster
    callbacks: Callbacks

    def __post_init__(self) -> None:
        self._latest, self._since, self._seconds = monotonic(), 0, 0.0
        self._views, self._views_left, self._view_seconds = 0, 0, 0.0

    def encoded(self, left: int) -> None:
        self._view_seconds += self._lap()
        self._views, self._views_left = self._views + 1, left

    def stepped(self, step: int) -> None:
        lap, steps = self._lap(), self.schedule.steps
        if step <= self.phases.last_start + 1:  # The first step of a phase also warms caches up.
            self._since = step
            return
        self._seconds += lap
        if (
            self.deadline
            and step < steps
            and step - self._since >= max((steps - self._since) // 4, 3)
        ):
            if (fitting := self.cluster.on_main(lambda: self._fitting_steps(step))) != steps:
                self._replan(step, fitting)
            self._since, self._seconds = step, 0.0

    def _fitting_steps(self, step: int) -> int:
        assert self.deadline is not None
        steps, taught = self.schedule.steps, self.phases.first_taught_step
        pace = self._seconds / work(self._since, step, taught)
        encoding = self._views_left * self._view_seconds / max(self._views, 1)
        spare = self.deadline.last_step - monotonic() - encoding - work(step, steps, taught) * pace
        if abs(spare) < TOLERANCE * self.deadline.budget or not pace:
            return steps
        fitting = int(steps_for(work(0, steps, taught) + spare / pace, taught))
        return max(fitting, min(step + 1 + int(LEAST_DECAY * step), steps))

    def _replan(self, step: int, steps: int) -> None:
        train = self.config.train
        replanned = (train.aims or {0: train.steps}) | {step: steps}
        changes = {"train.steps": steps, "train.replanned": replanned}
        if train.validate_every == train.steps:
            self.validator.every = changes["train.validate_every"] = steps
        self.config = override(self.config, settings=changes)
        self.cluster.on_main(lambda: Run(self.config.out).save_config(self.config))
        self.schedule.steps = self.validator.steps = steps
        self.schedule.replanned = replanned
        self.callbacks.replanned(steps, self.validator.every)
        self.callbacks.note(
            f"The machine is {'slower' if steps < train.steps else 'faster'} than it was: "
            f"{steps:,} steps fit into {train.minutes:g} minutes."
        )

    def _lap(self) -> float:
        before, self._latest = self._latest, monotonic()
        return self._latest - before
