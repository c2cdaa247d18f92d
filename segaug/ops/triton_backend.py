"""Upsampling, table, class weights, cross-entropy and both gradients in one Triton kernel.

A *cell* is the square between four neighbouring source pixels. A program loads the corners of a
few cells once, walks over the labels inside them, and keeps the corners' gradients in registers,
so that memory sees the labels and the small logits and nothing else.

The table's gradient is the sum of the pixels' gradients by label. Neighbours mostly share their
label, so a cell adds up the pixels that have its first, *usual* label and writes them once.
"""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

from segaug.ops.bilinear import cells
from segaug.ops.problem import Problem, Sums
from segaug.ops.shapes import per_class

LOGITS_PER_PROGRAM = {True: 256, False: 512}  # With and without resizing.
WARPS = 2
ROWS_PER_PROGRAM = 16  # Splits the tall cells of a large ratio, which are too few to fill a GPU.
TABLE_COPIES_BYTES = 1 << 21  # Programs spread their atomic adds over copies of the table.


@triton.jit
def fused_cross_entropy(  # type: ignore[no-untyped-def]
    logits, labels, table, weight, spread, own_share,
    row_starts, row_shares, column_starts, column_shares,
    sums, stray, logits_gradient, table_gradient,
    strides, source_shape, target_shape, ignore_index, table_copies,
    CLASSES: tl.constexpr, LANES: tl.constexpr, CELLS: tl.constexpr, ROWS: tl.constexpr,
    RESIZE: tl.constexpr, GRADIENTS: tl.constexpr,
):  # fmt: skip
    # Whatever is carried through the loops or written in them is (CELLS, LANES) wide. Triton then
    # keeps a single register layout; one narrow accumulator makes it shuffle at every pixel.
    batch, h, w = source_shape
    height, width = target_shape
    cell = tl.program_id(0) * CELLS + tl.arange(0, CELLS)[:, None]
    image, y, x = (cell // w // h).to(tl.int64), cell // w % h, cell % w
    lane = tl.arange(0, LANES)[None, :]
    exists = image < batch
    real = exists if RESIZE else exists & (lane < CLASSES)  # Logits to resize come padded.

    corner = image * strides[0] + y.to(tl.int64) * strides[2] + x.to(tl.int64) * strides[3]
    corner += lane.to(tl.int64) * strides[1]
    right = tl.where(x + 1 < w, strides[3], 0)
    down = tl.where(y + 1 < h, strides[2], 0)
    top_left = tl.load(logits + corner, real, 0).to(tl.float32)
    if RESIZE:
        top_right = tl.load(logits + corner + right, real, 0)
        bottom_left = tl.load(logits + corner + down, real, 0)
        bottom_right = tl.load(logits + corner + down + right, real, 0)
    first_row = tl.load(row_starts + y) + tl.program_id(1) * ROWS
    row_stop = tl.load(row_starts + y + 1)
    first_column, column_stop = tl.load(column_starts + x), tl.load(column_starts + x + 1)
    labels += (image * height + first_row) * width + first_column

    zeros = tl.zeros((CELLS, LANES), tl.float32)
    d_top_left, d_top_right, d_bottom_left, d_bottom_right = zeros, zeros, zeros, zeros
    losses, weights, d_usual = zeros, zeros, zeros
    if table_gradient is not None:
        table_gradient += tl.program_id(0) % table_copies * CLASSES * LANES + lane
        has_pixels = exists & (first_row < row_stop) & (first_column < column_stop)
        usual = tl.load(labels, has_pixels, 0).to(tl.int32)
        usual = tl.minimum(tl.maximum(usual, 0), CLASSES - 1)

    if spread is not None:  # Label smoothing; see `tile_losses.py`.
        spread_targets = tl.load(spread + tl.zeros_like(x) + lane, lane < CLASSES, 0)
        spread_mass = tl.sum(spread_targets, 1, keep_dims=True)

    rows, columns = 1, 1
    if RESIZE:
        rows = tl.minimum(tl.max(row_stop - first_row), ROWS)
        columns = tl.max(column_stop - first_column)
    for i in range(rows):
        in_rows = exists & (first_row + i < row_stop)
        if RESIZE:
            below = tl.load(row_shares + first_row + i, in_rows, 0)
            at_left = top_left + below * (bottom_left - top_left)
            slope = top_right + below * (bottom_right - top_right) - at_left
        d_row, d_right = zeros, zeros

        for j in range(columns):
            inside = in_rows & (first_column + j < column_stop)
            value = tl.load(labels + (i * width + j), inside, 0).to(tl.int64)
            is_stray = inside & (value != ignore_index) & ((value < 0) | (value >= CLASSES))
            counted = inside & (value != ignore_index) & ~is_stray
            tl.store(stray + tl.zeros_like(x) + lane, value.to(tl.float32), is_stray)
            label = tl.where(counted, value.to(tl.int32), 0)
            if weight is not None:
                pixel_weight = tl.load(weight + label, counted, 0)
            else:
                pixel_weight = counted.to(tl.float32)

            z = top_left
            if RESIZE:
                beside = tl.load(column_shares + first_column + j, inside, 0)
                z = at_left + beside * slope
            if table is not None:
                z += tl.load(table + label * LANES + lane)
            z = tl.where(lane < CLASSES, z, -float("inf"))
            z -= tl.max(z, 1, keep_dims=True)
            odds = tl.exp(z)
            total = tl.sum(odds, 1, keep_dims=True)
            is_true = counted & (lane == label)
            targets = tl.where(is_true, pixel_weight, 0)
            weights += targets
            mass, is_target = pixel_weight, is_true
            if spread is not None:
                targets = own_share * targets + tl.where(counted, spread_targets, 0)
                mass = own_share * pixel_weight + tl.where(counted, spread_mass, 0)
                is_target = counted & (lane < CLASSES)
            losses += tl.where(is_target, targets * (tl.log(total) - z), 0)

            if GRADIENTS:
                d_pixel = odds * tl.fdiv(mass, total) - targets
                d_row += d_pixel
                if RESIZE:
                    d_right += beside * d_pixel
                if table_gradient is not None:
                    d_usual += tl.where(label == usual, d_pixel, 0)
                    unusual = counted & (label != usual)
                    tl.atomic_add(table_gradient + label * LANES, d_pixel, unusual, "relaxed")

        if RESIZE:
            d_top_left += (1 - below) * (d_row - d_right)
            d_top_right += (1 - below) * d_right
            d_bottom_left += below * (d_row - d_right)
            d_bottom_right += below * d_right
        else:
            d_top_left += d_row

    sums += 2 * (tl.program_id(0).to(tl.int64) * tl.num_programs(1) + tl.program_id(1))
    tl.store(sums, tl.sum(losses))
    tl.store(sums + 1, tl.sum(weights))
    if GRADIENTS:
        if table_gradient is not None:
            tl.atomic_add(table_gradient + usual * LANES, d_usual, has_pixels, "relaxed")
        if RESIZE:
            tl.atomic_add(logits_gradient + corner, d_top_left, real, "relaxed")
            tl.atomic_add(logits_gradient + corner + right, d_top_right, real, "relaxed")
            tl.atomic_add(logits_gradient + corner + down, d_bottom_left, real, "relaxed")
            tl.atomic_add(logits_gradient + corner + down + right, d_bottom_right, real, "relaxed")
        else:
            tl.store(logits_gradient + corner, d_top_left, real)


def compute(problem: Problem) -> Sums:
    logits, table, device = per_class(problem.logits), problem.table, problem.logits.device
    (batch, classes, h, w), (_, height, width) = logits.shape, problem.labels.shape
    lanes = triton.next_power_of_2(classes)
    resize = (h, w) != (height, width)
    if resize:
        # With a pixel's classes side by side, like a row of the table, Triton keeps one register
        # layout throughout the loops. The small logits are cheap to copy.
        padded = torch.zeros(2, batch, h, w, lanes, dtype=torch.float32, device=device)
        copy, gradient = padded[..., :classes].permute(0, 1, 4, 2, 3)
        logits = copy.copy_(logits)
    else:
        if not logits.is_contiguous(memory_format=torch.channels_last):
            logits = logits.contiguous()  # The gradient shares the strides, so they must be dense.
        gradient = torch.empty_like(logits, dtype=torch.float32)

    rows = cells(h, height, problem.align_corners, device)
    columns = cells(w, width, problem.align_corners, device)
    cells_per_program = max(LOGITS_PER_PROGRAM[resize] // lanes, 2)
    grid = (
        triton.cdiv(batch * h * w, cells_per_program),
        triton.cdiv(rows.longest, ROWS_PER_PROGRAM),
    )
    sums = torch.empty(grid[0] * grid[1], 2, dtype=torch.float32, device=device)
    stray = torch.zeros(lanes, dtype=torch.float32, device=device)
    copies = max(min(TABLE_COPIES_BYTES // (4 * classes * lanes), 256), 1)
    table_gradient = None
    if table is not None:
        table = F.pad(table.float(), (0, lanes - classes)).contiguous()
    if problem.with_table_gradient:
        table_gradient = sums.new_zeros(copies, classes, lanes)

    with torch.cuda.device_of(logits):
        fused_cross_entropy[grid](
            logits, problem.labels.contiguous(), table,
            None if problem.weight is None else problem.weight.float().contiguous(),
            problem.spread(torch.float32), 1 - problem.label_smoothing,
            rows.starts, rows.shares, columns.starts, columns.shares,
            sums, stray, gradient, table_gradient,
            logits.stride(), (batch, h, w), (height, width),
            problem.ignore_index, copies,
            CLASSES=classes, LANES=lanes, CELLS=cells_per_program, ROWS=ROWS_PER_PROGRAM,
            RESIZE=resize, GRADIENTS=problem.with_gradients,
            num_warps=min(max(lanes // 128, WARPS), 16),
        )  # fmt: skip
    loss, weight = sums.sum(0)
    if table_gradient is not None:
        table_gradient = table_gradient.sum(0)[:, :classes]
    return Sums(loss, weight, stray[0], gradient[:, -problem.logits.shape[1] :], table_gradient)
