"""Everything that a step reads and changes."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from segaug.data.loader import Batch, Crops, UnlabelledBatch
from segaug.devices import autocast
from segaug.mixing import Mixer
from segaug.models import Segmenter
from segaug.models.segmenter import Head
from segaug.training.distributed import Cluster
from segaug.training.ema import Ema
from segaug.training.mixing import mix_crops
from segaug.training.objective import Objective
from segaug.training.optimiser import Optimiser
from segaug.training.schedule import Schedule
from segaug.training.snapshot import Snapshot
from segaug.training.teacher import Teacher
from segaug.training.token_noise import augment_tokens


def seed_step(seed: int, step: int, cluster: Cluster) -> None:
    """Make torch's randomness depend on seed, step and rank alone, so that runs resume exactly."""
    value = int(np.random.SeedSequence([seed, step, cluster.rank]).generate_state(1)[0])
    torch.default_generator.manual_seed(value)
    if cluster.device.type == "cuda":
        torch.cuda.manual_seed(value)


class _Inputs(NamedTuple):
    labelled: Crops
    guessed: Crops | None = None
    """Unlabelled crops, with the teacher's labels."""
    valid: Tensor | None = None
    """Where those are no padding."""

    def part(self, index: int, count: int) -> _Inputs:
        def cut(whole: Any) -> Any:
            if isinstance(whole, tuple):
                return type(whole)(*map(cut, whole))
            return None if whole is None else whole.chunk(count)[index]

        return cut(self)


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
    token_strength: float = 0
    steps_done: int = 0

    @property
    def result(self) -> Segmenter:
        """The model that is validated and kept."""
        return self.ema.model if self.ema else self.model

    def step(
        self, batch: Batch | Crops, unlabelled: UnlabelledBatch | Crops | None = None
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

    def _mixed(self, batch: Batch | Crops, unlabelled: UnlabelledBatch | Crops | None) -> _Inputs:
        labelled = self._padded(mix_crops(self.mix, Crops(*self._to_device(batch))))
        labelled = augment_tokens(labelled, self.token_strength)
        if not (self.teacher and unlabelled):
            return _Inputs(labelled)
        if self.steps_done == self.teacher.first_step:
            self.teacher.start_from(self.model)
        if isinstance(unlabelled, Crops):
            weak, marks, tokens = self._to_device(unlabelled)
            strong, valid = weak, marks == 0
        else:
            (weak, strong, valid), tokens = self._to_device(unlabelled), None
        with autocast(self.cluster.device, self.precision):
            guessed = Crops(strong, self.teacher.label(weak, valid, tokens), tokens)
        return _Inputs(labelled, self._padded(mix_crops(self.teacher.mix, guessed)), valid)

    def _backward(self, inputs: _Inputs, buffers: Snapshot) -> Tensor:
        parts = [inputs.part(index, self.passes) for index in range(self.passes)]
        shares = self.objective.shares([it.labelled.labels for it in parts]) if parts[1:] else None
        ranks: Any = getattr(self.network, "_orig_mod", self.network)
        losses = []
        for index, part in enumerate(parts):
            waits = isinstance(ranks, DistributedDataParallel) and part is not parts[-1]
            with ranks.no_sync() if waits else nullcontext():
                loss = self._loss(part) if shares is None else self._loss(part) * shares[index]
                # Through the gradients, a failure reaches the optimiser on every rank.
                loss = loss * torch.where(~loss.isfinite() | buffers.has_overflowed(), torch.nan, 1)
                self.optimiser.backward(loss)
            losses.append(loss.detach())
        return sum(losses[1:], losses[0])

    def _loss(self, inputs: _Inputs) -> Tensor:
        labelled, guessed, valid = inputs
        if not (self.teacher and guessed and valid is not None):
            with autocast(self.cluster.device, self.precision):
                heads = self.network(*labelled.model_inputs)
            return self.objective(heads, labelled.labels)
        both = zip(labelled.model_inputs, guessed.model_inputs, strict=True)
        with autocast(self.cluster.device, self.precision):
            heads = self.network(*map(torch.cat, both))
        count = len(labelled.images)
        own = [Head(head.logits[:count], head.features[:count]) for head in heads]
        return self.objective(own, labelled.labels) + self.teacher.loss(
            self.objective.criteria[0], heads[0].logits[count:], guessed.labels, valid
        )

    def _update_averages(self, applied: Tensor) -> None:
        if self.teacher and (taught := self.steps_done - self.teacher.first_step) >= 0:
            self.teacher.update(self.model, taught / (taught + 1), applied)  # At first a mean.
        if self.ema:
            self.ema.update(self.model, self.steps_done / (self.steps_done + 10), applied)

    def _padded(self, crops: Crops) -> Crops:
        """With labels for the padding that the model will add."""
        _, height, width = crops.labels.shape
        padded_height, padded_width = self.model.padded_size((height, width))
        padding = (0, padded_width - width, 0, padded_height - height)
        if crops.tokens is not None or not any(padding):
            return crops
        return crops._replace(
            labels=F.pad(crops.labels, padding, value=self.objective.ignore_index)
        )

    def _to_device(self, tensors: tuple[Any, ...]) -> list[Any]:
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
        has_more_steps = state["steps"] not in (
            self.schedule.steps,
            *self.schedule.replanned.values(),
        )
        self.schedule.restart = self.steps_done if has_more_steps else state["restart"]
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        if self.teacher:
            self.teacher.first_step = state["first_taught_step"]
        for criterion in self.objective.criteria:  # The number of passes may have changed.
            criterion.step = self.steps_done * self.passes * self.objective.augments
