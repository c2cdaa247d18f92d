"""The paper's recipes against the parameter counts that its architectures imply."""

import pytest
import torch
import torchvision

from segaug.config import load_config
from segaug.models import build_model


def conv_bn(inputs, outputs, side):
    return inputs * outputs * side * side + 2 * outputs


def deep_stem_resnet101():
    with torch.device("meta"):
        plain = torchvision.models.resnet101()
    stages = sum(it.numel() for name, it in plain.named_parameters() if name.startswith("layer"))
    stem = conv_bn(3, 64, 3) + conv_bn(64, 64, 3) + conv_bn(64, 128, 3)
    wider_first_block = (128 - 64) * (64 + 256)
    return stem + stages + wider_first_block


CLASSIFIER = 512 * 19 + 19
AUXILIARY = conv_bn(1024, 512, 3) + 512 + CLASSIFIER
CONTEXT = {
    "pspnet": 4 * conv_bn(2048, 512, 1) + conv_bn(4096, 512, 3),
    "deeplabv3": 2 * conv_bn(2048, 256, 1) + 3 * conv_bn(2048, 256, 3) + conv_bn(1280, 512, 1),
}


@pytest.mark.parametrize("name", CONTEXT)
def test_the_networks_are_the_papers(name):
    model = build_model(load_config(f"cityscapes-{name}").model, 19, pretrained=False)
    count = sum(it.numel() for it in model.parameters() if it.requires_grad)
    assert count == deep_stem_resnet101() + CONTEXT[name] + CLASSIFIER + AUXILIARY

    heads = model.to("meta")(torch.empty(8, 3, 769, 769, device="meta"))
    assert [head.features.shape for head in heads] == [(8, 512, 97, 97)] * 2
    assert [layer.weight.shape for layer in model.classifiers] == [(19, 512, 1, 1)] * 2


@pytest.mark.parametrize("name", CONTEXT)
def test_the_pairs_of_recipes_differ_in_isda_alone(name):
    plain, isda = (load_config(f"cityscapes-{name}{end}").model_dump() for end in ("", "-isda"))
    assert {key for key in plain if plain[key] != isda[key]} == {"out", "isda"}
    assert plain["isda"]["strength"] == 0
    paper = {"strength": 7.5, "covariance": "diagonal", "memory": None, "balance": 0}
    assert paper.items() <= isda["isda"].items()
