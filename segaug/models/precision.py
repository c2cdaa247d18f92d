"""Keeps a decoder's large maps in 16 bits under CUDA autocast.

Autocast runs `interpolate` and `group_norm` in float32. That doubles the memory traffic of the
decoder's largest maps and of the sums and concatenations that follow them.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


def low_precision_resizing(device: torch.device) -> AbstractContextManager[Any]:
    # The compiler fuses the casts away by itself.
    if torch.compiler.is_compiling() or device.type != "cuda":
        return nullcontext()
    return LowPrecisionResizing() if torch.is_autocast_enabled("cuda") else nullcontext()


class LowPrecisionResizing(TorchFunctionMode):
    """Reroutes the two calls inside smp's decoders, which offer no other way in."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        replacement = _REPLACEMENTS.get(func)
        if replacement is None:
            return func(*args, **(kwargs or {}))
        device = args[0].device.type
        maps = args[0].to(torch.get_autocast_dtype(device))
        with torch.autocast(device, enabled=False):
            return replacement(maps, *args[1:], **(kwargs or {}))


def _interpolate(maps: Tensor, size: Any, scale_factor: Any, mode: str, **options: Any) -> Tensor:
    if mode == "nearest":
        return F.interpolate(maps, size, scale_factor, mode, **options)
    if mode != "bilinear" or not (size or float(scale_factor).is_integer()):
        return F.interpolate(maps.float(), size, scale_factor, mode, **options)

    # torch's own backward pass would add 16-bit numbers atomically, which is slow and drops small
    # terms. A matrix product per axis sums in float32, deterministically.
    batch, channels, height, width = maps.shape
    new_height, new_width = size or (height * int(scale_factor), width * int(scale_factor))
    kind = bool(options.get("align_corners")), maps.dtype, maps.device
    pixels = maps.permute(0, 2, 3, 1).reshape(batch * height, width, channels)
    pixels = torch.bmm(_weights(width, new_width, *kind).expand(len(pixels), -1, -1), pixels)
    pixels = pixels.view(batch, height, new_width * channels)
    pixels = torch.bmm(_weights(height, new_height, *kind).expand(batch, -1, -1), pixels)
    return pixels.view(batch, new_height, new_width, channels).permute(0, 3, 1, 2)


@lru_cache(maxsize=64)
@torch.inference_mode(False)  # What validation caches, training must be able to use.
def _weights(
    old: int, new: int, align_corners: bool, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """(new, old): linear interpolation as a matrix."""
    identity = torch.eye(old, device=device)[None]
    weights = F.interpolate(identity, new, mode="linear", align_corners=align_corners)
    return weights[0].T.to(dtype).contiguous()


def _group_norm(maps: Tensor, groups: int, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    # The kernel keeps its statistics in float32 whatever it is given.
    normalised = F.group_norm(maps, groups, weight.to(maps.dtype), bias.to(maps.dtype), eps)
    return normalised.contiguous(memory_format=torch.channels_last)


_REPLACEMENTS: dict[Any, Callable[..., Tensor]] = {
    F.interpolate: _interpolate,
    F.group_norm: _group_norm,
}
