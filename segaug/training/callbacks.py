"""What training tells the outside while it runs."""


class Callbacks:
    """Hears nothing; the command line overrides it with a progress bar."""

    def note(self, text: str) -> None:
        pass

    def checked(self, total: int) -> None:
        """One more of `total` images has been checked."""

    def trained(self, step: int, total: int, loss: float, images_per_second: float) -> None:
        pass
