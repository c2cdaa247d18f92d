"""A model as one ONNX file, from pixels to labels, at any image size."""

import copy
import json
import logging
import warnings
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from segaug.config import EvalConfig
from segaug.data.bands import CEILING, FLOOR, MISSING, SCALE, Bands
from segaug.errors import UserError
from segaug.files import atomic_write
from segaug.inference.predictor import Predictor
from segaug.inference.sampling import Taps, resize
from segaug.inference.windows import scaled_side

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
    plain = EvalConfig(scales=config.scales, precision="float32")
    reference = Predictor(model, predictor.classes, plain, "cpu", predictor.bands, predictor.size)
    content = _convert(_Standalone(reference), predictor.classes.names)
    _verify(content, reference)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(content)
    left_out = [key for key in ("flip", "window") if getattr(config, key)]
    return [f"eval.{key} is left out: the file takes each image whole, once." for key in left_out]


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
        self.scale, self.size, self.bands = (
            predictor.config.scales[0],
            predictor.size,
            predictor.bands,
        )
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
    example = torch.zeros(2, module.bands.count, 600, 700, dtype=dtype)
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
        "Predict with `segaug.load`, or train with a convolutional model.encoder."
    )
