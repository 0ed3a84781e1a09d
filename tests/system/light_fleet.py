"""Attaches COUNT of the benchmarks' light agents to the cluster in DIRECTORY, until it is ended."""

import asyncio
import resource
import sys
from pathlib import Path

from benchmarks.light_agents import Fleet
from ganger_common.config.cluster_dir import ClusterDir


async def attach(directory, count):
    fleet = Fleet(ClusterDir.load(Path(directory)))
    await fleet.grow_to(int(count))
    print("attached", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    asyncio.run(attach(*sys.argv[1:]))
