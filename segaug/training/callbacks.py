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

    def planned(self, plan: "Plan") -> None:
        """The first step is about to be taken."""

    def trained(self, step: int, loss: float, seconds_per_step: float) -> None:
        pass
