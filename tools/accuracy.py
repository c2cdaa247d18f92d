"""mIoU against minutes, for the default model and for a ResNet-18, as a table and a plot.

DATA holds `camvid`, `camvid_hard` and `leaves`. Run it on an idle machine; repeating it resumes.
`semi` also learns from the images whose labels are left out, and `student` is a ResNet-18 that it
teaches.
"""

import argparse
import json
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

from benchmarks.tables import print_header, print_row
from segaug.report.drawing import BLUE, GREY, figure, save_png

CAMVID = ["data.classes=sky,building,pole,road,pavement,tree,sign,fence,car,pedestrian,bicyclist"]
SETS = {"camvid": ([*CAMVID, "data.ignore=11"], 367), "leaves": ([], 400)}
# The ResNet-18 is camvid-cpu's, the best that we have found for minutes on a CPU.
MODELS = {
    "default": [],
    "semi": ["semi.weight=1"],
    "student": ["semi.weight=1", "model.encoder=tu-resnet18"],
    "resnet18": [
        *("model.arch=upernet", "model.options.decoder_channels=48", "train.crop=224"),
        *("train.scale=0.8,1.4", "train.color_jitter=0.2", "train.lr=0.002"),
        *("loss.weight_power=0.35", "eval.scales=1.2", "eval.flip=true"),
    ],
}
COLOURS = {"default": BLUE, "semi": "tab:green", "student": "tab:orange", "resnet18": GREY}
TEACHER_MINUTES = 6


def segaug(*words):
    command = [sys.executable, "-m", "segaug", *map(str, words)]
    subprocess.run(command, check=True, stdout=sys.stderr)


def measure(data, out, name, labels, model, minutes):
    """Train, unless that is done, and store the command's minutes and its scores in the run."""
    run = out / f"{name}-{labels or 'all'}-{model}-{minutes:g}"
    if not (result := run / "accuracy.json").exists():
        words, images = SETS[name]
        few = [f"data.labelled_share={labels / images}", "semi.weight=0"] if labels else []
        words = [f"data.root={data / name}", *words, *few, *MODELS[model]]
        if model == "student":
            words.append(
                f"semi.teacher={measure(data, out, name, labels, 'semi', TEACHER_MINUTES)}"
            )
        start = time.perf_counter()
        segaug("train", *words, f"train.minutes={minutes}", f"out={run}")
        row = {"set": name, "labels": labels, "model": model, "budget": minutes}
        row["minutes"] = (time.perf_counter() - start) / 60
        files = {name: run / "metrics.json"}
        if name == "camvid":
            files["camvid_hard"] = run / "hard.json"
            segaug("evaluate", run, f"data.root={data}/camvid_hard", "--json", run / "hard.json")
        row["miou"] = {key: json.loads(file.read_text())["miou"] for key, file in files.items()}
        result.write_text(json.dumps(row))
    return run


def plot(rows, path):
    names = list(dict.fromkeys(name for row in rows for name in row["miou"]))
    with figure((3.1 * len(names), 3)) as picture:
        for axes, name in zip(
            picture.subplots(1, len(names), squeeze=False)[0], names, strict=True
        ):
            for model, labels in dict.fromkeys((row["model"], row["labels"]) for row in rows):
                own = [it for it in rows if (it["model"], it["labels"]) == (model, labels)]
                points = [
                    (it["minutes"], 100 * it["miou"][name]) for it in own if name in it["miou"]
                ]
                if not points:
                    continue
                axes.plot(
                    *zip(*points, strict=True),
                    "s:" if labels else "o-",
                    color=COLOURS[model],
                    label=f"{model}, {labels or 'all'} labels",
                )
            axes.set(
                title=name, xlabel="minutes", xlim=(0, 1.1 * max(it["minutes"] for it in rows))
            )
            axes.grid()
        picture.axes[0].set_ylabel("mIoU")
        lines = {line.get_label(): line for axes in picture.axes for line in axes.lines}
        picture.legend(lines.values(), lines, loc="outside lower center", ncols=4)
        save_png(picture, path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=["default", "resnet18"])
    parser.add_argument("--minutes", nargs="*", type=float, default=[4, 8, 15])
    parser.add_argument("--labels", nargs="+", type=int, default=[0, 20], help="0 is all")
    parser.add_argument("--out", type=Path, default=Path("runs/accuracy"))
    it = parser.parse_args()
    for case in product(it.sets, it.labels, it.models, it.minutes):
        measure(it.data, it.out, *case)

    rows = [json.loads(path.read_text()) for path in it.out.glob("*/accuracy.json")]
    rows.sort(key=lambda row: (row["set"], row["labels"], row["model"], row["budget"]))
    print_header("Data", "Labels", "Model", "Budget", "Minutes", "mIoU")
    for row in rows:
        scores = ", ".join(f"{name} {100 * miou:.1f}" for name, miou in row["miou"].items())
        times = f"{row['budget']:g}", f"{row['minutes']:.1f}"
        print_row(row["set"], str(row["labels"] or "all"), row["model"], *times, scores)
    plot(rows, it.out / "accuracy.png")


if __name__ == "__main__":
    main()
