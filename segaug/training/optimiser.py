"""The optimiser: groups of parameters, clipping, loss scaling, and steps that skip themselves."""

from collections.abc import Iterator
from typing import Any

import torch
from timm.optim import param_groups_layer_decay, param_groups_weight_decay
from torch import Tensor, nn

from segaug.models import Segmenter
from segaug.training.muon import Muon

MUON_LR_SCALE = 5

Group = dict[str, Any]
"""`params`, their `weight_decay`, and `lr_scale`, the multiple of the rate at which they learn."""


def parameter_groups(
    model: Segmenter,
    weight_decay: float,
    decay_norms: bool = False,
    encoder_lr_scale: float = 1.0,
    layer_decay: float = 1.0,
) -> list[Group]:
    scales = dict.fromkeys(model.backbone.parameters(), 1.0) if model.backbone else {}
    if model.backbone and layer_decay < 1:
        scales = dict.fromkeys(scales, layer_decay) | _layer_scales(model.backbone, layer_decay)
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for group in param_groups_weight_decay(
        model, weight_decay, no_weight_decay_list=set(_never_decayed(model))
    ):
        for parameter in group["params"]:
            scale = encoder_lr_scale * scales[parameter] if parameter in scales else 1.0
            decay = weight_decay if decay_norms else group["weight_decay"]
            groups.setdefault((scale, decay), []).append(parameter)
    return [
        {"params": parameters, "lr_scale": scale, "weight_decay": decay}
        for (scale, decay), parameters in groups.items()
    ]


def _never_decayed(model: nn.Module) -> Iterator[str]:
    """What timm's networks list as such: position embeddings and class tokens."""
    for prefix, module in model.named_modules():
        for name in getattr(module, "no_weight_decay", tuple)():
            yield f"{prefix}.{name}"


def _layer_scales(encoder: nn.Module, decay: float) -> dict[nn.Parameter, float]:
    network = next((it for it in encoder.modules() if hasattr(it, "group_matcher")), None)
    if network is None:
        # timm then counts layers by itself, but only once it is told what the head is called.
        network = nn.ModuleDict({"encoder": encoder})
        network.pretrained_cfg = {"classifier": "head"}  # type: ignore[assignment]
    groups = param_groups_layer_decay(network, layer_decay=decay)
    return {parameter: group["lr_scale"] for group in groups for parameter in group["params"]}


class Optimiser:
    """A fused update that skips itself, on the device, when a gradient is not finite."""

    def __init__(
        self,
        model: Segmenter,
        groups: list[Group],
        kind: str,
        precision: torch.dtype,
        clip_grad: float | None = None,
    ) -> None:
        self.parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.views = {p: _in_memory_order(p.detach(), p) for p in self.parameters.values()}
        groups = [it | {"params": [self.views[p] for p in it["params"]]} for it in groups]
        self.updates: list[Any] = []
        if kind == "muon":
            kernels = {self.views[it] for it in _decoder_kernels(model)}
            self.updates += (
                [Muon(_select(groups, kernels, MUON_LR_SCALE), precision)] if kernels else []
            )
            groups = _select(groups, {*self.views.values()} - kernels, 1)
        if kind == "sgd":
            self.updates.append(sgd := torch.optim.SGD(groups, momentum=0.9, fused=True))
            # Left to itself, fused SGD keeps uninitialised momenta if its first step is skipped.
            for view in self.views.values():
                sgd.state[view]["momentum_buffer"] = torch.zeros_like(view)
        else:
            self.updates.append(torch.optim.AdamW(groups, fused=True))
        self._owners = {
            view: update
            for update in self.updates
            for it in update.param_groups
            for view in it["params"]
        }
        device = next(iter(self.views)).device.type
        self.scaler = torch.amp.GradScaler(device, enabled=precision == torch.float16)
        self.clip_grad = clip_grad

    def backward(self, loss: Tensor) -> None:
        self.scaler.scale(loss).backward()

    def step(self, rate: float) -> Tensor:
        """Apply and clear the gradients. Returns a scalar: whether they were applied."""
        gradients = []
        for parameter, view in self.views.items():
            if parameter.grad is not None:
                view.grad, parameter.grad = _in_memory_order(parameter.grad, parameter), None
                gradients.append(view.grad)
        for update in self.updates:
            self.scaler.unscale_(update)
        norm = nn.utils.get_total_norm(gradients).float()
        applied = norm.isfinite()
        for update in self.updates:
            for group in update.param_groups:
                group["lr"] = rate * group["lr_scale"]
            # The two attributes through which GradScaler talks to a fused optimiser.
            update.found_inf = (~applied).float()
            update.grad_scale = self.clip_grad and (norm / self.clip_grad).clamp(min=1)
            update.step()
            update.zero_grad()
        self.scaler.update()
        return applied

    def is_lowering_scale(self, like: Tensor) -> Tensor:
        """Whether float16's loss scale is still high enough to explain a skipped step."""
        return self.scaler.scale(torch.ones_like(like)) > 1

    def state_dict(self) -> dict[str, Any]:
        """Moments by their parameters' names and in their shapes. No setting is stored here."""
        moments = {}
        for name, parameter in self.parameters.items():
            view = self.views[parameter]
            state = self._owners[view].state.get(view, {})
            moments[name] = {key: _in_own_order(value, parameter) for key, value in state.items()}
        return {"moments": moments, "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, parameter in self.parameters.items():
            view = self.views[parameter]
            self._owners[view].state[view] = {
                key: _in_memory_order(value, parameter).to(parameter.device).contiguous()
                for key, value in state["moments"].get(name, {}).items()
            }
        if state["scaler"]:  # Else that was not float16, and the scale starts afresh.
            self.scaler.load_state_dict(state["scaler"])


def _decoder_kernels(model: Segmenter) -> set[nn.Parameter]:
    others = [*model.classifiers, *([model.backbone] if model.backbone else [])]
    kernels = {it for it in model.parameters() if it.ndim == 4 and it.requires_grad}
    return kernels - {parameter for part in others for parameter in part.parameters()}


def _select(groups: list[Group], views: set[Tensor], lr_scale: float) -> list[Group]:
    return [
        group | {"params": kept, "lr_scale": lr_scale * group["lr_scale"]}
        for group in groups
        if (kept := [view for view in group["params"] if view in views])
    ]


def _in_memory_order(tensor: Tensor, parameter: Tensor) -> Tensor:
    """What belongs to a channels-last kernel, as a contiguous view.

    On a CPU, torch's fused update copies any other tensor, which takes longer than the update.
    """
    return tensor.permute(0, 2, 3, 1) if _is_channels_last(tensor, parameter) else tensor


def _in_own_order(tensor: Tensor, parameter: Tensor) -> Tensor:
    return tensor.permute(0, 3, 1, 2) if _is_channels_last(tensor, parameter) else tensor


def _is_channels_last(tensor: Tensor, parameter: Tensor) -> bool:
    return tensor.ndim == 4 and parameter.stride(1) == 1
