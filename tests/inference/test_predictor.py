"""The predictor against a plain version that holds full-size logits."""

import tracemalloc

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode

from segaug.config import EvalConfig, ModelConfig
from segaug.data import ClassMap
from segaug.errors import UserError
from segaug.inference import Predictor, predictor, windows
from segaug.inference.sampling import best_class
from segaug.models import Segmenter, build_model
from segaug.models.geometry import Geometry
from segaug.models.segmenter import Branch


def class_map(count):
    return ClassMap({f"class {index}": [index] for index in range(count)})


def make(model, **settings):
    classes = class_map(model.classifiers[0].out_channels)
    return Predictor(model, classes, EvalConfig(**{"precision": "float32"} | settings), "cpu")


def network(arch="fpn", classes=5, **settings):
    settings = {"arch": arch, "encoder": "resnet18", "pretrained": False} | settings
    return build_model(ModelConfig(**settings), classes).eval()


def pooling_model(stride, classes):
    """A linear map of each cell's mean colour: cheap, and the same in any window."""
    main = Branch(torch.nn.AvgPool2d(stride), torch.nn.Conv2d(3, classes, 1))
    return Segmenter(torch.nn.Identity(), main, None, Geometry(stride), False, ([0.5] * 3,) * 2)


def noise(height, width):
    return np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)


@torch.no_grad()
def plain_logits(model, image):
    """Pad, predict, upsample, crop: for an image (3, H, W)."""
    size = tuple(image.shape[1:])
    logits = model(image[None])[0].logits
    padded = model.padded_size(size)
    logits = F.interpolate(logits, padded, mode="bilinear", align_corners=model.align_corners)
    return logits[0, :, : size[0], : size[1]]


def channels_first(image):
    return torch.from_numpy(image).permute(2, 0, 1)


def assert_close(ours, expected, tolerance=1e-4):
    assert np.abs(ours - np.asarray(expected)).max() <= tolerance * abs(expected).max()


@pytest.fixture
def thin_bands(monkeypatch):
    monkeypatch.setitem(predictor.BAND_VALUES, "cpu", 1)


@pytest.mark.parametrize("arch", ["fpn", "unet", "paper-pspnet"])
@pytest.mark.parametrize("size", [(50, 70), (1, 1), (97, 33)])
def test_a_whole_image(arch, size, thin_bands):
    model, image = network(arch), noise(*size)
    logits, labels = make(model).logits(image), make(model).predict(image)
    assert_close(logits, plain_logits(model, channels_first(image)))
    assert labels.dtype == np.uint8
    np.testing.assert_array_equal(labels, logits.argmax(0))


@pytest.mark.parametrize("window", [(50, 70), (128, 128)])
def test_a_window_that_covers_the_image_changes_nothing(window):
    model, image = network(), noise(50, 70)
    np.testing.assert_array_equal(
        make(model, window=window).logits(image), make(model).logits(image)
    )


@pytest.mark.parametrize("arch", ["fpn", "paper-deeplabv3"])
@pytest.mark.parametrize("flip", [False, True])
def test_sliding_windows_and_flips(arch, flip, thin_bands):
    model, image = network(arch), noise(75, 130)
    total, count = torch.zeros(5, 75, 130), torch.zeros(75, 130)
    for top in (0, 30):
        for left in (0, 40, 70):
            place = (..., slice(top, top + 45), slice(left, left + 60))
            window = channels_first(image)[place]
            logits = plain_logits(model, window)
            if flip:
                logits = (logits + plain_logits(model, window.flip(2)).flip(2)) / 2
            total[place] += logits
            count[place] += 1
    assert_close(make(model, window=(45, 60), flip=flip).logits(image), total / count)


@pytest.mark.parametrize("scales", [[0.5], [2.0], [0.5, 1.0, 1.5]])
@pytest.mark.parametrize("window", [None, 48])
def test_scales_are_averaged_at_the_images_size(scales, window):
    model, image = pooling_model(1, 4), noise(64, 128)
    expected = 0
    for scale in scales:
        scaled = F.interpolate(channels_first(image)[None].float(), None, scale, "bilinear")
        logits = plain_logits(model, scaled[0])[None]
        expected += F.interpolate(logits, (64, 128), mode="bilinear")[0] / len(scales)
    ours = make(model, scales=scales, window=window).logits(image)
    # A window has no neighbour to interpolate with at its edge.
    assert (np.abs(ours - expected.numpy()) < 1e-4).mean() > (0.7 if window else 0.9999)


@pytest.mark.parametrize("scale", [0.533, 0.75, 1.25])
def test_an_edge_stays_in_place_at_any_scale(scale):
    model, image = pooling_model(4, 2), np.zeros((90, 301, 3), np.uint8)
    image[:, 201:] = 255
    with torch.no_grad():
        model.classifiers[0].bias.zero_()
        model.classifiers[0].weight.copy_(torch.tensor([-1.0, 1]).view(2, 1, 1, 1))
    labels = make(model, scales=[scale], flip=True, window=64).predict(image)
    assert (labels[:80, :200] == 0).all()
    assert (labels[:80, 202:] == 1).all()


class LargestTensor(TorchDispatchMode):
    bytes = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and not func.is_view:
            self.bytes = max(self.bytes, result.untyped_storage().nbytes())
        return result


def test_a_huge_image_is_split_by_default():
    colors = np.array([[255, 0, 0], [0, 255, 0], [0, 0, 255]], np.uint8)
    expected = (np.add.outer(np.arange(5) * 2, np.arange(4)) % 3).repeat(900, 0).repeat(1100, 1)
    model, image = pooling_model(8, 3), colors[expected]
    with torch.no_grad():
        model.classifiers[0].bias.zero_()
        model.classifiers[0].weight.copy_(torch.eye(3).view(3, 3, 1, 1))
    tracemalloc.start()
    with LargestTensor() as largest:
        labels = make(model).predict(image)
    in_numpy = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(largest.bytes, in_numpy) < 2 * expected.size  # The logits would take 12 a pixel.
    assert (labels == expected).mean() > 0.995


@pytest.mark.parametrize("classes", [2, 150, 3000])
@pytest.mark.parametrize("size", [(10_000, 10_000), (2160, 3840), (17, 300_000)])
def test_default_windows_cover_every_pixel_once_in_all(size, classes):
    for side, spans in zip(size, windows.plan_windows(size, 1, EvalConfig(), classes), strict=True):
        total = torch.zeros(side)
        for span in spans:
            assert span.length == spans[0].length <= windows.SPLIT_SIDE
            total[span.pixels] += span.weights
        torch.testing.assert_close(total, torch.ones(side))


def test_best_class_is_argmax_with_ties():
    scores = torch.randint(-3, 3, (9, 300, 41)).float()
    assert torch.equal(best_class(scores.clone()).long(), scores.argmax(1))


def test_labels_past_255():
    model, image = pooling_model(2, 300), noise(20, 30)
    with torch.no_grad():
        model.classifiers[0].bias[299] = 100
    assert (make(model).predict(image) == 299).all()


def test_bfloat16_stays_close():
    model, image = network(), noise(64, 64)
    assert_close(make(model, precision="bfloat16").logits(image), make(model).logits(image), 0.05)


def test_a_model_in_training_is_left_alone():
    model = network("deeplabv3plus", aux_weight=0.4).train()
    model.encoder.bn1.eval()
    modes = [module.training for module in model.modules()]
    weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    random_state = torch.get_rng_state()
    make(model, flip=True).predict(noise(40, 40))
    assert [module.training for module in model.modules()] == modes
    assert torch.equal(torch.get_rng_state(), random_state)
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)


def test_paths_pictures_and_views_are_images(tmp_path):
    predict, image = make(pooling_model(2, 4)), noise(20, 30)
    Image.fromarray(image).save(tmp_path / "a.png")
    backwards = image[..., ::-1].copy()[..., ::-1]
    for given in (tmp_path / "a.png", str(tmp_path / "a.png"), Image.fromarray(image), backwards):
        np.testing.assert_array_equal(predict(given), predict(image))
    for wrong in (image / 255, image[..., 0], image[None], image[:0]):
        with pytest.raises(UserError, match=r"uint8 \(H, W, 3\)"):
            predict(wrong)


@pytest.mark.parametrize("settings", [{}, {"flip": True, "window": 32, "scales": [0.75, 1]}])
def test_a_list_is_batched_and_gives_what_each_image_gives(settings, tmp_path):
    model, batches = network(), []
    images = [np.roll(noise(*size), k, 0) for k, size in enumerate([(40, 50)] * 3 + [(33, 50)])]
    Image.fromarray(images[1]).save(tmp_path / "a.png")
    expected = [make(model, **settings).predict(image) for image in images]
    model.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0])))
    given = [images[0], tmp_path / "a.png", channels_first(images[2]) / 255, images[3]]
    for labels, alone in zip(make(model, **settings).predict(given), expected, strict=True):
        assert (labels == alone).mean() > 0.999
    assert settings or batches == [3, 1]
    assert make(model).predict([]) == []


def test_probabilities_are_the_softmax():
    model, image = network(), noise(40, 50)
    expected = plain_logits(model, channels_first(image)).double().softmax(0)
    assert_close(make(model).probabilities(image), expected)


@pytest.mark.parametrize("shape", [(256, 128), (32, 16), (64, 32)])
def test_the_size_resizes_the_image_and_not_its_result(shape):
    model, image = pooling_model(2, 4), noise(*shape)
    small = Image.fromarray(image).resize((32, 64), Image.Resampling.BILINEAR)
    with torch.no_grad():
        logits = model(channels_first(np.array(small))[None])[0].logits
    sized = Predictor(model, class_map(4), EvalConfig(precision="float32"), "cpu", size=64)
    assert_close(sized.logits(image), F.interpolate(logits, shape, mode="bilinear")[0], 0.02)


@pytest.mark.parametrize("kind", ["16 bits", "turned"])
def test_an_opened_picture_gives_what_its_file_gives(kind, tmp_path):
    predict, path = make(pooling_model(1, 4)), tmp_path / ("a.jpg" if kind == "turned" else "a.png")
    exif = Image.Exif()
    exif[274] = 6
    if kind == "turned":
        Image.fromarray(noise(20, 30)).save(path, exif=exif)
    else:
        Image.fromarray(noise(20, 30)[..., 0] * np.uint16(257)).save(path)
    np.testing.assert_array_equal(predict.logits(Image.open(path)), predict.logits(path))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("arch", ["fpn", "deeplabv3plus", "unet", "paper-pspnet"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_a_gpu_agrees_with_the_cpu(arch, precision):
    model, image = network(arch), noise(300, 200)
    settings = {"scales": [0.75, 1], "flip": True, "window": 128}
    expected = make(model, **settings).logits(image)
    on_gpu = Predictor(model, class_map(5), EvalConfig(precision=precision, **settings), "cuda")
    logits = on_gpu.logits(image)
    assert_close(logits, expected, 0.06 if precision == "bfloat16" else 0.01)
    assert (on_gpu.predict(image) == logits.argmax(0)).mean() > 0.999
