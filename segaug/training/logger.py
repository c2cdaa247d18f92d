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

    def __init__(self, run: Run, step: int, cluster: Cluster, callbacks: Callbacks) -> None:
        self.cluster, self.callbacks, self._first_step = cluster, callbacks, step
        self.skipped = self.skipped_in_a_row = 0  # As far as the figures have arrived.
        self._waiting: list[tuple[dict[str, Any], dict[str, Tensor]]] = []
        self._parcels: deque[_Parcel] = deque()
        kept = [entry for entry in run.log() if entry["step"] <= step] if cluster.is_main else []
        self._last = kept[-1] if kept else {}
        self.has_miou = cluster.on_main(lambda: "miou" in self._last)
        """Whether the step at which it was opened had been validated."""
        self._started = time.monotonic() - self._last.get("seconds", 0)
        self._marks = deque([(step, self._seconds())], maxlen=5)
        if cluster.is_main:
            with atomic_write(run.log_file) as file:
                file.writelines(map(_line, kept))
            self._file = run.log_file.open("r+b", buffering=0)
            self._file.seek(0, os.SEEK_END)
            self._board = SummaryWriter(str(run.folder / "tensorboard"), purge_step=step + 1)

    def record(self, step: int, lr: float, figures: dict[str, Tensor]) -> None:
        """Take a step's scalars. They are written once they have reached the host."""
        self._waiting.append(({"step": step, "seconds": self._seconds(), "lr": lr}, figures))
        # The first few go singly, so that the run's speed is soon known.
        if len(self._waiting) == STEPS_PER_PARCEL or step - self._first_step <= STEPS_PER_PARCEL:
            self._send()
        while self._parcels and (not (arrival := self._parcels[0].arrival) or arrival.query()):
            self._write(self._parcels.popleft())

    def leave_out_pause(self) -> None:
        """The time since the latest step was not training's, and must not count in its speed."""
        if self._waiting or self._parcels:
            self.flush()
        self._marks = deque([(self._last.get("step", 0), self._seconds())], maxlen=5)

    def add_miou(self, miou: float) -> None:
        """Add to the last line that was flushed."""
        if self.cluster.is_main and self._last:
            self._file.seek(-len(_line(self._last)), os.SEEK_END)
            self._last |= {"miou": miou}
            self._file.write(_line(self._last))
            self._board.add_scalar("validation/miou", miou, self._last["step"])
        self.leave_out_pause()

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
            self.skipped += entry["loss"] is None
            self.skipped_in_a_row = self.skipped_in_a_row + 1 if entry["loss"] is None else 0
        if not self.cluster.is_main:
            return
        self._file.write(b"".join(map(_line, parcel.entries)))
        last = self._last = parcel.entries[-1]
        means = dict(zip(parcel.names, parcel.values.nanmean(0).tolist(), strict=True))
        for name, value in (means | {"lr": last["lr"]}).items():
            self._board.add_scalar(f"train/{name}", value, last["step"])

        step, seconds = self._marks[0]
        if step == self._first_step:
            self._marks.clear()  # The first step also warms caches up.
        self._marks.append((last["step"], last["seconds"]))
        pace = max(last["seconds"] - seconds, 1e-3) / (last["step"] - step)
        self.callbacks.trained(last["step"], means["loss"], pace)


def _line(entry: dict[str, Any]) -> bytes:
    return json.dumps(entry).encode() + b"\n"
