"""Training that can be stopped or killed at any moment, and resumes to the same weights.

Run it under torchrun or `ganger run --replicas N`, with a folder that every rank can reach.
"""

import argparse
import hashlib
import os
import shutil
import signal
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Batches(Dataset):
    """Item N is the batch of step N, so a resumed run reads what an unbroken one would."""

    def __init__(self, rank: int) -> None:
        self._rank = rank

    def __getitem__(self, step: int) -> tuple[torch.Tensor, torch.Tensor]:
        generator = torch.Generator().manual_seed(1000 * step + self._rank)
        inputs = torch.randn(64, 8, generator=generator)
        return inputs, torch.sin(inputs[:, :1]) + inputs[:, 1:2] * inputs[:, 2:3]


def leave_the_group(worker: int) -> None:
    """torchrun signals each rank's whole process group, which would kill its loader mid-save."""
    os.setpgid(0, 0)


def save(folder: Path, step: int, state: dict[str, object], seconds: float) -> None:
    """A checkpoint gets its name only when every rank's shard is on disk."""
    draft = folder / f"draft-{step}"
    draft.mkdir(exist_ok=True)
    with (draft / f"rank-{dist.get_rank()}.pt").open("wb") as shard:
        time.sleep(seconds)
        torch.save(state, shard)
        shard.flush()
        os.fsync(shard.fileno())
    dist.barrier()
    if dist.get_rank() == 0:
        draft.rename(folder / f"step-{step:09}")
        for old in [*sorted(folder.glob("step-*"))[:-2], *folder.glob("draft-*")]:
            shutil.rmtree(old)
    dist.barrier()


def read_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--save-every", type=int, default=50)
    parser.add_argument("--step-seconds", type=float, default=0, help="as a real model would take")
    parser.add_argument("--save-seconds", type=float, default=0, help="likewise, when stopped")
    return parser.parse_args()


def main() -> None:
    told_to_stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: told_to_stop.set())
    sys.stdout.reconfigure(line_buffering=True, write_through=False)
    flags = read_flags()
    flags.folder.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    rank, done = dist.get_rank(), 0

    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 1))
    optimizer = torch.optim.SGD(network.parameters(), lr=0.02, momentum=0.9)
    if latest := max(flags.folder.glob("step-*"), default=None):
        state = torch.load(latest / f"rank-{rank}.pt")
        network.load_state_dict(state["network"])
        optimizer.load_state_dict(state["optimizer"])
        done = state["step"]
        print(f"resuming after step {done}")
    model = nn.parallel.DistributedDataParallel(network)

    steps = range(done + 1, flags.steps + 1)
    loader = DataLoader(
        Batches(rank), batch_size=None, sampler=steps, num_workers=2, worker_init_fn=leave_the_group
    )
    for step, (inputs, targets) in zip(steps, loader, strict=True):
        loss = nn.functional.mse_loss(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        time.sleep(flags.step_seconds)
        with (flags.folder / f"steps-{rank}.log").open("a") as log:
            print(
                step, os.environ.get("GANGER_JOB_UID"), os.environ.get("GANGER_ATTEMPT"), file=log
            )
        # The signal reaches the ranks at different moments, so they agree on the step to stop at.
        stop = torch.tensor(int(told_to_stop.is_set()))
        dist.all_reduce(stop, dist.ReduceOp.MAX)
        if stop or step % flags.save_every == 0:
            state = {"network": network.state_dict(), "optimizer": optimizer.state_dict()}
            save(flags.folder, step, state | {"step": step}, flags.save_seconds if stop else 0)
            print(f"saved step {step}{' on SIGTERM' if stop else ''}, loss {loss.item():.4f}")
        if stop:
            break
    else:
        weights = nn.utils.parameters_to_vector(network.parameters()).detach().numpy()
        print(f"final weights {hashlib.sha256(weights.tobytes()).hexdigest()[:16]}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
