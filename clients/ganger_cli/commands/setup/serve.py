"""`ganger serve`: one service, in the foreground."""

import importlib
from enum import StrEnum, auto
from typing import Annotated

import typer

from ganger_cli.admin.directories import ClusterDirectory, cluster_directory


class Service(StrEnum):
    SCHEDULER = auto()
    NODES = auto()
    JOBS = auto()


def serve(
    service: Annotated[Service, typer.Argument(help="The service to run.")],
    directory: ClusterDirectory = None,
) -> None:
    """Run one of the three services until SIGTERM. Tasks go on running while it is down."""
    from ganger_common.config.cluster_dir import ClusterDir
    from ganger_common.process.lifecycle import run_until_stopped
    from ganger_common.shell import clock

    cluster = ClusterDir.load(cluster_directory(directory))
    clock.share(cluster.directory)
    module = importlib.import_module(f"ganger_{service}.public.serve")
    run_until_stopped(service, lambda stop: module.running(cluster))
