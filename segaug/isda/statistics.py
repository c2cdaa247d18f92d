"""Running per-class mean and covariance of features."""

from functools import cache

import torch
import torch.distributed as dist
from torch import Tensor, nn

from segaug.isda.blocks import group_by_class
from segaug.ops import replay
from segaug.ops.eager import without_autocast
from segaug.ops.labels import class_indices
from segaug.ops.ranks import sum_over_ranks, world_size
from segaug.ops.self_check import agrees, fixed_noise

MAX_COVARIANCE_BYTES = 4 << 30
PRODUCTS_BYTES = 16 << 20
STRIP = 128
LARGEST_NORM = 1e15  # Sums of squares of such features still fit in float32.


class ClassStatistics(nn.Module):
    """`count` (C,), `mean` (C, A), and population `covariance` (C, A, A), or (C, A) if diagonal.

    `seen` (C,) is `count` without fading. Under `torch.distributed`, every rank holds the
    statistics of the whole batch.
    """

    def __init__(
        self, classes: int, width: int, covariance: str, memory: float | None, ignore_index: int
    ) -> None:
        super().__init__()
        if covariance not in ("full", "diagonal"):
            raise ValueError(f'covariance must be "full" or "diagonal", not {covariance!r}.')
        if memory is not None and not memory >= 1:
            raise ValueError(f"memory must be None or at least 1, not {memory}.")
        diagonal, size = covariance == "diagonal", 4 * classes * width * width
        if not diagonal and size > MAX_COVARIANCE_BYTES:
            raise ValueError(
                f"A full covariance for {classes} classes and {width} features needs "
                f'{size / 2**30:.1f} GiB, and the limit is 4 GiB. Use covariance="diagonal".'
            )
        self.diagonal = diagonal
        self.memory = memory
        self.ignore_index = ignore_index
        self._replay = replay.Replay()
        # Not buffers: `.half()` on a parent would round those, and DDP would resend them each step.
        self.count = torch.zeros(classes, dtype=torch.float64)
        self.seen = torch.zeros(classes, dtype=torch.float64)
        self.mean = torch.zeros(classes, width, dtype=torch.float32)
        self.covariance = self.mean.new_zeros(classes, *[width] * (1 if diagonal else 2))

    def follow(self, device: torch.device, dtype: torch.dtype) -> None:
        """Move to where the inputs are, and to their precision if that is higher."""
        dtype = torch.promote_types(dtype, self.mean.dtype)
        if (device, dtype) != (self.mean.device, self.mean.dtype):
            self._replay = replay.Replay()
            with torch.inference_mode(False):
                self.count, self.seen = self.count.to(device), self.seen.to(device)
                self.mean = self.mean.to(device, dtype)
                self.covariance = self.covariance.to(device, dtype)

    @torch.no_grad()
    def update(self, features: Tensor, labels: Tensor, weights: Tensor, calls: int = 1) -> None:
        """Merge in features (P, A) with labels (P,) and weights (P,), standing for some `calls`.

        Rows are skipped if their label is ignored or no class, or their features are not finite.
        """
        faded = 0 if self.memory is None else 1 - (1 - 1 / self.memory) ** calls
        # A tensor, since a CUDA graph would keep a number as it was at the capture.
        inputs = features, labels, weights * calls, self.count.new_full((), faded)
        with without_autocast(features.device):
            if replay.can_replay(features) and world_size() == 1 and self._graph_works():
                self._replay(self._merge, *inputs)
            else:
                self._merge(*inputs)

    def _graph_works(self) -> bool:
        return _graph_works(self.mean.device, self.mean.dtype, self.diagonal)

    def _merge(self, features: Tensor, labels: Tensor, weights: Tensor, faded: Tensor) -> None:
        # All state changes in place, as a CUDA graph needs.
        classes, dtype = len(self.count), self.mean.dtype
        labels = class_indices(labels, classes, self.ignore_index)
        if len(labels) == 0:  # A rank with an empty batch still takes part in the sums.
            features, weights = self.mean[:1], weights.new_zeros(1)
            labels = labels.new_full((1,), classes)
        sound = torch.linalg.vector_norm(features, dim=1, dtype=dtype) < LARGEST_NORM
        blocks = group_by_class(labels.where(sound, classes), classes)
        rows = features.index_select(0, blocks.rows.flatten()).to(dtype)
        rows = rows.view(*blocks.rows.shape, features.shape[1])
        rows.masked_fill_(~blocks.filled[..., None], 0)
        weights = (weights[blocks.rows] * blocks.filled).to(dtype)

        block_sums = torch.cat([(weights[:, None] @ rows)[:, 0], weights.sum(1, keepdim=True)], 1)
        sums = self.count.new_zeros(classes, block_sums.shape[1])
        sum_over_ranks(sums.index_add_(0, blocks.classes, block_sums.double()))
        new_count, tiny = sums[:, -1], torch.finfo(torch.float32).tiny
        new_mean = (sums[:, :-1] / new_count.clamp(min=tiny)[:, None]).to(dtype)

        self.count *= 1 - new_count.any() * faded  # A batch without labels is no step in time.
        self.count += new_count
        self.seen += new_count
        total = self.count.clamp(min=tiny)
        share = (new_count / total).to(dtype)[:, None]
        gap = new_mean - self.mean
        self.mean += share * gap

        # Σ ← (1−w) Σ + w Σ' + w (1−w) gap gapᵀ. Centring before squaring keeps a large mean from
        # swamping the variance. Rank 0 alone brings the old terms into the sum.
        rows -= new_mean[blocks.classes, None]
        rows *= (weights / total[blocks.classes, None]).sqrt().to(dtype)[..., None]
        kept = 1 - share if world_size() == 1 or dist.get_rank() == 0 else torch.zeros_like(share)
        gap *= (share * kept).sqrt()
        if self.diagonal:
            self.covariance.mul_(kept).addcmul_(gap, gap)
            self.covariance.index_add_(0, blocks.classes, rows.square_().sum(1))
        else:
            self.covariance.mul_(kept[..., None]).addcmul_(gap[:, :, None], gap[:, None])
            self._add_products(rows, blocks.classes)
        sum_over_ranks(self.covariance)

    def _add_products(self, rows: Tensor, classes: Tensor) -> None:
        if rows.device.type == "cpu":
            owners, lengths = classes.unique_consecutive(return_counts=True)
            parts = rows.flatten(0, 1).split((lengths * rows.shape[1]).tolist())
            for owner, part in zip(owners.tolist(), parts, strict=True):
                _add_symmetric(self.covariance[owner], part)
            return
        at_once = max(PRODUCTS_BYTES // self.covariance[0].nbytes, 1)
        for owners, blocks in zip(classes.split(at_once), rows.split(at_once), strict=True):
            self.covariance.index_add_(0, owners, blocks.mT @ blocks)

    def tensors(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in ("count", "seen", "mean", "covariance")}

    def _save_to_state_dict(self, destination: dict, prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + name: value for name, value in self.tensors().items()})

    def _load_from_state_dict(  # type: ignore[override]
        self, state: dict, prefix: str, _: dict, __: bool, missing: list, ___: list, errors: list
    ) -> None:
        for name, own in self.tensors().items():
            if (stored := state.get(prefix + name)) is None:
                missing.append(prefix + name)
            elif stored.shape != own.shape:
                errors.append(f"{prefix}{name} is {tuple(stored.shape)}, not {tuple(own.shape)}.")
            else:
                self.follow(own.device, (stored if name == "mean" else self.mean).dtype)
                getattr(self, name).copy_(stored)


@cache
def _graph_works(device: torch.device, dtype: torch.dtype, diagonal: bool) -> bool:
    """Merge a few tiny batches, with the graph and without."""

    def merged(with_graph: bool) -> list[Tensor]:
        statistics = ClassStatistics(3, 4, "diagonal" if diagonal else "full", 5, ignore_index=3)
        statistics.follow(device, dtype)
        for batch in 4 * fixed_noise(replay.CALLS_BEFORE_CAPTURE + 3, 40, 6, device=device):
            rows, faded = batch[:, :4].contiguous(), batch[0, 0].double() / 4
            inputs = rows, batch[:, 4].long(), batch[:, 5].contiguous(), faded
            if with_graph:
                statistics._replay(statistics._merge, *inputs)
            else:
                statistics._merge(*inputs)
        return list(statistics.tensors().values())

    return agrees("the CUDA graph", lambda: merged(True), lambda: merged(False))


def _add_symmetric(total: Tensor, rows: Tensor) -> None:
    """Add `rowsᵀ rows` to a symmetric `total`, computing little more than its upper half."""
    if total.shape[0] <= STRIP:
        total.addmm_(rows.T, rows)
        return
    for first in range(0, len(total), STRIP):
        strip, below = slice(first, first + STRIP), slice(first + STRIP, None)
        total[strip, first:].addmm_(rows[:, strip].T, rows[:, first:])
        total[below, strip] = total[strip, below].T
