"""Mixing the images of a batch, and their labels with them."""

from segaug.mixing.methods import ClassMix, CutMix, Cutout, Mixer, Mixup

__all__ = ["ClassMix", "CutMix", "Cutout", "Mixer", "Mixup"]
