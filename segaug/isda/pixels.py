"""From a classifier's input to rows of features with their labels."""

import math
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MAX_PIXELS = 32_768


def sample_pixels(
    classifier: nn.Conv2d | nn.Linear, features: Tensor, labels: Tensor, step: int
) -> tuple[Tensor, Tensor, int]:
    """Pair features (N, A, h, w) with labels (N, H, W), by nearest neighbour.

    Returns rows (P, A·k·k) in the order of the classifier's flattened weight, labels (P,), and
    the number of pixels that each row stands for: above `MAX_PIXELS` only every n-th is taken.
    """
    windows = _windows(classifier, features)
    batch, height, width = windows.shape[:3]
    pixels = batch * height * width
    every = max(math.ceil(pixels / MAX_PIXELS), 1)
    while math.gcd(every, width) > 1 and every > 1:  # Or the same columns come up in every row.
        every += 1
    chosen = torch.arange(step % every, pixels, every, device=features.device)
    image, y, x = chosen // (height * width), chosen // width % height, chosen % width
    label_y = _nearest(labels.shape[1], height, labels.device)[y]
    label_x = _nearest(labels.shape[2], width, labels.device)[x]
    rows = windows.flatten(0, 2) if every == 1 else windows[image, y, x]
    return rows.flatten(1), labels[image, label_y, label_x], every


def _windows(classifier: nn.Conv2d | nn.Linear, features: Tensor) -> Tensor:
    """A view (N, h, w, A, k, k) of what the classifier sees at each position."""
    if isinstance(classifier, nn.Linear):
        return features.permute(0, 2, 3, 1)[..., None, None]
    padding = classifier._reversed_padding_repeated_twice
    if any(padding):
        mode = "constant" if classifier.padding_mode == "zeros" else classifier.padding_mode
        features = F.pad(features, padding, mode)
    for axis in range(2):
        reach = (classifier.kernel_size[axis] - 1) * classifier.dilation[axis] + 1
        features = features.unfold(2 + axis, reach, classifier.stride[axis])
    windows = features[..., :: classifier.dilation[0], :: classifier.dilation[1]]
    return windows.permute(0, 2, 3, 1, 4, 5)


@lru_cache(maxsize=64)
def _nearest(source: int, target: int, device: torch.device) -> Tensor:
    indices = torch.arange(source, dtype=torch.float32, device=device)
    return F.interpolate(indices[None, None], target, mode="nearest")[0, 0].long()
