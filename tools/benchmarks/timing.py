"""Measuring time and memory, and printing the result, for the benchmarks in this folder."""

import statistics
import time
from collections.abc import Callable, Sequence

import torch
from torch.profiler import ProfilerActivity, profile


def milliseconds(
    calls: Sequence[Callable], device: torch.device, seconds: float = 1
) -> list[float]:
    """Each call's median time. The calls take turns, so that a drifting machine hits all alike."""
    # A GPU is timed over several calls at once, as a training loop queues them.
    repeats = 10 if device.type == "cuda" else 1

    def timed(call: Callable) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        if device.type == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1000 / repeats

    rounds, deadline = [[timed(call) for call in calls]], time.perf_counter() + seconds
    while len(rounds) < 4 or time.perf_counter() < deadline:
        rounds.append([timed(call) for call in calls])
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def extra_mebibytes(call: Callable, device: torch.device, held: int = 0) -> float:
    """The peak of torch's allocations during the call, above what was held before it.

    `held` bytes, which the call keeps for itself between calls, are added.
    """
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return (torch.cuda.max_memory_allocated() - before + held) / 2**20
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as run:
        call()
    events = [event for event in run.profiler.kineto_results.events() if event.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return torch.tensor([0, *changes]).cumsum(0).max().item() / 2**20


def describe(device: torch.device) -> str:
    hardware = f"CPU, {torch.get_num_threads()} threads"
    if device.type == "cuda":
        hardware = torch.cuda.get_device_name(device)
    return f"{hardware}, torch {torch.__version__}"


def print_row(*cells: object) -> None:
    """One line of a Markdown table, shown at once."""
    texts = (
        f"{cell:.3g}"
        if isinstance(cell, float) and cell < 100
        else f"{cell:.0f}"
        if isinstance(cell, float)
        else str(cell)
        for cell in cells
    )
    print("| " + " | ".join(texts) + " |", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))
