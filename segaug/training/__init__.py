"""Training a segmenter into a run's folder, and comparing such runs."""

from segaug.training.callbacks import Callbacks
from segaug.training.runner import train

__all__ = ["Callbacks", "train"]
