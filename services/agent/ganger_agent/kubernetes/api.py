"""Calls to the API server, in plain JSON: the client library's models cost more than the calls."""

import asyncio
import json
import os
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import yaml
from kubernetes_asyncio import config
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.client.rest import RESTClientObject

from ganger.errors import GangerError, Reason

Json = dict[str, Any]
Query = Sequence[tuple[str, str]]

CALL_SECONDS = 70.0
"""A little more than the server allows itself."""
CONNECT_SECONDS = 10.0
MAX_PAUSE_SECONDS = 5.0
WAKING_SECONDS = 60.0
"""A server that has just started forbids everything, until it has loaded its roles."""
_ONLY_METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"


class ApiError(Exception):
    def __init__(self, status: int, message: str, retry_after: float = 0) -> None:
        """The status is 0 if there was no answer, so that the call may or may not have counted."""
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after
        self.passing = status in (0, 401, 408, 429) or status >= 500
        """Whether the same call may succeed later."""

    @classmethod
    def of(cls, status: Json) -> "ApiError":
        """From a `Status` object."""
        pause = (status.get("details") or {}).get("retryAfterSeconds", 0)
        return cls(status.get("code", 500), status.get("message", ""), pause)


class Backoff:
    def __init__(self) -> None:
        self._seconds = 0.05

    def next(self, error: ApiError) -> float:
        """How long to wait: at least what the server asked for, and not in step with others."""
        self._seconds = min(2 * self._seconds, MAX_PAUSE_SECONDS)
        return max(error.retry_after, self._seconds * random.uniform(0.5, 1))


class Api:
    def __init__(self, settings: Configuration, reload: Callable[[], Awaitable[None]]) -> None:
        self.host = settings.host or ""
        self._settings = settings
        self._reload = reload
        self._reloading = asyncio.Lock()
        self._awake_time = 0.0
        # Left to aiohttp, the proxy is looked up in a thread for every call.
        settings.trust_env, server = False, urlsplit(self.host)
        if not settings.proxy and not proxy_bypass(server.hostname or ""):
            settings.proxy = getproxies().get(server.scheme)
        self._rest = RESTClientObject(settings, maxsize=0)

    @classmethod
    async def connect(cls, kubeconfig: str | None) -> "Api":
        """By a kubeconfig that is named, or else the pod's own account, or else the usual file."""
        settings, path = Configuration(), kubeconfig or os.environ.get("KUBECONFIG")

        async def load() -> None:
            if not path and "KUBERNETES_SERVICE_HOST" in os.environ:
                config.load_incluster_config(settings)
            else:
                await config.load_kube_config(path, None, settings, persist_config=False)

        try:
            await load()
            return cls(settings, load)
        except (config.ConfigException, OSError, ValueError, TypeError, yaml.YAMLError) as error:
            message = f"cannot use {path or 'any kubeconfig'} to reach Kubernetes: {error}"
            raise GangerError(Reason.INVALID_FILE, message) from None

    async def aclose(self) -> None:
        await self._rest.close()

    async def get(self, path: str, query: Query = ()) -> Json:
        return await self._call("GET", path, query)

    async def create(self, path: str, body: Json) -> Json:
        """Returns the new object, of which there may be only the metadata."""
        return await self._call("POST", path, [("fieldValidation", "Strict")], body, _ONLY_METADATA)

    async def patch(self, path: str, body: Json) -> None:
        """A strategic merge."""
        await self._call("PATCH", path, body=body, accept=_ONLY_METADATA)

    async def delete(self, path: str, uid: str | None = None, grace: int | None = None) -> None:
        """It is no error if the object has gone, or if another with its name has its place."""
        options: Json = {"preconditions": {"uid": uid}} if uid else {}
        if grace is not None:
            options["gracePeriodSeconds"] = grace
        try:
            await self._call("DELETE", path, body=options, accept=_ONLY_METADATA)
        except ApiError as error:
            if error.status not in (404, 409):
                raise

    @asynccontextmanager
    async def stream(
        self, path: str, query: Query, silence: float | None = None
    ) -> AsyncIterator[aiohttp.StreamReader]:
        """`silence` is how long the body may stall before the connection counts as dead."""
        timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=silence)
        with self._translated():
            async with await self._open("GET", path, query, None, "*/*", timeout) as response:
                yield response.content

    @asynccontextmanager
    async def socket(
        self, path: str, query: Query, protocols: Sequence[str]
    ) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
        with self._translated():
            async with self._rest.pool_manager.ws_connect(
                self.host + path,
                params=query,
                protocols=protocols,
                headers=await self._credentials(),
                proxy=self._rest.proxy,
                server_hostname=self._rest.server_hostname,
                heartbeat=30,
            ) as socket:
                yield socket

    async def _call(
        self,
        method: str,
        path: str,
        query: Query = (),
        body: Json | None = None,
        accept: str = "application/json",
    ) -> Json:
        timeout = aiohttp.ClientTimeout(total=CALL_SECONDS, sock_connect=CONNECT_SECONDS)
        with self._translated():
            async with await self._open(method, path, query, body, accept, timeout) as response:
                answer: Json = json.loads(await response.read())
                return answer

    async def _open(
        self,
        method: str,
        path: str,
        query: Query,
        body: Json | None,
        accept: str,
        timeout: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        headers = {"Accept": accept, "User-Agent": "ganger"} | await self._credentials()
        if method == "PATCH":
            headers["Content-Type"] = "application/strategic-merge-patch+json"
        response: aiohttp.ClientResponse = await self._rest.request(
            method,
            self.host + path,
            query_params=dict(query),
            headers=headers,
            body=body,
            _preload_content=False,
            _request_timeout=timeout,
        )
        if response.status < 300:
            return response
        text = await response.text(errors="replace")
        if response.status == 401:
            await self._renew_credentials()
        pause = response.headers.get("Retry-After", "")
        message = json.loads(text).get("message") if text.startswith("{") else text.strip()
        error = ApiError(response.status, message or "", int(pause) if pause.isdecimal() else 0)
        error.passing |= response.status == 403 and time.monotonic() < self._awake_time
        raise error

    async def _credentials(self) -> dict[str, str]:
        return {
            e["key"]: e["value"].strip() for e in (await self._settings.auth_settings()).values()
        }

    async def _renew_credentials(self) -> None:
        """A token from a kubeconfig's plugin or file expires."""
        if not self._reloading.locked():
            async with self._reloading:
                try:
                    await self._reload()
                except (config.ConfigException, yaml.YAMLError) as error:
                    raise ApiError(401, f"its credentials cannot be renewed: {error}") from None

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except aiohttp.WSServerHandshakeError as error:
            raise ApiError(error.status, f"the API server answered {error.status}") from None
        except (aiohttp.ClientError, OSError, json.JSONDecodeError) as error:
            self._awake_time = time.monotonic() + WAKING_SECONDS
            cause = str(error) or type(error).__name__
            raise ApiError(0, f"the API server at {self.host} does not answer: {cause}") from None


def path_of(kind: str, namespace: str, name: str = "") -> str:
    return f"/api/v1/namespaces/{namespace}/{kind}/{name}".rstrip("/")


def parse_time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()
