"""What webhooks and mail share."""

import asyncio
import os
import socket
import ssl
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from ganger_jobs.reconciler.notices import Notice

T = TypeVar("T")

TIMEOUT_SECONDS = 15.0


class DeliveryError(Exception):
    """A failed try. The text goes into an event, so it quotes neither a URL nor the receiver."""

    def __init__(self, cause: str, *, final: bool = False) -> None:
        super().__init__(cause)
        self.final = final


def headline(notice: Notice) -> str:
    """A job's name and namespace hold only letters, digits, dots and hyphens."""
    name = f"{notice.job['namespace']}/{notice.job['name']}".removeprefix("default/")
    return f"Job {name} {notice.happened}"


def cause_of(error: BaseException) -> str:
    """Libraries' own messages may quote the URL."""
    error = error.__cause__ or error
    if isinstance(error, TimeoutError):
        return f"no answer within {TIMEOUT_SECONDS:g} s"
    if isinstance(error, ssl.SSLCertVerificationError):
        return "its certificate is not trusted for that name"
    if isinstance(error, socket.gaierror):
        return "its host's name is not known"
    if isinstance(error, OSError) and error.errno and not isinstance(error, ssl.SSLError):
        return os.strerror(error.errno).lower()
    return f"the exchange failed ({type(error).__name__})"


async def in_own_thread(work: Callable[[], T]) -> T:
    """The loop's own few threads also read submissions, and the service awaits them to stop."""
    result: Future[T] = Future()

    def run() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(work())
            except Exception as error:
                result.set_exception(error)

    threading.Thread(target=run, name="notification", daemon=True).start()
    return await asyncio.wrap_future(result)
