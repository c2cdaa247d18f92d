"""smp's networks and the user's own, giving low-resolution logits and the features behind them."""

from segaug.models.building import build_model
from segaug.models.custom import wrap_module
from segaug.models.segmenter import Head, Segmenter
from segaug.models.weights import load_weights, save_weights

__all__ = ["Head", "Segmenter", "build_model", "load_weights", "save_weights", "wrap_module"]
