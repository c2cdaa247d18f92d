"""Training variants of one config over several seeds."""

import multiprocessing
import shlex
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from operator import attrgetter
from time import monotonic
from typing import Any
from urllib.parse import quote

import psutil
import torch

from segaug.config import Config, override
from segaug.config.model import LIGHT
from segaug.config.reading import given_settings
from segaug.data.fingerprints import image_fingerprints
from segaug.devices import choose_device
from segaug.errors import Stopped, UserError
from segaug.files import write_json
from segaug.outputs import guard_outputs, json_with
from segaug.run import Run
from segaug.threads import usable_cores
from segaug.training import build
from segaug.training.budget import MOST_CACHE_GIB, PLANNED_KEYS, Planner
from segaug.training.callbacks import Callbacks
from segaug.training.differences import Outcome, summarise
from segaug.training.distributed import Cluster
from segaug.training.runner import complete, prepare_data, train
from segaug.training.stopping import stop_requests

Key = tuple[str, int]
"""A variant's name, and a seed."""
Variants = dict[str, list[str]]
"""Each variant's name and overrides. The first is the baseline."""


def choose_variants(config: Config, sweep: str | None, listed: Sequence[str]) -> Variants:
    """From `key=a,b,c`; or from `name: key=value …` texts; or else plain, CutMix, ISDA and both."""
    if sweep and listed:
        raise UserError("Give --sweep or --variant, not both.")
    if sweep:
        key, _, text = sweep.partition("=")
        values = text.split(";" if ";" in text else ",")
        variants = [(f"{key}={value.strip()}", [f"{key}={value.strip()}"]) for value in values]
    elif listed:
        named = (text.partition(":") for text in listed)
        variants = [(name.strip(), shlex.split(words)) for name, _, words in named]
    else:
        on = "auto" if config.isda.strength == 0 else config.isda.strength
        variants = [
            (name, [f"isda.strength={strength}", f"mix.kind={kind}"])
            for name, strength, kind in (
                ("plain", 0, "none"),
                ("cutmix", 0, "cutmix"),
                ("isda", on, "none"),
                ("both", on, "cutmix"),
            )
        ]
    if not 2 <= len(variants) == len(dict(variants)) or (
        listed and any(":" not in v for v in listed)
    ):
        raise UserError(
            "Give at least two variants with different names, such as --sweep isda.margin=0,3 "
            "or --variant 'off: isda.strength=0' --variant 'on: isda.strength=auto'."
        )
    return dict(variants)


def compare(
    config: Config,
    variants: Variants,
    seeds: Sequence[int],
    jobs: int | None = None,
    finished: Callable[[str, int, float], None] = lambda name, seed, miou: None,
) -> dict[str, Any]:
    """Train what is not yet trained under `config.out`, and summarise it in `comparison.json`."""
    runs = {
        (name, seed): override(
            config, [*words, f"seed={seed}", f"out={_folder(config, name, seed)}"]
        )
        for seed in seeds
        for name, words in variants.items()
    }
    device = choose_device(config.device)
    summary_file, plot_file = config.out / "comparison.json", config.out / "comparison.png"
    is_ours = summary_file.is_file() and json_with("variants", "seeds")(summary_file)
    guard_outputs([summary_file, plot_file], "out", lambda _: is_ours)
    runs = _planned(runs, device)
    gpus = torch.cuda.device_count() if device.type == "cuda" and ":" not in config.device else 0
    jobs = min(
        jobs or (_cpu_jobs(runs.values()) if device.type == "cpu" else max(gpus, 1)), len(runs)
    )

    waiting, outcomes, failed = list(runs), {}, {}
    running: dict[Future[Outcome], tuple[Key, int]] = {}
    context = multiprocessing.get_context("spawn")
    with stop_requests() as stop, ProcessPoolExecutor(jobs, context) as pool:
        while (waiting or running) and not stop.is_set:
            for slot in set(range(jobs)) - {slot for _, slot in running.values()}:
                if waiting:
                    key = waiting.pop(0)
                    place = [f"device=cuda:{slot % gpus}"] if gpus else []
                    future = pool.submit(_train, override(runs[key], place), usable_cores() // jobs)
                    running[future] = key, slot
            for future in wait(running, timeout=0.5, return_when=FIRST_COMPLETED).done:
                key, _ = running.pop(future)
                if isinstance(error := future.exception(), UserError):
                    # Its other seeds would be a biased sample, so the variant is left out whole.
                    failed[key[0]] = f"seed {key[1]}: {error}"
                    waiting = [other for other in waiting if other[0] != key[0]]
                    continue
                if error:
                    _stop_workers()
                outcomes[key] = future.result()
                finished(*key, outcomes[key].miou)
        if stop.is_set:
            _stop_workers()
            raise Stopped("Stopped. The same command resumes the comparison.")

    sound = {name: [outcomes[name, it] for it in seeds] for name in variants if name not in failed}
    summary = summarise(sound) | {"seeds": list(seeds), "failed": failed}
    write_json(summary_file, summary)
    plot_file.unlink(missing_ok=True)  # It shows the summary before.
    return summary


def _planned(runs: dict[Key, Config], device: torch.device) -> dict[Key, Config]:
    """Give runs of one model and budget one plan, so that they differ in their variant alone.

    Raises now for a typo in any variant, for changed data, and for unlike validation images.
    """
    validated: dict[str, list[str]] = {}
    plans: dict[str, dict[str, Any]] = {}
    planned, cluster = {}, Cluster(device)
    # Runs that have begun come first, and pass their plans on.
    for (name, seed), given in sorted(runs.items(), key=lambda it: not Run(it[1].out).has_progress):
        has_begun, settings = Run(given.out).has_progress, given_settings(given)
        kind = repr([given.model, {key: settings.get(key, "") for key in PLANNED_KEYS}])
        if not has_begun:
            given = override(given, settings=plans.get(kind))
        planned[name, seed] = given
        if name in validated and not has_begun:
            continue
        try:
            config, dataset, survey = prepare_data(complete(given), cluster, Callbacks())
            if not has_begun:
                planner = Planner(config, dataset, survey, None, cluster, monotonic(), print)
                config, model = planner.plan()
                build.build_trainer(config, model, dataset, survey.train_pixels, cluster)
                build.build_batches(config, dataset)
        except UserError as error:
            raise UserError(f"{name}: {error}") from None
        if config.train.minutes:
            plan = plans.setdefault(kind, {key: attrgetter(key)(config) for key in PLANNED_KEYS})
            planned[name, seed] = given if has_begun else override(given, settings=plan)
        images = sorted(image_fingerprints(dataset.split("val")))
        first = next(iter(validated), name)
        if images != validated.setdefault(first, images):
            raise UserError(
                f"{name} would be scored on other images than {first}, so the two cannot be "
                "compared. Give all variants the same validation split, in a new out."
            )
        validated[name] = images
    return {key: planned[key] for key in runs}


def _folder(config: Config, name: str, seed: int) -> str:
    return str(config.out / quote(name, safe="=,+ ").lstrip(".") / f"seed-{seed}")


def _cpu_jobs(runs: Iterable[Config]) -> int:
    """One for each core, as far as the memory gives each 4 GiB, or room for its cached features."""
    gib = MOST_CACHE_GIB + 2 if any(complete(it).model.arch == LIGHT for it in runs) else 4
    return max(min(usable_cores(), psutil.virtual_memory().available // (gib << 30)), 1)


def _stop_workers() -> None:
    for worker in multiprocessing.active_children():
        worker.terminate()  # SIGTERM, on which a training run saves and stops.


def _train(config: Config, cores: int) -> Outcome:
    torch.set_num_threads(max(min(cores, torch.get_num_threads()), 1))
    if config.train.workers is None and config.device != "cpu" and torch.cuda.is_available():
        config = override(config, [f"train.workers={min(max(cores - 1, 0), 12)}"])
    metrics = train(config)
    return Outcome(metrics["miou"], metrics["iou"], Run(config.out).log()[-1]["seconds"])
