"""Finding a model's classifier and listening to its input."""

from collections import deque
from typing import Any

import torch
from torch import Tensor, nn

Classifier = nn.Conv2d | nn.Conv3d | nn.Linear

# Where wrappers, smp, Hugging Face, torchvision and timm keep the part that gives the logits.
HEAD_NAMES = ("_orig_mod", "module", "segmentation_head", "decode_head", "classifier", "head", "fc")
NOT_LOGITS = (
    "The loss was given probabilities, and it needs logits. Remove the softmax or sigmoid after "
    "the classifier: for an smp model, set activation=None."
)


def find_classifier(model: nn.Module, name: str | None = None) -> Classifier:
    """The layer called `name`, or else the one whose output is the model's logits."""
    layers = {key: layer for key, layer in model.named_modules() if isinstance(layer, Classifier)}
    if name in layers:
        return layers[name]
    candidates = _candidates(model) if name is None else []
    if len(candidates) == 1:
        return candidates[0]
    names = [key for key, layer in layers.items() if layer in candidates] or list(layers)[-8:]
    problem = "It is unclear which layer" if name is None else f"No layer named {name!r}"
    raise ValueError(
        f"{problem} is the classifier of this {type(model).__name__}. Pass classifier=, the "
        "nn.Conv2d, nn.Conv3d or nn.Linear that gives the logits, or use ISDALoss.from_logits. "
        f"Candidates: {', '.join(names) or 'none'}."
    )


def _candidates(module: nn.Module) -> list[Classifier]:
    if isinstance(module, Classifier):
        return [module]
    children = {key: child for key, child in module.named_children() if list(child.parameters())}
    if children and isinstance(module, nn.Sequential):
        return _candidates(list(children.values())[-1])
    layers = [layer for layer in module.modules() if isinstance(layer, Classifier)]
    for name in HEAD_NAMES:
        if name in children:
            return _candidates(children[name])
    # The last layer is a safe guess if no other has its width: a wrong one cannot fit the logits.
    return [layer for layer in layers if len(layer.weight) == len(layers[-1].weight)]


class FeatureTap:
    """A forward hook that remembers the classifier's input. A copy of it starts empty."""

    def __init__(self) -> None:
        self.calls: tuple[tuple[Tensor, Tensor], ...] = ()
        self.used = False
        self.latest_output: Tensor | None = None
        self.has_seen_logits = False

    def __call__(self, module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        self.latest_output = output.detach()
        if not (module.training or torch.is_grad_enabled()):
            return
        # Loops may run a few batches, labelled or not, before they ask for a loss.
        earlier = () if self.used else self.calls[-3:]
        if not output.requires_grad:
            earlier = tuple(call for call in earlier if call[1].requires_grad)
        features = inputs[0].detach()
        if isinstance(module, nn.Linear):
            features = features.movedim(-1, 1)
        self.calls, self.used = (*earlier, (features, output)), False

    def __reduce__(self) -> tuple[Any, ...]:
        return FeatureTap, ()

    def features_of(self, logits: Tensor) -> Tensor:
        """The input of the call that `logits` came from."""
        self.used = True
        if len(self.calls) == 1 or (self.calls and logits.grad_fn is None):
            return self.calls[-1][0]
        sources = {output.grad_fn: features for features, output in self.calls}
        pending, visited = deque([logits.grad_fn] if self.calls else []), set()
        while pending:
            node = pending.popleft()
            if node is not None and node not in visited:
                if node in sources:
                    return sources[node]
                visited.add(node)
                pending += [parent for parent, _ in node.next_functions]
        raise ValueError(
            "These logits do not come from a recent forward pass of the attached model. "
            "Run the model first, or pass features."
        )

    def refuse_probabilities(self, logits: Tensor) -> None:
        """Raise if a softmax or a sigmoid lies between the classifier and `logits`.

        One call whose values leave 0 to 1 settles it, so a GPU is not waited for again.
        """
        output = self.latest_output
        if self.has_seen_logits or output is None or not (logits.numel() and output.numel()):
            return
        if logits.min() < 0 or logits.max() > 1:
            self.has_seen_logits = True
        elif output.min() < 0 or output.max() > 1 or logits.min() > output.max():
            raise ValueError(NOT_LOGITS)

    def clear(self) -> None:
        self.calls = ()
