"""The default model, beside the same network through plain timm in float32.

The plain loop runs the frozen encoder on every batch. Our step includes its share of the views.
"""

from functools import partial
from time import perf_counter

import timm
import torch
import torch.nn.functional as F

from benchmarks.predict import picture
from benchmarks.tables import Row
from benchmarks.timing import DEVICE, milliseconds
from segaug.config import EvalConfig, ModelConfig, load_config
from segaug.data import ClassMap
from segaug.data.synthetic import draw_dataset
from segaug.inference import Predictor
from segaug.models import build_model
from segaug.models.light import BASE_ENCODER, SMALL_ENCODER
from segaug.training import Callbacks, train

CLASSES = ClassMap({str(index): [index] for index in range(11)})
SIZE = (360, 480)
SEEN = (546, 728)  # About 2,000 tokens, as a run on such images chooses.
STEPS, BATCH, CROP = 80, 8, 224


def plain_logits(vit, model, pixels):
    pixels = model.normalise(pixels)
    with torch.no_grad():
        blocks = vit.forward_intermediates(pixels, [5, 8, 11], intermediates_only=True)
    tokens = torch.cat([F.layer_norm(it.movedim(1, 3), it.shape[1:2]) for it in blocks], 3)
    stem = F.interpolate(pixels, [16 * side for side in tokens.shape[1:3]], mode="bilinear")
    return model.main((tokens.movedim(3, 1), stem)).logits


@torch.no_grad()
def plainly(vit, model, image):
    pixels = torch.from_numpy(image).to(DEVICE).permute(2, 0, 1)[None].float()
    logits = plain_logits(vit, model, F.interpolate(pixels, SEEN, mode="bilinear"))
    return F.interpolate(logits, SIZE, mode="bilinear").argmax(1).cpu()


def plain_step(vit, model):
    optimiser = torch.optim.AdamW(model.main.train().parameters())
    pixels = 255 * torch.rand(BATCH, 3, CROP, CROP, device=DEVICE)
    masks = torch.randint(len(CLASSES), (BATCH, CROP, CROP), device=DEVICE)

    def step():
        logits = F.interpolate(plain_logits(vit, model, pixels), CROP, mode="bilinear")
        optimiser.zero_grad()
        F.cross_entropy(logits, masks).backward()
        optimiser.step()

    return milliseconds(step)[0]


class Clock(Callbacks):
    def planned(self, plan):
        self.start = perf_counter()

    def trained(self, step, loss, seconds_per_step):
        self.milliseconds = 1000 * (perf_counter() - self.start) / step


def our_step(encoder, data, out):
    words = f"model.encoder={encoder} model.pretrained=false data.size={max(SEEN)} train.frozen=1"
    words += f" train.steps={STEPS} train.batch_size={BATCH} train.crop={CROP}"
    train(load_config(None, [*words.split(), f"data.root={data}", f"out={out}"]), clock := Clock())
    return clock.milliseconds


def rows(scratch):
    draw_dataset(data := scratch / "data", train=8, val=1, size=SIZE)
    for name, encoder in (("small", SMALL_ENCODER), ("base", BASE_ENCODER)):
        config = ModelConfig(arch="light", encoder=encoder, pretrained=False)
        model = build_model(config, len(CLASSES)).eval().place_on(DEVICE)
        vit = timm.create_model(encoder[3:], dynamic_img_size=True).eval().to(DEVICE)
        ours = Predictor(model, CLASSES, EvalConfig(), DEVICE, size=max(SEEN))
        calls = partial(plainly, vit, model, picture(SIZE)), partial(ours, picture(SIZE))
        yield Row(f"The {name} encoder, {SIZE[1]}×{SIZE[0]}", *milliseconds(*calls))
        times = plain_step(vit, model), our_step(encoder, data, scratch / name)
        yield Row(f"The {name} encoder, a training step of {BATCH} × {CROP}²", *times)
