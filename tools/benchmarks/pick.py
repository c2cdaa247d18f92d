"""`segaug pick`, beside a script that embeds each image with timm and takes the farthest ones."""

import numpy as np
from PIL import Image

from benchmarks.tables import Row
from benchmarks.timing import command, python, slow_milliseconds
from segaug.data.synthetic import draw_scene

CASES = [(30, 96, 128), (300, 360, 480)]
PLAIN = """
import sys, pathlib, numpy as np, timm, torch
from PIL import Image
vit = timm.create_model("vit_small_patch14_reg4_dinov2", dynamic_img_size=True).eval()
paths, vectors = sorted(pathlib.Path(sys.argv[1]).iterdir()), []
for first in range(0, len(paths), 16):
    batch = [Image.open(it).convert("RGB").resize((224, 168)) for it in paths[first : first + 16]]
    with torch.inference_mode():
        vectors.append(vit(torch.from_numpy(np.stack(batch)).permute(0, 3, 1, 2) / 255))
vectors, picked = torch.cat(vectors), [0]
while len(picked) < 8:
    picked.append(int(torch.cdist(vectors, vectors[picked]).amin(1).argmax()))
"""


def rows(scratch):
    for count, height, width in CASES:
        (folder := scratch / str(count)).mkdir()
        for number in range(count):
            image, _ = draw_scene((height, width), np.random.default_rng(number))
            Image.fromarray(image).save(folder / f"{number}.jpg")
        ours = command("pick", folder, "--count=8", f"--out={folder}.txt", "model.pretrained=false")
        times = slow_milliseconds(python("-c", PLAIN, folder), ours, rounds=1)
        yield Row(f"`segaug pick`, {count:,} of {width}×{height}", *times)
