"""The light decoder on a ViT: its cached features, its phases, and the plan for a budget."""

import signal

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from safetensors.torch import load_file

import segaug
from segaug.config import ModelConfig, load_config
from segaug.data.loader import Crops
from segaug.errors import Stopped, UserError
from segaug.mixing import ClassMix, CutMix
from segaug.models import build_model
from segaug.run import Run
from segaug.training import Callbacks, budget, build, speeds, timekeeper, train
from segaug.training.defaults import few_label_settings, self_training_start, with_model_defaults
from segaug.training.mixing import mix_crops
from segaug.training.muon import Muon
from segaug.training.token_noise import augment_tokens
from segaug.training.trainer import Trainer

TINY = [
    *("model.encoder=tu-test_vit", "model.pretrained=false", "device=cpu", "train.batch_size=4"),
    *("model.options.decoder_channels=16,8,8", "train.precision=float32", "eval.precision=float32"),
]
HALF = "data.labelled_share=0.5"


@pytest.fixture
def light(blocks, tmp_path):
    return lambda *more: load_config(
        None, [*TINY, f"data.root={blocks}", f"out={tmp_path}/run", *more]
    )


def weights(config):
    return load_file(Run(config.out).weights_file)


@pytest.mark.parametrize(
    ("words", "arch"),
    [
        ("train.lr=0.1", "light"),
        ("model.encoder=tu-vit_base_patch16_224", "light"),
        ("model.arch=unet", "unet"),
        ("model.arch=fpn", "fpn"),
        ("model.encoder=tu-resnet18", "fpn"),
        ("model.pretrained=false", "fpn"),
        ("model.options.decoder_dropout=0", "fpn"),
    ],
)
def test_a_config_that_names_a_model_keeps_its_meaning(words, arch):
    given = load_config(None, [words])
    config = with_model_defaults(given)
    assert config.model.arch == arch
    assert (config == given) == (arch != "light")
    assert config.train.lr == 0.1 or words != "train.lr=0.1"


@pytest.mark.parametrize(("name", "arch"), [("test_vit", "light"), ("test_resnet", "fpn")])
def test_an_encoders_file_tells_which_default_it_is_for(name, arch, tmp_path):
    safetensors.torch.save_file(timm.create_model(name).state_dict(), tmp_path / "a.safetensors")
    config = load_config(None, [f"model.encoder_weights={tmp_path}/a.safetensors"])
    assert with_model_defaults(config).model.arch == arch


@pytest.mark.parametrize(
    "name", ["vit_small_patch8_224", "vit_small_patch14_reg4_dinov2", "deit_tiny_patch16_224"]
)
def test_the_tokens_are_timms_in_any_precision(name):
    model = build_model(
        ModelConfig(arch="light", encoder=f"tu-{name}", pretrained=False), 2, bands=4
    )
    plain = timm.create_model(name, in_chans=4, num_classes=0, dynamic_img_size=True).eval()
    for block in model.encoder.model.blocks:  # Or attention would hardly count.
        torch.nn.init.normal_(block.attn.qkv.weight, std=0.08)
        getattr(block.ls1, "gamma", torch.ones(1)).data.fill_(1)
    plain.load_state_dict(model.encoder.model.state_dict())
    images = torch.randn(2, 4, 3 * model.encoder.patch, 5 * model.encoder.patch)
    with torch.no_grad():
        blocks = plain.forward_intermediates(images, [5, 8, 11], intermediates_only=True)
        expected = torch.cat([(it - it.mean(1, True)) / it.std(1, False, True) for it in blocks], 1)
        torch.testing.assert_close(model.eval().encoder(images), expected, atol=1e-2, rtol=1e-3)
        with torch.autocast("cpu", torch.bfloat16):
            assert (model.encoder(images) - expected).norm() < 0.1 * expected.norm()


@pytest.mark.parametrize("mixer", [CutMix, ClassMix])
def test_a_token_moves_with_its_pixels_and_labels(mixer):
    cells = torch.arange(4 * 5 * 6).view(4, 1, 5, 6)

    def spread(unit):  # Each pixel holds its cell's number, and its place in that cell.
        within = torch.arange(unit * unit).view(unit, unit).repeat(5, 6)
        return cells.repeat_interleave(unit, 2).repeat_interleave(unit, 3) * 1000 + within

    crops = Crops(
        spread(16).expand(-1, 3, -1, -1), spread(8)[:, 0] // 1000, cells.expand(-1, 2, -1, -1)
    )
    images, labels, tokens = mix_crops(mixer(p=1), crops)
    assert not torch.equal(tokens, crops.tokens)
    cells = tokens[:, :1]
    assert torch.equal(images, spread(16).expand(-1, 3, -1, -1))
    assert torch.equal(labels, spread(8)[:, 0] // 1000)


def test_a_tokens_noise_has_its_own_classs_covariance():
    torch.manual_seed(0)
    cells = torch.tensor([0, 7, 255], dtype=torch.uint8)[torch.randint(3, (8, 48, 64))]
    tokens, labels = (
        torch.zeros(8, 48, 64, 3),
        cells.repeat_interleave(8, 1).repeat_interleave(8, 2),
    )
    for label in cells.unique():
        tokens[cells == label] = torch.randn((cells == label).sum(), 3) @ torch.randn(3, 3) + label
    noisy = augment_tokens(Crops(None, labels, tokens.movedim(3, 1)), 0.3).tokens.movedim(1, 3)
    for label in cells.unique():
        noise, own = ((it[cells == label]).numpy().T for it in (noisy - tokens, tokens))
        expected = 0.3 * np.cov(own)
        np.testing.assert_allclose(
            noise @ noise.T / own.shape[1], expected, atol=expected.max() / 20
        )


@pytest.mark.parametrize(("isda", "differs"), [("auto", True), ("0", False)])
def test_the_tokens_noise_is_part_of_isda(light, tmp_path, isda, differs):
    losses = []
    for noise in (0, 1):
        words = f"isda.strength={isda}", f"isda.token_strength={noise}", f"out={tmp_path}/{noise}"
        train(config := light("train.steps=1", *words))
        losses.append(Run(config.out).log()[0]["loss"])
    assert (losses[0] != losses[1]) == differs


def test_muon_equals_torchs_and_can_skip():
    ours, theirs = (torch.ones(6, 20, requires_grad=True) for _ in range(2))
    muon = Muon([{"params": [ours], "lr": 0.1, "weight_decay": 0.5}], torch.float32)
    reference = torch.optim.Muon([theirs], lr=0.1, weight_decay=0.5, momentum=0.9)
    for fails in (False, True, False, False):
        theirs.grad = torch.randn(6, 20)
        ours.grad, muon.found_inf = theirs.grad / (not fails), torch.tensor(float(fails))
        muon.step()
        if not fails:
            reference.step()
        torch.testing.assert_close(ours, theirs, atol=5e-3, rtol=0)


@pytest.mark.parametrize("frozen", [1, 0.5])
def test_the_encoder_sees_each_view_once_and_learns_only_afterwards(light, monkeypatch, frozen):
    encoded, encode = [], build.LightSegmenter.encode
    monkeypatch.setattr(
        build.LightSegmenter, "encode", lambda *call: encoded.append(1) or encode(*call)
    )
    config = light("train.steps=60", "train.views=12", f"train.frozen={frozen}")
    assert train(config)["miou"] > 0.85
    assert len(encoded) == 12
    torch.manual_seed(0)
    first = build_model(Run(config.out).config().model, 3).state_dict()
    name = "encoder.model.blocks.0.attn.qkv.weight"
    assert torch.equal(weights(config)[name], first[name]) == (frozen == 1)


@pytest.mark.parametrize("stop_at", [3, 9])
def test_a_run_beyond_the_cache_takes_turns_and_resumes_exactly(
    light, interrupt, monkeypatch, tmp_path, stop_at
):
    held, make = [], build.FeatureCache.make
    monkeypatch.setattr(
        build.FeatureCache, "make", lambda it, step: held.append(len(it.views)) or make(it, step)
    )
    words = ["train.steps=12", "train.views=24", "train.frozen=0.67", "data.labelled_share=0.5"]
    words.append("train.cache_gib=0.00065")
    train(straight := light(*words, f"out={tmp_path}/straight"))
    assert 0 < max(held) < 12
    interrupt(light(*words), stop_at)
    train(light(*words))
    torch.testing.assert_close(weights(light()), weights(straight), rtol=0, atol=0)


def test_ctrl_c_ends_the_encoding(light):
    class Impatient(Callbacks):
        count = 0

        def encoded(self, left):
            self.count += 1
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(Stopped, match="step 0"):
        train(light("train.steps=5", "train.views=50"), callbacks := Impatient())
    assert callbacks.count == 1


class Notes(Callbacks, list):
    note = list.append

    def __bool__(self):
        return True


@pytest.fixture
def steady_machine(monkeypatch):
    """Made-up speeds, and a clock that stands still."""
    monkeypatch.setattr(budget, "monotonic", lambda: 0)
    monkeypatch.setattr(speeds.Stopwatch, "encoding", lambda _: lambda tokens: tokens / 1000)
    monkeypatch.setattr(speeds.Stopwatch, "training", lambda *_: speeds.Speeds(0.2, 0.25, 0.5, 1))


@pytest.mark.usefixtures("steady_machine")
def test_a_budget_becomes_a_plan_that_resumes_and_repeats(light, interrupt, tmp_path, monkeypatch):
    monkeypatch.setattr("segaug.training.runner.monotonic", lambda: 0)
    interrupt(light("train.minutes=0.75"), 5)
    plan = Run(light().out).config().train
    assert 0.2 * plan.views + 0.25 * plan.steps + 2 + 14 + 5 == pytest.approx(45, rel=0.06)
    monkeypatch.setattr(speeds.Stopwatch, "training", None)
    train(light("train.minutes=0.75"))
    train(again := load_config(Run(light().out).config_file, [f"out={tmp_path}/again"]))
    torch.testing.assert_close(weights(light()), weights(again), rtol=0, atol=0)


@pytest.mark.parametrize(
    "model", ["", "model.arch=linknet model.encoder=tu-test_resnet model.options={}"]
)
def test_a_budget_that_is_too_small_gives_a_model_and_says_so(light, model):
    train(config := light("train.minutes=0.001", *model.split()), notes := Notes())
    assert any("is too small" in note for note in notes)
    assert segaug.load(config.out).predict(np.zeros((9, 9, 3), np.uint8)).shape == (9, 9)


@pytest.mark.usefixtures("steady_machine")
def test_a_handful_of_labels_ends_a_long_budget_early_and_says_so(light, monkeypatch):
    monkeypatch.setattr("segaug.training.defaults.FEW_LABEL_STEPS", 45)
    train(config := light("train.minutes=2"), notes := Notes())
    assert len(Run(config.out).log()) == 45
    assert any("may end before its time" in note for note in notes)


def test_minutes_replace_a_recipes_steps():
    assert "steps" not in load_config("camvid-cpu", ["train.minutes=2"]).train.model_fields_set


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("model.arch=light model.encoder=tu-resnet18", "takes a plain ViT"),
        (
            "model.arch=unet model.encoder=tu-resnet10t model.options={} train.frozen=1",
            "needs model",
        ),
        ("mix.kind=mixup", "cannot work on cached features"),
    ],
)
def test_what_cannot_work_is_refused(light, words, message):
    with pytest.raises(UserError, match=message):
        train(light("train.steps=2", *words.split()))


@pytest.mark.usefixtures("steady_machine")
@pytest.mark.parametrize(
    ("slowness", "words"),
    [(2, ""), (0.6, ""), (1.5, "train.frozen=0.2"), (1.5, HALF), (0.6, HALF)],
)
def test_a_run_keeps_its_budget_when_the_speed_changes_and_still_repeats(
    light, interrupt, tmp_path, monkeypatch, slowness, words
):
    clock, step = [0], Trainer.step

    def timed_step(trainer, batch, unlabelled):
        seconds = 0.25 if isinstance(batch, Crops) else 0.5
        clock[0] += slowness * seconds * (2.3 if unlabelled else 1)
        return step(trainer, batch, unlabelled)

    monkeypatch.setattr(Trainer, "step", timed_step)
    monkeypatch.setattr("segaug.training.runner.monotonic", lambda: 0)
    monkeypatch.setattr(timekeeper, "monotonic", lambda: clock[0])
    train(light("train.minutes=0.75", "train.views=5", *words.split()))
    run = Run(light().out)
    plan = run.config().train
    assert clock[0] + 2 + 14 + 5 == pytest.approx(0.96 * 45, abs=0.05 * 45)
    assert (plan.steps < plan.replanned[0]) == (slowness > 1)
    assert [entry["step"] for entry in run.log() if "miou" in entry] == [plan.steps]

    interrupt(again := load_config(run.config_file, [f"out={tmp_path}/again"]), 5)
    train(again)
    torch.testing.assert_close(weights(light()), weights(again), rtol=0, atol=0)
    shorter = load_config(run.config_file, ["train.steps=4", f"out={tmp_path}/shorter"])
    train(shorter)
    assert Run(shorter.out).log()[-1]["lr"] == pytest.approx(plan.lr / 4)


@pytest.mark.parametrize(
    ("labelled", "words", "balance"),
    [(3, [], 0.5), (6, [], 0.5), (11, [], 0.25), (400, [], 0), (6, ["isda.strength=1"], None)],
)
def test_isda_favours_rare_classes_more_with_fewer_labels(labelled, words, balance):
    assert few_label_settings(load_config(None, words), labelled).get("isda.balance") == balance


@pytest.mark.parametrize(
    ("labelled", "plain_steps", "start"),
    [(6, 2000, 0.375), (12, 1500, 800 / 1100), (23, 2000, 0.85), (300, 9000, 0.85)],
)
def test_unlabelled_images_get_the_time_that_the_labels_leave(labelled, plain_steps, start):
    assert self_training_start(labelled, plain_steps) == pytest.approx(start, abs=1e-3)


@pytest.mark.usefixtures("steady_machine")
def test_in_a_short_budget_the_labels_keep_most_views_and_steps(light, monkeypatch):
    views, make = {}, build.FeatureCache.make

    def counted_make(cache, step):
        views.setdefault(step, []).append(len(cache.views))
        return make(cache, step)

    monkeypatch.setattr("segaug.training.runner.monotonic", lambda: 0)
    monkeypatch.setattr(budget, "Deadline", lambda *_: None)
    monkeypatch.setattr(build.FeatureCache, "make", counted_make)
    train(light("train.minutes=0.75", "train.views=20", HALF))
    taught = [step for step, counts in views.items() if counts == [17, 3]]
    assert taught == list(range(int(0.85 * len(views)), len(views)))
