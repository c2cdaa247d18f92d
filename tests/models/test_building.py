import huggingface_hub
import pytest
import safetensors.torch
import segmentation_models_pytorch as smp
import timm
import torch

from segaug.config import load_config
from segaug.errors import UserError
from segaug.models import build_model, encoders, load_weights, save_weights
from segaug.models.segmenter import evaluating


def build(*settings, classes=3):
    return build_model(load_config(None, ["model.pretrained=false", *settings]).model, classes)


def test_options_arrive_as_text_and_are_typed():
    model = build(
        "model.arch=DeepLabV3+",
        "model.options.encoder_output_stride=8",
        "model.options.decoder_channels=48",
        "model.options.decoder_atrous_rates=[2, 4, 6]",
        "model.options.decoder_aspp_separable=false",
        "model.options.decoder_aspp_dropout=1e-1",
        "model.options.drop_path_rate=0.1",
    )
    pyramid = model.main.decoder.aspp[0]
    assert model.classifiers[0].in_channels == 48
    assert model.encoder.output_stride == 8
    assert pyramid.convs[3][0].dilation == (6, 6)
    assert pyramid.project[-1].p == 0.1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("model.arch=unett", "Did you mean unet?"),
        ("model.encoder=tu-resnet_18", "Did you mean tu-resnet18"),
        ("model.encoder=tu-hf-hub:someone/model", "model.encoder cannot be"),
        ("model.encoder=tu-resnet18.no_such_tag", "model.encoder cannot be"),
        ("model.options.decoder_droput=0", "Did you mean decoder_dropout?"),
        ("model.options.checkpoint_path=x.pt", "not an option of fpn"),
        ("model.options.classes=7", "not an option of fpn"),
        ("model.options.decoder_dropout=much", "decoder_dropout cannot be 'much'"),
        ("model.options.decoder_segmentation_channels=50", "cannot be built.*divisible"),
        ("model.arch=linknet model.encoder=mit_b0", "cannot be built on model.encoder=mit_b0"),
        ("model.encoder_weights=nowhere.safetensors", "nowhere.safetensors does not exist"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(UserError, match=message):
        build(*settings.split())


def test_a_failed_download_gives_the_remedy(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(UserError, match=r"could not be downloaded.*model\.pretrained=false"):
        build("model.pretrained=true")


@pytest.mark.parametrize("name", ["resnet18", "convnext_atto"])
def test_an_encoder_starts_from_a_half_precision_timm_file(name, tmp_path):
    source, path = timm.create_model(name).half(), tmp_path / "encoder.safetensors"
    safetensors.torch.save_file(source.state_dict(), path)
    settings = ["model.pretrained=true", f"model.encoder_weights={path}"]

    encoder = build(f"model.encoder=tu-{name}", *settings).encoder.eval()
    images = torch.randn(1, 3, 64, 64)
    expected = source.float().eval().forward_intermediates(images, intermediates_only=True)
    torch.testing.assert_close(encoder(images)[-1], expected[-1])
    with pytest.raises(UserError, match="does not fit the encoder"):
        build("model.encoder=tu-resnet34", *settings)


def test_weights_survive_a_round_trip(tmp_path):
    source = torch.nn.SyncBatchNorm.convert_sync_batchnorm(build())
    source.to(memory_format=torch.channels_last).mean += 1
    save_weights(source, tmp_path / "model.safetensors")
    copy = build()
    load_weights(copy, tmp_path / "model.safetensors")
    torch.testing.assert_close(copy.state_dict(), source.state_dict(), rtol=0, atol=0)


def test_unfit_weights_are_refused(tmp_path):
    model, path = build(), tmp_path / "model.safetensors"
    with pytest.raises(UserError, match="does not exist"):
        load_weights(model, path)
    save_weights(model, path)
    with pytest.raises(UserError, match=r"classifier.weight has the shape \(3,"):
        load_weights(build(classes=4), path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UserError, match="damaged"):
        load_weights(model, path)
    safetensors.torch.save_file(model.state_dict(), path, {"format_version": "99"})
    with pytest.raises(UserError, match="format version 99"):
        load_weights(model, path)


@pytest.mark.parametrize(
    ("encoder", "timm_name"),
    [("inceptionv4", "inception_v4"), ("xception", "legacy_xception"), ("dpn68", "dpn68")],
)
def test_an_encoder_from_a_file_gets_its_own_normalisation(encoder, timm_name):
    model, card = build(f"model.encoder={encoder}"), timm.get_pretrained_cfg(timm_name)
    assert (model.mean.flatten() / 255).tolist() == pytest.approx(card.mean)
    assert (model.std.flatten() / 255).tolist() == pytest.approx(card.std)


def test_every_smp_encoder_is_asked_for_weights_that_it_has(monkeypatch):
    for name, entry in smp.encoders.encoders.items():
        assert encoders.weights_tag(name) in entry["pretrained_settings"]

    def download(repository, **_):
        raise OSError(repository)

    monkeypatch.setattr(smp.encoders, "hf_hub_download", download)
    with pytest.raises(UserError, match=r"smp-hub/dpn68b\.imagenet-?\+?5k"):
        build("model.encoder=dpn68b", "model.pretrained=true")


def test_an_encoders_file_adapts_to_the_bands(tmp_path):
    source, path = timm.create_model("resnet10t"), tmp_path / "encoder.safetensors"
    safetensors.torch.save_file(source.state_dict(), path)
    config = load_config(None, ["model.encoder=tu-resnet10t", f"model.encoder_weights={path}"])
    grey = torch.randn(1, 1, 32, 32)
    for bands in (1, 6):
        first = build_model(config.model, 2, bands=bands).encoder.model.conv1[0]
        expected = source.conv1[0](grey.expand(1, 3, -1, -1))
        torch.testing.assert_close(first(grey.expand(1, bands, -1, -1)), expected)


def test_layers_that_cache_in_eval_mode_follow_their_weights(tmp_path):
    """TinyViT keeps its attention biases from its first call in eval mode until `train()`."""
    source, images = build("model.encoder=tu-tiny_vit_5m_224"), 255 * torch.rand(1, 3, 64, 64)
    with evaluating(source):
        source(images)
    with torch.no_grad():
        for name, parameter in source.named_parameters():
            parameter += torch.randn_like(parameter) * ("attention_biases" in name)
        save_weights(source, tmp_path / "model.safetensors")
        loaded = build("model.encoder=tu-tiny_vit_5m_224")
        load_weights(loaded, tmp_path / "model.safetensors")
        logits = [model.eval()(images)[0].logits for model in (source, loaded)]
        expected = source.train().eval()(images)[0].logits
    torch.testing.assert_close(logits, [expected] * 2)
