"""Reporting labels that are no class, without making the host wait for a GPU."""

from collections import deque
from collections.abc import Callable

import torch
from torch import Tensor

from segaug.ops.labels import first_stray, plain, stray_label_error

MakeError = Callable[..., ValueError]
_on_their_way: deque[tuple[torch.cuda.Event, Tensor, MakeError, tuple[int, ...]]] = deque()
_setups_seen: set[tuple[int, ...]] = set()


def check_without_waiting(labels: Tensor, num_classes: int, ignore_index: int) -> None:
    """Raise, on a GPU perhaps from a later call, unless every label is a class or ignored."""
    report_stray(first_stray(labels, num_classes, ignore_index), num_classes, ignore_index)


def report_stray(stray: Tensor, num_classes: int, ignore_index: int) -> None:
    """Raise if `stray`, a scalar, is not 0."""
    _raise_unless_zero(stray, stray_label_error, num_classes, ignore_index)


def whole_numbers(mask: Tensor) -> Tensor:
    """A float mask as integers, refusing fractions; any other mask as it is."""
    mask = plain(mask)
    if not mask.is_floating_point():
        return mask
    if mask.numel():
        _raise_unless_zero(mask.detach().frac().abs_().amax(), _fraction_error)
    return mask.int()


def _fraction_error(value: float, name: str = "labels") -> ValueError:
    return ValueError(
        f"Found the fraction {value:.6g} in {name}, but a mask holds whole numbers. Pass "
        "`masks > 0.5`, and set label_smoothing if you want soft targets."
    )


def _raise_unless_zero(value: Tensor, error: MakeError, *setup: int) -> None:
    """On a GPU only the first call of a `setup` waits for the scalar `value`.

    After it, the error comes from a later call, once the value has reached the host.
    """
    if not value.is_cuda:
        if found := value.item():
            raise error(found, *setup)
        return
    if torch.cuda.is_current_stream_capturing():
        return

    on_host, arrived = value.to("cpu", non_blocking=True), torch.cuda.Event()
    arrived.record(torch.cuda.current_stream(value.device))
    _on_their_way.append((arrived, on_host, error, setup))
    if setup not in _setups_seen:
        _setups_seen.add(setup)
        arrived.synchronize()
    while _on_their_way and _on_their_way[0][0].query():
        _, on_host, error, setup = _on_their_way.popleft()
        if found := on_host.item():
            _on_their_way.clear()
            raise error(found, *setup, "this or a recent batch's labels")
