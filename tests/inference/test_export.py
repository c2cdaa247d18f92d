import json

import numpy as np
import onnxruntime
import pytest
import torch

from segaug.config import EvalConfig, ModelConfig
from segaug.data import Bands, ClassMap
from segaug.errors import UserError
from segaug.inference import Predictor
from segaug.inference.export import export_onnx
from segaug.models import build_model

CLASSES = ClassMap({"road": [0], "car": [1], "sky": [2]})


def make(arch, size=None, **settings):
    encoder = "tu-test_vit" if arch == "light" else "tu-resnet10t"
    model = build_model(ModelConfig(arch=arch, encoder=encoder, pretrained=False), 3)
    with torch.no_grad():
        for _ in range(20):  # BatchNorm's statistics bring the logits to a trained model's size.
            model(255 * torch.rand(2, 3, 32, 32))
    return Predictor(model, CLASSES, EvalConfig(precision="float32", **settings), "cpu", size=size)


@pytest.mark.parametrize(
    ("arch", "scale", "size"),
    [
        ("fpn", 1, None),
        ("deeplabv3plus", 0.533, None),
        ("paper-pspnet", 1, None),
        ("fpn", 1, 80),
        ("light", 1, 112),
    ],
)
def test_onnxruntime_gives_torchs_logits_at_any_size(arch, scale, size, tmp_path):
    predictor = make(arch, size, scales=[scale])
    assert export_onnx(predictor, tmp_path / "model.onnx") == []
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert session.get_inputs()[0].shape == ["batch", 3, "height", "width"]
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == CLASSES.names

    for shape in [(1, 96, 128, 3), (3, 131, 77, 3), (1, 9, 20, 3)]:
        images = np.random.default_rng(1).integers(256, size=shape, dtype=np.uint8)
        logits, labels = session.run(None, {"images": images.transpose(0, 3, 1, 2)})
        np.testing.assert_allclose(logits, [*map(predictor.logits, images)], atol=1e-3)
        np.testing.assert_array_equal(labels, logits.argmax(1))


def test_several_scales_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"eval\.scales=1"):
        export_onnx(make("fpn", scales=[0.5, 1]), tmp_path / "model.onnx")


@pytest.mark.parametrize(("arch", "size"), [("fpn", None), ("unet", 100)])
def test_windows_are_in_the_graph(arch, size, tmp_path):
    predictor = make(arch, size, window=(40, 64))
    assert export_onnx(predictor, tmp_path / "model.onnx") == []
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for shape in [(2, 96, 131, 3), (1, 30, 200, 3), (1, 40, 64, 3)]:
        images = np.random.default_rng(1).integers(256, size=shape, dtype=np.uint8)
        (logits,) = session.run(["logits"], {"images": images.transpose(0, 3, 1, 2)})
        np.testing.assert_allclose(logits, [*map(predictor.logits, images)], atol=1e-3)


def test_bands_are_scaled_in_the_graph(tmp_path):
    bands = Bands([(0, 4000), (-1, 1), (10, 20), (900, 1000)], nodata=-9999)
    model = build_model(ModelConfig(encoder="tu-test_resnet", pretrained=False), 3, bands=4)
    predictor = Predictor(model, CLASSES, EvalConfig(precision="float32"), "cpu", bands)
    export_onnx(predictor, tmp_path / "model.onnx")
    image = np.random.default_rng(0).uniform(-2, 2000, (40, 50, 4)).astype(np.float32)
    image[:9], image[20, :, 1], image[30, :, 2] = -9999, np.nan, np.inf
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (logits,) = session.run(["logits"], {"images": image.transpose(2, 0, 1)[None]})
    np.testing.assert_allclose(logits[0], predictor.logits(image), atol=1e-3)
