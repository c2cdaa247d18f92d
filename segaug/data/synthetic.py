"""Synthetic street scenes in the Cityscapes layout, for the demo and for tests."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from segaug.data.cityscapes import LABELS
from segaug.files import atomic_write

_LABEL = {label.name: label for label in LABELS}
_COLORS = np.array([label.color for label in LABELS], np.uint8)
_CITIES = {"train": "aldham", "val": "brightwell", "test": "corley"}
_WALLS = [(176, 128, 104), (205, 190, 160), (150, 100, 88), (190, 165, 130), (168, 156, 146)]
_PAINTS = [(190, 30, 36), (28, 60, 160), (20, 120, 140), (232, 234, 240), (130, 24, 50)]
_CLOTHES = [(240, 120, 30), (214, 60, 160), (140, 70, 200)]

Color = tuple[float, ...]


def draw_dataset(
    root: Path,
    train: int,
    val: int,
    size: tuple[int, int] = (128, 256),
    seed: int = 0,
    test: int = 0,
) -> None:
    """Write so many scenes of `size` (height, width) for each split. Test labels are blank."""
    for number, (split, count) in enumerate({"train": train, "val": val, "test": test}.items()):
        city = _CITIES[split]
        for frame in range(count):
            image, instances = draw_scene(size, np.random.default_rng([seed, number, frame]))
            if split == "test":  # As in the real download, only the recording car is labelled.
                instances[instances != _LABEL["ego vehicle"].id] = 0
            ids = np.where(instances >= 1000, instances // 1000, instances).astype(np.uint8)
            name = f"{split}/{city}/{city}_{frame:06}_000019"
            _save(root / f"leftImg8bit/{name}_leftImg8bit.png", image)
            _save(root / f"gtFine/{name}_gtFine_labelIds.png", ids)
            _save(root / f"gtFine/{name}_gtFine_instanceIds.png", instances)
            _save(root / f"gtFine/{name}_gtFine_color.png", _COLORS[ids])


def draw_scene(size: tuple[int, int], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """An (H, W, 3) uint8 image, and (H, W) uint16 label ids with 1000 × id + k for instances."""
    scene = _Scene(size, rng)
    scene.backdrop()
    scene.buildings()
    scene.street()
    things = [scene.tree] * 3 + [scene.car] * 3 + [scene.person] * 3 + [scene.sign] * 2
    rng.shuffle(things)  # type: ignore[arg-type]
    for thing, nearness in zip(things, np.sort(rng.uniform(0.15, 0.7, len(things))), strict=True):
        thing(nearness)
    scene.oval("ego vehicle", (34, 36, 44), scene.width / 2, 1.04, scene.width * 0.36, 0.09)
    light = rng.uniform(0.85, 1.1) * rng.uniform(0.96, 1.04, 3)
    grain = 4 * rng.standard_normal((*size, 1), np.float32)
    image = cv2.GaussianBlur(scene.image, (3, 3), 0.5) * light.astype(np.float32) + grain
    return image.clip(0, 255).astype(np.uint8), scene.ids


class _Scene:
    """Lengths are in image heights, from the top left; nearness is 0 at the horizon."""

    def __init__(self, size: tuple[int, int], rng: np.random.Generator) -> None:
        self.rng, self.unit, self.width = rng, size[0], size[1] / size[0]
        self.image, self.ids = np.zeros((*size, 3), np.uint8), np.zeros(size, np.uint16)
        self.horizon, self.centre = rng.uniform(0.46, 0.56), self.width * rng.uniform(0.4, 0.6)
        self.instances = 0

    def shape(self, label: str | None, color: Color, points: object) -> None:
        """Fill a polygon. Without a label it is a detail of what lies under it."""
        corners = [np.round(np.asarray(points) * self.unit).astype(np.int32)]
        cv2.fillPoly(self.image, corners, color)
        if label:
            kind = _LABEL[label]
            value = 1000 * kind.id + self.instances if kind.has_instances else kind.id
            cv2.fillPoly(self.ids, corners, (value,))

    def box(self, label: str | None, color: Color, x: float, y: float, w: float, h: float) -> None:
        """A rectangle that stands on (x, y)."""
        left, right = x - w / 2, x + w / 2
        self.shape(label, color, [(left, y), (left, y - h), (right, y - h), (right, y)])

    def oval(self, label: str | None, color: Color, x: float, y: float, w: float, h: float) -> None:
        turn = np.linspace(0, 2 * np.pi, 24)
        self.shape(label, color, np.stack([x + w * np.cos(turn), y + h * np.sin(turn)], axis=1))

    def tint(self, *colors: Color) -> Color:
        return tuple(colors[self.rng.integers(len(colors))] + self.rng.normal(0, 5, 3))

    def ground(self, across: float, nearness: float) -> tuple[float, float]:
        """A point of the ground; the road lies between −1 and 1 across."""
        x = self.centre + across * self.width * (0.03 + 0.42 * nearness)
        return x, self.horizon + nearness * (1 - self.horizon)

    def strip(self, label: str | None, color: Color, half: float, far: float, near: float) -> None:
        corners = [(-half, far), (half, far), (half, near), (-half, near)]
        self.shape(label, color, [self.ground(*corner) for corner in corners])

    def kerbside(self, low: float, high: float, nearness: float) -> tuple[float, float]:
        return self.ground(self.rng.choice([-1, 1]) * self.rng.uniform(low, high), nearness)

    def backdrop(self) -> None:
        sky = np.linspace(self.tint((96, 150, 226)), self.tint((255, 255, 250)), self.unit)
        self.image[:], self.ids[:] = sky.clip(0, 255)[:, None], _LABEL["sky"].id
        for x, y in self.rng.uniform((0, 0.03), (self.width, 0.2), (3, 2)):
            self.oval(None, (226, 234, 246), x, y, self.rng.uniform(0.08, 0.2), 0.025)

    def buildings(self) -> None:
        left = -0.1
        while left < self.width:
            width = self.rng.uniform(0.2, 0.4)
            x, wall = left + width / 2, self.tint(*_WALLS)
            height = self.rng.uniform(0.1, 0.25) + 0.45 * abs(x - self.centre) / self.width
            self.box("building", wall, x, self.horizon, width, height)
            for floor in np.arange(0.03, height - 0.05, 0.07):
                for across in (-0.3, 0, 0.3):
                    glass = tuple(0.55 * channel for channel in wall)
                    self.box(None, glass, x + across * width, self.horizon - floor, width / 8, 0.03)
            left += width + self.rng.choice([0, 0, 0.06])

    def street(self) -> None:
        self.box("terrain", self.tint((134, 168, 84)), 0, 1, 2 * self.width, 1 - self.horizon)
        self.strip("sidewalk", self.tint((176, 170, 168)), 1.6, 0, 1)
        self.strip("road", self.tint((82, 82, 90)), 1, 0, 1)
        for far in (0.08, 0.24, 0.46, 0.74):
            self.strip(None, (214, 212, 196), 0.015, far, far * 1.2 + 0.03)
        self.box("static", (60, 70, 66), *self.kerbside(1.3, 1.5, 0.3), 0.035, 0.05)

    def tree(self, nearness: float) -> None:
        (x, y), size = self.kerbside(1.8, 3, nearness / 2), 0.16 + 0.4 * nearness
        self.box("vegetation", (78, 58, 40), x, y, size / 10, size / 2)
        for dx, dy in self.rng.uniform(-0.17, 0.17, (7, 2)) * size:
            leaves = self.tint((40, 100, 44), (54, 118, 50))
            self.oval("vegetation", leaves, x + dx, y - 0.7 * size + dy, size / 5, size / 5)

    def car(self, nearness: float) -> None:
        (x, y), size = self.kerbside(0.3, 0.65, nearness), 0.1 + 0.36 * nearness
        paint = self.tint(*_PAINTS)
        cabin = np.array([(-0.44, -0.42), (-0.32, -0.74), (0.32, -0.74), (0.44, -0.42)])
        self.shape("car", paint, (x, y) + size * cabin)
        self.shape(None, (44, 58, 76), (x, y - 0.15 * size) + size * cabin * (0.8, 0.72))
        for side in (-0.35 * size, 0.35 * size):
            self.box("car", (20, 20, 22), x + side, y, size / 6, size / 6)
        self.box("car", paint, x, y - size / 10, size, size / 3)
        for side in (-0.35 * size, 0.35 * size):
            self.box(None, (255, 90, 70), x + side, y - 0.28 * size, size / 7, size / 16)
        self.instances += 1

    def person(self, nearness: float) -> None:
        (x, y), size = self.kerbside(1.1, 1.5, nearness), 0.14 + 0.34 * nearness
        for side in (-0.07 * size, 0.07 * size):
            self.box("person", (48, 40, 96), x + side, y, size / 9, 0.45 * size)
        self.box("person", self.tint(*_CLOTHES), x, y - 0.42 * size, 0.32 * size, 0.38 * size)
        skin = self.tint((236, 186, 154), (150, 100, 70))
        self.oval("person", skin, x, y - 0.9 * size, size / 11, size / 10)
        self.instances += 1

    def sign(self, nearness: float) -> None:
        (x, y), size = self.kerbside(1.02, 1.1, nearness), 0.24 + 0.44 * nearness
        self.box("pole", (40, 48, 56), x, y, 0.012 + size / 24, size)
        self.oval("traffic sign", self.tint((250, 214, 30)), x, y - size, size / 7, size / 7)
        self.box(None, (60, 50, 20), x, y - 0.985 * size, size / 7, size / 40)


def _save(path: Path, pixels: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path, durable=False) as file:
        Image.fromarray(pixels).save(file, "PNG", compress_level=1)
