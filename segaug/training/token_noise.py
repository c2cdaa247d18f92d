"""Semantic augmentation of cached tokens, by sampling: ISDA's bound holds for the last layer only.

With a handful of images, the decoder has learned them by heart before that layer.
"""

import math

import torch

from segaug.data.loader import Crops
from segaug.training.feature_cache import TOKEN_CENTRES


def augment_tokens(crops: Crops, strength: float) -> Crops:
    """Add noise to each token (N, D, h, w), with `strength` times its class's covariance.

    The difference of two random tokens of a class has twice that covariance, so none is kept.
    """
    if crops.tokens is None or not strength:
        return crops
    labels, tokens = crops.labels[TOKEN_CENTRES].flatten().int(), crops.tokens.movedim(1, 3)
    ordered, order = labels.sort(stable=True)
    first, end = (torch.searchsorted(ordered, labels, side=side) for side in ("left", "right"))
    draws = torch.randint(2**31, (2, len(labels)), device=labels.device)
    one, other = tokens.flatten(0, 2)[order[first + draws % (end - first)]]
    noisy = tokens.add((one - other).view(tokens.shape), alpha=math.sqrt(strength / 2))
    return crops._replace(tokens=noisy.movedim(3, 1))
