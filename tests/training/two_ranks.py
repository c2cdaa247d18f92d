"""Run by test_ranks.py, alone and under torchrun. Saves what each rank ends up with."""

import sys

import torch
import torch.distributed as dist
from torch import nn

from segaug import ISDALoss
from segaug.training.distributed import init_distributed

with init_distributed(torch.device("cpu")) as cluster:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 5, 3, 2), nn.ReLU(), nn.Conv2d(5, 4, 1))
    network = nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model
    criterion = ISDALoss.attach(network, 2, balance=1, weight=[1, 2, 3, 4])
    for step in range(3):
        images, labels = torch.randn(4, 3, 15, 17), torch.randint(4, (4, 15, 17))
        labels[: 2 if step == 1 else 1] = 255  # Uneven shares, and once a rank with nothing.
        images, labels = (x.chunk(cluster.size)[cluster.rank] for x in (images, labels))
        criterion(network(images), labels).backward()

    tiny = ISDALoss(nn.Linear(1, 2), 1)
    features = torch.tensor([[0.0], [2], [4], [6]]).chunk(cluster.size)[cluster.rank]
    tiny(tiny.classifier(features), torch.zeros(len(features)).long(), features)
    result = {"gradients": [p.grad for p in model.parameters()], **criterion.state_dict()}
    result["tiny"] = [
        getattr(tiny.statistics, name)[0].item() for name in ("count", "mean", "covariance")
    ]
    torch.save(result, f"{sys.argv[1]}/{cluster.rank}-of-{cluster.size}.pt")
