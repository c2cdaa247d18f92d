"""The one guard that every command passes its outputs through, before it starts its work."""

import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from segaug.errors import UserError
from segaug.run import Run

MAX_JSON_BYTES = 1 << 28


def guard_outputs(
    outputs: Iterable[Path],
    option: str,
    is_earlier_output: Callable[[Path], bool],
    inputs: Iterable[Path] = (),
) -> None:
    """Refuse unless each output is new, empty, or an earlier output of its own kind.

    Even then it may be none of `inputs` and no file of a run, under any name or link.
    """
    existing: dict[tuple[int, int], Path] = {}
    for path in outputs:
        if run := _run_holding(path):
            raise _refusal(path, f"belongs to the run {run.folder}", option)
        if path.exists():
            if not path.is_file():
                raise _refusal(path, "is not a file", option)
            existing[_identity(path)] = path
    for source in inputs if existing else ():
        if source.exists() and (same := existing.get(_identity(source))):
            raise _refusal(same, "is an input of this command", option)
    for path in existing.values():
        if path.stat().st_size and not is_earlier_output(path):
            raise _refusal(path, "exists and is not an earlier result of this command", option)


def json_with(*keys: str) -> Callable[[Path], bool]:
    """A test for `guard_outputs`: whether a file holds a JSON object with these keys."""

    def test(path: Path) -> bool:
        try:
            content = path.stat().st_size <= MAX_JSON_BYTES and json.loads(path.read_bytes())
        except ValueError, RecursionError:
            return False
        return isinstance(content, dict) and content.keys() >= set(keys)

    return test


def _run_holding(path: Path) -> Run | None:
    """The run that has, or will write, a file at `path` or where `path` leads."""
    for place in (path, Path(os.path.realpath(path))):
        run = Run(place.parent)
        # Lower case, because macOS and Windows take `Metrics.json` for the same file.
        if run.folder / place.name.lower() in run.files and run.exists:
            return run
    return None


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _refusal(path: Path, reason: str, option: str) -> UserError:
    return UserError(f"{path} {reason}, so it will not be replaced. Give another {option}.")
