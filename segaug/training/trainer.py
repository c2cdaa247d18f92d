"""Everything that a step reads and changes."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from segaug.data.loader import Batch, UnlabelledBatch
from segaug.devices import autocast
from segaug.mixing import Mixer
from segaug.models import Segmenter
from segaug.models.segmenter import Head
from segaug.training.distributed import Cluster
from segaug.training.ema import Ema
from segaug.training.objective import Objective
from segaug.training.optimiser import Optimiser
from segaug.training.schedule import Schedule
from segaug.training.snapshot import Snapshot
from segaug.training.teacher import Teacher


def seed_step(seed: int, step: int, cluster: Cluster) -> None:
    """Make torch's randomness depend on seed, step and rank alone, so that runs resume exactly."""
    value = int(np.random.SeedSequence([seed, step, cluster.rank]).generate_state(1)[0])
    torch.default_generator.manual_seed(value)
    if cluster.device.type == "cuda":
        torch.cuda.manual_seed(value)


@dataclass
class Trainer:
    model: Segmenter
    network: nn.Module
    """`model`, as it is called: perhaps over ranks, and perhaps compiled."""
    objective: Objective
    optimiser: Optimiser
    schedule: Schedule
    mix: Mixer
    cluster: Cluster
    precision: torch.dtype
    seed: int = 0
    passes: int = 1
    """Into how many parts a batch is cut."""
    teacher: Teacher | None = None
    ema: Ema | None = None
    steps_done: int = 0

    @property
    def result(self) -> Segmenter:
        """The model that is validated and kept."""
        return self.ema.model if self.ema else self.model

    def step(
        self, batch: Batch, unlabelled: UnlabelledBatch | None = None
    ) -> tuple[float, dict[str, Tensor]]:
        """Learn from one batch. Returns the learning rate, and scalars on the device.

        A step in which anything is not finite touches nothing but the count of steps.
        """
        seed_step(self.seed, self.steps_done, self.cluster)
        inputs = self._mixed(batch, unlabelled)
        buffers, statistics = Snapshot(self.model.buffers()), Snapshot(self.objective.statistics())
        loss = self._backward(inputs, buffers)
        rate = self.schedule(self.steps_done)
        applied = self.optimiser.step(rate)
        buffers.restore_unless(applied)
        statistics.restore_unless(applied)
        self._update_averages(applied)
        self.steps_done += 1

        figures = {"loss": loss.where(applied | self.optimiser.is_lowering_scale(loss), torch.nan)}
        if self.objective.augments:
            figures["strength"] = self.objective.criteria[0].latest_strength()
        return rate, figures

    def _mixed(self, batch: Batch, unlabelled: UnlabelledBatch | None) -> tuple[Tensor, ...]:
        """Images and labels; with a teacher, also its images, pseudo-labels and valid pixels."""
        images, labels = self._to_device(batch)
        inputs: tuple[Tensor, ...] = self.mix(images, labels)
        if self.teacher and unlabelled:
            if self.steps_done == self.teacher.first_step:
                self.teacher.start_from(self.model)
            weak, strong, valid = self._to_device(unlabelled)
            with autocast(self.cluster.device, self.precision):
                inputs += (*self.teacher.mix(strong, self.teacher.label(weak, valid)), valid)
        return inputs

    def _backward(self, inputs: tuple[Tensor, ...], buffers: Snapshot) -> Tensor:
        parts = list(zip(*(tensor.chunk(self.passes) for tensor in inputs), strict=True))
        shares = self.objective.shares([part[1] for part in parts]) if parts[1:] else None
        ranks: Any = getattr(self.network, "_orig_mod", self.network)
        losses = []
        for index, part in enumerate(parts):
            waits = isinstance(ranks, DistributedDataParallel) and part is not parts[-1]
            with ranks.no_sync() if waits else nullcontext():
                loss = self._loss(*part) if shares is None else self._loss(*part) * shares[index]
                # Through the gradients, a failure reaches the optimiser on every rank.
                loss = loss * torch.where(~loss.isfinite() | buffers.has_overflowed(), torch.nan, 1)
                self.optimiser.backward(loss)
            losses.append(loss.detach())
        return sum(losses[1:], losses[0])

    def _loss(self, images: Tensor, labels: Tensor, *unlabelled: Tensor) -> Tensor:
        count = len(images)
        with autocast(self.cluster.device, self.precision):
            heads = self.network(torch.cat([images, unlabelled[0]]) if unlabelled else images)
        if not (self.teacher and unlabelled):
            return self.objective(heads, self._padded(labels))
        labelled = [Head(head.logits[:count], head.features[:count]) for head in heads]
        _, guesses, valid = unlabelled
        return self.objective(labelled, self._padded(labels)) + self.teacher.loss(
            self.objective.criteria[0], heads[0].logits[count:], self._padded(guesses), valid
        )

    def _update_averages(self, applied: Tensor) -> None:
        if self.teacher and (taught := self.steps_done - self.teacher.first_step) >= 0:
            self.teacher.update(self.model, taught / (taught + 1), applied)  # At first a mean.
        if self.ema:
            self.ema.update(self.model, self.steps_done / (self.steps_done + 10), applied)

    def _padded(self, labels: Tensor) -> Tensor:
        _, height, width = labels.shape
        padded_height, padded_width = self.model.padded_size((height, width))
        padding = (0, padded_width - width, 0, padded_height - height)
        return F.pad(labels, padding, value=self.objective.ignore_index) if any(padding) else labels

    def _to_device(self, tensors: tuple[Tensor, ...]) -> list[Tensor]:
        return [tensor.to(self.cluster.device, non_blocking=True) for tensor in tensors]

    def share_buffers(self) -> None:
        """Give every rank the first one's running statistics."""
        for module in filter(None, (self.model, self.teacher, self.ema)):
            for buffer in module.buffers() if self.cluster.size > 1 else ():
                if buffer.is_floating_point():
                    dist.broadcast(buffer, 0)

    def _parts(self) -> dict[str, Any]:
        parts = {"model": self.model, "optimiser": self.optimiser, "isda": self.objective}
        optional = {"teacher": self.teacher, "ema": self.ema}
        return parts | {name: part for name, part in optional.items() if part}

    def state_dict(self) -> dict[str, Any]:
        """Seed and step are the whole state of the samples and the randomness."""
        return {
            "step": self.steps_done,
            "seed": self.seed,
            "steps": self.schedule.steps,
            "restart": self.schedule.restart,
            "first_taught_step": self.teacher.first_step if self.teacher else None,
            **{name: part.state_dict() for name, part in self._parts().items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps_done = state["step"]
        has_more_steps = state["steps"] != self.schedule.steps
        self.schedule.restart = self.steps_done if has_more_steps else state["restart"]
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        if self.teacher:
            self.teacher.first_step = state["first_taught_step"]
        for criterion in self.objective.criteria:  # The number of passes may have changed.
            criterion.step = self.steps_done * self.passes * self.objective.augments
