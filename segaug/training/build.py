"""The one place where settings become the objects that the loop takes."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timm.layers import convert_sync_batchnorm
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from segaug.config import Config
from segaug.config.training import LossConfig
from segaug.data import ClassMap, Dataset
from segaug.data.augmentation import Augmentation, jitter, strong_colors
from segaug.data.cache import DecodedCache
from segaug.data.loader import LabelledBatches, Sharding, Stream, UnlabelledBatches
from segaug.data.transforms import RandomCrop
from segaug.devices import choose_precision
from segaug.errors import UserError
from segaug.isda import ISDALoss
from segaug.isda.statistics import MAX_COVARIANCE_BYTES
from segaug.mixing import ClassMix, CutMix, Cutout, Mixer, Mixup
from segaug.models import Segmenter, build_model, wrap_module
from segaug.models.light import LightSegmenter
from segaug.models.weights import load_for_fine_tuning
from segaug.run import Run
from segaug.training.callbacks import Callbacks
from segaug.training.distributed import Cluster
from segaug.training.ema import Ema
from segaug.training.feature_cache import FeatureCache
from segaug.training.inheriting import initial_weights
from segaug.training.objective import HardPixels, Objective
from segaug.training.optimiser import Optimiser, parameter_groups
from segaug.training.phases import ENDLESS, Phases
from segaug.training.pseudo_labels import Masks, PseudoLabelledFiles, taught_samples
from segaug.training.schedule import Schedule
from segaug.training.teacher import Teacher
from segaug.training.trainer import Trainer
from segaug.training.validation import Validator

TAUGHT_FOR_EACH_LABELLED = 7  # At most: true labels are repeated, so as not to be drowned.
MIXERS: dict[str, type[Mixer]] = {
    "cutmix": CutMix,
    "classmix": ClassMix,
    "mixup": Mixup,
    "cutout": Cutout,
}


def build_segmenter(
    config: Config, dataset: Dataset, module: nn.Module | None = None, resumes: bool = False
) -> Segmenter:
    """The model with its first weights, unless it `resumes` and a checkpoint will bring them."""
    torch.default_generator.manual_seed(config.seed)
    settings, classes, bands = config.model, len(dataset.classes), dataset.bands.count
    if module is None:
        model = build_model(settings, classes, False if resumes or settings.init else None, bands)
    else:
        model = wrap_module(module, settings, classes, bands)
    if settings.init and not resumes:
        load_for_fine_tuning(
            model, initial_weights(settings.init)[1], known_rows(settings.init, dataset)
        )
    return model


def known_rows(init: Path, dataset: Dataset) -> dict[int, int]:
    """For each class that the run `init` has too, its index there."""
    return dataset.classes.rows_in(
        ClassMap.from_config(initial_weights(init)[0].config().data).names
    )


def self_trains(config: Config, dataset: Dataset) -> bool:
    """Whether the model's own EMA labels images for it."""
    return bool(dataset.unlabelled and config.semi.weight and not config.semi.teacher)


def build_trainer(
    config: Config, model: Segmenter, dataset: Dataset, pixels: np.ndarray, cluster: Cluster
) -> Trainer:
    """A trainer at step 0. `pixels` (C,) counts each class in the training images."""
    train, classes = config.train, dataset.classes
    _refuse_unfit(config, model, cluster)
    if train.frozen == 1:
        model.encoder.requires_grad_(False)
    if cluster.size > 1 and cluster.device.type == "cuda":
        model = synchronise_batch_norm(model)
    network: Any = model.place_on(cluster.device).train()
    if cluster.size > 1:
        network = DistributedDataParallel(
            model,
            broadcast_buffers=False,
            gradient_as_bucket_view=True,
            find_unused_parameters=0 < train.frozen < 1,
        )
    precision = choose_precision(train.precision, cluster.device)
    groups = parameter_groups(
        model, train.weight_decay, train.decay_norms, train.encoder_lr_scale, train.layer_decay
    )
    weight = class_weights(config.loss, pixels).to(cluster.device)
    return Trainer(
        model,
        torch.compile(network, dynamic=False) if train.compile else network,  # type: ignore[arg-type]
        build_objective(config, model, classes, weight),
        Optimiser(model, groups, train.optimizer, precision, train.clip_grad),
        Schedule(train.lr, train.steps, train.warmup, train.decay_power, train.aims),
        build_mixer(config.mix.kind, config.mix.p, config.mix.alpha, classes),
        cluster,
        precision,
        config.seed,
        train.accumulate,
        build_teacher(config, model, classes) if self_trains(config, dataset) else None,
        Ema(model, train.ema) if train.ema else None,
        config.isda.token_strength if config.isda.is_on else 0,
    )


def synchronise_batch_norm(model: Segmenter) -> Segmenter:
    # torch's own converter drops the activation that timm keeps inside some BatchNorm layers.
    return convert_sync_batchnorm(model)


def build_objective(
    config: Config, model: Segmenter, classes: ClassMap, weight: Tensor | None = None
) -> Objective:
    isda, loss, calls = config.isda, config.loss, config.train.accumulate
    # The loss counts its calls, and an accumulated step makes several.
    settings = isda.model_dump(exclude={"token_strength"})
    settings["memory"] = isda.memory and isda.memory * calls
    width = max(classifier.weight[0].numel() for classifier in model.classifiers)
    if not isda.is_on:
        settings["covariance"] = "diagonal"  # It stays empty, so let it be small.
    elif isda.covariance == "full" and 4 * len(classes) * width**2 > MAX_COVARIANCE_BYTES:
        raise UserError(
            f"A full covariance for {len(classes):,} classes and {width:,} features is over 4 GiB, "
            "the limit. Set isda.covariance=diagonal."
        )
    criteria = [
        ISDALoss(
            classifier,
            config.train.planned_steps * calls,
            ignore_index=classes.ignore_index,
            align_corners=model.align_corners,
            weight=weight,
            **settings,
        )
        for classifier in model.classifiers
    ]
    hard = HardPixels(loss.hard_pixels, loss.hard_pixels_min) if loss.hard_pixels else None
    return Objective(criteria, config.model.aux_weight, loss.dice, hard)


def class_weights(loss: LossConfig, pixels: np.ndarray) -> Tensor:
    """Weights (C,) that average 1 over the training pixels, whose counts are `pixels` (C,)."""
    share = pixels / pixels.sum()
    if loss.class_weights == "auto":
        # A class of a few stray pixels must not outweigh the rest.
        weights = share.clip(min=1e-3 / len(share)) ** -loss.weight_power
    else:
        weights = np.array(loss.class_weights or [1.0] * len(share))
    if len(weights) != len(share) or not weights @ share > 0:
        raise UserError(
            f"loss.class_weights has {len(weights)} values. Give one for each of the "
            f"{len(share)} classes, not all 0; or `auto`, or `none`."
        )
    return torch.tensor(weights / (weights @ share), dtype=torch.float32)


def build_mixer(kind: str, p: float, alpha: float, classes: ClassMap) -> Mixer:
    if kind == "none":
        return CutMix(p=0)
    return MIXERS[kind](p, alpha, num_classes=len(classes), ignore_index=classes.ignore_index)


def build_teacher(config: Config, model: Segmenter, classes: ClassMap) -> Teacher:
    semi = config.semi
    return Teacher(
        model,
        semi.teacher_decay,
        build_mixer(semi.mix, semi.p, 1.0, classes),
        first_step=int(semi.start * config.train.planned_steps),
        weight=semi.weight,
        confidence=semi.confidence,
        consistency=semi.consistency,
        class_weights=semi.class_weights,
        ignore_index=classes.ignore_index,
    )


def build_batches(
    config: Config, dataset: Dataset, rank: int = 0, ranks: int = 1, masks: Masks | None = None
) -> tuple[LabelledBatches, UnlabelledBatches | None]:
    """This rank's part of each step's batch, and of its unlabelled one if there are such images.

    Given the `masks` of `semi.teacher`, its images count as labelled.
    """
    train, bands, ignored = config.train, dataset.bands.count, dataset.classes.ignore_index
    assert train.crop is not None
    files, samples = DecodedCache(dataset, config.data.cache), list(dataset.split("train"))
    if masks is not None and (taught := taught_samples(config, dataset)):
        files = PseudoLabelledFiles(config, dataset, masks)
        repeats = math.ceil(len(taught) / (TAUGHT_FOR_EACH_LABELLED * len(samples)))
        samples = [*samples * repeats, *taught]
    crop = RandomCrop(train.crop, train.scale, train.flip, config.data.size)
    sharding = Sharding(config.seed, train.batch_size, rank, ranks)

    def augmentation(transforms: list[Any]) -> Augmentation:
        return Augmentation(transforms, dataset.bands, ignored).tried_on(crop.size)

    augment = augmentation([*jitter(train.color_jitter, bands), *train.augment])
    labelled = LabelledBatches(files, samples, crop, augment, sharding)
    if not self_trains(config, dataset):
        return labelled, None
    weak, strong = augmentation(train.augment), augmentation(strong_colors(bands))
    return labelled, UnlabelledBatches(files, dataset.unlabelled, crop, weak, sharding, strong)


def build_phases(
    config: Config,
    dataset: Dataset,
    trainer: Trainer,
    size: tuple[int, int],
    masks: Masks | None = None,
) -> Phases:
    """`size` is the typical (height, width) of the images as the network sees them."""
    train, cluster, model = config.train, trainer.cluster, trainer.model
    labelled, unlabelled = build_batches(config, dataset, cluster.rank, cluster.size, masks)
    taught = trainer.teacher.first_step if trainer.teacher else ENDLESS
    caches, frozen = [], math.ceil(train.frozen * train.planned_steps)
    if isinstance(model, LightSegmenter) and frozen:
        parts: list[tuple[Stream, range]] = [(labelled, range(frozen))]
        if unlabelled and taught < frozen:
            parts.append((unlabelled, range(taught, frozen)))
        images = sum(len(stream.samples) for stream, _ in parts)
        views = train.views or images
        # The labelled images get half of the views, or their share of the images or of the steps.
        own = math.ceil(views * max(0.5, len(labelled.samples) / images, config.semi.start))
        caches = [
            FeatureCache(stream, model, trainer.precision, max(count, 1), steps)
            for (stream, steps), count in zip(parts, (own, views - own), strict=False)
        ]
    gib = sum(cache.bytes(size) for cache in caches) / cluster.size / 2**30
    for cache in caches:
        cache.rounds = math.ceil(gib / train.cache_gib)
    workers = cluster.loader_workers(train.workers)
    frozen = ENDLESS if train.frozen == 1 else frozen
    return Phases(
        labelled, unlabelled, caches, frozen, taught, workers, cluster.device.type == "cuda"
    )


def build_validator(
    config: Config, dataset: Dataset, size: tuple[int, int], cluster: Cluster, callbacks: Callbacks
) -> Validator:
    train = config.train
    assert train.crop is not None
    return Validator(
        dataset,
        config.eval,
        Run(config.out),
        cluster,
        callbacks,
        steps=train.steps,
        every=train.validate_every or max(-(-train.planned_steps // 4), 100),
        crop=train.crop,
        longer_side=config.data.size,
        image_size=size,
    )


def _refuse_unfit(config: Config, model: Segmenter, cluster: Cluster) -> None:
    train, parts = config.train, cluster.size * config.train.accumulate
    assert train.crop is not None
    if train.batch_size % parts:
        raise UserError(
            f"train.batch_size={train.batch_size} cannot be split over {cluster.size} rank(s) and "
            f"train.accumulate={train.accumulate}. Make it a multiple of {parts}."
        )
    if cluster.device.type == "cuda":
        parts = train.accumulate  # BatchNorm spans the ranks.
    if train.batch_size == parts and model.place_on(cluster.device).smallest_batch(train.crop) > 1:
        raise UserError(
            f"{config.model.arch} applies BatchNorm to a 1×1 map, which needs two images in each "
            f"pass. Set train.batch_size to at least {2 * parts}, or choose another model.arch."
        )
    if train.frozen and not isinstance(model, LightSegmenter):
        raise UserError("train.frozen needs model.arch=light. Leave it at 0.")
    if train.frozen and config.mix.kind in ("mixup", "cutout"):
        raise UserError(
            f"mix.kind={config.mix.kind} cannot work on cached features. Choose cutmix or "
            "classmix, or set model.arch=fpn or train.frozen=0."
        )
    if model.backbone is None and (train.encoder_lr_scale, train.layer_decay) != (1, 1):
        raise UserError(
            "train.encoder_lr_scale and train.layer_decay need an encoder. Call that part of your "
            "module `encoder` or `backbone`, or leave both at 1."
        )
    if config.isda.strength not in ("auto", 0) and not model.classifiers[0].weight.requires_grad:
        raise UserError(
            "A fixed isda.strength needs a last convolution that it can train, and none was found "
            "in the module. Set isda.strength=auto."
        )
