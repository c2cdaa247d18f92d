"""This process's place among the ranks that torchrun started."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from segaug.errors import UserError
from segaug.threads import usable_cores

PATIENCE = timedelta(hours=6)  # The others wait while one rank checks a large data set.


@dataclass(frozen=True)
class Cluster:
    device: torch.device
    rank: int = 0
    size: int = 1
    hosts: dist.ProcessGroup | None = None  # Talks between CPUs, so that no GPU is waited for.

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def anyone(self, *flags: bool) -> list[bool]:
        """For each flag, whether it is set on any rank."""
        if self.size == 1:
            return list(flags)
        votes = torch.tensor(flags, dtype=torch.int64)
        dist.all_reduce(votes, group=self.hosts)
        return votes.bool().tolist()

    def on_main[Result](self, work: Callable[[], Result]) -> Result:
        """Do `work` on the first rank, and give its result or its complaint to all."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        if self.is_main:
            try:
                outcome = [work()]
            except (UserError, OSError) as error:
                outcome = [error]
        dist.broadcast_object_list(outcome, group=self.hosts)
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome[0]

    def loader_workers(self, setting: int | None) -> int:
        if setting is not None or self.device.type == "cpu":
            return setting or 0
        return min(max(usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 2, 1), 12)


@contextmanager
def init_distributed(device: torch.device) -> Iterator[Cluster]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 and not dist.is_initialized():
        yield Cluster(device)
        return
    owns_group = not dist.is_initialized()
    if owns_group:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
    try:
        hosts: Any = dist.new_group(backend="gloo", timeout=PATIENCE)
        yield Cluster(device, dist.get_rank(), dist.get_world_size(), hosts)
    finally:
        if owns_group:
            dist.destroy_process_group()
