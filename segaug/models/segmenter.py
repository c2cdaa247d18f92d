"""A network from pixels to low-resolution logits."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from segaug.models.geometry import Geometry


class Head(NamedTuple):
    logits: Tensor
    """(N, C, h, w), covering the padded image."""
    features: Tensor
    """(N, A, h, w), the classifier's input."""


class Branch(nn.Module):
    """A decoder over the encoder's stages, and the classifier that ends it."""

    def __init__(self, decoder: nn.Module, classifier: nn.Conv2d) -> None:
        super().__init__()
        self.decoder = decoder
        self.classifier = classifier

    def forward(self, stages: Sequence[Tensor]) -> Head:
        features = self.decoder(stages)
        return Head(self.classifier(features), features)


class Segmenter(nn.Module):
    """Normalises and pads images, and leaves the upsampling of its logits to the caller."""

    mean: Tensor
    std: Tensor
    memory_format = torch.channels_last

    def __init__(
        self,
        encoder: nn.Module,
        main: Branch,
        auxiliary: Branch | None,
        geometry: Geometry,
        align_corners: bool,
        normalisation: tuple[Sequence[float], Sequence[float]],
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.main = main
        self.auxiliary = auxiliary
        self.geometry = geometry
        self.align_corners = align_corners
        # Saved with the weights, because smp looks them up online.
        for name, values in zip(("mean", "std"), normalisation, strict=True):
            self.register_buffer(name, 255 * torch.tensor(values).view(-1, 1, 1))

    def forward(self, images: Tensor) -> list[Head]:
        """From images (N, K, H, W) in 0..255: the main head, and in training the auxiliary."""
        height, width = images.shape[-2:]
        padded_height, padded_width = self.padded_size((height, width))
        images = self.normalise(images)
        if torch.compiler.is_exporting() or (padded_height, padded_width) != (height, width):
            images = F.pad(images, (0, padded_width - width, 0, padded_height - height))

        return self.heads(images)

    def normalise(self, images: Tensor) -> Tensor:
        return (images - self.mean).div_(self.std)

    def heads(self, images: Tensor) -> list[Head]:
        """The heads for normalised, padded images."""
        stages = self.encoder(images)
        heads = [self.main(stages)]
        if self.training and self.auxiliary is not None:
            heads.append(self.auxiliary(stages))
        return heads

    @property
    def classifiers(self) -> list[nn.Conv2d]:
        """The last layer of each head."""
        return [branch.classifier for branch in (self.main, self.auxiliary) if branch is not None]

    @property
    def backbone(self) -> nn.Module | None:
        """The pretrained part, which may learn at lower rates."""
        return self.encoder

    def place_on(self, device: torch.device) -> Self:
        return self.to(device, memory_format=self.memory_format)  # type: ignore[call-overload]

    def padded_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """The (height, width) that the logits cover: `size`, grown at the bottom and right."""
        return self.geometry.padded_size(size)

    def smallest_batch(self, crop: tuple[int, int]) -> int:
        """2 if a BatchNorm sees a 1×1 map at this crop and so needs two images; else 1."""
        areas = []
        hooks = [
            module.register_forward_pre_hook(lambda _, x: areas.append(x[0][0, 0].numel()))
            for module in self.modules()
            if isinstance(module, _BatchNorm)
        ]
        try:
            # Past a few strides, only global pooling still gives a 1×1 map.
            height, width = (min(side, 128) for side in self.padded_size(crop))
            with inferring(self):
                self(self.mean.new_zeros(1, len(self.mean), height, width))
        finally:
            for hook in hooks:
                hook.remove()
        return 2 if 1 in areas else 1


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Switch to eval mode, then give each layer its own mode back."""
    modes = [(module, module.training) for module in model.modules()]
    if any(training for _, training in modes):
        model.eval()
    try:
        yield
    finally:
        # Through train(), on which timm drops what its layers cached in eval mode.
        for module, training in modes:
            if module.training != training:
                module.train(training)


@contextmanager
def inferring(model: nn.Module) -> Iterator[None]:
    """Call `model` without gradients, on images whose size may change from call to call."""
    # Training's autotuning would run anew for every size.
    autotuning, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
    try:
        # Not inference mode: some encoders cache tensors that training goes on to use.
        with torch.no_grad(), evaluating(model):
            yield
    finally:
        torch.backends.cudnn.benchmark = autotuning


def drop_cached(model: nn.Module) -> None:
    """Make layers forget what they derived from their weights in eval mode, once those change."""
    if not model.training:
        model.train().eval()
