"""The optimiser and its schedule."""

import torch
from torch import Tensor

from segaug.config import TrainConfig
from segaug.models import Segmenter


def learning_rate(train: TrainConfig, step: int) -> float:
    """The rate of step 0 to `steps − 1`: a linear warm-up, then polynomial decay."""
    warmup = round(train.warmup * train.steps)
    if step < warmup:
        return train.lr * (step + 1) / warmup
    return train.lr * ((train.steps - step) / (train.steps - warmup)) ** train.decay_power


def _as_stored(tensor: Tensor) -> Tensor:
    """A channels-last kernel as a contiguous view.

    On a CPU, torch's fused update copies any other gradient, which takes longer than the update.
    """
    return tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor


class Optimiser:
    """A fused update that skips itself, on the device, when a gradient is not finite."""

    def __init__(self, model: Segmenter, train: TrainConfig, precision: torch.dtype) -> None:
        self.train = train
        self.views = {p: _as_stored(p.detach()) for p in model.parameters() if p.requires_grad}
        encoder = set(model.encoder.parameters())
        groups = [
            {
                "params": [view for p, view in self.views.items() if (p in encoder) == in_encoder],
                "scale": scale,
            }
            for in_encoder, scale in ((True, train.encoder_lr_scale), (False, 1.0))
        ]
        self.update: torch.optim.Optimizer
        if train.optimizer == "adamw":
            self.update = torch.optim.AdamW(groups, weight_decay=train.weight_decay, fused=True)
        else:
            self.update = torch.optim.SGD(
                groups, momentum=0.9, weight_decay=train.weight_decay, fused=True
            )
            # Left to itself, fused SGD keeps uninitialised momenta if its first step is skipped.
            for view in self.views.values():
                self.update.state[view]["momentum_buffer"] = torch.zeros_like(view)
        # Only float16 needs the scaling, but the skipping serves every precision.
        device = model.mean.device.type
        if precision == torch.float16:
            self.scaler = torch.amp.GradScaler(device)
        else:
            self.scaler = torch.amp.GradScaler(
                device, 1.0, 2.0, 1 - 1e-9, growth_interval=2**31 - 1
            )

    def backward(self, loss: Tensor) -> None:
        self.scaler.scale(loss).backward()

    def step(self, step: int) -> float:
        """Apply and clear the gradients. Returns the learning rate."""
        rate = learning_rate(self.train, step)
        for group in self.update.param_groups:
            group["lr"] = rate * group["scale"]
        for parameter, view in self.views.items():
            view.grad = None if parameter.grad is None else _as_stored(parameter.grad)
            parameter.grad = None
        self.scaler.step(self.update)
        self.scaler.update()
        self.update.zero_grad()
        return rate

    def state_dict(self) -> dict:
        return {"update": self.update.state_dict(), "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict) -> None:
        self.update.load_state_dict(state["update"])
        self.scaler.load_state_dict(state["scaler"])
