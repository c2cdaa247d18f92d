"""The training loop."""

from collections.abc import Callable, Iterator

from segaug.errors import Stopped, UserError
from segaug.training.checkpoints import Checkpoints
from segaug.training.logger import Logger
from segaug.training.phases import Pair
from segaug.training.stopping import StopRequest
from segaug.training.trainer import Trainer
from segaug.training.validation import Validator

MOST_SKIPPED = 20  # Steps in a row.
MOST_SKIPPED_AT_THE_END = 3


def fit(
    trainer: Trainer,
    batches: Iterator[Pair],
    validator: Validator,
    checkpoints: Checkpoints,
    logger: Logger,
    stop: StopRequest,
    stepped: Callable[[int], None],
) -> None:
    """Take the remaining steps. The state is saved before each validation, which can then fail."""

    def save() -> None:
        logger.flush()
        is_last = trainer.steps_done == trainer.schedule.steps
        if logger.skipped_in_a_row >= (MOST_SKIPPED_AT_THE_END if is_last else MOST_SKIPPED):
            raise _diverged(trainer.steps_done - logger.skipped_in_a_row + 1)
        checkpoints.save(trainer)

    def validate() -> None:
        with stop.at_once():
            logger.add_miou(validator.validate(trainer.result, trainer.steps_done))

    if validator.is_due(trainer.steps_done) and not logger.has_miou:
        validate()
    while trainer.steps_done < trainer.schedule.steps:
        if (pair := next(batches, None)) is None:  # They end on a request to stop.
            save()
            raise Stopped
        rate, figures = trainer.step(*pair)
        step = trainer.steps_done
        logger.record(step, rate, figures)
        stepped(step)  # It may change the number of steps.

        is_failing = logger.skipped_in_a_row >= MOST_SKIPPED
        stopping, failing = trainer.cluster.anyone(stop.is_set, is_failing)
        if stopping or failing or validator.is_due(step) or checkpoints.is_due(step):
            save()
        if stopping:
            raise Stopped
        if validator.is_due(step):
            validate()


def _diverged(step: int) -> UserError:
    return UserError(
        f"The loss has not been finite since step {step:,}, so training stopped. Start again in "
        "another out with a lower train.lr, a lower isda.strength or train.precision=float32."
    )
