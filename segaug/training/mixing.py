"""Mixing crops whose tokens are cached: a token moves together with its pixels and labels."""

import torch
from torch import Tensor

from segaug.data.loader import Crops
from segaug.mixing import Mixer
from segaug.training.feature_cache import TOKEN_CENTRES


def mix_crops(mix: Mixer, crops: Crops) -> Crops:
    if crops.tokens is None:
        return Crops(*mix(crops.images, crops.labels))
    if mix.p == 0:
        return crops
    count, _, height, width = crops.tokens.shape
    # Mixed as if it were an image, each cell's number tells where that cell comes from.
    cells = torch.arange(count * height * width, device=crops.tokens.device)
    sources = mix(cells.view(count, 1, height, width), crops.labels[TOKEN_CENTRES])[0][:, 0]
    images, tokens = (_gather(it.movedim(1, 3), sources).movedim(3, 1) for it in crops.model_inputs)
    return Crops(images, _gather(crops.labels, sources), tokens)


def _gather(maps: Tensor, sources: Tensor) -> Tensor:
    """Fill each cell of `maps` (N, H, W, ...) from the cell that `sources` (N, h, w) names."""
    _, height, width = sources.shape
    unit = maps.shape[1] // height
    # A row of a cell is one run in memory.
    lines = torch.arange(unit, device=sources.device)[:, None]
    runs = (sources[:, :, None] // width * unit + lines) * width + sources[:, :, None] % width
    return maps.reshape(runs.numel(), -1).index_select(0, runs.flatten()).view(maps.shape)
