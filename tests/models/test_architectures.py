"""One suite for every architecture."""

import pytest
import segmentation_models_pytorch as smp
import torch
import torch.nn.functional as F

from segaug.config import ModelConfig
from segaug.errors import UserError
from segaug.models import build_model
from segaug.models.catalogue import ARCHITECTURES

SMALL_DPT = {"decoder_intermediate_channels": [16, 16, 32, 32], "decoder_fusion_channels": 16}


def small(arch, **settings):
    if arch == "light":
        settings = {"encoder": "tu-test_vit"} | settings
    if arch == "dpt":
        settings = {"encoder": "tu-test_vit", "options": SMALL_DPT} | settings
    return ModelConfig(**{"arch": arch, "encoder": "resnet18", "pretrained": False} | settings)


def pixels(*shape):
    return torch.randint(256, shape, dtype=torch.uint8)


@pytest.mark.parametrize("arch", smp.MODEL_ARCHITECTURES_MAPPING)
def test_upsampled_logits_are_plain_smps(arch):
    config = small(arch)
    torch.manual_seed(1)
    model = build_model(config, 5).eval()
    torch.manual_seed(1)
    extra = {"dynamic_img_size": True} if arch == "dpt" else {}
    plain = smp.create_model(arch, config.encoder, None, classes=5, **config.options, **extra)

    images = pixels(1, 3, 128, 160)
    mean, std = (
        ([0.5] * 3,) * 2 if arch == "dpt" else ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    )
    normalised = (images / 255 - torch.tensor(mean).view(3, 1, 1)) / torch.tensor(std).view(3, 1, 1)
    with torch.no_grad():
        (head,) = model(images)
        expected = plain.eval()(normalised)
    upsampled = F.interpolate(head.logits, (128, 160), mode="bilinear", align_corners=True)
    torch.testing.assert_close(upsampled, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_trains_at_an_odd_size_with_no_idle_parameter(arch):
    model = build_model(small(arch, aux_weight=0 if arch in ("dpt", "light") else 0.4), 3)
    model.to(memory_format=torch.channels_last)
    heads = model(pixels(2, 3, 50, 70))
    assert len(heads) == len(model.classifiers) == (1 if arch in ("dpt", "light") else 2)
    for head, classifier in zip(heads, model.classifiers, strict=True):
        torch.testing.assert_close(classifier(head.features), head.logits)
    sum(head.logits.square().mean() for head in heads).backward()
    for name, parameter in model.named_parameters():
        assert parameter.requires_grad == (parameter.grad is not None), name
    assert len(model.eval()(pixels(1, 3, 1, 1))) == 1


@pytest.mark.parametrize("arch", ["fpn", "deeplabv3", "pan", "upernet", "unet", "paper-pspnet"])
@pytest.mark.parametrize("side", [32, 160])
def test_smallest_batch_is_what_batchnorm_accepts(arch, side):
    model = build_model(small(arch), 2)
    smallest = model.smallest_batch((side, side))
    assert model.training
    try:
        with torch.no_grad():
            model(pixels(1, 3, side, side))
    except ValueError:
        assert smallest == 2
    else:
        assert smallest == 1


@pytest.mark.parametrize(
    ("arch", "encoder"),
    [
        ("segformer", "mit_b0"),
        ("upernet", "tu-convnext_atto"),
        ("fpn", "tu-swin_tiny_patch4_window7_224"),
        ("unet", "tu-mobilenetv3_small_050"),
        ("deeplabv3plus", "mobilenet_v2"),
        ("dpt", "tu-deit_tiny_patch16_224"),
    ],
)
def test_other_encoders_take_any_size(arch, encoder):
    model = build_model(small(arch, encoder=encoder), 2).eval()
    with torch.no_grad():
        logits = model(pixels(1, 3, 45, 250))[0].logits
    height, width = model.padded_size((45, 250))
    assert logits.shape[2] / height == pytest.approx(logits.shape[3] / width)


def test_an_encoder_of_one_size_names_it():
    model = build_model(small("fpn", encoder="tu-maxvit_rmlp_pico_rw_256"), 2)
    assert model.padded_size((50, 70)) == (256, 256)
    with pytest.raises(UserError, match=r"at most 256×256.*train\.crop"):
        model.smallest_batch((300, 300))


def test_pads_as_little_as_needed():
    assert build_model(small("fpn"), 2).padded_size((360, 480)) == (384, 480)
    assert build_model(small("deeplabv3plus"), 2).padded_size((360, 480)) == (368, 480)
    paper = build_model(small("paper-pspnet"), 2)
    assert paper.padded_size((769, 1024)) == (769, 1025)
    assert paper.align_corners
    assert not build_model(small("fpn"), 2).align_corners
    assert build_model(small("fpn", align_corners=True), 2).align_corners


@pytest.mark.parametrize("arch", ["fpn", "paper-deeplabv3"])
def test_compiles_to_one_graph(arch):
    model = build_model(small(arch, encoder="tu-resnet10t", aux_weight=0.4), 3)
    assert len(torch.compile(model, fullgraph=True, backend="eager")(pixels(2, 3, 50, 70))) == 2
