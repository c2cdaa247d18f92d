"""Running many small GPU operations with one launch."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from segaug.ops.self_check import say_fallback

CALLS_BEFORE_CAPTURE = 3
SHAPES_COUNTED = 64


class Replay:
    """Calls a function, and replays it as a CUDA graph for the first shapes that keep coming.

    Other shapes, such as an epoch's short last batch, are called plainly, so it captures once.
    The function must return nothing and change its state in place. A copy of this starts afresh.
    """

    def __init__(self) -> None:
        self._calls: Counter[tuple[Any, ...]] = Counter()
        self._captured: tuple[Any, ...] | None = None
        self._launch: Callable[[], None] | None = None
        self._inputs: list[Tensor] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Replay, ()

    def __call__(self, function: Callable[..., None], *inputs: Tensor) -> None:
        signature = (
            torch.are_deterministic_algorithms_enabled(),
            *((tensor.shape, tensor.dtype) for tensor in inputs),
        )
        if self._captured is None and self._is_due(signature):
            self._captured, self._inputs = signature, [tensor.clone() for tensor in inputs]
            try:
                self._launch = capture(function, self._inputs)
            except RuntimeError as error:  # Capturing runs nothing, so no state has changed.
                say_fallback("the CUDA graph", error)
        if self._launch is None or signature != self._captured:
            function(*inputs)
            return
        for own, given in zip(self._inputs, inputs, strict=True):
            own.copy_(given)
        self._launch()

    def _is_due(self, signature: tuple[Any, ...]) -> bool:
        if len(self._calls) > SHAPES_COUNTED:
            self._calls.clear()
        self._calls[signature] += 1
        return self._calls[signature] > CALLS_BEFORE_CAPTURE


def capture(function: Callable[..., None], inputs: list[Tensor]) -> Callable[[], None]:
    """Record `function(*inputs)` without running it. Returns the call that runs it."""
    graph = torch.cuda.CUDAGraph()
    # Thread-local, because a loader's thread may pin memory in the meantime.
    with (
        torch.cuda.device_of(inputs[0]),
        torch.cuda.graph(graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"),
    ):
        function(*inputs)
    return graph.replay


def can_replay(tensor: Tensor) -> bool:
    """Whether `tensor` is on a GPU, outside any graph that the caller is recording."""
    return tensor.is_cuda and not torch.cuda.is_current_stream_capturing()
