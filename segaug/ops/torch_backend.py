"""Upsampling and cross-entropy in plain torch, on tiles small enough to stay in the cache.

This is the definition that the Triton kernel is held to. A tile's logits are
`rows @ source @ columnsᵀ`, so its gradient `g` returns to the source as `rowsᵀ @ g @ columns`.
A tile is (images, classes, pixels): every reduction over classes is then a sum of whole vectors.
"""

import math
from itertools import product

import torch
from torch import Tensor

from segaug.ops.bilinear import Band, bands
from segaug.ops.problem import Problem, Sums

CPU_TILE = 1 << 19  # Logits per tile and thread.
GPU_TILE = 1 << 23  # Larger, since every launch costs.
LOG2_E = math.log2(math.e)  # On AMD processors, torch's exp2 is four times as fast as its exp.


def compute(problem: Problem) -> Sums:
    logits, labels, table = problem.logits, problem.labels, problem.table
    classes = logits.shape[1]
    dtype = torch.promote_types(logits.dtype, torch.float32)
    gradient = torch.zeros_like(logits, dtype=dtype) if problem.with_gradients else None
    # Transposed, so that one column is one label's shift.
    shifts = None if table is None else table.T.to(dtype).contiguous()
    # Millions of small terms land on one entry: in float32 they would be off by 0.1%.
    shifts_gradient = None
    if problem.with_table_gradient:
        shifts_gradient = logits.new_zeros(classes, classes, dtype=torch.float64)
    sums: list[Tensor] = []
    extremes: list[Tensor] = []

    for images, rows, columns in _tiles(problem, dtype):
        # Labels are sorted out as floats, which torch vectorises; its boolean kernels are scalar.
        values = _dense(labels[images, rows.target, columns.target], dtype).flatten(1)[:, None]
        weight = torch.ne(values, problem.ignore_index, out=torch.empty_like(values))
        extremes += values.mul_(weight).aminmax()
        target = values.clamp_(0, classes - 1).long()
        if problem.weight is not None:
            weight *= problem.weight.expand(len(target), 1, -1).gather(2, target)

        source = (images, slice(None), rows.source, columns.source)
        tile = _upsample(logits[source], rows, columns, dtype)
        z = tile.flatten(2)
        if shifts is not None:
            z += shifts.expand(len(z), -1, -1).gather(2, target.expand_as(z))
        z -= z.amax(1, keepdim=True)
        true_logit = z.gather(1, target)
        total = z.mul_(LOG2_E).exp2_().sum(1, keepdim=True)
        losses = total.log().sub_(true_logit).mul_(weight)
        loss = losses.sum()
        if loss.is_cuda or loss.isnan():  # Under an ignored label even a NaN counts for nothing.
            loss = losses.masked_fill_(weight == 0, 0).sum()
        sums += [loss, weight.sum()]
        if gradient is None:
            continue

        z *= torch.div(weight, total, out=total)
        z.scatter_add_(1, target, weight.neg_())
        if shifts_gradient is not None:
            by_class = _dense(z.transpose(0, 1), torch.float64).flatten(1)
            shifts_gradient.scatter_add_(1, target.view(1, -1).expand_as(by_class), by_class)
        gradient[source].add_(_to_source(tile, rows, columns))

    loss, weight = torch.stack(sums).view(-1, 2).sum(0)
    lowest, highest = torch.stack(extremes).aminmax()
    stray = torch.where(highest >= classes, highest, lowest.clamp(max=0))
    return Sums(
        loss, weight, stray, gradient, None if shifts_gradient is None else shifts_gradient.T
    )


def _tiles(problem: Problem, dtype: torch.dtype) -> product:
    (batch, classes, h, w), (_, height, width) = problem.logits.shape, problem.labels.shape
    device = problem.logits.device
    # The temporaries of a pixel cost about as much as four more classes.
    pixels = max((CPU_TILE if device.type == "cpu" else GPU_TILE) // (classes + 4), 1)
    # Resizing a tile costs in proportion to its width; without it, whole rows are quickest.
    tile_width = min(width, pixels if (h, w) == (height, width) else min(math.isqrt(pixels), 160))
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


def _upsample(source: Tensor, rows: Band, columns: Band, dtype: torch.dtype) -> Tensor:
    tile = _dense(source, dtype)
    if rows.matrix is not None:
        tile = rows.matrix @ tile
    return (tile if columns.matrix is None else tile @ columns.matrix.T).contiguous()


def _to_source(gradient: Tensor, rows: Band, columns: Band) -> Tensor:
    if columns.matrix is not None:
        gradient = gradient @ columns.matrix
    return gradient if rows.matrix is None else rows.matrix.T @ gradient
