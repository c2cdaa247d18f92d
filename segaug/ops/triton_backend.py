"""Upsampling, table, class weights, cross-entropy and both gradients in one Triton kernel.

A *cell* is the square between four neighbouring source pixels. A program loads the corners of a
few cells once, walks over the labels inside them, and keeps the corners' gradients in registers,
so that memory sees the labels and the small logits and nothing else.

The table's gradient is the sum of the pixels' gradients by label. Neighbours mostly share their
label, so a cell adds up its run of equal labels and writes only when the label changes.
"""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

from segaug.ops.bilinear import cells
from segaug.ops.problem import Problem, Sums

LOGITS_PER_PROGRAM = 512
ROWS_PER_PROGRAM = 16  # Splits the tall cells of a large ratio, which are too few to fill a GPU.
TABLE_COPIES_BYTES = 1 << 21  # Programs spread their atomic adds over copies of the table.


@triton.jit
def fused_cross_entropy(  # type: ignore[no-untyped-def]
    logits, labels, table, weight,
    row_starts, row_shares, column_starts, column_shares,
    sums, stray, logits_gradient, table_gradient,
    strides, source_shape, target_shape, cell_shape, ignore_index, table_copies,
    CLASSES: tl.constexpr, LANES: tl.constexpr, CELLS: tl.constexpr, RESIZE: tl.constexpr,
):  # fmt: skip
    batch, h, w = source_shape
    height, width = target_shape
    cell = tl.program_id(0).to(tl.int64) * CELLS + tl.arange(0, CELLS)[:, None]
    image, y, x = cell // w // h, (cell // w % h).to(tl.int32), (cell % w).to(tl.int32)
    lane = tl.arange(0, LANES)[None, :]
    exists = image < batch
    real = exists & (lane < CLASSES)

    corner = image * strides[0] + lane.to(tl.int64) * strides[1] + y * strides[2] + x * strides[3]
    right = tl.where(x + 1 < w, strides[3], 0)
    down = tl.where(y + 1 < h, strides[2], 0)
    top_left = tl.load(logits + corner, real, 0).to(tl.float32)
    if RESIZE:
        top_right = tl.load(logits + corner + right, real, 0).to(tl.float32)
        bottom_left = tl.load(logits + corner + down, real, 0).to(tl.float32)
        bottom_right = tl.load(logits + corner + down + right, real, 0).to(tl.float32)
    first_row = tl.load(row_starts + y) + tl.program_id(1) * cell_shape[0]
    row_stop = tl.load(row_starts + y + 1)
    first_column, column_stop = tl.load(column_starts + x), tl.load(column_starts + x + 1)

    zeros = tl.zeros((CELLS, LANES), tl.float32)
    d_top_left, d_top_right, d_bottom_left, d_bottom_right = zeros, zeros, zeros, zeros
    losses, run = zeros, zeros
    weights = tl.zeros((CELLS, 1), tl.float32)
    run_label = tl.full((CELLS, 1), -1, tl.int32)
    if table_gradient is not None:
        table_gradient += tl.program_id(0) % table_copies * CLASSES * LANES

    for i in range(cell_shape[0]):
        row = first_row + i
        in_rows = exists & (row < row_stop)
        row_labels = labels + (image * height + row) * width
        if RESIZE:
            below = tl.load(row_shares + row, in_rows, 0)
            at_left = top_left + below * (bottom_left - top_left)
            slope = top_right + below * (bottom_right - top_right) - at_left
        d_row, d_right = zeros, zeros

        for j in range(cell_shape[1]):
            column = first_column + j
            inside = in_rows & (column < column_stop)
            value = tl.load(row_labels + column, inside, 0).to(tl.int64)
            counted = inside & (value != ignore_index)
            is_stray = counted & ((value < 0) | (value >= CLASSES))
            tl.store(stray + tl.zeros_like(value), value, is_stray)
            counted &= ~is_stray
            label = tl.where(counted, value, 0).to(tl.int32)
            if weight is not None:
                pixel_weight = tl.load(weight + label, counted, 0)
            else:
                pixel_weight = counted.to(tl.float32)

            z = top_left
            if RESIZE:
                beside = tl.load(column_shares + column, inside, 0)
                z = at_left + beside * slope
            if table is not None:
                z += tl.load(table + label * LANES + lane)
            z = tl.where(lane < CLASSES, z, -float("inf"))
            z -= tl.max(z, 1, keep_dims=True)
            odds = tl.exp(z)
            total = tl.sum(odds, 1, keep_dims=True)
            is_true = counted & (lane == label)
            losses += tl.where(is_true, pixel_weight * (tl.log(total) - z), 0)
            weights += tl.where(is_stray, float("nan"), pixel_weight)

            if logits_gradient is not None:
                d_pixel = odds * (pixel_weight / total) - tl.where(is_true, pixel_weight, 0)
                d_row += d_pixel
                if RESIZE:
                    d_right += beside * d_pixel
                if table_gradient is not None:
                    changed = counted & (label != run_label)
                    run_ends = changed & (run_label >= 0)
                    tl.atomic_add(
                        table_gradient + run_label * LANES + lane, run, run_ends, "relaxed"
                    )
                    run = tl.where(changed, 0, run) + d_pixel
                    run_label = tl.where(changed, label, run_label)

        if RESIZE:
            d_top_left += (1 - below) * (d_row - d_right)
            d_top_right += (1 - below) * d_right
            d_bottom_left += below * (d_row - d_right)
            d_bottom_right += below * d_right
        else:
            d_top_left += d_row

    sums += 2 * (tl.program_id(0).to(tl.int64) * tl.num_programs(1) + tl.program_id(1))
    # A stray label has made the weight NaN; the loss follows it.
    tl.store(sums, tl.sum(losses) + 0 * tl.sum(weights))
    tl.store(sums + 1, tl.sum(weights))
    if table_gradient is not None:
        tl.atomic_add(table_gradient + run_label * LANES + lane, run, run_label >= 0, "relaxed")
    if logits_gradient is not None:
        if RESIZE:
            tl.atomic_add(logits_gradient + corner, d_top_left, real, "relaxed")
            tl.atomic_add(logits_gradient + corner + right, d_top_right, real, "relaxed")
            tl.atomic_add(logits_gradient + corner + down, d_bottom_left, real, "relaxed")
            tl.atomic_add(logits_gradient + corner + down + right, d_bottom_right, real, "relaxed")
        else:
            tl.store(logits_gradient + corner, d_top_left, real)


def compute(problem: Problem) -> Sums:
    logits, table, device = problem.logits, problem.table, problem.logits.device
    if not logits.is_contiguous(memory_format=torch.channels_last):
        logits = logits.contiguous()  # The gradient shares its strides, so they must be dense.
    (batch, classes, h, w), (_, height, width) = logits.shape, problem.labels.shape
    resize = (h, w) != (height, width)
    rows = cells(h, height, problem.align_corners, device)
    columns = cells(w, width, problem.align_corners, device)
    lanes = triton.next_power_of_2(classes)
    cells_per_program = max(min(LOGITS_PER_PROGRAM // lanes, 128), 1)
    grid = (
        triton.cdiv(batch * h * w, cells_per_program),
        triton.cdiv(rows.longest, ROWS_PER_PROGRAM),
    )

    sums = torch.empty(grid[0] * grid[1], 2, dtype=torch.float32, device=device)
    stray = torch.zeros((), dtype=torch.int64, device=device)
    gradient = table_gradient = None
    copies = max(min(TABLE_COPIES_BYTES // (4 * classes * lanes), 256), 1)
    if problem.with_gradients:
        gradient = (torch.zeros_like if resize else torch.empty_like)(logits, dtype=torch.float32)
    if table is not None:
        table = F.pad(table.float(), (0, lanes - classes)).contiguous()
        if problem.with_gradients:
            table_gradient = table.new_zeros(copies, classes, lanes)

    with torch.cuda.device_of(logits):
        fused_cross_entropy[grid](
            logits, problem.labels.contiguous(), table,
            None if problem.weight is None else problem.weight.float().contiguous(),
            rows.starts, rows.shares, columns.starts, columns.shares,
            sums, stray, gradient, table_gradient,
            logits.stride(), (batch, h, w), (height, width),
            (min(rows.longest, ROWS_PER_PROGRAM), columns.longest), problem.ignore_index, copies,
            CLASSES=classes, LANES=lanes, CELLS=cells_per_program, RESIZE=resize,
            num_warps=min(max(lanes // 256, 2), 16),
        )  # fmt: skip
    loss, weight = sums.sum(0)
    if table_gradient is not None:
        table_gradient = table_gradient.sum(0)[:, :classes]
    return Sums(loss, weight, stray, gradient, table_gradient)
