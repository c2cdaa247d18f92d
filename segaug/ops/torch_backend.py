"""Upsampling and cross-entropy in plain torch, on tiles small enough to stay in the cache.

This is the definition that the Triton kernel is held to. A tile's logits are
`rows @ source @ columnsᵀ`, so its gradient `g` returns to the source as `rowsᵀ @ g @ columns`.
"""

import math
from itertools import product

import torch
from torch import Tensor

from segaug.ops.bilinear import Band, bands
from segaug.ops.problem import Problem, Sums
from segaug.ops.tile_losses import Scratch, SigmoidLoss, SoftmaxLoss

CPU_TILE = 1 << 19  # Logits per tile and thread.
GPU_TILE = 1 << 23  # Larger, since every launch costs.


def compute(problem: Problem) -> Sums:
    logits, classes = problem.logits, problem.classes
    dtype = torch.promote_types(logits.dtype, torch.float32)
    tile_loss = (SigmoidLoss if classes == 2 else SoftmaxLoss)(problem, dtype)
    is_pair = logits.shape[1] == 2
    if is_pair:
        logits = logits.to(dtype).diff(dim=1)
    gradient = torch.zeros_like(logits, dtype=dtype) if problem.with_gradients else None
    scratch = Scratch()
    sums: list[Tensor] = []
    extremes: list[Tensor] = []

    for images, rows, columns in _tiles(problem, logits, dtype):
        labels = _dense(problem.labels[images, rows.target, columns.target], dtype)
        labels = labels.view(labels.shape[0], 1, -1)
        counted = torch.ne(labels, problem.ignore_index, out=torch.empty_like(labels))
        extremes += labels.mul_(counted).aminmax()

        source = (images, slice(None), rows.source, columns.source)
        tile = _upsample(logits[source], rows, columns, dtype, scratch)
        losses, weight = tile_loss(tile.flatten(2), labels.clamp_(0, classes - 1), counted)
        loss = losses.sum()
        # Under an ignored label even a NaN counts for nothing.
        if loss.is_cuda or math.isnan(loss.item()):
            loss = losses.masked_fill_(counted == 0, 0).sum()
        sums += [loss, weight.sum()]
        if gradient is not None:
            gradient[source].add_(_to_source(tile, rows, columns))

    loss, weight = sums if len(sums) == 2 else torch.stack(sums).view(-1, 2).sum(0)
    lowest, highest = extremes if len(extremes) == 2 else torch.stack(extremes).aminmax()
    stray = torch.where(highest >= classes, highest, lowest.clamp(max=0))
    if is_pair and gradient is not None:
        gradient = torch.cat([-gradient, gradient], 1)
    return Sums(loss, weight, stray, gradient, tile_loss.table_gradient)


def _tiles(problem: Problem, logits: Tensor, dtype: torch.dtype) -> product:
    (batch, classes, h, w), (_, height, width) = logits.shape, problem.labels.shape
    device = logits.device
    # The temporaries of a pixel cost about as much as four more classes.
    pixels = max((CPU_TILE if device.type == "cpu" else GPU_TILE) // (classes + 4), 1)
    # Rows are resized last, at a cost per logit in proportion to the tile's height, so a flat tile
    # is quickest. Without resizing, whole rows are.
    flat = min(2 * math.isqrt(pixels), 400)
    tile_width = min(width, pixels if (h, w) == (height, width) else flat)
    tile_height = min(height, max(pixels // tile_width, 1))
    # With an image for each thread, a thread's share of the tile stays in its own cache.
    threads = torch.get_num_threads() if device.type == "cpu" else 1
    tile_images = threads * max(pixels // (tile_height * tile_width), 1)
    return product(
        [slice(first, first + tile_images) for first in range(0, batch, tile_images)],
        bands(h, height, problem.align_corners, tile_height, dtype, device),
        bands(w, width, problem.align_corners, tile_width, dtype, device),
    )


def _dense(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.to(dtype, memory_format=torch.contiguous_format, copy=True)


def _upsample(
    source: Tensor, rows: Band, columns: Band, dtype: torch.dtype, scratch: Scratch
) -> Tensor:
    tile = _dense(source, dtype)
    if columns.matrix is not None:
        tile = tile @ columns.matrix.T
    if rows.matrix is None:
        return tile.contiguous()
    out = scratch(tile, *tile.shape[:2], rows.matrix.shape[0], tile.shape[3])
    return torch.matmul(rows.matrix, tile, out=out)


def _to_source(gradient: Tensor, rows: Band, columns: Band) -> Tensor:
    if rows.matrix is not None:
        gradient = rows.matrix.T @ gradient
    return gradient if columns.matrix is None else gradient @ columns.matrix
