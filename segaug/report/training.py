"""What training did, done again from a run's files: a mixed batch, and ISDA's table."""

import numpy as np
import torch

from segaug.config import Config
from segaug.data import Dataset
from segaug.errors import UserError
from segaug.inference import Predictor
from segaug.report.heatmaps import Heatmap, heatmap
from segaug.run import Run
from segaug.training.build import build_batches, build_mixer, build_objective
from segaug.training.checkpoints import load_checkpoint
from segaug.training.distributed import Cluster
from segaug.training.trainer import seed_step

MOST_IN_BATCH = 16
MOST_SHIFTED_CLASSES = 256
ROWS_AT_ONCE = 8


def first_batch(
    config: Config, dataset: Dataset, device: torch.device
) -> tuple[np.ndarray, np.ndarray]:
    """The first step's images (N, H, W, 3) and labels (N, H, W), mixed.

    A batch above `MOST_IN_BATCH` is cut before it is mixed, so its images get other partners.
    """
    size = min(config.train.batch_size, MOST_IN_BATCH)
    train = config.train.model_copy(update={"batch_size": size})
    mix = build_mixer(config.mix.kind, config.mix.p, config.mix.alpha, dataset.classes)
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        batch = build_batches(config.model_copy(update={"train": train}), dataset)[0].make(0)
        seed_step(config.seed, 0, Cluster(device))
        images, labels = mix(batch.images.to(device), batch.labels.to(device))
    return np.stack(
        [*map(dataset.bands.preview, images.movedim(1, -1).cpu().numpy())]
    ), labels.cpu().numpy()


@torch.no_grad()
def shift_heatmap(run: Run, config: Config, predictor: Predictor) -> Heatmap:
    """The last step's table T, among the commonest of the classes that training saw."""
    if (state := load_checkpoint(run)) is None:
        raise UserError(f"The statistics are in {run.checkpoint_files[0].name}, which is gone.")
    classes = predictor.classes
    objective = build_objective(config, predictor.model, classes)
    objective.load_state_dict(state["isda"])
    criterion = objective.criteria[0]
    seen = criterion.statistics.seen
    common = seen.argsort(descending=True, stable=True)[:MOST_SHIFTED_CLASSES]
    shown = common[seen[common] > 0].sort().values.to(predictor.device)
    # A few rows at a time: the whole table takes C × C × A numbers to work out.
    table = torch.cat([criterion.table(rows)[:, shown] for rows in shown.split(ROWS_AT_ONCE)])
    return heatmap(table.cpu().numpy(), [classes.names[i] for i in shown.tolist()], "Purples")
