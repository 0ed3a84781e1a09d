"""Where the dashboard listens, and with what certificate."""

import errno
import logging
import os
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError

from ganger.errors import GangerError, Reason
from ganger.system.addresses import is_loopback, join_address
from ganger.system.files import read_text
from ganger_dashboard.app import Dashboard

log = logging.getLogger(__name__)
# A malformed request is its sender's trouble, and aiohttp would quote it with a traceback.
log.addFilter(lambda entry: not isinstance((entry.exc_info or [None] * 2)[1], HttpProcessingError))


def tls_context(certificate: Path | None, key: Path | None) -> ssl.SSLContext | None:
    if certificate is None and key is None:
        return None
    if certificate is None or key is None:
        raise GangerError(Reason.INVALID_ARGUMENT, "--certificate and --key go together")
    for path in (certificate, key):
        read_text(path)  # OpenSSL would not say which file it cannot read.
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")
    except ssl.SSLError:
        message = f"{certificate} and {key} are not a PEM certificate and its unencrypted key"
        raise GangerError(Reason.INVALID_FILE, message) from None
    return context


@asynccontextmanager
async def serving(
    dashboard: Dashboard, host: str, port: int, tls: ssl.SSLContext | None = None
) -> AsyncIterator[str]:
    """Serve it, and yield its URL."""
    host = host.strip().strip("[]").lower()
    loopback = is_loopback(host)
    if not loopback and tls is None:
        raise GangerError(
            Reason.INVALID_ARGUMENT,
            f"{host!r} is not a loopback address, and tokens must not cross a network in the "
            "clear: give --certificate and --key, or keep to loopback and use an SSH tunnel",
        )
    app = dashboard.application(loopback=loopback)
    runner = web.AppRunner(app, access_log=None, logger=log, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, ssl_context=tls).start()
        except (OSError, UnicodeError) as error:
            message = f"cannot listen on {join_address(host, port)}: {_cause(error)}"
            raise GangerError(Reason.INVALID_ARGUMENT, message) from None
        name = socket.gethostname() if host in ("", "0.0.0.0", "::") else host
        yield f"{'https' if tls else 'http'}://{join_address(name, runner.addresses[0][1])}/"
    finally:
        await runner.cleanup()


def _cause(error: OSError | UnicodeError) -> str:
    if isinstance(error, (socket.gaierror, UnicodeError)) or error.errno is None:
        return "this machine has no such address"
    if error.errno == errno.EADDRINUSE:
        return "the port is taken, perhaps by another dashboard; choose one with --port"
    return os.strerror(error.errno).lower()
