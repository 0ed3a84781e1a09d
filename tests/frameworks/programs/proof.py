"""What each rank reports once it has trained. The programs beside it know nothing of Ganger."""

import hashlib
import json
import os
import time
from pathlib import Path


def report(rank, world, total, before, after):
    """`total` is a sum over the ranks of rank + 1. It waits, so that two jobs are up at once."""
    folder = Path(os.environ["REPORTS"])
    seen = {
        "rank": rank,
        "world": world,
        "total": total,
        "learned": before != after,
        "weights": hashlib.sha256(after).hexdigest(),
        "env": dict(os.environ),
    }
    (folder / f"{os.getpid()}.tmp").write_text(json.dumps(seen))
    (folder / f"{os.getpid()}.tmp").rename(folder / f"{os.getpid()}.json")
    while not (folder / "go").exists():
        time.sleep(0.1)


def weights(model):
    return b"".join(each.detach().numpy().tobytes() for each in model.parameters())


def report_torch(before, model):
    import torch
    import torch.distributed as dist

    total = torch.tensor(dist.get_rank() + 1)
    dist.all_reduce(total)
    report(dist.get_rank(), dist.get_world_size(), total.item(), before, weights(model))
    dist.barrier()


def regression():
    """A model that is the same in every rank, and data that is not."""
    import torch

    torch.manual_seed(0)
    model = torch.nn.Linear(4, 1)
    inputs = torch.randn(32, 4, generator=torch.Generator().manual_seed(os.getpid()))
    return model, torch.utils.data.TensorDataset(inputs, inputs.sum(1, keepdim=True))
