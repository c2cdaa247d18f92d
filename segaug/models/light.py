"""A light decoder on a plain ViT: the tokens give the meaning, and the image gives the edges."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from segaug.models.geometry import Geometry
from segaug.models.segmenter import Branch, Head, Segmenter
from segaug.models.vit import VitEncoder

SMALL_ENCODER = "tu-vit_small_patch14_reg4_dinov2.lvd142m"
BASE_ENCODER = "tu-vit_base_patch14_reg4_dinov2.lvd142m"
STEM_PIXELS = 16
"""For each token. A power of two, so that every patch size meets the same strides."""


class LightSegmenter(Segmenter):
    """Its logits have 4×4 cells for each token."""

    encoder: VitEncoder

    def __init__(
        self,
        encoder_name: str,
        encoder_weights: Any,
        in_channels: int,
        classes: int,
        normalisation: Any,
        decoder_channels: tuple[int, int, int] | None = None,
        decoder_dropout: float = 0.3,
        **kwargs: Any,
    ) -> None:
        name = encoder_name.removeprefix("tu-")
        encoder = VitEncoder(name, bool(encoder_weights), in_channels, **kwargs)
        # The finest maps cost the most, but need room for each class.
        decoder_channels = decoder_channels or ((192, 64, 32) if classes <= 24 else (256, 96, 64))
        decoder = _Decoder(encoder.channels, in_channels, decoder_channels, decoder_dropout)
        main = Branch(decoder, nn.Conv2d(decoder_channels[-1], classes, 1))
        geometry = Geometry(encoder.patch, smallest=2 * encoder.patch)
        super().__init__(encoder, main, None, geometry, False, normalisation)

    def forward(self, images: Tensor, tokens: Tensor | None = None) -> list[Head]:
        """As in `Segmenter`. With their `tokens` (N, D, h, w), images are (N, K, 16 h, 16 w)."""
        if tokens is None:
            return super().forward(images)
        return [self.main((tokens, self.normalise(images)))]

    def encode(self, images: Tensor) -> Tensor:
        """The tokens (N, D, h, w) of images (N, K, H, W) whose sides the patch size divides."""
        return self.encoder(self.normalise(images))

    def heads(self, images: Tensor) -> list[Head]:
        tokens = self.encoder(images)
        if self.encoder.patch != STEM_PIXELS:
            size = [STEM_PIXELS * side for side in tokens.shape[2:]]
            images = F.interpolate(images, size, mode="bilinear")
        return [self.main((tokens, images))]


class _Decoder(nn.Module):
    def __init__(self, tokens: int, bands: int, channels: tuple[int, ...], dropout: float) -> None:
        super().__init__()
        coarse, middle, fine = channels
        self.project = nn.Sequential(
            nn.BatchNorm2d(tokens, affine=False), nn.Dropout2d(dropout), _block(tokens, coarse, 1)
        )
        self.context = _block(coarse, coarse)
        self.stem = nn.Sequential(_block(bands, 16, 4, stride=2), _block(16, fine, stride=2))
        self.stem_down = _block(fine, middle, stride=2)
        self.to_middle, self.join_middle = _Subdivide(coarse, middle), _block(middle, middle)
        self.to_fine, self.join_fine = _Subdivide(middle, fine), _block(fine, fine)

    def forward(self, inputs: tuple[Tensor, Tensor]) -> Tensor:
        tokens, images = inputs
        cells, detail = self.project(tokens), self.stem(images)
        cells = cells + self.context(cells)
        cells = self.join_middle(self.to_middle(cells) + self.stem_down(detail))
        return self.join_fine(self.to_fine(cells) + detail)


class _Subdivide(nn.Module):
    """Doubles the resolution, with weights for each quarter: a token knows where a pole lies."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.quarters = nn.Conv2d(inputs, 4 * outputs, 1, bias=False)
        with torch.no_grad():  # Equal at first, so that there is no chequered pattern to unlearn.
            self.quarters.weight.copy_(self.quarters.weight[:outputs].repeat(4, 1, 1, 1))

    def forward(self, cells: Tensor) -> Tensor:
        # A pixel shuffle that moves whole runs of channels, and keeps them last in memory.
        quarters = self.quarters(cells).permute(0, 2, 3, 1).unflatten(3, (2, 2, -1))
        return quarters.transpose(2, 3).flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)


def _block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))
