"""Running many small GPU operations with one launch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

CALLS_BEFORE_CAPTURE = 3


class Replay:
    """Calls a function, and replays it as a CUDA graph once its inputs keep their shapes.

    The function must return nothing and change its state in place. A copy of this starts afresh.
    """

    def __init__(self) -> None:
        self._signature: tuple[Any, ...] = ()
        self._repeats = 0
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: list[Tensor] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Replay, ()

    def __call__(self, function: Callable[..., None], *inputs: Tensor) -> None:
        signature = (
            torch.are_deterministic_algorithms_enabled(),
            *((tensor.shape, tensor.dtype) for tensor in inputs),
        )
        if signature != self._signature:
            self._signature, self._repeats, self._graph, self._inputs = signature, 0, None, []
        self._repeats += 1
        if self._repeats <= CALLS_BEFORE_CAPTURE or torch.cuda.is_current_stream_capturing():
            function(*inputs)
            return
        with torch.cuda.device_of(inputs[0]):
            if self._graph is None:
                self._inputs = [torch.empty_like(tensor) for tensor in inputs]
                self._graph = torch.cuda.CUDAGraph()
                # Thread-local, because a loader's thread may pin memory in the meantime.
                with torch.cuda.graph(
                    self._graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"
                ):
                    function(*self._inputs)
            for own, given in zip(self._inputs, inputs, strict=True):
                own.copy_(given)
            self._graph.replay()
