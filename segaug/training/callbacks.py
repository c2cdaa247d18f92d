"""What training tells the outside while it runs."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from segaug.training.plan import Plan


class Callbacks:
    """Ignores every event. The terminal's display overrides them."""

    def note(self, text: str) -> None:
        pass

    def checked(self, total: int) -> None:
        """One more of `total` images has been checked."""

    def planned(self, plan: Plan) -> None:
        """The first step is about to be taken."""

    def replanned(self, steps: int, validate_every: int) -> None:
        """The run will end after another number of `steps`."""

    def labelled(self, done: int, total: int) -> None:
        """`semi.teacher` has labelled one more image."""

    def encoded(self, left: int) -> None:
        """One more view has been encoded, and so many are `left` for the whole run."""

    def trained(self, step: int, loss: float, seconds_per_step: float) -> None:
        pass
