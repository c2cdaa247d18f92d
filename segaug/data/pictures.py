"""Labels as pictures."""

import cv2
import numpy as np

from segaug.data.classes import ClassMap


def colorize(labels: np.ndarray, classes: ClassMap) -> np.ndarray:
    """(H, W, 3) uint8 RGB for (H, W) labels. Ignored pixels are black."""
    table = np.concatenate([classes.colors, np.zeros((1, 3), np.uint8)])
    return table.take(labels, axis=0, mode="clip")


def overlay(image: np.ndarray, labels: np.ndarray, classes: ClassMap) -> np.ndarray:
    """An (H, W, 3) uint8 image, tinted by its (H, W) labels."""
    return cv2.addWeighted(image, 0.5, colorize(labels, classes), 0.5, 0)
