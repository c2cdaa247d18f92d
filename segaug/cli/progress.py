"""Showing how training goes."""

from datetime import timedelta
from typing import Any, Self

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn

from segaug.cli.console import console
from segaug.training import Callbacks

LINES_PER_RUN = 20  # Where the output is a file, which cannot show a bar.


class Display(Callbacks):
    def __init__(self, batch_size: int) -> None:
        self.batch_size = batch_size
        self.bars = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.fields[details]}"),
            console=console,
            transient=True,
            disable=not console.is_terminal,
            refresh_per_second=2,
        )
        self.checking: TaskID = self.bars.add_task("Checking", visible=False, details="")
        self.training: TaskID = self.bars.add_task("Training", visible=False, details="")
        self.lines = 0

    def __enter__(self) -> Self:
        self.bars.start()
        return self

    def __exit__(self, *_: Any) -> None:
        if console.is_terminal:
            self.bars.stop()

    def note(self, text: str) -> None:
        console.print(text)

    def checked(self, total: int) -> None:
        self.bars.update(self.checking, total=total, advance=1, visible=True)

    def trained(self, step: int, total: int, loss: float, images_per_second: float) -> None:
        left = timedelta(seconds=round((total - step) * self.batch_size / images_per_second))
        details = f"loss {loss:.3f}, {images_per_second:.1f} images/s, {left} left"
        self.bars.update(self.checking, visible=False)
        self.bars.update(self.training, total=total, completed=step, details=details, visible=True)
        if not console.is_terminal and step * LINES_PER_RUN // total > self.lines:
            self.lines = step * LINES_PER_RUN // total
            console.print(f"Step {step:,}/{total:,}: {details}")
