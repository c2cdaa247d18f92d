"""albumentations' transforms by name, on a crop and its labels together."""

import inspect
import os
import random
import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any, Self
from unittest import mock

import numpy as np

from segaug.config.training import Transform
from segaug.data.bands import SCALE, Bands
from segaug.data.transforms import Place, Window, padding_color
from segaug.errors import UserError
from segaug.formatting import nearest

_GROUPS = ("OneOf", "SomeOf", "Sequential")
# These run code, read files, need other inputs, or change the scale that the model expects.
_BARRED = (
    *("Lambda", "TextImage", "FDA", "HistogramMatching", "PixelDistributionAdaptation", "Mosaic"),
    *("OverlayElements", "Normalize", "ToFloat", "FromFloat", "ToTensorV2", "ToTensor3D"),
)


def jitter(amount: float, bands: int) -> list[Transform]:
    if amount == 0:
        return []
    if bands == 3:
        amounts = dict.fromkeys(("brightness", "contrast", "saturation"), amount)
        return [{"ColorJitter": amounts | {"hue": 0, "p": 1}}]
    limits = {"brightness_limit": amount / 2, "contrast_limit": amount}
    return [{"RandomBrightnessContrast": limits | {"p": 1}}]


def strong_colors(bands: int) -> list[Transform]:
    """UniMatch's strong view (Yang et al., 2023), as far as it has a meaning for these bands."""
    blur: Transform = {"GaussianBlur": {"blur_limit": 0, "sigma_limit": (0.1, 2.0), "p": 0.5}}
    if bands != 3:
        return [*jitter(0.5, bands), blur]
    amounts = dict.fromkeys(("brightness", "contrast", "saturation"), 0.5)
    return [{"ColorJitter": amounts | {"hue": 0.25, "p": 0.8}}, {"ToGray": {"p": 0.2}}, blur]


class Augmentation:
    """Its randomness comes only from the generator that it is given."""

    def __init__(self, transforms: Sequence[Transform], bands: Bands, ignore_index: int) -> None:
        self._bands, self._ignore_index = bands, ignore_index
        self._transforms = [self._build(transform) for transform in transforms]

    def tried_on(self, crop: tuple[int, int]) -> Self:
        """Refuse now what would otherwise fail at some random step."""
        rng = np.random.default_rng(0)
        image: np.ndarray = rng.integers(256, size=(*crop, self._bands.count), dtype=np.uint8)
        image = image / np.float32(SCALE) if self._bands.ranges else image
        pending = list(self._transforms)
        while pending:
            transform = pending.pop()
            pending += transform.transforms if type(transform).__name__ in _GROUPS else []
            try:
                result = transform(image=image, mask=np.zeros(crop, np.uint8), force_apply=True)
                if np.atleast_3d(result["image"]).shape[2] != self._bands.count:
                    raise ValueError("it changes the number of bands")
            except Exception as error:  # albumentations and OpenCV raise every kind.
                raise _unfit(transform, error) from None
        return self

    def apply(
        self, image: np.ndarray, labels: np.ndarray, filled: Place, rng: np.random.Generator
    ) -> Place:
        """Change a crop (h, w, K) and its labels (h, w) in place. Returns what is filled now."""
        if not self._transforms:
            return filled
        # albumentations takes floats from 0 to 1.
        scale = np.float32(SCALE) if self._bands.ranges else None
        pixels = image[filled] / scale if scale else image[filled]
        views = {"image": pixels, "mask": labels[filled]}
        for transform in self._transforms:
            transform.set_random_state(rng, random.Random(int(rng.integers(2**63))))
            try:
                views = transform(**{key: np.array(views[key]) for key in ("image", "mask")})
            except Exception as error:
                raise _unfit(transform, error) from None
        pixels, marks = np.atleast_3d(views["image"]), views["mask"]
        pixels = pixels * scale if scale else pixels
        if marks.shape == labels[filled].shape:
            image[filled], labels[filled] = pixels, marks
            return filled
        window = Window.draw(rng, marks.shape, labels.shape, (1, 1), flip=False)
        window.cut_image(pixels, image)
        window.cut_labels(marks, labels, self._ignore_index)
        return window.target

    def _build(self, written: Transform) -> Any:
        if isinstance(written, dict) and len(written) != 1:
            raise UserError(f"train.augment: write {written!r:.80} as one name with its arguments.")
        name, given = (written, None) if isinstance(written, str) else next(iter(written.items()))
        if name not in (known := _known_transforms()):
            raise UserError(
                f"train.augment cannot take {name}. Did you mean {nearest(name, known, 2)}?"
            )
        arguments = {"transforms": given} if isinstance(given, list) else dict(given or {})
        takes = inspect.signature(known[name].__init__).parameters.keys() - {"self"}
        if unknown := sorted(arguments.keys() - takes):
            raise UserError(
                f"train.augment: {name} has no argument {unknown[0]}. "
                f"Its arguments are {', '.join(sorted(takes))}."
            )
        if arguments.get("mask_interpolation", 0) not in (0, 6):
            raise UserError(f"train.augment: {name}'s mask_interpolation would blend the classes.")
        if "transforms" in arguments:
            arguments["transforms"] = [self._build(inner) for inner in arguments["transforms"]]
        # Whatever a transform pads or blanks has no label.
        color = padding_color(self._bands.count)
        fills: dict[str, Any] = {"fill": np.mean(color) / SCALE if self._bands.ranges else color}
        fills |= dict.fromkeys(("fill_mask", "mask_drop_value"), self._ignore_index)
        try:
            with warnings.catch_warnings(action="ignore"):  # Advice on which class to prefer.
                return known[name](**{key: fills[key] for key in fills.keys() & takes} | arguments)
        except (ValueError, TypeError) as error:
            raise UserError(f"train.augment: {name} cannot be built: {error!s:.400}") from None


def _unfit(transform: Any, error: Exception) -> UserError:
    reason = str(error).strip().partition("\n")[0][:200].rstrip(".")
    return UserError(
        f"train.augment: {type(transform).__name__} fails on these crops ({reason}). "
        "Change its arguments, or leave it out."
    )


@cache
def _known_transforms() -> dict[str, Any]:
    with mock.patch.dict(os.environ, NO_ALBUMENTATIONS_UPDATE="1"):  # Or it would call a server.
        import albumentations

    bases = albumentations.DualTransform, albumentations.ImageOnlyTransform
    return {
        name: kind
        for name, kind in vars(albumentations).items()
        if name in _GROUPS
        or (isinstance(kind, type) and issubclass(kind, bases) and name not in _BARRED)
        if kind not in bases and not name.endswith("3D")
    }
