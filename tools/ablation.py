"""What each step adds with few labels, as paired differences in mIoU.

DATA holds `camvid`, `camvid_hard` and `leaves`. Each seed draws its own labelled images, and all
variants share them. CamVid is scored on `camvid_hard`. Repeating the command resumes it.
"""

import argparse
import hashlib
import json
import random
import shutil
from collections import defaultdict
from itertools import product
from pathlib import Path

import torch
from accuracy import MODELS, SETS
from fine_tuning import write_manifest

from benchmarks.tables import print_header, print_row
from segaug.config import load_config
from segaug.models.vit import VitEncoder
from segaug.picking.job import PickJob
from segaug.training import train
from segaug.training.differences import Outcome, summarise

FIRST_SEED = 100
# Labels: (steps, views). Steps and not minutes, so that the figures repeat on any CPU.
LENGTHS = {6: (200, 24), 8: (200, 24), 23: (400, 46), "all": (400, 100)}
UNLABELLED_VIEWS = 60
NO_ISDA = ["isda.strength=0"]
# Each step: the settings without it, and those with it.
STEPS = {
    "DINOv2, against a ResNet-18": ("resnet18", "default"),
    "ISDA": ("no ISDA", "default"),
    "ISDA without the tokens' noise": ("no ISDA", "no noise"),
    "ISDA, against tuned class weights": ("tuned", "default"),
    "The decoder, against one a third as wide": ("narrow", "default"),
    "CutMix": ("no CutMix", "default"),
    "Unlabelled images": ("default", "semi"),
    "ISDA's bound on those": ("semi", "bound"),
    "Picking": ("default", "picked"),
}
VARIANTS = {
    "default": [],
    "picked": [],
    "no ISDA": NO_ISDA,
    "tuned": [*NO_ISDA, "loss.weight_power=1"],
    "no noise": ["isda.token_strength=0"],
    "narrow": ["model.arch=light", "model.options.decoder_channels=64,32,32"],
    "no CutMix": ["mix.kind=none"],
    "semi": [],
    "bound": ["semi.consistency=0.1"],
    "resnet18": MODELS["resnet18"],
}


def remember_tokens(most=400):
    """Let the runs share what the frozen encoder computes, which is half of their time."""
    forward, known = VitEncoder.forward, {}

    def remembered(encoder, images):
        if torch.is_grad_enabled():
            return forward(encoder, images)
        key = images.shape, hashlib.sha1(images.cpu().contiguous().numpy()).digest()
        known[key] = known.pop(key) if key in known else forward(encoder, images)
        if len(known) > most:
            del known[next(iter(known))]
        return known[key]

    VitEncoder.forward = remembered


def measure(data, scratch, name, labels, variant, seed):
    pool, (steps, views) = data / name / "images/train", LENGTHS[labels]
    images = sorted(pool.iterdir())
    if variant == "picked":
        job = PickJob(pool, labels, scratch / "picked.txt", [], load_config(None, [f"seed={seed}"]))
        images = job.run(lambda: None)
    elif labels != "all":
        images = random.Random(seed).sample(images, labels)
    scored = data / ("camvid_hard/images" if name == "camvid" else f"{name}/images/val")
    manifest = write_manifest(scratch / "data.csv", train=images, val=sorted(scored.iterdir()))

    words = [manifest, *SETS[name][0], *VARIANTS[variant]]
    if variant in ("semi", "bound"):
        words.append(f"data.unlabelled={pool}")
        views += UNLABELLED_VIEWS
    if variant != "resnet18":
        words += ["data.size=602", f"train.views={views}"]
    words += [f"train.steps={steps}", f"train.validate_every={steps}", f"seed={seed}"]
    return train(load_config(None, [*words, f"out={scratch}/run"]))["miou"]


def difference(scores, before, after):
    if not (seeds := sorted(scores[before].keys() & scores[after].keys())):
        return ""
    outcomes = {it: [Outcome(scores[it][seed], {}, 0) for seed in seeds] for it in (before, after)}
    result = summarise(outcomes)["variants"][1]
    spread = f" ± {100 * (result['interval'][1] - result['difference']):.1f}" if seeds[1:] else ""
    return f"{100 * result['difference']:+.1f}{spread} ({len(seeds)})"


def print_table(out):
    columns = defaultdict(lambda: defaultdict(dict))
    for path in out.glob("*.json"):
        it = json.loads(path.read_text())
        columns[it["set"], it["labels"]][it["variant"]][it["seed"]] = it["miou"]
    keys = [(name, labels) for name in SETS for labels in LENGTHS if (name, labels) in columns]
    print_header("Step", *(f"{name}, {labels}" for name, labels in keys))
    defaults = [columns[key]["default"].values() for key in keys]
    print_row("The default's mIoU", *(f"{100 * sum(it) / max(len(it), 1):.1f}" for it in defaults))
    for step, variants in STEPS.items():
        print_row(step, *(difference(columns[key], *variants) for key in keys))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--labels", nargs="+", choices=list(map(str, LENGTHS)), default=LENGTHS)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--out", type=Path, default=Path("runs/ablation"))
    it = parser.parse_args()
    remember_tokens()
    counts = [count if count == "all" else int(count) for count in it.labels]
    seeds = range(FIRST_SEED, FIRST_SEED + it.seeds)
    for case in product(it.sets, counts, seeds, it.variants):
        name, labels, seed, variant = case
        if not (result := it.out / f"{'-'.join(map(str, case))}.json").exists():
            (scratch := result.with_suffix("")).mkdir(parents=True, exist_ok=True)
            miou = measure(it.data.resolve(), scratch, name, labels, variant, seed)
            row = {"set": name, "labels": labels, "seed": seed, "variant": variant, "miou": miou}
            result.write_text(json.dumps(row))
            shutil.rmtree(scratch)
    print_table(it.out)


if __name__ == "__main__":
    main()
