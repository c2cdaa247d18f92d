"""Everything that a step reads and changes."""

from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from segaug.config import Config
from segaug.data import ClassMap
from segaug.data.loader import Batch, UnlabelledBatch
from segaug.devices import autocast, choose_precision
from segaug.mixing import ClassMix, CutMix, Cutout, Mixer, Mixup
from segaug.models import Segmenter
from segaug.models.segmenter import Head
from segaug.training.distributed import Cluster
from segaug.training.objective import Objective
from segaug.training.optimiser import Optimiser
from segaug.training.teacher import Teacher

MIXERS: dict[str, type[Mixer]] = {
    "cutmix": CutMix,
    "classmix": ClassMix,
    "mixup": Mixup,
    "cutout": Cutout,
}


def build_mixer(kind: str, p: float, alpha: float, classes: ClassMap) -> Mixer:
    if kind == "none":
        return CutMix(p=0)
    return MIXERS[kind](p, alpha, num_classes=len(classes), ignore_index=classes.ignore_index)


def seed_step(seed: int, step: int, cluster: Cluster) -> None:
    """Make torch's randomness depend on seed, step and rank alone, so that runs resume exactly."""
    value = int(np.random.SeedSequence([seed, step, cluster.rank]).generate_state(1)[0])
    torch.default_generator.manual_seed(value)
    if cluster.device.type == "cuda":
        torch.cuda.manual_seed(value)


class Trainer:
    def __init__(
        self,
        config: Config,
        model: Segmenter,
        classes: ClassMap,
        weight: Tensor,
        cluster: Cluster,
        with_teacher: bool = False,
    ) -> None:
        self.config, self.cluster, self.ignore_index = config, cluster, classes.ignore_index
        self.precision = choose_precision(config.train.precision, cluster.device)
        if cluster.size > 1 and cluster.device.type == "cuda":
            model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
        self.model = model.to(cluster.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.parallel = None
        if cluster.size > 1:
            self.parallel = DistributedDataParallel(
                model, broadcast_buffers=False, gradient_as_bucket_view=True
            )
        self.network: Any = self.parallel or model
        if config.train.compile:
            self.network = torch.compile(self.network, dynamic=False)

        self.objective = Objective(config, model, classes, weight.to(cluster.device))
        self.optimiser = Optimiser(model, config.train, self.precision)
        self.mix = build_mixer(config.mix.kind, config.mix.p, config.mix.alpha, classes)
        self.teacher = Teacher(model, config.semi, classes.ignore_index) if with_teacher else None
        self.mix_unlabelled = build_mixer(config.semi.mix, config.semi.p, 1.0, classes)
        self.first_taught_step = int(config.semi.start * config.train.steps)
        self.steps_done = 0

    def step(
        self, batch: Batch, unlabelled: UnlabelledBatch | None = None
    ) -> tuple[float, dict[str, Tensor]]:
        """Learn from one batch. Returns the learning rate, and scalars on the device."""
        seed_step(self.config.seed, self.steps_done, self.cluster)
        passes = self.config.train.accumulate
        images, labels = self._to_device(batch)
        inputs: tuple[Tensor, ...] = self.mix(images, labels)
        if self.teacher and unlabelled:
            weak, strong, valid = self._to_device(unlabelled)
            with autocast(self.cluster.device, self.precision):
                inputs += (*self.mix_unlabelled(strong, self.teacher.label(weak, valid)), valid)

        shares = self.objective.shares(inputs[1].chunk(passes)) if passes > 1 else None
        losses = []
        for index, part in enumerate(zip(*(x.chunk(passes) for x in inputs), strict=True)):
            with self.parallel.no_sync() if self.parallel and index < passes - 1 else nullcontext():
                loss = self._loss(*part) if shares is None else self._loss(*part) * shares[index]
                self.optimiser.backward(loss)
            losses.append(loss.detach())
        rate = self.optimiser.step(self.steps_done)
        if self.teacher:
            self.teacher.update_ema(self.model, max(self.steps_done - self.first_taught_step, 0))
        self.steps_done += 1

        figures = {"loss": sum(losses[1:], losses[0])}
        if self.objective.augments:
            figures["strength"] = self.objective.criteria[0].latest_strength()
        return rate, figures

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

    def _padded(self, labels: Tensor) -> Tensor:
        _, height, width = labels.shape
        padded_height, padded_width = self.model.padded_size((height, width))
        padding = (0, padded_width - width, 0, padded_height - height)
        return F.pad(labels, padding, value=self.ignore_index) if any(padding) else labels

    def _to_device(self, tensors: tuple[Tensor, ...]) -> list[Tensor]:
        return [tensor.to(self.cluster.device, non_blocking=True) for tensor in tensors]

    def settle_buffers(self) -> None:
        """Give every rank the first one's running statistics, free of any overflow's traces."""
        for module in filter(None, (self.model, self.teacher)):
            for buffer in module.buffers():
                if buffer.is_floating_point():
                    buffer.nan_to_num_(nan=1, posinf=1, neginf=1)
                    if self.cluster.size > 1:
                        dist.broadcast(buffer, 0)

    def _parts(self) -> dict[str, Any]:
        parts = {"model": self.model, "optimiser": self.optimiser, "isda": self.objective}
        return parts | ({"teacher": self.teacher} if self.teacher else {})

    def state_dict(self) -> dict[str, Any]:
        """Seed and step are the whole state of the schedule, the samples and the randomness."""
        states = {name: part.state_dict() for name, part in self._parts().items()}
        return {"step": self.steps_done, "seed": self.config.seed, **states}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps_done = state["step"]
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        for criterion in self.objective.criteria:  # `train.accumulate` may have changed.
            criterion.step = (
                self.steps_done * self.config.train.accumulate * self.objective.augments
            )
