"""Training a segmenter into a run's folder, and comparing such runs."""

from segaug.training.loop import train
from segaug.training.observer import Observer

__all__ = ["Observer", "train"]
