"""A plain vision transformer from timm, as the tokens of a few of its blocks."""

from typing import Any

import timm
import torch
import torch.nn.functional as F
from timm.models.vision_transformer import Attention
from torch import Tensor, nn

QUERIES_AT_ONCE = 512


class VitEncoder(nn.Module):
    def __init__(self, name: str, pretrained: bool, bands: int, **options: Any) -> None:
        super().__init__()
        model: Any = timm.create_model(
            name, pretrained, in_chans=bands, num_classes=0, dynamic_img_size=True, **options
        )
        self.model, depth = model, len(model.blocks)
        self.taps = sorted({max(depth * quarters // 4 - 1, 0) for quarters in (2, 3, 4)})
        self.patch: int = model.patch_embed.patch_size[0]
        self.channels: int = len(self.taps) * model.embed_dim
        for block in model.blocks:
            if type(getattr(block, "attn", None)) is Attention and _is_plain(block.attn):
                block.attn.__class__ = _TiledAttention

    def forward(self, images: Tensor) -> Tensor:
        """From normalised images (N, K, H, W) to tokens (N, channels, H / patch, W / patch)."""
        blocks = self.model.forward_intermediates(
            images, self.taps, output_fmt="NLC", intermediates_only=True
        )
        # Blocks differ widely in magnitude.
        tokens = torch.cat([F.layer_norm(block, block.shape[-1:]) for block in blocks], 2)
        grid = images.shape[2] // self.patch, images.shape[3] // self.patch
        return tokens.unflatten(1, grid).permute(0, 3, 1, 2)


def _is_plain(attention: nn.Module) -> bool:
    parts = {name for name, it in attention.named_children() if list(it.parameters())}
    return parts == {"qkv", "proj"}


class _TiledAttention(Attention):
    """In bfloat16 on a CPU, plain products on tiles that stay in the cache beat torch's kernel."""

    def forward(self, tokens: Tensor, *masks: Any, **named: Any) -> Tensor:  # type: ignore[override]
        is_inference = not (
            self.training or torch.is_grad_enabled() or torch.compiler.is_compiling()
        )
        if not (is_inference and tokens.is_cpu and torch.is_autocast_enabled("cpu")):
            return super().forward(tokens, *masks, **named)
        parts = self.qkv(tokens).unflatten(2, (3, self.num_heads, -1))
        queries, keys, values = parts.permute(2, 0, 3, 1, 4).contiguous().flatten(1, 2)
        result = queries.mul_(self.scale)
        # With a head for each thread, each works within its own cache.
        heads = torch.get_num_threads()
        for own, key, value in zip(
            *(it.split(heads) for it in (result, keys, values)), strict=True
        ):
            for tile in own.split(QUERIES_AT_ONCE, 1):
                tile.copy_((tile @ key.mT).softmax(2) @ value)
        return self.proj(result.unflatten(0, (len(tokens), -1)).transpose(1, 2).flatten(2))
