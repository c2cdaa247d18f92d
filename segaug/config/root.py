"""The whole config."""

from pathlib import Path

from pydantic import Field

from segaug.config.data import DataConfig
from segaug.config.model import EvalConfig, ModelConfig
from segaug.config.section import Location, Section
from segaug.config.training import IsdaConfig, LossConfig, MixConfig, SemiConfig, TrainConfig


class Config(Section):
    out: Location = Field(Path("runs/default"), validate_default=True)
    """The run's folder."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Fixes the first weights, the samples and their augmentation."""
    device: str = "auto"
    """`cpu`, `cuda` or `cuda:N`; `auto` takes a GPU if there is one."""
    data: DataConfig = Field(default_factory=DataConfig)
    model: ModelConfig = Field(default_factory=ModelConfig)
    train: TrainConfig = Field(default_factory=TrainConfig)
    isda: IsdaConfig = Field(default_factory=IsdaConfig)
    loss: LossConfig = Field(default_factory=LossConfig)
    mix: MixConfig = Field(default_factory=MixConfig)
    semi: SemiConfig = Field(default_factory=SemiConfig)
    eval: EvalConfig = Field(default_factory=EvalConfig)
