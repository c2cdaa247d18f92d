"""Making batches in other processes, which outlast a signal to the job but never their parent."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any

import cv2
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from segaug.errors import UserError

_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}
_LINUX = sys.platform == "linux"


def in_workers[Made](
    make: Callable[[int], Made], steps: range, workers: int, pin_memory: bool
) -> Generator[Made]:
    """`make(step)` for each step, in order. Closing the generator ends the workers."""
    loader = DataLoader(
        _Steps(make),
        sampler=steps,
        batch_size=None,
        num_workers=workers,
        pin_memory=pin_memory,
        worker_init_fn=_start_worker,
        # Forked workers share the data set's memory; spawned ones would each get a copy.
        multiprocessing_context="fork" if workers and _LINUX else None,
        generator=torch.Generator(),  # Else starting would draw from the global generator.
    )
    with _ready_to_fork():
        batches = iter(loader)
    try:
        for batch in batches:
            if isinstance(batch, UserError):
                raise batch
            yield batch
    finally:
        del batches  # A traceback would otherwise keep the workers alive.


def empty_batch(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """In a worker it lies in shared memory, so that handing it over copies nothing."""
    if get_worker_info() is None:
        return torch.empty(shape, dtype=dtype)
    try:
        return torch.empty(shape, dtype=dtype).share_memory_()
    except RuntimeError as error:
        raise UserError(
            f"There is too little shared memory for the loader ({error}). Lower train.workers, "
            "or enlarge /dev/shm (in Docker, with --shm-size)."
        ) from None


class _Steps(Dataset[Any]):
    def __init__(self, make: Callable[[int], Any]) -> None:
        self._make = make

    def __getitem__(self, step: int) -> Any:
        try:
            return self._make(step)
        except UserError as error:
            return error  # Raised here, torch would wrap its text in a traceback.


@contextmanager
def _ready_to_fork() -> Iterator[None]:
    """Put this process, for a moment, in the state that its workers must inherit."""
    if not _LINUX:
        yield
        return
    # A forked worker would wait for ever on OpenCV's threads, which a fork does not copy.
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    # Blocked from birth, so that there is no moment at which a signal could kill a worker.
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        yield
    finally:
        cv2.setNumThreads(threads)
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def _start_worker(_: int) -> None:
    gc.freeze()  # A collection would write to, and so copy, every inherited object.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if _LINUX:
        threading.Thread(target=_follow_parent, args=[os.getppid()], daemon=True).start()
    else:
        cv2.setNumThreads(1)


def _follow_parent(parent: int) -> None:
    """Exit when the parent says so or is gone. On anyone else's SIGTERM it saves and stops us."""
    while os.getppid() == parent:
        received = signal.sigtimedwait([signal.SIGTERM], 0.5)
        if received and received.si_pid == parent:
            break
    os._exit(0)
