"""Weights on disk. They are safetensors files, which cannot hold code."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
from timm.models import adapt_input_conv
from torch import Tensor, nn

from segaug.errors import UserError
from segaug.files import atomic_write
from segaug.models.segmenter import Segmenter, drop_cached
from segaug.run import FORMAT_VERSION, check_format


def save_weights(model: nn.Module, path: Path, **facts: Any) -> None:
    """Write the model's state, with `facts` that `facts_of` reads back."""
    # Copies, because safetensors refuses tensors that share memory.
    tensors = {
        name: it.to("cpu", copy=True).contiguous() for name, it in model.state_dict().items()
    }
    metadata = {"format_version": str(FORMAT_VERSION), "facts": json.dumps(facts)}
    with atomic_write(path) as file:
        file.write(safetensors.torch.save(tensors, metadata))


def facts_of(path: Path) -> dict[str, Any]:
    with _opened(path) as file:
        return json.loads((file.metadata() or {}).get("facts", "{}"))


def holds_vit(path: Path) -> bool:
    if not path.is_file():
        return False
    with _opened(path) as file:
        names = file.keys()
        return any(name.endswith("patch_embed.proj.weight") for name in names)


def load_weights(model: nn.Module, path: Path) -> None:
    _load(model, _read_own(path), path)


def load_for_fine_tuning(model: Segmenter, path: Path, rows: Mapping[int, int]) -> None:
    """Load a run's weights. `rows` maps each class that the run had to its index there."""
    tensors, own = _read_own(path), model.state_dict()
    for prefix, layer in model.named_modules():
        for name, _ in layer.named_parameters(prefix) if layer in model.classifiers else ():
            if name in tensors and tensors[name].shape[1:] == own[name].shape[1:]:
                known, tensors[name] = tensors[name], own[name].clone()
                tensors[name][list(rows)] = known[list(rows.values())].to(own[name])
    # An auxiliary head serves training alone, so either run may do without.
    tensors = {name: it for name, it in tensors.items() if name in own or not _is_auxiliary(name)}
    _load(model, {name: it for name, it in own.items() if _is_auxiliary(name)} | tensors, path)


def _is_auxiliary(name: str) -> bool:
    return name.startswith("auxiliary.")


def _read_own(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise UserError(f"{path} does not exist. Let `segaug train` finish the run first.")
    tensors, metadata = _read(path)
    check_format(metadata.get("format_version"), path)
    return tensors


def _load(model: nn.Module, tensors: dict[str, Tensor], path: Path) -> None:
    if misfit := _find_misfit(model.state_dict(), tensors):
        raise UserError(
            f"{path} does not fit the model: {misfit}. "
            "Keep the model settings, the bands and the classes that it was trained with."
        )
    model.load_state_dict(tensors)
    drop_cached(model)


def load_encoder_weights(encoder: nn.Module, path: Path) -> None:
    """Load a classification network's weights, as timm or smp names them, less its last layers."""
    if not path.is_file():
        raise UserError(f"model.encoder_weights: {path} does not exist. Give a safetensors file.")

    def plain(name: str) -> str:
        # smp wraps timm's network as `model`, and timm flattens `stages.0` to `stages_0`.
        return name.removeprefix("model.").replace("_", ".")

    stored = {plain(name): tensor for name, tensor in _read(path)[0].items()}
    wanted = encoder.state_dict()
    tensors = {name: it for name, it in wanted.items() if name.endswith("num_batches_tracked")}
    tensors |= {name: stored[plain(name)] for name in wanted if plain(name) in stored}
    first = next((name for name, it in wanted.items() if it.ndim == 4), None)
    if first in tensors and tensors[first].shape[1:2] == (3,) != wanted[first].shape[1:2]:
        tensors[first] = adapt_input_conv(wanted[first].shape[1], tensors[first])
    if misfit := _find_misfit(wanted, tensors):
        raise UserError(
            f"model.encoder_weights: {path} does not fit the encoder: {misfit}. "
            "Give the weights of the network that model.encoder names."
        )
    encoder.load_state_dict(tensors)


def _read(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    with _opened(path) as file:
        names = file.keys()
        return {name: file.get_tensor(name) for name in names}, file.metadata() or {}


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            yield file
    except safetensors.SafetensorError as error:
        raise UserError(
            f"{path} is damaged, or is not a safetensors file ({error}). Copy it again."
        ) from None


def _find_misfit(wanted: dict[str, Tensor], given: dict[str, Tensor]) -> str | None:
    for name, tensor in wanted.items():
        if name not in given:
            return f"it lacks {name}"
        if given[name].shape != tensor.shape:
            return f"{name} has the shape {tuple(given[name].shape)}, not {tuple(tensor.shape)}"
    return next((f"it also holds {name}" for name in given if name not in wanted), None)
