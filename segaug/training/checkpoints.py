"""The state to resume from. The checkpoint before the newest is kept, in case that is damaged."""

import io
import pickle
import zipfile
from collections.abc import Callable
from typing import Any

import torch

from segaug.errors import UserError
from segaug.files import atomic_write
from segaug.run import FORMAT_VERSION, Run, check_format


def save_checkpoint(run: Run, state: dict[str, Any]) -> None:
    newest, previous = run.checkpoint_files
    # Through memory: torch hides a full disk behind errors of its own.
    content = io.BytesIO()
    torch.save({"format_version": FORMAT_VERSION, **state}, content)
    try:
        with atomic_write(newest) as file:
            file.write(content.getbuffer())
            file.flush()
            if newest.exists():
                newest.replace(previous)
    except OSError as error:
        raise UserError(
            f"{newest} could not be written: {error.strerror}. The last checkpoint is intact: "
            "free some space, and repeat the command to resume."
        ) from None


def load_checkpoint(run: Run, warn: Callable[[str], None] = print) -> dict[str, Any] | None:
    """The newest sound checkpoint, or None if the run has none."""
    damaged = []
    for path in filter(lambda path: path.exists(), run.checkpoint_files):
        try:
            # torch does not verify the checksums that it writes.
            with zipfile.ZipFile(path) as archive:
                if archive.testzip():
                    raise zipfile.BadZipFile
            state = torch.load(path, map_location="cpu", weights_only=True)
        except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError, ValueError):
            damaged.append(path)
            continue
        check_format(state.get("format_version") if isinstance(state, dict) else None, path)
        for newer in damaged:
            warn(f"{newer} is damaged; going on from {path.name}.")
            newer.replace(newer.with_suffix(".damaged"))  # Or it would displace the sound one.
        return state
    if damaged:
        raise UserError(
            f"{damaged[0]} is damaged, and there is no sound checkpoint beside it. "
            "Restore it from a copy, or delete it to train from the start."
        )
    return None
