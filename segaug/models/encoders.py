"""What an encoder expects of its input."""

from collections.abc import Sequence
from typing import Any

import segmentation_models_pytorch as smp
import timm
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

# timm's transformers take one size only, unless their family has a switch for it.
_ANY_SIZE = {
    "vision_transformer": {"dynamic_img_size": True},
    "deit": {"dynamic_img_size": True},
    "eva": {"dynamic_img_size": True},
    "swin_transformer": {"strict_img_size": False},
    "swin_transformer_v2": {"strict_img_size": False},
}


def any_size_options(encoder: str) -> dict[str, Any]:
    if not encoder.startswith("tu-"):
        return {}
    family = timm.models.model_entrypoint(encoder.removeprefix("tu-")).__module__
    return _ANY_SIZE.get(family.removeprefix("timm.models."), {})


def fixed_size(encoder: str) -> tuple[int, int] | None:
    """The only (height, width) that the encoder takes, if it is that strict."""
    card = _timm_card(encoder)
    strict = card is not None and card.fixed_input_size and not any_size_options(encoder)
    return card.input_size[1:] if strict else None


def normalisation(encoder: str, downloaded: bool) -> tuple[Sequence[float], Sequence[float]]:
    """The mean and deviation, from 0 to 1, that the encoder was trained with."""
    if card := _timm_card(encoder):
        return card.mean, card.std
    if downloaded:
        settings = smp.encoders.get_preprocessing_params(encoder)
        return settings["mean"], settings["std"]
    return IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD


def _timm_card(encoder: str) -> Any:
    return timm.get_pretrained_cfg(encoder[3:]) if encoder.startswith("tu-") else None
