"""Posts a notice as JSON. Imported when there is one to send, since aiohttp is large."""

import html
import socket

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from ganger.jobs.status import timestamp
from ganger_jobs.documents.destinations import Webhook
from ganger_jobs.notifications.delivery import (
    TIMEOUT_SECONDS,
    DeliveryError,
    cause_of,
    headline,
    in_own_thread,
)
from ganger_jobs.reconciler.notices import Notice

_WORTH_RETRYING = (408, 425, 429)


class _Resolver(AbstractResolver):
    """A name server that hangs must not use up the threads that read submissions."""

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await in_own_thread(
            lambda: socket.getaddrinfo(host, port, family, socket.SOCK_STREAM)
        )
        return [
            ResolveResult(
                hostname=host, host=str(address[0]), port=port, family=kind, proto=proto, flags=0
            )
            for kind, _, proto, _, address in found
        ]

    async def close(self) -> None:
        pass


async def post(webhook: Webhook, notice: Notice) -> None:
    text = ": ".join(filter(None, (headline(notice), notice.message)))
    body = {
        "id": notice.id,
        "event": notice.moment,
        "time": timestamp(notice.time),
        "job": notice.job,
        "message": notice.message,
        "text": html.escape(text, quote=False),  # Slack reads links and mentions between < and >.
    }
    try:
        async with (
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(resolver=_Resolver()),
                timeout=aiohttp.ClientTimeout(total=TIMEOUT_SECONDS),
            ) as session,
            session.post(URL(webhook.url, encoded=True), json=body, allow_redirects=False) as reply,
        ):
            status = reply.status
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise DeliveryError(cause_of(error)) from None
    if not 200 <= status < 300:
        redirect = ", and redirects are not followed" if 300 <= status < 400 else ""
        final = status < 500 and status not in _WORTH_RETRYING
        raise DeliveryError(f"it answered with HTTP status {status}{redirect}", final=final)
