"""A comparison as tables, in points of IoU."""

from typing import Any

from segaug.evaluation.bootstrap import FEWEST_GROUPS
from segaug.formatting import counted, percent, what_was_resampled
from segaug.terminal.console import say
from segaug.terminal.tables import print_table

_VERDICTS = {
    "better": "{other} is better than {baseline}.",
    "worse": "{other} is worse than {baseline}.",
    "within noise": "Within noise: these images do not tell which run is better.",
    "too few to tell": f"Too few to tell: a verdict takes {FEWEST_GROUPS} images or groups.",
}


def print_comparison(summary: dict[str, Any]) -> None:
    if not summary["variants"]:
        return
    baseline, *others = summary["variants"]
    say("")
    if others:
        print_table(
            ["class", *(variant["name"] for variant in others)],
            [
                [name, *(_signed(it["class_differences"].get(name)) for it in others)]
                for name in others[0]["class_differences"]
            ],
        )
    seconds = f"{baseline['seconds']:.0f} s"
    rows = [[baseline["name"], percent(baseline["miou"]), "", "", seconds, "baseline"]]
    rows += [
        [
            variant["name"],
            percent(variant["miou"]),
            _signed(variant["difference"]),
            " to ".join(map(_signed, variant["interval"] or [None])),
            f"{variant['seconds'] / max(baseline['seconds'], 1e-3):.2f}×",
            _verdict(variant),
        ]
        for variant in others
    ]
    print_table(["variant", "mIoU", "difference", "95% interval", "time", "verdict"], rows)


def print_paired(result: dict[str, Any]) -> None:
    """Print what `paired_difference` gave for the two `runs`."""
    baseline, other = result["runs"]
    say(f"Baseline: {baseline}\nOther:    {other}\n")
    print_table(
        ["IoU", "baseline", "other", "difference"],
        [
            [name, *(percent(iou[name]) for iou in result["iou"]), _signed(difference)]
            for name, difference in result["class_differences"].items()
        ],
        ["mean", *map(percent, result["miou"]), _signed(result["difference"])],
    )
    images = len(result["images"])
    say(f"mIoU {_signed(result['difference'])} on the same {counted(images, 'image')}")
    if bounds := result["interval"]:
        say(
            f"95% interval of the difference: {' to '.join(map(_signed, bounds))}, "
            f"by resampling {what_was_resampled(images, result['groups'])}"
        )
    say(_VERDICTS[result["verdict"]].format(baseline=baseline, other=other))


def _verdict(variant: dict[str, Any]) -> str:
    if variant["interval"] is None:
        return "one seed cannot tell"
    if variant["within_noise"]:
        return "within noise"
    return "better" if variant["difference"] > 0 else "worse"


def _signed(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:+.2f}"
