"""The state to resume from. The checkpoint before the newest is kept, in case that is damaged."""

import io
import pickle
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from segaug.errors import UserError
from segaug.files import atomic_write
from segaug.run import FORMAT_VERSION, Run, check_format
from segaug.training.distributed import Cluster
from segaug.training.trainer import Trainer


@dataclass(frozen=True)
class Checkpoints:
    run: Run
    every: int
    cluster: Cluster

    def is_due(self, step: int) -> bool:
        return step % self.every == 0

    def save(self, trainer: Trainer) -> None:
        trainer.share_buffers()
        self.cluster.on_main(lambda: _save(self.run, trainer.state_dict()))

    def restore(self, trainer: Trainer, state: dict[str, Any]) -> None:
        if state["format_version"] == 1:
            stored = self.cluster.on_main(self.run.config)
            state = _from_format_1(state, trainer, stored.train.steps, stored.semi.start)
        try:
            trainer.load_state_dict(state)
        except RuntimeError as error:
            raise UserError(
                f"{self.run.checkpoint_files[0]} does not fit the model. Give the one that the run "
                f"began with, or choose another out. {error!s:.400}"
            ) from None


def _from_format_1(
    state: dict[str, Any], trainer: Trainer, steps: int, semi_start: float
) -> dict[str, Any]:
    """Its moments were numbered, the encoder's first, and a kernel's lay as (out, h, w, in)."""
    names = sorted(trainer.optimiser.parameters, key=lambda name: not name.startswith("encoder."))
    moments = {
        names[index]: {
            key: it.permute(0, 3, 1, 2) if it.ndim == 4 else it for key, it in own.items()
        }
        for index, own in state["optimiser"]["update"]["state"].items()
    }
    # Other precisions than float16 stored a scaler too, which was set never to grow.
    scaler = state["optimiser"]["scaler"]
    optimiser = {"moments": moments, "scaler": scaler if scaler["growth_interval"] < 2**30 else {}}
    progress = {"steps": steps, "restart": 0, "first_taught_step": int(semi_start * steps)}
    return state | progress | {"optimiser": optimiser}


def _save(run: Run, state: dict[str, Any]) -> None:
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
        except zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError, ValueError:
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
