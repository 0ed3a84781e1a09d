"""The scheduler as a gRPC service."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import grpc

from ganger.v1.history_pb2_grpc import add_HistoryServiceServicer_to_server
from ganger.v1.scheduler_pb2_grpc import (
    add_SchedulerServiceServicer_to_server,
)
from ganger_common.config.cluster_dir import ClusterDir
from ganger_common.config.databases import service_store
from ganger_common.rpc.revocations import service_shell
from ganger_common.rpc.server import serving
from ganger_common.rpc.streams import background_tasks, kept_up
from ganger_scheduler.core import SCHEMA, SchedulerCore
from ganger_scheduler.history import HistoryServicer, keep_trimming
from ganger_scheduler.servicer import SchedulerServicer

NAME = "scheduler"
_SERVICES = ["ganger.v1.SchedulerService", "ganger.v1.HistoryService"]


@asynccontextmanager
async def running(cluster: ClusterDir) -> AsyncIterator[None]:
    """Serve a cluster's scheduler for as long as the block lasts."""
    settings, trim_due = cluster.settings.scheduler, asyncio.Event()
    build = partial(
        SchedulerCore, settings=settings, longest_grace=cluster.settings.limits.grace_seconds
    )
    async with (
        service_store(cluster, SCHEMA) as store,
        service_shell(cluster, store, build, lambda effect: trim_due.set()) as (shell, checker),
        background_tasks(kept_up(keep_trimming, shell, settings, trim_due)),
    ):

        def register(server: grpc.aio.Server) -> None:
            add_SchedulerServiceServicer_to_server(SchedulerServicer(shell), server)
            add_HistoryServiceServicer_to_server(HistoryServicer(shell), server)

        async with serving(
            cluster, NAME, shell, checker, _SERVICES, register, SchedulerCore.gauges
        ):
            yield
