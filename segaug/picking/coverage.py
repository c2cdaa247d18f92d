"""Images as counts of visual words, and the few images that cover the most words."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

# Coarse words stand for classes, and fine ones for their looks. Together they pick more steadily.
VOCABULARIES = 64, 256, 1024
SAMPLED_IMAGES, ITERATIONS = 110, 8


def word_counts(images: Iterable[Tensor], seed: int) -> Iterator[np.ndarray]:
    """For each image's tokens (T, D), how many of them are each word.

    The words are clusters of the first images' tokens, so images must come in random order.
    """
    images = iter(images)
    if not (sample := list(islice(images, SAMPLED_IMAGES))):
        return
    tokens, generator = F.normalize(torch.cat(sample)), torch.Generator().manual_seed(seed)
    seeds = _spread_out(tokens, max(VOCABULARIES), generator)
    vocabularies = [_spherical_k_means(tokens, seeds[:size]) for size in VOCABULARIES]
    for image in chain(sample, images):
        words = ((image @ it.T).argmax(1).bincount(minlength=len(it)) for it in vocabularies)
        yield torch.cat(list(words)).clamp(max=255).byte().cpu().numpy()


def _spread_out(tokens: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """The seeding of k-means++, without which near copies would get most of the words."""
    tokens = tokens[torch.randperm(len(tokens), generator=generator)[: 8 * count]]
    chosen, distances = [], torch.ones(len(tokens))
    for _ in range(count):
        chosen.append(int(torch.multinomial(distances, 1, generator=generator)))
        distances = distances.minimum(1 - (tokens @ tokens[chosen[-1]]).cpu()).clamp(min=1e-12)
    return tokens[chosen]


def _spherical_k_means(tokens: Tensor, centres: Tensor) -> Tensor:
    for _ in range(ITERATIONS):
        nearest = (tokens @ centres.T).argmax(1)
        centres = F.normalize(torch.zeros_like(centres).index_add_(0, nearest, tokens))
    return centres


def cover(candidates: np.ndarray, labelled: np.ndarray, count: int) -> list[int]:
    """Greedily choose `count` rows of word counts (N, W) to add to those of `labelled` (W,).

    A word that has n examples is worth n / (n + 1): the first count most, as they do for mIoU.
    Each vocabulary weighs the same.
    """
    held = labelled.astype(np.float64)
    weights = np.concatenate([np.full(size, 1 / size) for size in VOCABULARIES])

    def gain(row: int) -> float:
        return float((1 / (held + 1) - 1 / (held + candidates[row] + 1)) @ weights)

    # Gains only fall, so a row whose fresh gain beats all stale ones is the best.
    queue = sorted((-gain(row), row) for row in range(len(candidates)))
    chosen: list[int] = []
    while len(chosen) < count:
        _, row = heapq.heappop(queue)
        if queue and (fresh := (-gain(row), row)) > queue[0]:
            heapq.heappush(queue, fresh)
        else:
            chosen.append(row)
            held += candidates[row]
    return chosen
