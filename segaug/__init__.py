"""Semantic segmentation with a pixel-wise ISDA loss and mask-aware CutMix."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from segaug.api import compare, evaluate, review, train
    from segaug.inference import load
    from segaug.isda import ISDALoss, explicit_loss
    from segaug.metrics import ConfusionMatrix
    from segaug.mixing import ClassMix, CutMix, Cutout, Mixup
    from segaug.ops import cross_entropy

__all__ = [
    "ClassMix",
    "ConfusionMatrix",
    "CutMix",
    "Cutout",
    "ISDALoss",
    "Mixup",
    "compare",
    "cross_entropy",
    "evaluate",
    "explicit_loss",
    "load",
    "review",
    "train",
]

# Names load on first use, so that `segaug --help` does not wait for torch.
_HOMES = {
    "ClassMix": "mixing",
    "ConfusionMatrix": "metrics",
    "CutMix": "mixing",
    "Cutout": "mixing",
    "ISDALoss": "isda",
    "Mixup": "mixing",
    "compare": "api",
    "cross_entropy": "ops",
    "evaluate": "api",
    "explicit_loss": "isda",
    "load": "inference",
    "review": "api",
    "train": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'segaug' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"segaug.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
