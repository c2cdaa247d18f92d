"""Reporting labels that are no class, without making the host wait for a GPU."""

from collections import deque

import torch
from torch import Tensor

from segaug.ops.labels import first_stray, stray_label_error

_on_their_way: deque[tuple[torch.cuda.Event, Tensor, int, int]] = deque()
_setups_seen: set[tuple[int, int]] = set()


def check_without_waiting(labels: Tensor, num_classes: int, ignore_index: int) -> None:
    """Raise, on a GPU perhaps from a later call, unless every label is a class or ignored."""
    report_stray(first_stray(labels, num_classes, ignore_index), num_classes, ignore_index)


def report_stray(stray: Tensor, num_classes: int, ignore_index: int) -> None:
    """Raise if `stray`, a scalar, is not 0.

    On a GPU only the first call waits for the value. After it, the faulty call's loss is NaN and
    the error comes from a later call, once the value has reached the host.
    """
    if not stray.is_cuda:
        if stray:
            raise stray_label_error(int(stray), num_classes, ignore_index)
        return
    if torch.cuda.is_current_stream_capturing():
        return

    on_host, arrived = stray.to("cpu", non_blocking=True), torch.cuda.Event()
    arrived.record(torch.cuda.current_stream(stray.device))
    _on_their_way.append((arrived, on_host, num_classes, ignore_index))
    if (num_classes, ignore_index) not in _setups_seen:
        _setups_seen.add((num_classes, ignore_index))
        arrived.synchronize()
    while _on_their_way and _on_their_way[0][0].query():
        _, value, classes, ignored = _on_their_way.popleft()
        if value:
            _on_their_way.clear()
            raise stray_label_error(int(value), classes, ignored, "this or a recent batch's labels")
