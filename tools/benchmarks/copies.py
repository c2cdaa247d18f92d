"""Large data sets that take no room."""

from PIL import Image


def write_copies(folder, pixels, count):
    folder.mkdir(parents=True)
    Image.fromarray(pixels).save(folder / "0.png")
    link_copies(folder / "0.png", count)


def link_copies(first, count):
    for number in range(1, count):
        first.with_stem(str(number)).hardlink_to(first)
