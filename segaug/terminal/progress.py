"""Showing how training goes."""

from typing import Any, Self

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn

from segaug.terminal.console import console, say
from segaug.training import Callbacks
from segaug.training.plan import Plan

SECONDS_TO_ESTIMATE = 2
LINES_PER_RUN = 20  # Where the output is a file, which cannot show a bar.


class Display(Callbacks):
    def __init__(self) -> None:
        self.plan: Plan | None = None
        self.has_estimated = False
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
        if console.is_terminal:
            self.bars.start()
        return self

    def __exit__(self, *_: Any) -> None:
        if console.is_terminal:
            self.bars.stop()

    def note(self, text: str) -> None:
        say(text)

    def checked(self, total: int) -> None:
        self.bars.update(self.checking, total=total, advance=1, visible=True)

    def planned(self, plan: Plan) -> None:
        self.plan = plan
        say("\n".join(["", *plan.lines]))

    def trained(self, step: int, loss: float, seconds_per_step: float) -> None:
        assert self.plan is not None
        total, done = self.plan.steps, step - self.plan.first_step
        left = self.plan.seconds_left(step, seconds_per_step)
        is_known = done * seconds_per_step > SECONDS_TO_ESTIMATE or done * 10 > total - step
        # The first step is slower than the rest, by far on a GPU.
        if is_known and (done > 1 or step == total) and not self.has_estimated:
            self.has_estimated = True
            say(f"Expected time: about {duration(left)}. Ctrl-C saves the run and stops it.\n")
        speed = self.plan.batch_size / seconds_per_step
        details = f"loss {loss:.3f}, {speed:.1f} images/s, {duration(left)} left"
        self.bars.update(self.checking, visible=False)
        self.bars.update(self.training, total=total, completed=step, details=details, visible=True)
        if not console.is_terminal and step * LINES_PER_RUN // total > self.lines:
            self.lines = step * LINES_PER_RUN // total
            say(f"Step {step:,}/{total:,}: {details}")


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"
