import numpy as np
import pytest
import tifffile
from PIL import Image

from segaug.config import load_config
from segaug.data import open_dataset


class Folder:
    """A data set under construction."""

    def __init__(self, root):
        self.root = root

    def put(self, name, content=None, **options):
        """Write text, an array or a Pillow image; by default a 4×4 picture of 0s and 1s."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content, encoding="utf-8")
        elif isinstance(content, Image.Image):
            content.save(path, **options)
        else:
            Image.fromarray(np.eye(4, dtype=np.uint8) if content is None else content).save(path)
        return path

    def tiff(self, name, pixels, **options):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(path, pixels, **options)
        return path

    def pair(self, stem, mask, suffix="png"):
        size = mask.size if isinstance(mask, Image.Image) else mask.shape[1::-1]
        self.put(f"images/{stem}.jpg", Image.new("RGB", size, "teal"))
        return self.put(f"masks/{stem}.{suffix}", mask)

    def scene(self, stem, seed):
        """An image of noise that no other seed gives, with a mask of 0 and 1."""
        noise = np.random.default_rng(seed).integers(0, 256, (16, 16, 3), np.uint8)
        self.put(f"images/{stem}.png", noise)
        self.put(f"masks/{stem}.png", np.uint8(noise[..., 0] > 128))

    def scenes(self, count):
        for n in range(count):
            self.scene(f"{n:02}", seed=n)
        return self

    def config(self, *settings):
        return load_config(None, [f"data.root={self.root}", *settings])

    def open(self, *settings):
        return open_dataset(self.config(*settings).data)


@pytest.fixture(scope="session")
def new_folder(tmp_path_factory):
    return lambda: Folder(tmp_path_factory.mktemp("set é"))


@pytest.fixture
def folder(new_folder):
    return new_folder()
