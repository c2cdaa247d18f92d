"""From a classifier's input to rows of features with their labels."""

import math
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from segaug.ops.labels import are_soft
from segaug.ops.loss import as_maps

MAX_PIXELS = 32_768  # Up to here every pixel counts.
SAMPLED_PIXELS = 16_384
SOFT_LABEL_CLASSES = 4  # A soft label counts for this many of its likeliest classes.


def labelled_rows(
    classifier: nn.Conv2d | nn.Linear, logits: Tensor, labels: Tensor, features: Tensor, step: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Rows (P, A·k·k) in the order of the classifier's flat weight, their labels and weights."""
    expected = (len(logits), classifier.weight.shape[1])
    if features.shape[:2] != expected or features.ndim < logits.ndim:
        raise ValueError(
            f"features {tuple(features.shape)} do not fit logits {tuple(logits.shape)}: pass the "
            f"classifier's input for the same images, whose shape starts with {expected}."
        )
    features = features.detach()
    if are_soft(logits, labels):
        weights, classes = labels.detach().topk(min(SOFT_LABEL_CLASSES, labels.shape[1]))
        rows = features.flatten(1).repeat_interleave(classes.shape[1], 0)
        return rows, classes.flatten(), weights.flatten()
    label_maps = as_maps(logits, labels)[1]
    if logits.ndim == 2:
        rows, labels, weight = features.flatten(1), label_maps.flatten(), 1
    else:
        rows, labels, weight = _sample_pixels(classifier, features, label_maps, step)
    return rows, labels, torch.full(labels.shape, float(weight), device=labels.device)


def _sample_pixels(
    classifier: nn.Conv2d | nn.Linear, features: Tensor, labels: Tensor, step: int
) -> tuple[Tensor, Tensor, int]:
    """Pair features with their nearest labels; above `MAX_PIXELS`, every n-th. Also returns n."""
    windows = _windows(classifier, features)
    batch, height, width = windows.shape[:3]
    pixels = batch * height * width
    every = math.ceil(pixels / SAMPLED_PIXELS) if pixels > MAX_PIXELS else 1
    while every > 1 and math.gcd(every, width) > 1:  # Or the same columns come up in every row.
        every += 1
    places, label_places = _places(
        windows.shape[:3], labels.shape, every, step % every, labels.device
    )
    rows = windows.flatten(0, 2) if every == 1 else windows[places]
    return rows.flatten(1), labels.reshape(-1)[label_places], every


@lru_cache(maxsize=64)
def _places(
    shape: torch.Size, label_shape: torch.Size, every: int, phase: int, device: torch.device
) -> tuple[tuple[Tensor, ...], Tensor]:
    """The (image, row, column) of each sampled pixel, and its place in the flattened labels."""
    (_, height, width), (_, label_height, label_width) = shape, label_shape
    # Every phase has the same length, so that a GPU sees one shape.
    chosen = torch.arange(shape.numel() // every, device=device) * every + phase
    image, y, x = chosen // (height * width), chosen // width % height, chosen % width
    label_y, label_x = _nearest(label_height, height, device), _nearest(label_width, width, device)
    return (image, y, x), (image * label_height + label_y[y]) * label_width + label_x[x]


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


def _nearest(source: int, target: int, device: torch.device) -> Tensor:
    indices = torch.arange(source, dtype=torch.float32, device=device)
    return F.interpolate(indices[None, None], target, mode="nearest")[0, 0].long()
