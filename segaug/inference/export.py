"""A model as one ONNX file, from pixels to labels, at any image size."""

import copy
import json
import logging
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from segaug.data.bands import CEILING, FLOOR, MISSING, SCALE, Bands
from segaug.errors import UserError
from segaug.files import atomic_write
from segaug.inference.predictor import Predictor
from segaug.inference.sampling import Taps, resize
from segaug.inference.windows import scaled_side, window_step
from segaug.ops.bilinear import source_coordinates

TOLERANCE = 1e-3


def export_onnx(predictor: Predictor, path: Path) -> list[str]:
    """Write the model, once onnxruntime has matched it. Returns notes on what the file leaves out.

    The graph takes `images` (N, K, H, W): uint8 RGB or, for other bands, the files' own values as
    float32. It gives `logits` (N, C, H, W) and `labels` (N, H, W).
    """
    config, geometry = predictor.config, predictor.model.geometry
    if len(config.scales) > 1:
        raise UserError(f"An ONNX file holds one scale, not {config.scales}. Add eval.scales=1.")
    if geometry.fixed is not None:
        raise UserError("This model.encoder takes one image size only, so it cannot be exported.")

    model = copy.deepcopy(predictor.model).cpu().eval()
    plain = config.model_copy(update={"flip": False, "precision": "float32"})
    reference = Predictor(model, predictor.classes, plain, "cpu", predictor.bands, predictor.size)
    content = _convert(_Standalone(reference), predictor.classes.names)
    _verify(content, reference)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(content)
    return ["eval.flip is left out: the file takes each image once."] if config.flip else []


def is_export(path: Path) -> bool:
    """Whether `export_onnx` wrote this file, which makes it safe to replace."""
    import onnx

    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except Exception:  # protobuf's errors depend on how it was built.
        return False
    outputs = [value.name for value in model.graph.output]
    return outputs == ["logits", "labels"] and "classes" in {it.key for it in model.metadata_props}


class _Standalone(nn.Module):
    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.model = model = copy.deepcopy(predictor.model)
        self.config, self.size, self.bands = predictor.config, predictor.size, predictor.bands
        self.scale = self.config.scales[0]
        for name, module in list(model.named_modules()):
            if isinstance(module, nn.AdaptiveAvgPool2d):
                bins = np.array(module.output_size).max().item()
                model.set_submodule(name, _PyramidPool(bins) if bins > 1 else module)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        size = images.shape[2], images.shape[3]
        images = resize(self._on_scale(images), self.size)
        scaled = images.shape[2], images.shape[3]
        if self.scale != 1:
            scaled = scaled_side(scaled[0], self.scale), scaled_side(scaled[1], self.scale)
            images = F.interpolate(images.float(), scaled, mode="bilinear")
        if isinstance(self.config.window, tuple):
            logits = self._in_windows(images.float(), self.config.window, size)
            return logits, logits.argmax(1)
        logits = self.model(images.float())[0].logits
        padded, align_corners = self.model.padded_size(scaled), self.model.align_corners

        if self.scale == 1 and self.size is None:
            logits = F.interpolate(logits, padded, mode="bilinear", align_corners=align_corners)
            logits = logits[..., : size[0], : size[1]]
        else:
            for axis in (1, 0):
                centres = (torch.arange(size[axis]) + 0.5) * scaled[axis] / size[axis]
                taps = Taps.at(centres, padded[axis], logits.shape[2 + axis], align_corners)
                logits = taps.apply(logits, 2 + axis)
        return logits, logits.argmax(1)

    def _in_windows(self, images: Tensor, window: tuple[int, int], size: tuple[int, int]) -> Tensor:
        """All windows as one batch. A matrix for each axis then upsamples and averages them."""
        lengths = images.shape[2:]
        sides: list[Any] = [
            torch.sym_min(side, length) for side, length in zip(window, lengths, strict=True)
        ]
        starts = []
        for axis, (side, length) in enumerate(zip(sides, lengths, strict=True)):
            step = window_step(window[axis], self.config.overlap)
            count = (length - side + step - 1) // step + 1
            starts.append((torch.arange(count) * step).clamp(max=length - side))
        rows, columns = (it[:, None] + torch.arange(n) for it, n in zip(starts, sides, strict=True))
        windows = images[:, :, rows[:, None, :, None], columns[None, :, None, :]].movedim(1, 3)
        logits = self.model(windows.flatten(0, 2))[0].logits.unflatten(0, windows.shape[:3])

        padded, matrices = self.model.padded_size((sides[0], sides[1])), []
        for axis in (0, 1):
            centres = (torch.arange(size[axis]) + 0.5) * lengths[axis] / size[axis]
            within, cells = centres[:, None] - starts[axis], logits.shape[4 + axis]
            inside = ((within >= 0) & (within < sides[axis])).float()
            at = source_coordinates(within, padded[axis], cells, self.model.align_corners)
            weights = (1 - (at[..., None] - torch.arange(cells)).abs()).clamp(min=0)
            matrices.append((weights * (inside / inside.sum(1, True))[..., None]).flatten(1))
        mosaic = logits.permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)
        return matrices[0] @ mosaic @ matrices[1].T

    def _on_scale(self, images: Tensor) -> Tensor:
        """What `Bands.convert` does."""
        if not self.bands.ranges:
            return images
        low, high = torch.tensor(self.bands.ranges).T[..., None, None]
        known = images.isfinite()
        if self.bands.nodata is not None:
            known = known & (images != self.bands.nodata)
        return ((images - low) * (SCALE / (high - low))).clamp(FLOOR, CEILING).where(known, MISSING)


class _PyramidPool(nn.Module):
    """`AdaptiveAvgPool2d` as two matrix products: ONNX has no pooling to a given size."""

    def __init__(self, bins: int) -> None:
        super().__init__()
        self.bins = bins

    def forward(self, maps: Tensor) -> Tensor:
        return self._averages(maps.shape[2]) @ maps @ self._averages(maps.shape[3]).T

    def _averages(self, length: int) -> Tensor:
        cell, index = torch.arange(self.bins)[:, None], torch.arange(length)
        inside = ((index + 1) * self.bins > cell * length) & (
            index * self.bins < (cell + 1) * length
        )
        return inside.float() / inside.float().sum(1, keepdim=True)


def _convert(module: _Standalone, class_names: list[str]) -> bytes:
    dtype = torch.float32 if module.bands.ranges else torch.uint8
    # With several windows along each side, or tracing would take one for granted.
    window = max(module.config.window) if isinstance(module.config.window, tuple) else 0
    side = max(600, math.ceil(2 * window / module.scale))
    example = torch.zeros(2, module.bands.count, side, side + 100, dtype=dtype)
    free = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            # Traced apart from the conversion, during which smp would take a path of fixed size.
            traced = torch.export.export(module.eval(), (example,), dynamic_shapes=[free])
            program = torch.onnx.export(
                traced, input_names=["images"], output_names=["logits", "labels"], verbose=False
            )
    except Exception as error:  # Tracing runs the encoder's own code, which may raise anything.
        raise _unexportable(error) from error
    assert program is not None
    graph = program.model.graph
    for value in (*graph.inputs, *graph.outputs):
        assert value.shape is not None
        value.shape[0], value.shape[-2], value.shape[-1] = "batch", "height", "width"
    program.model.metadata_props["classes"] = json.dumps(list(class_names))
    return program.model_proto.SerializeToString()


def _verify(content: bytes, reference: Predictor) -> None:
    """Tracing can fix a size without saying so. Only running at other sizes shows it."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = torch.get_num_threads()
    for size in ((50, 70), (320, 193)):
        image = _noise(size, reference.bands)
        try:
            session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
            (logits,) = session.run(["logits"], {"images": image.transpose(2, 0, 1)[None]})
        except Exception as error:  # onnxruntime's errors share no base class.
            raise _unexportable(error) from error
        expected = reference.logits(image)
        difference = np.abs(logits[0] - expected).max()
        if not difference <= TOLERANCE * max(np.abs(expected).max(), 1):
            raise _unexportable(f"its logits differ by {difference:.2g} at {size[0]}×{size[1]}")


def _noise(size: tuple[int, int], bands: Bands) -> np.ndarray:
    rng = np.random.default_rng(0)
    if not bands.ranges:
        return rng.integers(256, size=(*size, 3), dtype=np.uint8)
    low, high = np.array(bands.ranges).T
    return rng.uniform(low, high, (*size, bands.count)).astype(np.float32)


def _unexportable(cause: object) -> UserError:
    reason = str(cause).strip().partition("\n")[0][:200]
    return UserError(
        f"This model cannot be exported with a free image size: {reason}. "
        "Predict with `segaug.load`, try eval.window=none, or train with another model.encoder."
    )
