"""Large data sets that take no room."""

from PIL import Image


def write_copies(folder, pixels, count):
    folder.mkdir(parents=True)
    Image.fromarray(pixels).save(folder / "0.png")
    for number in range(1, count):
        (folder / f"{number}.png").hardlink_to(folder / "0.png")
