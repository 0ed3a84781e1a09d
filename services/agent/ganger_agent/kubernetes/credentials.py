"""What the agent shows the API server, and whom it trusts. Tokens and certificates both expire."""

import asyncio
import os
import ssl
from pathlib import Path
from typing import NamedTuple

import yaml
from kubernetes_asyncio import config
from kubernetes_asyncio.client import Configuration

from ganger.errors import GangerError, Reason


class Access(NamedTuple):
    headers: dict[str, str]
    tls: ssl.SSLContext
    """A new one for new certificates, so that no connection made with the old is used again."""


class Credentials:
    """The agent's credentials for the API server, loaded again when they are refused."""

    settings: Configuration
    _tls: ssl.SSLContext

    def __init__(self, path: str | None) -> None:
        self._path = path
        self._certificates: list[bytes] | None = None
        self._renewal: asyncio.Task[None] | None = None

    @classmethod
    async def load(cls, kubeconfig: str | None) -> "Credentials":
        """From a kubeconfig that is named, else the pod's own account, or else the usual file."""
        credentials = cls(kubeconfig or os.environ.get("KUBECONFIG"))
        await credentials._read()
        return credentials

    async def access(self) -> Access:
        given = (await self.settings.auth_settings()).values()
        return Access({each["key"]: each["value"].strip() for each in given}, self._tls)

    async def renewed(self, refused: Access) -> Access:
        """Read them again, and run any plugin. Calls that were refused together share that."""
        if await self.access() == refused:
            if self._renewal is None or self._renewal.done():
                self._renewal = asyncio.create_task(self._read())
            await asyncio.shield(self._renewal)
        return await self.access()

    async def _read(self) -> None:
        settings = Configuration()
        try:
            if not self._path and "KUBERNETES_SERVICE_HOST" in os.environ:
                config.load_incluster_config(settings)
            else:
                await config.load_kube_config(self._path, None, settings, persist_config=False)
            files = (settings.ssl_ca_cert, settings.cert_file, settings.key_file)
            certificates = [Path(file).read_bytes() for file in files if file]
            if certificates != self._certificates:
                self._tls, self._certificates = _tls_context(settings), certificates
        except (config.ConfigException, OSError, ValueError, TypeError, yaml.YAMLError) as error:
            message = f"cannot use {self._path or 'any kubeconfig'} to reach Kubernetes: {error}"
            raise GangerError(Reason.INVALID_FILE, message) from None
        self.settings = settings


def _tls_context(settings: Configuration) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=settings.ssl_ca_cert)
    # As for kubectl, an authority needs no key identifier, and need not be a root.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if settings.cert_file:
        context.load_cert_chain(settings.cert_file, settings.key_file)
    if not settings.verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
