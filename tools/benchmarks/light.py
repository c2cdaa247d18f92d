"""Predicting with the default model, beside the same network through plain timm in float32."""

from functools import partial

import timm
import torch
import torch.nn.functional as F

from benchmarks.predict import picture
from benchmarks.tables import Row
from benchmarks.timing import DEVICE, milliseconds
from segaug.config import EvalConfig, ModelConfig
from segaug.data import ClassMap
from segaug.inference import Predictor
from segaug.models import build_model
from segaug.models.light import BASE_ENCODER, SMALL_ENCODER

CLASSES = ClassMap({str(index): [index] for index in range(11)})
SIZE = (360, 480)
SEEN = (546, 728)  # About 2,000 tokens, as a run on such images chooses.


@torch.no_grad()
def plainly(vit, model, image):
    pixels = torch.from_numpy(image).to(DEVICE).permute(2, 0, 1)[None].float()
    pixels = model.normalise(F.interpolate(pixels, SEEN, mode="bilinear"))
    blocks = vit.forward_intermediates(pixels, [5, 8, 11], intermediates_only=True)
    tokens = torch.cat([F.layer_norm(it.movedim(1, 3), it.shape[1:2]) for it in blocks], 3)
    stem = F.interpolate(pixels, [16 * side for side in tokens.shape[1:3]], mode="bilinear")
    logits = model.main((tokens.movedim(3, 1), stem)).logits
    return F.interpolate(logits, SIZE, mode="bilinear").argmax(1).cpu()


def rows(scratch):
    for name, encoder in (("small", SMALL_ENCODER), ("base", BASE_ENCODER)):
        config = ModelConfig(arch="light", encoder=encoder, pretrained=False)
        model = build_model(config, len(CLASSES)).eval().place_on(DEVICE)
        vit = timm.create_model(encoder[3:], dynamic_img_size=True).eval().to(DEVICE)
        ours = Predictor(model, CLASSES, EvalConfig(), DEVICE, size=max(SEEN))
        calls = partial(plainly, vit, model, picture(SIZE)), partial(ours, picture(SIZE))
        yield Row(f"The {name} encoder, {SIZE[1]}×{SIZE[0]}", *milliseconds(*calls))
