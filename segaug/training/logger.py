"""`log.jsonl` and TensorBoard, written without making the host wait for a GPU."""

import json
import math
import os
import time
from collections import deque
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from segaug.config import Config
from segaug.files import atomic_write
from segaug.ops.ranks import mean_over_ranks
from segaug.run import Run
from segaug.training.callbacks import Callbacks
from segaug.training.distributed import Cluster

STEPS_PER_PARCEL = 10


class _Parcel(NamedTuple):
    """Some steps' figures, on their way from the device."""

    entries: list[dict[str, Any]]
    names: list[str]
    values: Tensor
    arrival: torch.cuda.Event | None


class Logger:
    """One line for each step. Opening it drops the lines after `step`, which will be done again."""

    def __init__(self, config: Config, step: int, cluster: Cluster, callbacks: Callbacks) -> None:
        self.train, self.cluster, self.callbacks = config.train, cluster, callbacks
        self.non_finite_steps = 0  # In a row, as far as the figures have arrived.
        self._waiting: list[tuple[dict[str, Any], dict[str, Tensor]]] = []
        self._parcels: deque[_Parcel] = deque()
        run = Run(config.out)
        kept = [entry for entry in run.log() if entry["step"] <= step] if cluster.is_main else []
        self._started = time.monotonic() - (kept[-1]["seconds"] if kept else 0)
        self._marks = deque([(step, self._seconds())], maxlen=5)
        if cluster.is_main:
            with atomic_write(run.log_file) as file:
                file.writelines(map(_line, kept))
            self._file = run.log_file.open("ab", buffering=0)
            self._board = SummaryWriter(str(run.folder / "tensorboard"), purge_step=step + 1)

    def record(self, step: int, lr: float, figures: dict[str, Tensor]) -> None:
        """Take a step's scalars. They are written once they have reached the host."""
        if len(self._waiting) == STEPS_PER_PARCEL:
            self._send()
        self._waiting.append(({"step": step, "seconds": self._seconds(), "lr": lr}, figures))
        while self._parcels and (not (arrival := self._parcels[0].arrival) or arrival.query()):
            self._write(self._parcels.popleft())

    def add(self, name: str, value: float | None) -> None:
        """Add a figure to the line of the latest step."""
        self._waiting[-1][0][name] = value

    def flush(self) -> None:
        """Wait for all figures, and for the disk."""
        self._send()
        while self._parcels:
            self._write(self._parcels.popleft())
        if self.cluster.is_main:
            os.fsync(self._file.fileno())

    def close(self) -> None:
        if self.cluster.is_main:
            self._file.close()
            self._board.close()

    def _seconds(self) -> float:
        return round(time.monotonic() - self._started, 3)

    def _send(self) -> None:
        if not self._waiting:
            return
        entries, figures = zip(*self._waiting, strict=True)
        self._waiting = []
        values = torch.stack([value.float() for step in figures for value in step.values()])
        values = mean_over_ranks(values.view(len(entries), -1))
        values, arrival = values.to("cpu", non_blocking=True), None
        if self.cluster.device.type == "cuda":
            arrival = torch.cuda.current_stream().record_event()
        self._parcels.append(_Parcel(list(entries), list(figures[0]), values, arrival))

    def _write(self, parcel: _Parcel) -> None:
        if parcel.arrival:
            parcel.arrival.synchronize()
        for entry, values in zip(parcel.entries, parcel.values.tolist(), strict=True):
            finite = [value if math.isfinite(value) else None for value in values]
            entry.update(zip(parcel.names, finite, strict=True))
            self.non_finite_steps = self.non_finite_steps + 1 if entry["loss"] is None else 0
        if not self.cluster.is_main:
            return
        self._file.write(b"".join(map(_line, parcel.entries)))
        last = parcel.entries[-1]
        means = dict(zip(parcel.names, parcel.values.mean(0).tolist(), strict=True))
        for name, value in (means | {"lr": last["lr"]}).items():
            self._board.add_scalar(f"train/{name}", value, last["step"])
        for entry in parcel.entries:
            if entry.get("miou") is not None:
                self._board.add_scalar("validation/miou", entry["miou"], entry["step"])

        step, seconds = self._marks[0]
        speed = (last["step"] - step) * self.train.batch_size / max(last["seconds"] - seconds, 1e-3)
        self._marks.append((last["step"], last["seconds"]))
        self.callbacks.trained(last["step"], self.train.steps, means["loss"], speed)


def _line(entry: dict[str, Any]) -> bytes:
    return json.dumps(entry).encode() + b"\n"
