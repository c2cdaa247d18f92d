"""The learning rate of each step."""

from dataclasses import dataclass, field


@dataclass
class Schedule:
    """A linear warm-up, then polynomial decay."""

    peak: float
    steps: int
    warmup: float
    """A share of the steps."""
    power: float
    replanned: dict[int, int] = field(default_factory=dict)
    """The number of steps that was aimed at from each of these steps on, in their order."""
    restart: int = 0
    """Where the run was given more steps. Its rate had decayed, so it warms up again."""

    def __call__(self, step: int) -> float:
        """The rate of step 0 to `steps − 1`."""
        aims = [steps for first, steps in self.replanned.items() if first <= step]
        steps = aims[-1] if aims else self.steps
        warmup = round(self.warmup * steps)
        if step < warmup:
            return self.peak * (step + 1) / warmup
        rate = self.peak * ((steps - step) / (steps - warmup)) ** self.power
        if self.restart:
            again = max(round(self.warmup * (steps - self.restart)), 1)
            rate *= min((step - self.restart + 1) / again, 1)
        return rate
