"""Taking a run's folder without harming what is in it."""

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from segaug.errors import UserError
from segaug.outputs import guard_outputs
from segaug.run import Run


@contextmanager
def claimed(run: Run) -> Iterator[None]:
    """Lock the folder, and make sure that it holds a run or none of a run's files."""
    if run.folder.is_file():
        raise UserError(f"out={run.folder} is a file. Give a folder.")
    if not run.exists:
        guard_outputs(run.files, "out", is_earlier_output=lambda _: False)

    run.folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(run.folder / ".lock")
    try:
        lock.acquire(timeout=2)  # The loader of a run that was just killed may take a moment to go.
    except Timeout:
        raise UserError(
            f"Another process is training into {run.folder}. Wait for it, or choose another out."
        ) from None
    try:
        if not run.has_progress:
            # Whatever failed before the first step may be tried again with other settings.
            for path in (*run.checkpoint_files, run.data_file):
                path.unlink(missing_ok=True)
        for path in run.files:
            for leftover in run.folder.glob(f".{path.name}.*.partial"):
                leftover.unlink()
        yield
    finally:
        lock.release()
