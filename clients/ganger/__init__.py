"""The Ganger SDK.

    with ganger.Client() as client:
        [job] = client.submit(Path("mnist.yaml")).jobs
        print(ganger.succeeded(client.wait(job)))

`AsyncClient` has the same methods as coroutines. The generated clients are in `ganger.v1`.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from ganger.errors import GangerError, Reason

if TYPE_CHECKING:
    from ganger.blocking import Client
    from ganger.client import AsyncClient
    from ganger.config import ClientConfig
    from ganger.jobs.manifests import command_job
    from ganger.jobs.status import as_manifest, finished, succeeded
    from ganger.local import local_cluster

# gRPC takes these only from the environment, when it is first used. Its own resolver skips the
# name service switch, and so mDNS, LDAP and NIS. Its fork handlers race with its asyncio threads.
os.environ.setdefault("GRPC_DNS_RESOLVER", "native")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

__all__ = [
    "AsyncClient",
    "Client",
    "ClientConfig",
    "GangerError",
    "Reason",
    "as_manifest",
    "command_job",
    "finished",
    "local_cluster",
    "succeeded",
]

# Imported on first use, so that a command that needs no cluster does not pay for gRPC.
_MODULES = {
    "AsyncClient": "client",
    "Client": "blocking",
    "ClientConfig": "config",
    "as_manifest": "jobs.status",
    "command_job": "jobs.manifests",
    "finished": "jobs.status",
    "local_cluster": "local",
    "succeeded": "jobs.status",
}


def __dir__() -> list[str]:
    return [*__all__, "imru"]


def __getattr__(name: str) -> Any:
    if name == "imru":
        return importlib.import_module("ganger.imru")
    if name not in _MODULES:
        raise AttributeError(f"module 'ganger' has no attribute {name!r}")
    return getattr(importlib.import_module(f"ganger.{_MODULES[name]}"), name)
