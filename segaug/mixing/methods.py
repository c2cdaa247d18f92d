"""CutMix and its kin. Each draws its random choices first, and applies them second."""

from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor

from segaug.mixing.draws import Boxes, Draw, Rng
from segaug.ops.label_check import check_without_waiting, whole_numbers
from segaug.ops.labels import as_indices, check_labels, class_indices, ignored_label


class Mixer(ABC):
    """Mixes a batch on its device. Each image has its own coin, region and partner, never itself.

    Args:
        p: The chance that an image is mixed.
        alpha: The share of an image that is kept comes from Beta(alpha, alpha).
        num_classes: Needed for one label per image.
        ignore_index: The label that counts for nothing. By default 255; −100 if 255 is a class.
        generator: The source of randomness; by default torch's own.
    """

    smallest_batch = 2

    def __init__(
        self,
        p: float = 0.5,
        alpha: float = 1.0,
        *,
        num_classes: int | None = None,
        ignore_index: int | None = None,
        generator: torch.Generator | None = None,
    ) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"p must be between 0 and 1, not {p}.")
        if not alpha > 0:
            raise ValueError(f"alpha must be above 0, not {alpha}.")
        self.p, self.alpha, self.generator = p, alpha, generator
        self.num_classes, self.ignore_index = num_classes, ignore_index

    def __call__(
        self, images: Tensor, labels: Tensor, generator: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """Mix images (N, K, H, W) with masks (N, H, W); the inputs stay as they are.

        Volumes are (N, K, D, H, W) with masks (N, D, H, W). Masks may have a channel axis.
        Labels (N,) or (N, C) come back as soft labels (N, C), by the area really pasted.
        """
        is_mask = labels.ndim > 2
        sizes_differ = is_mask and images.shape[2:] not in (labels.shape[1:], labels.shape[2:])
        if images.ndim not in (4, 5) or labels.shape[:1] != images.shape[:1] or sizes_differ:
            raise ValueError(
                f"images {tuple(images.shape)} and labels {tuple(labels.shape)} do not fit: give "
                "(N, K, H, W) with masks (N, H, W), (N, K, D, H, W) with masks (N, D, H, W), or "
                "either with labels (N,)."
            )
        labels = labels if is_mask else self._soft(labels)
        if self.p == 0 or len(images) < self.smallest_batch:
            return images, labels
        rng, count = Rng(images.device, generator or self.generator), len(images)
        coins, offsets = rng.uniform(2, count)
        partners = torch.arange(1, count + 1, device=rng.device) + (offsets * (count - 1)).long()
        draw = self.draw(images, labels, partners % count, coins < self.p, rng)
        return self.apply(images, labels, draw)

    @abstractmethod
    def draw(
        self, images: Tensor, labels: Tensor, partners: Tensor, mixed: Tensor, rng: Rng
    ) -> Draw:
        """What each image takes from its partner: nothing where `mixed` (N,) is False."""

    def apply(self, images: Tensor, labels: Tensor, draw: Draw) -> tuple[Tensor, Tensor]:
        return draw.paste(images), _mix_labels(labels, draw)

    def _soft(self, labels: Tensor) -> Tensor:
        if labels.ndim == 2:
            return labels if labels.is_floating_point() else labels.float()
        if self.num_classes is None:
            raise ValueError(f"One label per image needs {type(self).__name__}(num_classes=C).")
        if not labels.is_cuda:  # On a GPU, one_hot asserts the same without a wait.
            check_labels(as_indices(labels), self.num_classes, None)
        return F.one_hot(as_indices(labels).long(), self.num_classes).float()


class CutMix(Mixer):
    """Fills a box from another image, and the same box of the mask with it (Yun et al.)."""

    def draw(
        self, images: Tensor, labels: Tensor, partners: Tensor, mixed: Tensor, rng: Rng
    ) -> Draw:
        kept = rng.beta(self.alpha, len(images)).where(mixed, 1)
        return Boxes(partners, kept, rng.uniform(len(images), images.ndim - 2), *images.shape[2:])


class Cutout(CutMix):
    """Sets a box to 0. Its pixels become ignored; an image's one label stays as it is."""

    smallest_batch = 1

    def apply(self, images: Tensor, labels: Tensor, draw: Draw) -> tuple[Tensor, Tensor]:
        if labels.ndim > 2:
            if labels.dtype == torch.bool:  # It has no value to spare for ignored pixels.
                labels = as_indices(labels)
            is_wide = labels.element_size() > 1 and not labels.is_floating_point()
            if is_wide and self.ignore_index is None and self.num_classes is None:
                # Where 255 is a class, the box would be labelled with it.
                check_without_waiting(as_indices(labels), 255, 255)
            labels = draw.blank(labels, ignored_label(self.ignore_index, self.num_classes))
        return draw.blank(images, 0), labels


class ClassMix(Mixer):
    """Pastes the pixels of half of another image's classes, rounded up (Olsson et al.).

    Given `num_classes`, it need not ask a GPU for the largest label.
    """

    def draw(
        self, images: Tensor, labels: Tensor, partners: Tensor, mixed: Tensor, rng: Rng
    ) -> Draw:
        if labels.ndim < 3:
            raise ValueError("ClassMix needs masks (N, H, W). Use CutMix for one label per image.")
        labels = as_indices(whole_numbers(labels))
        donors = labels[partners].flatten(1)
        classes = self.num_classes or self._count_classes(donors)
        ignored = ignored_label(self.ignore_index, classes)
        check_without_waiting(labels, classes, ignored)
        # One more column collects the ignored pixels, and is never chosen.
        columns = class_indices(donors, classes, ignored)
        present = torch.zeros(len(donors), classes + 1, dtype=torch.bool, device=donors.device)
        present.scatter_(1, columns, True)[:, classes].fill_(False)
        lots = rng.uniform(*present.shape).where(present, 2)
        half = (present.sum(1) + 1) // 2 * mixed
        chosen = lots.argsort(1).argsort(1) < half[:, None]
        return Draw(partners, chosen.gather(1, columns).view(len(images), *images.shape[2:]), None)

    def _count_classes(self, labels: Tensor) -> int:
        largest = 255 if labels.element_size() == 1 else max(int(labels.max()), 0)
        return largest if largest == 255 and self.ignore_index is None else largest + 1


class Mixup(Mixer):
    """Blends in another image (Zhang et al.).

    A mask cannot hold a blend, so each of its pixels takes the partner's label with the partner's
    share as its chance. In expectation that gives the blend of the two losses.
    """

    def draw(
        self, images: Tensor, labels: Tensor, partners: Tensor, mixed: Tensor, rng: Rng
    ) -> Draw:
        shares = rng.beta(self.alpha, len(images)) * mixed
        if labels.ndim < 3:
            return Draw(partners, None, shares)
        lots = rng.uniform(len(images), *images.shape[2:])
        return Draw(partners, lots < shares.view(-1, *[1] * (lots.ndim - 1)), shares)

    def apply(self, images: Tensor, labels: Tensor, draw: Draw) -> tuple[Tensor, Tensor]:
        return draw.blend(images), _mix_labels(labels, draw)


def _mix_labels(labels: Tensor, draw: Draw) -> Tensor:
    return draw.paste(labels) if labels.ndim > 2 else draw.blend(labels)
