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
    """(h, w, C)"""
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
        image: Tensor,
        scale: float,
        config: EvalConfig,
    ) -> None:
        self.model, self.network, self.image, self.scale = model, network, image, scale
        self.mirrors = (False, True) if config.flip else (False,)
        self.views = len(config.scales) * len(self.mirrors)
        self.num_classes = model.classifiers[0].out_channels
        size = image.shape[0], image.shape[1]
        rows, self.columns = plan_windows(size, scale, config, self.num_classes)
        self.waiting = deque(rows)
        self.live: list[Strip] = []

    def add_to(self, band: Tensor, top: int) -> None:
        """Add this scale's share of the logits to `band` (rows, C, W), from row `top` on."""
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
        device, align_corners = self.image.device, self.model.align_corners
        height, width = self.model.padded_size((row.length, self.columns[0].length))
        jobs = [(column, mirrored) for column in self.columns for mirrored in self.mirrors]
        batch_size = max(BATCH_PIXELS[device.type] // (height * width), 1)

        tiles = []
        for start in range(0, len(jobs), batch_size):
            batch = jobs[start : start + batch_size]
            windows = torch.stack([self._cut(row, *job) for job in batch])
            outputs = self.network(windows.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).contiguous()
            for (column, mirrored), logits in zip(batch, outputs, strict=True):
                centres = column.length - column.centres if mirrored else column.centres
                taps = Taps.at(centres, width, logits.shape[1], align_corners).to(device)
                weights = column.weights.to(device, non_blocking=True)
                tiles.append(Tile(logits, column.pixels, taps, weights))
        return Strip(row, Taps.at(row.centres, height, len(logits), align_corners), tiles)

    def _cut(self, row: Span, column: Span, mirrored: bool) -> Tensor:
        """One window (h, w, 3) of the scaled image, which is never built whole."""
        if self.scale == 1:
            window = self.image[row.window, column.window]
        else:
            window = self.image
            for dim, span in enumerate((row, column)):
                side = self.image.shape[dim]
                centres = torch.arange(span.window.start, span.window.stop).double() + 0.5
                taps = Taps.at(centres, scaled_side(side, self.scale), side)
                window = taps.to(window.device).apply(window, dim)
        return window.flip(1) if mirrored else window
