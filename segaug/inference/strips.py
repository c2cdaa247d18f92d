"""An image's logits at one scale, computed a strip of windows at a time."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from segaug.config import EvalConfig
from segaug.inference.sampling import Taps
from segaug.inference.windows import Span, plan_windows, scaled_side
from segaug.models import Segmenter

# A GPU needs several windows at once to be busy; a CPU only loses its cache to them.
BATCH_PIXELS = {"cuda": 2**23, "cpu": 2**18}


@dataclass(frozen=True)
class Tile:
    """One window's logits, at the network's resolution."""

    logits: Tensor
    """(h, w, N·C)"""
    columns: slice
    taps: Taps
    weights: Tensor


@dataclass(frozen=True)
class Strip:
    span: Span
    taps: Taps
    tiles: list[Tile]


class Strips:
    """Runs a strip's windows when its first row is asked for, and drops them after its last."""

    def __init__(
        self,
        model: Segmenter,
        network: Callable[[Tensor], Tensor],
        images: Tensor,
        size: tuple[int, int],
        scale: float,
        config: EvalConfig,
    ) -> None:
        """Takes images (N, H, W, K). Their logits come at `size`, as N·C classes of one image."""
        self.model, self.network, self.images, self.scale = model, network, images, scale
        self.mirrors = (False, True) if config.flip else (False,)
        self.views = len(config.scales) * len(self.mirrors)
        self.num_classes = model.classifiers[0].out_channels
        seen = images.shape[1], images.shape[2]
        rows, self.columns = plan_windows(seen, scale, config, self.num_classes, size)
        self.waiting = deque(rows)
        self.live: list[Strip] = []

    def add_to(self, band: Tensor, top: int) -> None:
        """Add this scale's share of the logits to `band` (rows, N·C, W), from row `top` on."""
        bottom = top + len(band)
        self.live = [strip for strip in self.live if strip.span.pixels.stop > top]
        while self.waiting and self.waiting[0].pixels.start < bottom:
            self.live.append(self._run_strip(self.waiting.popleft()))

        for strip in self.live:
            start = strip.span.pixels.start
            first, last = max(top, start), min(bottom, strip.span.pixels.stop)
            inside = slice(first - start, last - start)
            read, row_weights = strip.taps[inside].matrix()
            row_weights *= strip.span.weights[inside, None] / self.views

            # Widening comes first, while there are still few rows.
            wide = band.new_zeros(row_weights.shape[1], *band.shape[1:])
            for tile in strip.tiles:
                widened = tile.taps.apply(tile.logits[read], dim=1).mT
                wide[..., tile.columns].addcmul_(widened, tile.weights)
            rows = band[first - top : last - top].flatten(1)
            rows.addmm_(row_weights.to(band.device, non_blocking=True), wide.flatten(1))

    def _run_strip(self, row: Span) -> Strip:
        device, align_corners = self.images.device, self.model.align_corners
        height, width = self.model.padded_size((row.length, self.columns[0].length))
        jobs = [(column, mirrored) for column in self.columns for mirrored in self.mirrors]
        batch_size = max(BATCH_PIXELS[device.type] // (len(self.images) * height * width), 1)

        tiles = []
        for start in range(0, len(jobs), batch_size):
            batch = jobs[start : start + batch_size]
            windows = torch.cat([self._cut(row, *job) for job in batch])
            outputs = self.network(windows.permute(0, 3, 1, 2)).unflatten(0, (len(batch), -1))
            outputs = outputs.permute(0, 3, 4, 1, 2).flatten(3).contiguous()
            for (column, mirrored), logits in zip(batch, outputs, strict=True):
                centres = column.length - column.centres if mirrored else column.centres
                taps = Taps.at(centres, width, logits.shape[1], align_corners).to(device)
                weights = column.weights.to(device, non_blocking=True)
                tiles.append(Tile(logits, column.pixels, taps, weights))
        return Strip(row, Taps.at(row.centres, height, len(logits), align_corners), tiles)

    def _cut(self, row: Span, column: Span, mirrored: bool) -> Tensor:
        """One window (N, h, w, K) of the scaled images, which are never built whole."""
        if self.scale == 1:
            window = self.images[:, row.window, column.window]
        else:
            window = self.images
            for dim, span in enumerate((row, column), start=1):
                side = self.images.shape[dim]
                centres = torch.arange(span.window.start, span.window.stop).double() + 0.5
                taps = Taps.at(centres, scaled_side(side, self.scale), side)
                window = taps.to(window.device).apply(window, dim)
        return window.flip(2) if mirrored else window
