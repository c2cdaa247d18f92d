"""A run from its settings to its weights and metrics."""

import json
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from itertools import chain, repeat
from typing import Any

import torch

from segaug.config import Config
from segaug.data import Dataset
from segaug.data.loader import training_batches, unlabelled_batches
from segaug.devices import choose_device
from segaug.errors import Stopped, UserError
from segaug.evaluation import evaluate_model
from segaug.files import write_json
from segaug.inference import Predictor
from segaug.models import save_weights
from segaug.run import Run
from segaug.training.build import build_trainer, prepare_data
from segaug.training.callbacks import Callbacks
from segaug.training.checkpoints import load_checkpoint, save_checkpoint
from segaug.training.distributed import init_distributed
from segaug.training.logger import Logger
from segaug.training.run_dir import claimed
from segaug.training.stopping import stop_requests
from segaug.training.trainer import Trainer

NON_FINITE_LIMIT = 20  # Steps in a row.


def train(config: Config, callbacks: Callbacks | None = None) -> dict[str, Any]:
    """Train into `config.out`, or go on where that run stopped. Returns its metrics."""
    run = Run(config.out)
    with init_distributed(choose_device(config.device)) as cluster, ExitStack() as stack:
        callbacks = callbacks if callbacks and cluster.is_main else Callbacks()
        config, dataset, weight = prepare_data(config, cluster, callbacks)
        cluster.on_main(lambda: stack.enter_context(claimed(config)))
        if not cluster.on_main(run.metrics_file.exists):
            state = cluster.on_main(lambda: load_checkpoint(run, callbacks.note))
            trainer = build_trainer(config, dataset, weight, cluster, state)
            del state
            if trainer.steps_done:
                callbacks.note(f"Resuming at step {trainer.steps_done:,}.")
            metrics = _finish(trainer, dataset, callbacks)
            cluster.on_main(lambda: _store(run, trainer, metrics))
            return metrics
        callbacks.note(f"{run.folder} has finished already.")
        return cluster.on_main(lambda: json.loads(run.metrics_file.read_bytes()))


def _finish(trainer: Trainer, dataset: Dataset, callbacks: Callbacks) -> dict[str, Any]:
    config, cluster = trainer.config, trainer.cluster
    settings, run = config.train, Run(config.out)
    validate_every = settings.validate_every or max(-(-settings.steps // 4), 100)
    torch.backends.cudnn.benchmark = not torch.are_deterministic_algorithms_enabled()

    def validate() -> dict[str, Any]:
        trainer.settle_buffers()
        predictor = Predictor(trainer.model, dataset.classes, config.eval, cluster.device)
        return evaluate_model(predictor, dataset, "val").to_json()

    def save() -> None:
        trainer.settle_buffers()
        cluster.on_main(lambda: save_checkpoint(run, trainer.state_dict()))

    metrics = None
    with ExitStack() as stack:
        stop = stack.enter_context(stop_requests())
        if not trainer.steps_done:
            save()
        batches = _batches(trainer, dataset, stack)
        logger = stack.enter_context(
            closing(Logger(config, trainer.steps_done, cluster, callbacks))
        )

        for batch, unlabelled in batches:
            rate, figures = trainer.step(batch, unlabelled)
            step = trainer.steps_done
            logger.record(step, rate, figures)
            is_last = step == settings.steps
            if is_last or step % validate_every == 0:
                metrics = validate()
                logger.add("miou", metrics["miou"])
                callbacks.note(f"Step {step:,}: validation mIoU {100 * metrics['miou']:.2f}")

            stopping = cluster.anyone(stop.is_set() or logger.non_finite_steps >= NON_FINITE_LIMIT)
            if stopping or is_last or step % settings.checkpoint_every == 0:
                logger.flush()
                if not logger.non_finite_steps:
                    save()
                elif logger.non_finite_steps >= min(NON_FINITE_LIMIT, step - 1) or is_last:
                    raise _diverged(run, step, logger.non_finite_steps)
            if stopping and not is_last:
                raise Stopped(f"Stopped at step {step:,}. The same command resumes the run.")
    return metrics or validate()


def _batches(trainer: Trainer, dataset: Dataset, stack: ExitStack) -> zip:
    """Each step's labelled batch, and its unlabelled one or None."""
    config, cluster, done = trainer.config, trainer.cluster, trainer.steps_done
    workers = cluster.loader_workers(config.train.workers)

    def stream(source: Callable[..., Generator], start_step: int) -> Generator:
        batches = source(
            dataset,
            config,
            start_step=start_step,
            rank=cluster.rank,
            world_size=cluster.size,
            workers=-(-workers // 2) if trainer.teacher else workers,
            pin_memory=cluster.device.type == "cuda",
        )
        return stack.enter_context(closing(batches))

    unlabelled: Iterator = repeat(None)
    if trainer.teacher:
        first = max(trainer.first_taught_step, done)
        unlabelled = chain(repeat(None, first - done), stream(unlabelled_batches, first))
    return zip(stream(training_batches, done), unlabelled, strict=False)


def _store(run: Run, trainer: Trainer, metrics: dict[str, Any]) -> None:
    save_weights(trainer.model, run.weights_file)
    write_json(run.metrics_file, metrics)  # Last, because it marks the run as finished.
    run.checkpoint_files[1].unlink(missing_ok=True)


def _diverged(run: Run, step: int, steps: int) -> UserError:
    return UserError(
        f"The loss has not been finite since step {step - steps + 1:,}, so training stopped. "
        f"{run.checkpoint_files[0]} is from before that. Start again in another out with a lower "
        "train.lr, a lower isda.strength or train.precision=float32."
    )
