import ast
import subprocess
import sys
from pathlib import Path

import segaug

# From the top down. A module may import from its own layer and from those below it.
LAYERS = [
    "__main__",
    "cli",
    "api",
    "jobs",
    "terminal",
    "report",
    "training",
    "evaluation",
    "inference",
    "models",
    "data",
]
LAYERS += ["outputs", "run", "devices", "config", "files", "threads", "formatting", "errors"]
LAYERS += ["isda", "mixing", "metrics", "iou", "ops"]


def test_imports_point_only_down():
    package = Path(segaug.__file__).parent
    upward = []
    for path in set(package.rglob("*.py")) - {package / "__init__.py"}:
        layer = LAYERS.index(path.relative_to(package).parts[0].removesuffix(".py"))
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for top, *rest in ((prefix + alias.name).split(".") for alias in node.names):
                    if top == "segaug" and (not rest or rest[0] not in LAYERS[layer:]):
                        upward.append(f"{path}:{node.lineno}")
    assert upward == []


USE_THE_LIBRARY = """
import sys, torch, segaug
model = torch.nn.Conv2d(3, 2, 1)
criterion = segaug.ISDALoss.attach(model, 1)
images, masks = segaug.CutMix()(torch.rand(2, 3, 8, 8), torch.zeros(2, 8, 8).long())
criterion(model(images), masks).backward()
segaug.cross_entropy(model(images), masks)
segaug.ConfusionMatrix(2).update(masks, masks)
heavy = {"segmentation_models_pytorch", "timm", "albumentations", "cv2", "pydantic", "triton"}
print(sorted(heavy & set(sys.modules)))
"""


def test_the_library_loads_torch_and_nothing_heavier():
    assert subprocess.check_output([sys.executable, "-c", USE_THE_LIBRARY], text=True) == "[]\n"
