"""Every setting: typed, explained and checked. Nothing here imports torch."""

from segaug.config.data import DataConfig
from segaug.config.model import EvalConfig, ModelConfig
from segaug.config.reading import load_config, override, to_yaml
from segaug.config.root import Config
from segaug.config.training import TrainConfig

__all__ = [
    "Config",
    "DataConfig",
    "EvalConfig",
    "ModelConfig",
    "TrainConfig",
    "load_config",
    "override",
    "to_yaml",
]
