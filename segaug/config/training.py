"""The training loop, its loss and its augmentation."""

from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    field_validator,
)

from segaug.config.section import (
    Location,
    Positive,
    Section,
    Share,
    Size,
    as_list,
    as_pair,
    from_text,
)

Transform = str | dict[str, dict[str, Any] | list[Any] | None]
"""An albumentations transform: its name, or its name with its arguments."""


class TrainConfig(Section):
    steps: int = Field(2000, ge=1)
    """Optimiser steps."""
    minutes: float | None = Field(None, gt=0, le=1e6)
    """A budget for the whole command, in place of `steps`. For `light`, up to 15 by default."""
    replanned: dict[NonNegativeInt, PositiveInt] = Field(default_factory=dict)
    """The `steps` aimed at from each of these steps on. A run writes it, to keep `minutes`."""
    frozen: Share = 0.0
    """The share of the steps in which `light`'s decoder learns alone, from cached features."""
    views: int | None = Field(None, ge=1)
    """How many scaled and mirrored images are encoded for those steps. The plan sets it."""
    cache_gib: Positive = 8.0
    """The most memory for their features; views beyond it take turns. The plan may lower it."""
    batch_size: int = Field(8, ge=1, le=65536)
    """Images per step, over all ranks."""
    accumulate: int = Field(1, ge=1)
    """Split each batch into this many passes, to save memory."""
    crop: Size | None = None
    """A side or `[height, width]`. By default the images' usual size, up to 512."""
    scale: Annotated[tuple[Positive, Positive], BeforeValidator(as_pair)] = (0.5, 2.0)
    """The range of the random resizing before the crop."""
    flip: bool = True
    """Mirror half of the samples."""
    color_jitter: Share = 0.0
    """How far brightness, contrast and saturation vary; 0 is off."""
    augment: list[Transform] = Field(default_factory=list)
    """albumentations transforms by name: `[VerticalFlip, {Affine: {rotate: [-15, 15]}}]`."""
    optimizer: Literal["adamw", "sgd", "muon"] = "adamw"
    """SGD has momentum 0.9. `muon` takes the decoder's kernels, at 5 × `lr`, and AdamW the rest."""
    lr: Positive = 1e-3
    """The peak learning rate."""
    encoder_lr_scale: NonNegativeFloat = 1.0
    """The encoder learns at this multiple of `lr`."""
    layer_decay: float = Field(1.0, gt=0, le=1)
    """Each of the encoder's layers learns at this multiple of the next one's rate."""
    weight_decay: NonNegativeFloat = 0.01
    """Decoupled under AdamW."""
    decay_norms: bool = False
    """Apply weight decay to norms and biases too."""
    clip_grad: Positive | None = None
    """Clip the norm of all gradients to this."""
    ema: float = Field(0.0, ge=0, lt=1)
    """Validate and keep an EMA (moving average) of the weights with this decay; 0 is off."""
    warmup: float = Field(0.05, ge=0, lt=1)
    """The share of the steps over which the learning rate rises."""
    decay_power: NonNegativeFloat = 0.9
    """The power of the polynomial decay that follows."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """`auto` is bfloat16 where the hardware has it, else float16 on a GPU and float32 on a CPU."""
    compile: bool = False
    """Run the model through `torch.compile`."""
    workers: int | None = Field(None, ge=0, le=256)
    """Loader processes per rank. By default none on a CPU, and up to 12 for a GPU."""
    validate_every: int | None = Field(None, ge=1)
    """Steps between validations. By default a quarter of the run."""
    checkpoint_every: int = Field(500, ge=1)
    """Steps between checkpoints."""

    @property
    def aims(self) -> dict[int, int]:
        """`replanned`, unless it led to another number of steps and so is out of date."""
        aims = dict(sorted(self.replanned.items()))
        return aims if [*aims.values()][-1:] == [self.steps] else {}

    @property
    def planned_steps(self) -> int:
        """The steps first aimed at. Phases and ISDA's rise are shares of these."""
        return self.aims.get(0, self.steps)

    @field_validator("augment", mode="before")
    @classmethod
    def _typed(cls, transforms: Any) -> Any:
        listed = [transforms] if isinstance(transforms, dict) else as_list(transforms)
        return [] if from_text(transforms) in (None, "") else from_text(listed)

    @field_validator("scale")
    @classmethod
    def _ordered(cls, scale: tuple[float, float]) -> tuple[float, float]:
        if not scale[0] <= scale[1] <= 16:
            raise ValueError("give [smallest, largest], at most 16")
        return scale


class IsdaConfig(Section):
    strength: Literal["auto"] | NonNegativeFloat = "auto"
    """The final λ; 0 is off. `auto` sets it for each class, from `margin` and the model's fit."""
    margin: NonNegativeFloat = 2.5
    """The largest mean shift under `auto`, in logits."""
    covariance: Literal["full", "diagonal"] = "full"
    """The kind of covariance kept per class."""
    memory: float | None = Field(50, ge=1)
    """Steps over which old features fade; `none` keeps all history."""
    update_every: int | None = Field(None, ge=1)
    """One call in so many feeds the statistics. By default a sixth of `memory`, from 1 to 8."""
    balance: NonNegativeFloat = 0.0
    """How much more rare classes are augmented; 0 treats all alike."""
    token_strength: NonNegativeFloat = 0.0
    """The λ of noise that is sampled for `light`'s cached tokens. `strength=0` turns it off too."""

    @property
    def is_on(self) -> bool:
        return bool(self.margin if self.strength == "auto" else self.strength)


class LossConfig(Section):
    class_weights: (
        Literal["auto"] | Annotated[list[NonNegativeFloat], BeforeValidator(as_list)] | None
    ) = "auto"
    """`auto` is each class's pixel share to the power `-weight_power`; or a list; or `none`."""
    weight_power: NonNegativeFloat = 0.25
    """See `class_weights`."""
    dice: NonNegativeFloat = 0.0
    """The weight of a soft Dice term, beside cross-entropy or ISDA."""
    hard_pixels: float | None = Field(None, gt=0, le=1)
    """OHEM: learn only from pixels whose true class has at most this probability, say 0.7."""
    hard_pixels_min: int = Field(100_000, ge=1)
    """But from at least this many of the hardest pixels in each pass."""


class SemiConfig(Section):
    weight: NonNegativeFloat = 1.0
    """The weight of the loss on unlabelled images; 0 leaves them out."""
    teacher: Location | None = None
    """A finished run that labels them once, in place of the EMA that the keys from `start` tune."""
    images: int | None = Field(None, ge=1)
    """How many of them that run labels. The plan sets it."""
    size: int | None = Field(None, ge=16, le=16384)
    """The longer side at which it sees them. By default its own; less if time is short."""
    start: float = Field(0.375, ge=0, lt=1)
    """The share of the steps that use labelled images alone, so that the teacher starts sound."""
    confidence: Share = 0.0
    """A pseudo-label counts from this probability up."""
    class_weights: bool = True
    """Apply `loss.class_weights` to pseudo-labels too. Rare classes may then grow and grow."""
    teacher_decay: float = Field(0.99, ge=0, lt=1)
    """The teacher is an EMA of the model with this decay; at 0 it is the model."""
    mix: Literal["none", "cutmix", "classmix"] = "classmix"
    """How unlabelled images and their pseudo-labels are mixed."""
    p: Share = 1.0
    """The chance that an unlabelled image is mixed."""
    consistency: NonNegativeFloat = 0.0
    """The weight of ISDA's bound for unlabelled pixels."""


class MixConfig(Section):
    kind: Literal["none", "cutmix", "classmix", "mixup", "cutout"] = "none"
    """How labelled images are mixed."""
    p: Share = 0.5
    """The chance that an image is mixed."""
    alpha: Positive = 1.0
    """CutMix and Mixup draw the share that is kept from Beta(alpha, alpha)."""
