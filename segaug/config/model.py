"""The network, and how it is applied to an image."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from segaug.config.section import Positive, Section, Size, as_list


class ModelConfig(Section):
    arch: str = "fpn"
    """Any smp architecture."""
    encoder: str = "tu-resnet18"
    """Any smp encoder; `tu-NAME` is timm's NAME."""
    pretrained: bool = True
    """Start from the encoder's ImageNet weights, downloaded once from Hugging Face."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Further arguments for smp, such as `decoder_channels`."""
    aux_weight: float = Field(0.0, ge=0)
    """The weight of an auxiliary head's loss; 0 builds none."""


class EvalConfig(Section):
    scales: Annotated[list[Positive], BeforeValidator(as_list), Field(min_length=1)] = [1.0]
    """Average the predictions at these image scales."""
    flip: bool = False
    """Also average with the mirrored image."""
    window: Size | None = None
    """Slide a window of this side, or `[height, width]`, instead of taking the image whole."""
