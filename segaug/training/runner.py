"""A run from its settings to its weights and metrics."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from time import monotonic
from typing import Any

import torch
from torch import nn

from segaug.config import Config
from segaug.data import Dataset, Survey, check_dataset, open_dataset, reopen_dataset, save_record
from segaug.data.in_memory import MemoryDataset, TorchData
from segaug.data.transforms import resized
from segaug.devices import choose_device
from segaug.errors import Stopped, UserError
from segaug.formatting import counted, some
from segaug.run import Run
from segaug.training import build
from segaug.training.budget import Planner
from segaug.training.callbacks import Callbacks
from segaug.training.checkpoints import Checkpoints, load_checkpoint
from segaug.training.defaults import with_model_defaults
from segaug.training.distributed import Cluster, init_distributed
from segaug.training.inheriting import Opener, with_inherited_settings
from segaug.training.logger import Logger
from segaug.training.loop import fit
from segaug.training.plan import make_plan
from segaug.training.pseudo_labels import Masks, pseudo_labels
from segaug.training.run_dir import claimed
from segaug.training.stopping import stop_requests
from segaug.training.timekeeper import Timekeeper


def train(
    config: Config,
    callbacks: Callbacks | None = None,
    module: nn.Module | None = None,
    tensors: TorchData | None = None,
    started: float | None = None,
) -> dict[str, Any]:
    """Train into `config.out`, or go on where that run stopped. Returns its metrics.

    `module` and `tensors` are the user's own, in place of the model and the data of `config`.
    `train.minutes` counts from `started`, on the monotonic clock.
    """
    run, started = Run(config.out), monotonic() if started is None else started
    config = complete(config, tensors.open if tensors else open_dataset)
    device = choose_device(config.device)
    with _own_torch_state(device), init_distributed(device) as cluster, ExitStack() as stack:
        callbacks = callbacks if callbacks and cluster.is_main else Callbacks()
        config, dataset, survey = prepare_data(config, cluster, callbacks, tensors)
        cluster.on_main(lambda: stack.enter_context(claimed(run)))
        if (metrics := cluster.on_main(lambda: _finished(run, config))) is None:
            return _train(config, dataset, survey, module, cluster, callbacks, started)
        callbacks.note(f"{run.folder} has finished already. More train.steps would continue it.")
        return metrics


def complete(config: Config, open_data: Opener = open_dataset) -> Config:
    """`config`, with what its run, its `model.init` and its model's own defaults add."""
    return with_model_defaults(with_inherited_settings(config, open_data))


def prepare_data(
    config: Config, cluster: Cluster, callbacks: Callbacks, tensors: TorchData | None = None
) -> tuple[Config, Dataset, Survey]:
    """Open and check the data, and fill in the config's classes and bands."""
    run = Run(config.out)

    def open_files() -> Dataset:
        return reopen_dataset(run, config.data) if run.has_progress else open_dataset(config.data)

    config = cluster.on_main(lambda: config)  # The first rank alone is sure to see the run.
    dataset = tensors.open(config.data) if tensors else cluster.on_main(open_files)
    for note in dataset.notes:
        callbacks.note(note)
    if isinstance(dataset, MemoryDataset):
        cluster.on_main(partial(dataset.refuse_changes, run))
        survey = dataset.survey()
    else:
        advance = partial(callbacks.checked, dataset.image_count)
        survey = cluster.on_main(partial(check_dataset, dataset, advance))
    survey.raise_if_bad()
    dataset.split("val")  # Raises now, not after hours, if there is nothing to validate on.
    for warning in survey.warnings:
        callbacks.note(warning)
    return config.model_copy(update={"data": dataset.config}), dataset, survey


def _finished(run: Run, config: Config) -> dict[str, Any] | None:
    """The metrics of a run that has taken all of these steps."""
    if (metrics := run.metrics()) is None:
        return None
    if config.train.steps > (stored := run.config()).train.steps:
        if not run.checkpoint_files[0].exists():
            raise UserError(
                f"{run.folder} cannot go on without its {run.checkpoint_files[0].name}. "
                f"Start from its weights in another out, with model.init={run.folder}."
            )
        return None
    if config.data != stored.data:  # It has moved.
        run.save_config(stored.model_copy(update={"data": config.data}))
    return metrics


def _train(
    config: Config,
    dataset: Dataset,
    survey: Survey,
    module: nn.Module | None,
    cluster: Cluster,
    callbacks: Callbacks,
    started: float,
) -> dict[str, Any]:
    run = Run(config.out)
    state = cluster.on_main(lambda: load_checkpoint(run, callbacks.note))
    deadline = None
    if cluster.on_main(lambda: run.has_progress):
        model = build.build_segmenter(config, dataset, module, resumes=state is not None)
    else:
        planner = Planner(config, dataset, survey, module, cluster, started, callbacks.note)
        config, model = planner.plan()
        deadline = planner.deadline
    checkpoints = Checkpoints(run, config.train.checkpoint_every, cluster)
    trainer = build.build_trainer(config, model, dataset, survey.train_pixels, cluster)
    if state:
        checkpoints.restore(trainer, state)
        callbacks.note(f"Resuming at step {trainer.steps_done:,}.")
    elif config.model.init:
        known = build.known_rows(config.model.init, dataset)
        new = [name for label, name in enumerate(dataset.classes.names) if label not in known]
        callbacks.note(f"Classes that model.init does not know: {some(new, 12) or 'none'}.")
    del state
    size = resized(survey.typical_size, config.data.size)
    validator = build.build_validator(config, dataset, size, cluster, callbacks)
    masks: Masks = {}  # Filled once the plan is shown.
    phases = build.build_phases(config, dataset, trainer, size, masks)
    callbacks.planned(make_plan(config, dataset, size, trainer, validator, phases))

    with stop_requests() as stop:
        cluster.on_main(lambda: validator.keep_finished(trainer.result, trainer.steps_done))
        cluster.on_main(lambda: _open_run(run, config, dataset))
        if not trainer.steps_done:
            checkpoints.save(trainer)
        try:
            if config.semi.teacher:
                masks |= cluster.on_main(lambda: pseudo_labels(config, dataset, callbacks, stop))
            timekeeper = Timekeeper(
                config, deadline, phases, trainer.schedule, validator, cluster, callbacks
            )
            with closing(Logger(run, trainer.steps_done, cluster, callbacks)) as logger:

                def goes_on(views_left: int) -> bool:
                    callbacks.encoded(views_left)
                    timekeeper.encoded(views_left)
                    logger.leave_out_pause()
                    return not cluster.anyone(stop.is_set)[0]

                if cluster.anyone(stop.is_set)[0]:
                    raise Stopped
                with closing(phases.batches(trainer.steps_done, goes_on)) as batches:
                    fit(trainer, batches, validator, checkpoints, logger, stop, timekeeper.stepped)
            with stop.at_once():
                metrics = validator.finish(trainer.result)
        except Stopped:
            raise Stopped(
                f"Stopped at step {trainer.steps_done:,}. The same command resumes the run."
            ) from None
    if skipped := logger.skipped:
        callbacks.note(f"Skipped {counted(skipped, 'step')} in which a value was not finite.")
    cluster.on_main(lambda: run.checkpoint_files[1].unlink(missing_ok=True))
    model.load_state_dict(trainer.result.state_dict())  # The user may hold `module`.
    return metrics


def _open_run(run: Run, config: Config, dataset: Dataset) -> None:
    for outdated in (run.metrics_file, run.report_file, run.pictures_file):
        outdated.unlink(missing_ok=True)
    run.save_config(config)
    if isinstance(dataset, MemoryDataset):
        dataset.save_record(run)
    else:
        save_record(dataset, run)


@contextmanager
def _own_torch_state(device: torch.device) -> Iterator[None]:
    """Set torch up for training, and then give the caller's generators and switches back."""
    autotuning = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = not torch.are_deterministic_algorithms_enabled()
    gpus = [device] if device.type == "cuda" else []
    try:
        with (
            torch.random.fork_rng(gpus),
            torch.cuda.device(device if gpus else -1),
            torch.inference_mode(False),
            torch.enable_grad(),
        ):
            yield
    finally:
        torch.backends.cudnn.benchmark = autotuning
