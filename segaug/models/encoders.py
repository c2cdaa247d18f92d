"""What an encoder expects of its input."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import segmentation_models_pytorch as smp
import timm
from timm.data.constants import (
    IMAGENET_DEFAULT_MEAN,
    IMAGENET_DEFAULT_STD,
    IMAGENET_DPN_MEAN,
    IMAGENET_DPN_STD,
    IMAGENET_INCEPTION_MEAN,
    IMAGENET_INCEPTION_STD,
)

# timm's transformers take one size only, unless their family has a switch for it.
_ANY_SIZE = {
    "vision_transformer": {"dynamic_img_size": True},
    "deit": {"dynamic_img_size": True},
    "eva": {"dynamic_img_size": True},
    "swin_transformer": {"strict_img_size": False},
    "swin_transformer_v2": {"strict_img_size": False},
}


def any_size_options(encoder: str) -> dict[str, Any]:
    return _ANY_SIZE.get(_family(encoder), {})


def is_plain_vit(encoder: str) -> bool:
    """Whether it keeps one grid of patches throughout, at any image size."""
    return "dynamic_img_size" in any_size_options(encoder)


def _family(encoder: str) -> str:
    if not (encoder.startswith("tu-") and timm.is_model(encoder[3:])):
        return ""
    return timm.models.model_entrypoint(encoder[3:]).__module__.removeprefix("timm.models.")


def fixed_size(encoder: str) -> tuple[int, int] | None:
    """The only (height, width) that the encoder takes, if it is that strict."""
    card = _timm_card(encoder)
    strict = card is not None and card.fixed_input_size and not any_size_options(encoder)
    return card.input_size[1:] if strict else None


def weights_tag(encoder: str) -> str | bool:
    """What smp calls the encoder's ImageNet weights, or else the first that it has."""
    if encoder.startswith("tu-"):
        return True
    tags = smp.encoders.encoders[encoder]["pretrained_settings"]
    return "imagenet" if "imagenet" in tags else next(iter(tags))


def weights_address(encoder: str) -> str:
    if card := _timm_card(encoder):
        repository = card.hf_hub_id
    else:
        repository = smp.encoders.encoders[encoder]["pretrained_settings"][weights_tag(encoder)][
            "repo_id"
        ]
    return f"model.safetensors from huggingface.co/{repository}" if repository else "such weights"


def normalisation(encoder: str, bands: int) -> tuple[Sequence[float], Sequence[float]]:
    """The mean and deviation, from 0 to 1, that the encoder was trained with."""
    mean: Sequence[float] = IMAGENET_DEFAULT_MEAN
    std: Sequence[float] = IMAGENET_DEFAULT_STD
    if card := _timm_card(encoder):
        mean, std = card.mean, card.std
    elif encoder.startswith("dpn"):
        mean, std = IMAGENET_DPN_MEAN, IMAGENET_DPN_STD
    elif encoder in ("inceptionv4", "inceptionresnetv2", "xception"):
        mean, std = IMAGENET_INCEPTION_MEAN, IMAGENET_INCEPTION_STD
    return (mean, std) if bands == len(mean) else ([fmean(mean)] * bands, [fmean(std)] * bands)


def _timm_card(encoder: str) -> Any:
    return timm.get_pretrained_cfg(encoder[3:]) if encoder.startswith("tu-") else None
