"""The network, and how it is applied to an image."""

from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from segaug.config.section import Location, Section, Size, as_list, from_text

CUSTOM = "custom"
"""The `model.arch` of a run that trained the user's own module."""
LIGHT = "light"
"""The `model.arch` of our own decoder, on a plain ViT."""

Scale = Annotated[float, Field(gt=0, le=8)]


class ModelConfig(Section):
    arch: str = "fpn"
    """`light`, any of smp's, `paper-pspnet` or `paper-deeplabv3`. With no model named: `light`."""
    encoder: str = "tu-resnet18"
    """Any smp encoder; `tu-NAME` is timm's NAME. For `light`: a plain ViT, by default DINOv2-S."""
    pretrained: bool = True
    """Start from the encoder's pretrained weights, downloaded once from Hugging Face."""
    encoder_weights: Location | None = None
    """A safetensors file to start the encoder from, in place of the download."""
    init: Location | None = None
    """A run, or its `best.safetensors`, whose architecture and weights to start from."""
    options: Annotated[dict[str, Any], BeforeValidator(from_text)] = Field(default_factory=dict)
    """Further arguments for smp, such as `decoder_channels`, or timm's `drop_path_rate`."""
    aux_weight: float = Field(0.0, ge=0)
    """The weight of an auxiliary head's loss; 0 builds none."""
    align_corners: bool | None = None
    """How logits are upsampled. By default true for the paper's networks only."""


class EvalConfig(Section):
    weights: Literal["last", "best"] = "last"
    """Use the weights after the last step, or those with the highest validation mIoU."""
    scales: Annotated[list[Scale], BeforeValidator(as_list)] = Field([1.0], min_length=1)
    """Average the logits at these image scales (test-time augmentation)."""
    flip: bool = False
    """Also average with the mirrored image."""
    window: Literal["auto"] | Size | None = "auto"
    """A sliding window's side or `[height, width]`. Under `auto`, training finds if one helps."""
    overlap: float = Field(1 / 3, ge=0, le=0.9)
    """The share of a `window` that the next one covers again."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """`auto` is bfloat16 where the hardware has it, else float16 on a GPU and float32 on a CPU."""


class Format(StrEnum):
    """What `segaug predict` writes."""

    INDEX = "index"
    LABELIDS = "labelids"
    COLOR = "color"
    OVERLAY = "overlay"
    COCO = "coco"
    TIFF = "tiff"
    AREAS = "areas"
