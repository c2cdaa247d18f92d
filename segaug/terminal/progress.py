"""Showing how training goes."""

from collections import deque
from dataclasses import replace
from statistics import fmean
from time import monotonic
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
        self.labelling: TaskID = self.bars.add_task("Labelling", visible=False, details="")
        self.encoding: TaskID = self.bars.add_task("Encoding", visible=False, details="")
        self.training: TaskID = self.bars.add_task("Training", visible=False, details="")
        self.lines = 0
        self.views_left, self.view_laps, self.latest = 0, deque[float](maxlen=50), monotonic()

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
        self.plan, self.latest = plan, monotonic()
        say("\n".join(["", *plan.lines]))

    def replanned(self, steps: int, validate_every: int) -> None:
        assert self.plan is not None
        self.plan = replace(self.plan, steps=steps, validate_every=validate_every)
        self.lines = 0

    def labelled(self, done: int, total: int) -> None:
        lap, self.latest = monotonic() - self.latest, monotonic()
        details = f"{duration((total - done) * lap)} left"
        if done == 5:
            say(f"The teacher labels the images: about {details}.")
        self.bars.update(self.checking, visible=False)
        self.bars.update(self.labelling, total=total, completed=done, details=details)
        self.bars.update(self.labelling, visible=done < total)

    def encoded(self, left: int) -> None:
        self.view_laps.append(monotonic() - self.latest)
        self.views_left, self.latest = left, monotonic()
        details = f"{duration(left * fmean(self.view_laps))} left"
        if len(self.view_laps) == 1:
            self.bars.update(self.encoding, total=left + 1)
        elif len(self.view_laps) == 5:
            say(f"Encoding the views: about {details}.")
        self.bars.update(self.checking, visible=False)
        self.bars.update(self.encoding, advance=1, details=details, visible=left > 0)

    def trained(self, step: int, loss: float, seconds_per_step: float) -> None:
        assert self.plan is not None
        total, done = self.plan.steps, step - self.plan.first_step
        view, self.latest = fmean(self.view_laps or [0]), monotonic()
        left = self.plan.seconds_left(step, seconds_per_step, view) + self.views_left * view
        if step > self.plan.frozen_steps > self.plan.first_step:
            done = step - self.plan.frozen_steps
        self.has_estimated &= done > 1
        until = " until fine-tuning" if step <= self.plan.frozen_steps < total else ""
        is_known = done * seconds_per_step > SECONDS_TO_ESTIMATE or done * 10 > total - step
        # The first step is slower than the rest, by far on a GPU.
        if is_known and (done > 1 or step == total) and not self.has_estimated:
            self.has_estimated = True
            say(f"Expected time: about {duration(left)}{until}. Ctrl-C saves and stops.\n")
        speed = self.plan.batch_size / seconds_per_step
        details = f"loss {loss:.3f}, {speed:.1f} images/s, {duration(left)} left{until}"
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
