import ast
import re
import subprocess
import sys
from importlib import metadata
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
    "picking",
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
images, masks = torch.rand(2, 3, 8, 8), torch.zeros(2, 8, 8).long()
for mixer in (segaug.CutMix, segaug.ClassMix, segaug.Mixup, segaug.Cutout):
    images, masks = mixer(p=1)(images, masks)
model = torch.nn.Conv2d(3, 2, 1)
for criterion in (segaug.ISDALoss.from_logits(2, 1), segaug.ISDALoss.attach(model, 1)):
    criterion(model(images), masks).backward()
segaug.explicit_loss(criterion, model(images), masks, 1)
segaug.cross_entropy(model(images), masks)
segaug.ConfusionMatrix(2).update(masks, masks)
print(sys.modules.get("triton") is not None)
"""


def test_the_library_runs_where_torch_is_all_that_is_installed():
    """As after `pip install --no-deps`: every other package, numpy included, fails to import."""
    needed = [line for line in metadata.requires("torch") if "extra ==" not in line]
    torchs_own = {re.match(r"[\w.-]+", line)[0] for line in needed}
    installed = {"torch", "segaug", "markupsafe", "mpmath", *map(normalised, torchs_own)}
    absent = [
        module
        for module, packages in metadata.packages_distributions().items()
        if installed.isdisjoint(map(normalised, packages))
    ]
    assert {"numpy", "timm", "pydantic"} <= set(absent)
    hide = f"import sys; sys.modules |= dict.fromkeys(set({absent}) - sys.stdlib_module_names)"
    command = [sys.executable, "-W", "ignore", "-c", hide + USE_THE_LIBRARY]
    assert subprocess.check_output(command, text=True) == "False\n"


def normalised(package):
    return package.lower().replace("_", "-")
