"""Taking a run's folder without harming what is in it."""

from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter

from filelock import FileLock, Timeout

from segaug.config import Config, to_yaml
from segaug.config.reading import all_keys
from segaug.errors import UserError
from segaug.files import atomic_write
from segaug.run import FORMAT_VERSION, HEADER, Run

# These say how a run is carried out, not what it learns, so they may change when it resumes.
FREE_KEYS = {
    "out",
    "device",
    "data.cache",
    "train.workers",
    "train.compile",
    "train.accumulate",
    "train.checkpoint_every",
    "train.validate_every",
}


@contextmanager
def claimed(config: Config) -> Iterator[None]:
    """Lock the folder `config.out`, and make sure that it holds this run or none."""
    run = Run(config.out)
    if run.folder.is_file():
        raise UserError(f"out={run.folder} is a file. Give a folder.")
    if not run.exists and (taken := [path for path in run.files if path.exists()]):
        raise UserError(f"{taken[0]} is not from a run, and would be lost. Choose another out.")

    run.folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(run.folder / ".lock")
    try:
        lock.acquire(timeout=2)  # The loader of a run that was just killed may take a moment to go.
    except Timeout:
        raise UserError(
            f"Another process is training into {run.folder}. Wait for it, or choose another out."
        ) from None
    try:
        if run.has_progress:
            _refuse_differences(run, config)
        else:
            # Whatever failed before the first step may be tried again with other settings.
            for path in run.checkpoint_files:
                path.unlink(missing_ok=True)
            with atomic_write(run.config_file) as file:
                file.write(f"{HEADER} {FORMAT_VERSION}\n{to_yaml(config)}".encode())
        for path in run.files:
            for leftover in run.folder.glob(f".{path.name}.*.partial"):
                leftover.unlink()
        yield
    finally:
        lock.release()


def _refuse_differences(run: Run, config: Config) -> None:
    stored = run.config()
    differences = [
        f"  {key} was {old!s:.200} and is now {new!s:.200}"
        for key in all_keys()
        if key not in FREE_KEYS
        and (old := attrgetter(key)(stored)) != (new := attrgetter(key)(config))
    ]
    if differences:
        raise UserError(
            "\n".join([f"{run.folder} holds a run with other settings:", *differences])
            + "\nChoose another out for a new run, or restore these to resume."
        )
