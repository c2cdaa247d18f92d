"""Prediction beside a plain smp loop with the same network, in Python and as whole commands.

Images are synthetic and the weights random. The plain loop is float32, as people write it; the
float32 column shows what segaug gains without its lower precision.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import segmentation_models_pytorch as smp
import torch
from PIL import Image
from timing import describe, milliseconds, print_header, print_row

import segaug
from segaug.config import load_config, to_yaml
from segaug.devices import choose_device
from segaug.models import build_model, save_weights

ENCODER, CLASSES = "tu-resnet18", 19
# (height, width), and the number of files for the commands.
SIZES = {(64, 64): 50, (360, 480): 20, (2160, 3840): 1}

# Text, so that it can also run as a command that imports nothing of ours.
PLAIN = """
import sys
from pathlib import Path
import numpy as np, segmentation_models_pytorch as smp, torch
from PIL import Image

def load(arch, encoder, classes, weights, device):
    model = smp.create_model(arch, encoder, None, classes=int(classes))
    model.load_state_dict(torch.load(weights))
    return model.eval().to(device)

@torch.inference_mode()
def predict(model, image):
    height, width, _ = image.shape
    mean, std = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    image = (image / np.float32(255) - mean) / std
    batch = torch.from_numpy(image).permute(2, 0, 1)[None].to(next(model.parameters()).device)
    logits = model(torch.nn.functional.pad(batch, (0, -width % 32, 0, -height % 32)))
    return logits[0, :, :height, :width].argmax(0).byte().cpu().numpy()

if __name__ == "__main__":
    model = load(*sys.argv[3:])
    for path in Path(sys.argv[1]).iterdir():
        labels = predict(model, np.array(Image.open(path).convert("RGB")))
        Image.fromarray(labels).save(Path(sys.argv[2], f"{path.stem}.png"))
"""


def write_models(folder: Path, arch: str) -> None:
    classes = ", ".join(f"c{index}: {index}" for index in range(CLASSES))
    settings = [f"model.arch={arch}", f"model.encoder={ENCODER}", f"data.classes={{{classes}}}"]
    config = load_config(None, settings)
    (folder / "config.yaml").write_text(to_yaml(config))
    save_weights(build_model(config.model, CLASSES, pretrained=False), folder / "model.safetensors")
    torch.save(
        smp.create_model(arch, ENCODER, None, classes=CLASSES).state_dict(), folder / "smp.pt"
    )


def picture(size: tuple[int, int]) -> np.ndarray:
    blobs = np.random.default_rng(0).integers(256, size=(9, 16, 3), dtype=np.uint8)
    return np.array(Image.fromarray(blobs).resize(size[::-1]))


def once(call: Callable) -> float:
    start = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - start)


def compare_calls(run: Path, plain_arguments: list[str], device: torch.device) -> None:
    plain: dict = {"__name__": "plain"}
    exec(PLAIN, plain)
    predictors = [
        partial(plain["predict"], plain["load"](*plain_arguments)),
        segaug.load(run, str(device), ["eval.precision=float32"]),
        segaug.load(run, str(device)),
    ]
    print_header("Python, ms an image", "Plain smp", "segaug, float32", "segaug", "Speed")
    for size in SIZES:
        calls = [partial(predict, picture(size)) for predict in predictors]
        takes_seconds = device.type == "cpu" and size[0] > 1000
        times = list(map(once, calls)) if takes_seconds else milliseconds(calls, device)
        print_row(f"{size[1]}×{size[0]}", *times, f"{times[0] / times[2]:.2f}×")


def compare_commands(run: Path, plain_arguments: list[str], device: torch.device) -> None:
    print_header("Command, s with start-up", "Plain smp", "segaug predict", "Speed")
    for size, count in SIZES.items():
        images, plain_out, out = (run / f"{name}{size[0]}" for name in ("images", "plain", "out"))
        images.mkdir()
        plain_out.mkdir()
        for index in range(count):
            Image.fromarray(picture(size)).save(images / f"{index}.jpg")
        commands = [
            ["-c", PLAIN, images, plain_out, *plain_arguments],
            ["-m", "segaug", "predict", run, images, "--out", out, f"device={device}"],
        ]
        execute = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
        times = [once(partial(execute, [sys.executable, *words])) / 1000 for words in commands]
        print_row(f"{count} of {size[1]}×{size[0]}", *times, f"{times[0] / times[1]:.2f}×")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", default="fpn")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    device = choose_device(arguments.device)
    print(f"{arguments.arch} on {ENCODER}, {CLASSES} classes; {describe(device)}")
    with tempfile.TemporaryDirectory() as name:
        run = Path(name)
        write_models(run, arguments.arch)
        plain_arguments = [arguments.arch, ENCODER, str(CLASSES), f"{run}/smp.pt", str(device)]
        compare_calls(run, plain_arguments, device)
        compare_commands(run, plain_arguments, device)


if __name__ == "__main__":
    main()
