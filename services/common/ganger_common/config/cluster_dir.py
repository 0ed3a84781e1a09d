"""A cluster's directory: its settings, its signing key, and a database for each service."""

import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import tomli_w

from ganger.config import ClientConfig
from ganger.errors import GangerError, Reason
from ganger.system.files import read_text, write_private
from ganger.system.toml_files import read_settings
from ganger_common.access.rate_limits import Limits
from ganger_common.access.token_checker import TokenChecker
from ganger_common.access.token_store import Entries, Ledger
from ganger_common.access.tokens import Tokens

SERVICES = ("scheduler", "nodes", "jobs")
SETTINGS_FILE = "cluster.toml"
KEY_FILE = "signing.key"
KEY_BYTES = 32
_ADDRESS_KEYS = ("address", "listen", "metrics")


@dataclass(frozen=True)
class ServiceSettings:
    address: str
    """Where others reach it."""
    listen: str = ""
    """What it binds, if not `address`."""
    metrics: str = ""
    """What its Prometheus endpoint binds, if it has one."""


@dataclass(frozen=True)
class SchedulerSettings(ServiceSettings):
    unused_grant_seconds: float = 600
    """How long a client's grant may wait for its first task."""
    absent_owner_seconds: float = 600
    """How long a client's demands outlast its stream."""
    redial_seconds: float = 3
    """How long an owner may take to dial again, after a restart or a broken stream."""
    history_days: float = 400
    """How long the record of work that has ended is kept."""
    history_rows: int = 1_000_000
    """How many past demands are kept, and as many runs and changes of nodes."""


@dataclass(frozen=True)
class NodesSettings(ServiceSettings):
    lost_after_seconds: float = 60
    """How long a node may be out of reach before its tasks are given up."""


@dataclass(frozen=True)
class JobsSettings(ServiceSettings):
    evaluator_wait_seconds: float = 1800
    """How long an evaluator may go on after its job has succeeded."""
    rank_wait_seconds: float = 1800
    """How long its other ranks may, which can still be saving their shards."""
    queue_admins_may_exec: bool = False
    """A command in a job runs under its owner's Unix account, and reaches all their files."""
    finished_jobs_kept: int = 100_000
    """A finished job is deleted once this many others have finished after it."""


@dataclass(frozen=True)
class Settings:
    """The tables of cluster.toml."""

    scheduler: SchedulerSettings
    nodes: NodesSettings
    jobs: JobsSettings
    limits: Limits = Limits()  # noqa: RUF009

    def __post_init__(self) -> None:
        for name in SERVICES:
            service: ServiceSettings = getattr(self, name)
            given = {key: getattr(service, key) or service.address for key in _ADDRESS_KEYS}
            # With no port, gRPC would take 443.
            for key, value in given.items():
                if not re.fullmatch(r"([^\s:/]+|\[\S+\]):[0-9]+", value):
                    raise ValueError(f"{name}.{key} must be HOST:PORT, not {value[:80]!r}")


@dataclass(frozen=True)
class ClusterDir:
    directory: Path
    settings: Settings
    key: bytes = field(repr=False)

    @classmethod
    def load(cls, directory: Path) -> "ClusterDir":
        if not (directory / SETTINGS_FILE).exists():
            message = f"{directory} holds no cluster: it has no {SETTINGS_FILE}"
            raise GangerError(Reason.NOT_FOUND, message)
        settings = read_settings(directory / SETTINGS_FILE, Settings)
        key = read_text(directory / KEY_FILE).strip().encode()
        if len(key) < KEY_BYTES:
            message = f"{directory / KEY_FILE} is empty or cut short: take it from a backup"
            raise GangerError(Reason.INVALID_FILE, message)
        return cls(directory.resolve(), settings, key)

    @classmethod
    def create(cls, directory: Path, settings: Mapping[str, Mapping[str, object]]) -> "ClusterDir":
        """Write a cluster's settings, and a new key unless it has one."""
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (directory / KEY_FILE).exists():
            Ledger(directory).write(Entries())
            write_private(directory / KEY_FILE, secrets.token_hex(KEY_BYTES).encode())
        write_private(directory / SETTINGS_FILE, tomli_w.dumps(settings).encode())
        return cls.load(directory)

    @cached_property
    def tokens(self) -> Tokens:
        return Tokens(self.key)

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.directory)

    @cached_property
    def token_checker(self) -> TokenChecker:
        return TokenChecker(self.tokens, self.ledger)

    def service(self, name: str) -> ServiceSettings:
        settings: ServiceSettings = getattr(self.settings, name)
        return settings

    def database(self, name: str) -> Path:
        return self.directory / f"{name}.db"

    def certificate(self) -> tuple[bytes, bytes] | None:
        """The services' private key and certificate, if the cluster uses TLS."""
        tls = self.directory / "tls"
        if not tls.exists():
            return None
        return read_text(tls / "server.key").encode(), read_text(tls / "server.crt").encode()

    def client_config(self, token: str) -> ClientConfig:
        """How the holder of a token reaches this cluster."""
        tls = self.directory / "tls"
        return ClientConfig(
            scheduler=self.settings.scheduler.address,
            nodes=self.settings.nodes.address,
            jobs=self.settings.jobs.address,
            token=token,
            ca_certificate=read_text(tls / "ca.crt") if tls.exists() else "",
        )

    def nearby_config(self, token: str) -> ClientConfig:
        """For the few callers that start along with the services, and may dial them eagerly."""
        return replace(self.client_config(token), retry_interval_seconds=0.1)

    def service_config(self, name: str) -> ClientConfig:
        """How one service reaches the others."""
        return self.nearby_config(self.tokens.for_service(name))
