"""Measuring time and memory."""

import statistics
import subprocess
import sys
import time
from functools import partial

import torch
from torch.profiler import ProfilerActivity, profile

from segaug.devices import choose_device
from segaug.threads import usable_cores

DEVICE = choose_device("auto")
ON_GPU = DEVICE.type == "cuda"


def milliseconds(*calls, seconds=0.5):
    """Each call's median time. The calls take turns, so that a drifting machine hits all alike."""
    # A GPU is timed over several calls at once, as a training loop queues them.
    repeats = 10 if ON_GPU else 1
    for call in calls:
        call()
    rounds, deadline = [], time.perf_counter() + seconds
    while len(rounds) < 3 or time.perf_counter() < deadline:
        rounds.append([once(call, repeats) for call in calls])
    return _medians(rounds)


def slow_milliseconds(*calls, rounds=3):
    """The same without a warm-up, for whole commands and other calls that take seconds."""
    return _medians([[once(call) for call in calls] for _ in range(rounds)])


def once(call, repeats=1):
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    if ON_GPU:
        torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1000 / repeats


def _medians(rounds):
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def python(*words, **options):
    """A call that runs a new interpreter with these words."""
    options = {"check": True, "stdout": subprocess.DEVNULL} | options
    return partial(subprocess.run, [sys.executable, *words], **options)


command = partial(python, "-m", "segaug")


def extra_mebibytes(call):
    """The peak of torch's allocations during the call, above what was held before it."""
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return (torch.cuda.max_memory_allocated() - before) / 2**20
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as run:
        call()
    events = [event for event in run.profiler.kineto_results.events() if event.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return torch.tensor([0, *changes]).cumsum(0).max().item() / 2**20


def describe_machine():
    gpu = f"{torch.cuda.get_device_name(DEVICE)}, " if ON_GPU else ""
    return f"{gpu}{usable_cores()} CPU cores, torch {torch.__version__}"
