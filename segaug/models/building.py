"""From a model's settings to a `Segmenter`."""

from typing import Any

import segmentation_models_pytorch as smp
import torch
from torch import Tensor, nn

from segaug.config import ModelConfig
from segaug.config.model import CUSTOM, LIGHT
from segaug.errors import UserError
from segaug.models import catalogue, encoders
from segaug.models.geometry import Geometry
from segaug.models.light import LightSegmenter
from segaug.models.paper import PaperNetwork, auxiliary_branch
from segaug.models.segmenter import Branch, Segmenter, evaluating
from segaug.models.weights import load_encoder_weights


def build_model(
    config: ModelConfig, num_classes: int, pretrained: bool | None = None, bands: int = 3
) -> Segmenter:
    """A model in train mode. With `pretrained=False` no file is read and nothing is downloaded."""
    if config.arch == CUSTOM:
        raise UserError(
            "This run trained a module of your own, whose code it does not store. In Python, pass "
            "that module again as model= to segaug.load, segaug.evaluate or segaug.train."
        )
    catalogue.check_encoder(config.encoder)
    options = catalogue.typed_options(config)
    weights_file = None if pretrained is False else config.encoder_weights
    download = weights_file is None and (config.pretrained if pretrained is None else pretrained)

    try:
        assemble = _assemble_light if config.arch == LIGHT else _assemble
        model = assemble(config, num_classes, bands, options, download)
        _freeze_unused(model)
    except UserError:
        raise
    except Exception as error:  # smp, timm and the hub raise every kind.
        reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        if not download:
            raise UserError(
                f"model.arch={config.arch} cannot be built on model.encoder={config.encoder}: "
                f"{reason}. Change one of them, or model.options."
            ) from error
        build_model(config, num_classes, False, bands)  # Raises unless the download failed.
        raise UserError(
            f"The weights of {config.encoder} could not be downloaded: {reason}. Check the "
            f"connection; or fetch {encoders.weights_address(config.encoder)} elsewhere, and "
            "give it as model.encoder_weights; or start from random weights with "
            "model.pretrained=false."
        ) from error

    if weights_file is not None:
        load_encoder_weights(model.encoder, weights_file)
    return model


def _assemble_light(
    config: ModelConfig, num_classes: int, bands: int, options: dict[str, Any], download: bool
) -> Segmenter:
    if not encoders.is_plain_vit(config.encoder) or config.aux_weight or config.align_corners:
        raise UserError(
            "model.arch=light takes a plain ViT as model.encoder, such as "
            "tu-vit_base_patch14_reg4_dinov2, and no model.aux_weight or model.align_corners."
        )
    normalisation = encoders.normalisation(config.encoder, bands)
    return LightSegmenter(config.encoder, download, bands, num_classes, normalisation, **options)


def _assemble(
    config: ModelConfig, num_classes: int, bands: int, options: dict[str, Any], download: bool
) -> Segmenter:
    network: Any = catalogue.find_architecture(config.arch)(
        encoder_name=config.encoder,
        encoder_weights=encoders.weights_tag(config.encoder) if download else None,
        in_channels=bands,
        classes=num_classes,
        **options | encoders.any_size_options(config.encoder),
    )
    if isinstance(network, smp.FPN) and network.decoder.merge.policy == "add":
        network.decoder.merge = _Sum()
    if isinstance(network, smp.DPT):
        if config.aux_weight > 0:
            raise UserError("model.arch=dpt has no auxiliary head. Set model.aux_weight=0.")
        *neck, classifier = network.segmentation_head.head
        main = Branch(_TokenDecoder(network.decoder, nn.Sequential(*neck)), classifier)
    else:
        main = Branch(network.decoder, network.segmentation_head[0])

    channels = network.encoder.out_channels
    auxiliary = auxiliary_branch(channels, num_classes) if config.aux_weight > 0 else None
    geometry = _geometry(network, config.encoder)
    align_corners = geometry.extra == 1 if config.align_corners is None else config.align_corners
    normalisation = encoders.normalisation(config.encoder, bands)
    return Segmenter(network.encoder, main, auxiliary, geometry, align_corners, normalisation)


def _geometry(network: Any, encoder: str) -> Geometry:
    stride = network.encoder.output_stride
    if isinstance(network, smp.DPT):
        stride *= 2  # Its decoder halves the grid of patches once more.
    return Geometry(
        multiple=stride,
        extra=1 if isinstance(network, PaperNetwork) else 0,
        smallest=8 * stride if isinstance(network, smp.PAN) else 32,  # PAN pools thrice more.
        fixed=encoders.fixed_size(encoder),
    )


class _Sum(nn.Module):
    """smp stacks the levels to add them, which leaves channels-last and is far slower."""

    def forward(self, levels: list[Tensor]) -> Tensor:
        return sum(levels[1:], start=levels[0])


class _TokenDecoder(nn.Module):
    """DPT's decoder, which also reads class tokens, and its head up to the classifier."""

    def __init__(self, decoder: nn.Module, neck: nn.Module) -> None:
        super().__init__()
        self.decoder = decoder
        self.neck = neck

    def forward(self, stages_and_tokens: tuple[list[Tensor], list[Tensor]]) -> Tensor:
        return self.neck(self.decoder(*stages_and_tokens))


def _freeze_unused(model: Segmenter) -> None:
    """Freeze the layers that smp builds and never calls: DDP would wait for their gradients."""
    with torch.inference_mode(False), torch.enable_grad(), evaluating(model):
        logits = model(torch.zeros(1, len(model.mean), 64, 64))[0].logits

    pending, reached = [logits.grad_fn], set()
    while pending:
        if (node := pending.pop()) is not None and node not in reached:
            reached.add(node)
            pending += [source for source, _ in node.next_functions]
    used = {node.variable for node in reached if hasattr(node, "variable")}
    for parameter in (*model.encoder.parameters(), *model.main.parameters()):
        if parameter not in used:
            parameter.requires_grad_(False)
