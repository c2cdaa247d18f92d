"""The ISDA paper's Cityscapes networks: smp's, with the layers in which they differ swapped."""

from abc import ABC, abstractmethod
from typing import Any, Literal

import segmentation_models_pytorch as smp
from segmentation_models_pytorch.base.modules import Conv2dReLU
from segmentation_models_pytorch.decoders.deeplabv3.decoder import ASPP
from segmentation_models_pytorch.decoders.pspnet.decoder import PSPModule
from torch import Tensor, nn

from segaug.models.segmenter import Branch

FEATURES = 512
DROPOUT = 0.1


class OnStage(nn.Sequential):
    """Layers that read one of the encoder's stages."""

    def __init__(self, stage: int, *layers: nn.Module) -> None:
        super().__init__(*layers)
        self.stage = stage

    def forward(self, stages: list[Tensor]) -> Tensor:
        return super().forward(stages[self.stage])


class PaperNetwork(nn.Module, ABC):
    """Has the parts of an smp model, and takes its arguments."""

    def __init__(
        self,
        encoder_name: str,
        encoder_weights: Any,
        classes: int,
        encoder_output_stride: Literal[8, 16] = 8,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self.encoder = smp.encoders.get_encoder(
            encoder_name, weights=encoder_weights, output_stride=encoder_output_stride, **kwargs
        )
        layers = self.context(self.encoder.out_channels[-1])
        self.decoder = OnStage(-1, *layers, nn.Dropout2d(DROPOUT))
        self.segmentation_head = nn.Sequential(nn.Conv2d(FEATURES, classes, 1))

    @abstractmethod
    def context(self, channels: int) -> list[nn.Module]:
        """The layers from the encoder's last stage to the 512 features."""


class PaperPSPNet(PaperNetwork):
    def context(self, channels: int) -> list[nn.Module]:
        pyramid = PSPModule(channels)
        # smp leaves the 1×1 level without BatchNorm, and fuses the levels by a 1×1 convolution.
        pyramid.blocks[0].pool[1] = Conv2dReLU(channels, channels // 4, kernel_size=1)
        return [pyramid, Conv2dReLU(2 * channels, FEATURES, kernel_size=3, padding=1)]


class PaperDeepLabV3(PaperNetwork):
    def context(self, channels: int) -> list[nn.Module]:
        pyramid = ASPP(channels, 256, atrous_rates=(12, 24, 36), separable=False, dropout=0)
        # smp projects to the branches' own width, and adds a 3×3 convolution.
        pyramid.project = Conv2dReLU(5 * 256, FEATURES, kernel_size=1)
        return [pyramid]


def auxiliary_branch(stage_channels: list[int], classes: int) -> Branch:
    """A head on the encoder's last stage but one: 512 features on a ResNet-101, as in the paper."""
    channels = stage_channels[-2]
    width = min(channels, FEATURES)
    layers = [nn.Conv2d(channels, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU(True)]
    return Branch(OnStage(-2, *layers, nn.Dropout2d(DROPOUT)), nn.Conv2d(width, classes, 1))
