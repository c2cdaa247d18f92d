"""The terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from rich.console import Console

SECONDS_FOR_A_LINE = 10

# No markup or emoji codes: class names and paths are the user's text.
console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(text: str) -> None:
    """Print, with escapes for the bytes of a file name that are not UTF-8."""
    console.print(text.encode(errors="backslashreplace").decode())


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[], None]]:
    """A bar or, in a file, a line now and then. Yields the call that advances it."""
    if console.is_terminal:
        from rich.progress import Progress

        with Progress(console=console, transient=True) as bar:
            task = bar.add_task(description, total=total)
            yield lambda: bar.advance(task)
        return
    done, latest = 0, monotonic()

    def advance() -> None:
        nonlocal done, latest
        done += 1
        if monotonic() - latest > SECONDS_FOR_A_LINE:
            latest = monotonic()
            say(f"{description}: {done:,}/{total:,}")

    yield advance
