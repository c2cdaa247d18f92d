"""The architectures, encoders and options that a config may name.

A run's config can come from anyone. Only listed names reach smp and timm, whose other arguments
can fetch from a hub or unpickle a file.
"""

import inspect
from typing import Annotated, Any

import segmentation_models_pytorch as smp
import timm
from pydantic import Field, TypeAdapter, ValidationError
from torch import nn

from segaug.config import ModelConfig
from segaug.config.model import LIGHT
from segaug.errors import UserError
from segaug.formatting import nearest
from segaug.models.light import LightSegmenter
from segaug.models.paper import PaperDeepLabV3, PaperPSPNet

ARCHITECTURES: dict[str, type[nn.Module]] = smp.MODEL_ARCHITECTURES_MAPPING | {
    LIGHT: LightSegmenter,
    "paper-pspnet": PaperPSPNet,
    "paper-deeplabv3": PaperDeepLabV3,
}
_SET_BY_US = {
    *("self", "kwargs", "encoder_name", "encoder_weights", "in_channels", "classes"),
    *("activation", "upsampling", "aux_params", "normalisation"),
}
_TIMM_OPTIONS = {"drop_path_rate": Annotated[float, Field(ge=0, lt=1)]}


def find_architecture(name: str) -> type[nn.Module]:
    spelled = name.lower().replace("+", "plus")
    if spelled not in ARCHITECTURES:
        raise UserError(
            f"model.arch cannot be {name}. Did you mean {nearest(spelled, ARCHITECTURES)}? "
            f"The architectures are {', '.join(ARCHITECTURES)}."
        )
    return ARCHITECTURES[spelled]


def check_encoder(name: str) -> None:
    known = [*smp.encoders.get_encoder_names(), *(f"tu-{model}" for model in timm.list_models())]
    if name not in known:
        known += [f"tu-{tagged}" for tagged in timm.list_pretrained()]
    if name not in known:
        raise UserError(f"model.encoder cannot be {name}. Did you mean {nearest(name, known, 3)}?")


def typed_options(config: ModelConfig) -> dict[str, Any]:
    """`model.options`, checked against the architecture's signature."""
    parameters = inspect.signature(find_architecture(config.arch).__init__).parameters
    types = {name: it.annotation for name, it in parameters.items() if name not in _SET_BY_US}
    if config.encoder.startswith("tu-"):
        types |= _TIMM_OPTIONS

    options = {}
    for name, value in config.options.items():
        if name not in types:
            raise UserError(
                f"model.options.{name} is not an option of {config.arch}. Did you mean "
                f"{nearest(name, types)}? Its options are {', '.join(types)}."
            )
        try:
            options[name] = TypeAdapter(types[name]).validate_python(value)
        except ValidationError as error:
            reason = error.errors()[0]["msg"].replace("Input should", "it must")
            raise UserError(f"model.options.{name} cannot be {value!r:.80}: {reason}.") from None
    return options
