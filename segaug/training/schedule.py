"""The learning rate of each step."""

from dataclasses import dataclass


@dataclass
class Schedule:
    """A linear warm-up, then polynomial decay."""

    peak: float
    steps: int
    warmup: float
    """A share of the steps."""
    power: float
    restart: int = 0
    """Where the run was given more steps. Its rate had decayed, so it warms up again."""

    def __call__(self, step: int) -> float:
        """The rate of step 0 to `steps − 1`."""
        warmup = round(self.warmup * self.steps)
        if step < warmup:
            return self.peak * (step + 1) / warmup
        rate = self.peak * ((self.steps - step) / (self.steps - warmup)) ** self.power
        if self.restart:
            again = max(round(self.warmup * (self.steps - self.restart)), 1)
            rate *= min((step - self.restart + 1) / again, 1)
        return rate
