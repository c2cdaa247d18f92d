"""The user's own module, from normalised images to logits, as a `Segmenter`."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from segaug.config import ModelConfig
from segaug.errors import UserError
from segaug.isda.attach import FeatureTap, find_classifier
from segaug.models import encoders
from segaug.models.geometry import Geometry
from segaug.models.segmenter import Branch, Head, Segmenter, evaluating


def wrap_module(
    module: nn.Module, config: ModelConfig, num_classes: int, bands: int = 3
) -> CustomSegmenter:
    """A segmenter that shares the module's weights. The module itself is left as it is."""
    multiple = config.options.get("multiple", 32)
    if config.options.keys() - {"multiple"} or config.aux_weight or config.encoder_weights:
        raise UserError(
            "A module of your own takes no model.aux_weight or model.encoder_weights, and only one "
            "of model.options: multiple, to which the sides of its images are padded."
        )
    if not isinstance(multiple, int) or multiple < 1:
        raise UserError(f"model.options.multiple cannot be {multiple!r}: give a whole number.")
    model = CustomSegmenter(module, num_classes, bands, multiple, bool(config.align_corners))
    model.find_features()
    return model


class CustomSegmenter(Segmenter):
    """ISDA reads the input of the module's last convolution or, where that is unclear, its logits.

    The latter gives the same table: the features then pass through an identity classifier.
    """

    memory_format = torch.preserve_format  # `.view()` fails on channels-last tensors.

    def __init__(
        self, module: nn.Module, num_classes: int, bands: int, multiple: int, align_corners: bool
    ) -> None:
        geometry, normalisation = Geometry(multiple, smallest=32), encoders.normalisation("", bands)
        super().__init__(
            module, _NoBranch(num_classes), None, geometry, align_corners, normalisation
        )
        self.classifier_name: str | None = None

    def heads(self, images: Tensor) -> list[Head]:
        images = images.contiguous()
        if self.classifier_name is None or not self.training:
            logits = _logits_in(self.encoder(images))
            return [Head(logits, logits)]
        with self.classifiers[0].register_forward_hook(tap := FeatureTap()):
            logits = _logits_in(self.encoder(images))
        return [Head(logits, tap.features_of(logits))]

    @property
    def classifiers(self) -> list[nn.Conv2d]:
        if self.classifier_name is None:
            return [self.main.classifier]
        return [self.encoder.get_submodule(self.classifier_name)]  # type: ignore[list-item]

    @property
    def backbone(self) -> nn.Module | None:
        children = dict(self.encoder.named_children())
        return children.get("encoder", children.get("backbone"))

    def find_features(self) -> None:
        """Run the module once: to refuse what cannot work, and to see which layer classifies."""
        classes, tap, layer = self.main.classifier.out_channels, FeatureTap(), nn.Module()
        with suppress(ValueError):
            layer = find_classifier(self.encoder)
        with layer.register_forward_hook(tap):
            logits = self._probe()
        if logits.ndim != 4 or logits.shape[1] != classes:
            raise UserError(
                f"The module gives {tuple(logits.shape)} for 2 images, but the data has {classes} "
                f"classes. Make it give logits (N, {classes}, h, w), one for each class."
            )
        try:
            tap.refuse_probabilities(logits)
        except ValueError as error:
            raise UserError(str(error)) from None
        fits = isinstance(layer, nn.Conv2d) and (layer.out_channels, layer.groups) == (classes, 1)
        if fits and len(tap.calls) == 1:
            names = {module: name for name, module in self.encoder.named_modules()}
            self.classifier_name = names[layer]

    def _probe(self) -> Tensor:
        device = next(self.encoder.parameters(), self.mean).device
        shape = 2, len(self.mean), *self.padded_size((64, 64))
        images = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(device)
        try:
            with torch.enable_grad(), evaluating(self.encoder):
                return _logits_in(self.encoder(images)).detach()
        except RuntimeError as error:
            raise UserError(
                f"The module fails on images {shape}: {error}\nIf their sides must be a multiple "
                "of some number, set model.options.multiple."
            ) from error


class _NoBranch(Branch):
    """Holds only the identity classifier, which is neither trained nor stored."""

    def __init__(self, classes: int) -> None:
        identity = nn.Conv2d(classes, classes, 1, bias=False, device="meta")
        del identity.weight
        identity.register_buffer("weight", torch.eye(classes)[..., None, None], persistent=False)
        super().__init__(nn.Identity(), identity)


def _logits_in(output: Any) -> Tensor:
    """Hugging Face and torchvision give a mapping, and networks with several heads a tuple."""
    if isinstance(output, Mapping):
        output = output.get("logits", output.get("out"))
    elif isinstance(output, tuple | list):
        output = output[0]
    if not isinstance(output, Tensor):
        raise UserError("The module must return logits, or a dict with them as `logits` or `out`.")
    return output
