"""Which model a config gets that names none, and the settings that suit that model."""

from typing import Any

from segaug.config import Config, override
from segaug.config.model import LIGHT
from segaug.config.reading import given_settings
from segaug.models.encoders import is_plain_vit
from segaug.models.weights import holds_vit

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
}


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
    if not is_light:
        return config
    return override(Config(), settings=LIGHT_SETTINGS | {"model.arch": LIGHT} | given)
