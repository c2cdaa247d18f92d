"""The terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console

# No markup or emoji codes: class names and paths are the user's text.
console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(text: str) -> None:
    """Print, with escapes for the bytes of a file name that are not UTF-8."""
    console.print(text.encode(errors="backslashreplace").decode())


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[], None]]:
    """A bar, where the output is a terminal. Yields the call that advances it."""
    from rich.progress import Progress

    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(description, total=total)
        yield lambda: bar.advance(task)
