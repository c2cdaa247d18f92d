"""Weights on disk. They are safetensors files, which cannot hold code."""

from pathlib import Path

import safetensors.torch
from torch import Tensor, nn

from segaug.errors import UserError
from segaug.files import atomic_write
from segaug.run import FORMAT_VERSION, check_format


def save_weights(model: nn.Module, path: Path) -> None:
    # Copies, because safetensors refuses tensors that share memory.
    tensors = {
        name: it.to("cpu", copy=True).contiguous() for name, it in model.state_dict().items()
    }
    with atomic_write(path) as file:
        file.write(safetensors.torch.save(tensors, {"format_version": str(FORMAT_VERSION)}))


def load_weights(model: nn.Module, path: Path) -> None:
    if not path.is_file():
        raise UserError(f"{path} does not exist. Let `segaug train` finish the run first.")
    tensors, metadata = _read(path)
    check_format(metadata.get("format_version"), path)
    if misfit := _find_misfit(model.state_dict(), tensors):
        raise UserError(
            f"{path} does not fit the model: {misfit}. "
            "Keep the model settings and the classes that it was trained with."
        )
    model.load_state_dict(tensors)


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
    if misfit := _find_misfit(wanted, tensors):
        raise UserError(
            f"model.encoder_weights: {path} does not fit the encoder: {misfit}. "
            "Give the weights of the network that model.encoder names."
        )
    encoder.load_state_dict(tensors)


def _read(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, file.metadata() or {}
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
