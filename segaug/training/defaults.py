"""Which model a config gets that names none, and the settings that suit that model."""

import math
from typing import Any

from segaug.config import Config, override
from segaug.config.model import CUSTOM, LIGHT
from segaug.config.reading import given_settings
from segaug.config.training import SemiConfig
from segaug.models.encoders import is_plain_vit
from segaug.models.weights import holds_vit
from segaug.training.phases import steps_for

LIGHT_SETTINGS: dict[str, Any] = {
    "train.optimizer": "muon",
    "train.lr": 0.01,
    "train.encoder_lr_scale": 0.002,
    "train.layer_decay": 0.85,
    "train.weight_decay": 0.03,
    "train.decay_power": 1.0,
    "train.scale": (0.75, 1.15),
    "train.color_jitter": 0.2,
    "loss.dice": 1.0,
    "loss.weight_power": 0.35,
    "mix.kind": "cutmix",
    "mix.p": 0.8,
    "semi.class_weights": False,
}
# For any other student of `semi.teacher`: many cheap steps, where the labels are plenty.
STUDENT_SETTINGS: dict[str, Any] = LIGHT_SETTINGS | {
    "train.lr": 0.004,
    "train.encoder_lr_scale": 0.4,
    "train.layer_decay": 1.0,
    "train.scale": (0.8, 1.25),
    "mix.p": 0.5,
}
STUDENT_DECODERS = {
    "upernet": {"decoder_channels": 48},
    "fpn": {"decoder_pyramid_channels": 64, "decoder_segmentation_channels": 64},
}
STUDENT_CROP = 224
FEW_LABELS, HANDFUL, MANY_LABELS = 6, 16, 20
FEW_LABEL_STEPS = 200
FEW_LABEL_SETTINGS = {"isda.balance": 0.5, "isda.token_strength": 0.5}
LATEST_START = 0.85


def with_model_defaults(config: Config) -> Config:
    given, model = given_settings(config), config.model
    if "model.arch" in given:
        is_light = model.arch == LIGHT
    elif "model.encoder" in given:
        is_light = is_plain_vit(model.encoder)
    elif model.encoder_weights:
        is_light = holds_vit(model.encoder_weights)
    else:  # Any of these speaks of an FPN on a ResNet-18.
        is_light = model.pretrained and not (model.options or model.aux_weight)
    if is_light:
        return override(Config(), settings=LIGHT_SETTINGS | {"model.arch": LIGHT} | given)
    if config.semi.teacher and model.arch != CUSTOM:
        arch = given.get("model.arch", "upernet")
        decoder = {"model.arch": arch, "model.options": STUDENT_DECODERS.get(arch, {})}
        return override(Config(), settings=STUDENT_SETTINGS | decoder | given)
    return config


def most_steps(labelled: int, self_trains: bool) -> float:
    """Beyond these, the light decoder learns a handful of images by heart, and gets worse."""
    if labelled >= HANDFUL:
        return math.inf
    return _steps_to_learn(labelled) * (3 if self_trains else 1)


def self_training_start(labelled: int, plain_steps: float) -> float:
    """`semi.start`, where there is time for `plain_steps` without unlabelled images.

    The labels come first: until they are learned, a step on them gains more than a taught one.
    """
    own = _steps_to_learn(labelled)
    start = own / steps_for(plain_steps, own)
    return round(min(max(start, SemiConfig().start), LATEST_START), 3)


def _steps_to_learn(labelled: int) -> int:
    return round(FEW_LABEL_STEPS * max(labelled / FEW_LABELS, 1) ** 2)


def few_label_settings(config: Config, labelled: int) -> dict[str, Any]:
    """A few images show little of a class, least of a rare one. With more images these harm."""
    if config.isda.strength != "auto" or config.semi.teacher:
        return {}
    share = min(max(math.log(MANY_LABELS / labelled, MANY_LABELS / FEW_LABELS), 0), 1)
    return {key: round(share * most, 2) for key, most in FEW_LABEL_SETTINGS.items()}
