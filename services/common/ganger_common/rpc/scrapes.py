"""Answers Prometheus over HTTP."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Iterator
from typing import NoReturn

from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.registry import Collector

from ganger.errors import GangerError
from ganger_common.access.token_checker import TokenChecker
from ganger_common.identity import PEOPLE, Role
from ganger_common.metrics import Measure, Metric, Samples

_Family = CounterMetricFamily | GaugeMetricFamily


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a traceback that quotes each malformed request, which anybody may send."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


_log = logging.getLogger(__name__)
_log.addFilter(_is_our_fault)


async def serve(
    listener: socket.socket, tls: ssl.SSLContext | None, checker: TokenChecker, measure: Measure
) -> NoReturn:
    one_at_a_time = asyncio.Lock()

    async def scrape(request: web.Request) -> web.Response:
        try:
            claims = checker.admit_header(request.headers.get("Authorization", ""))
        except GangerError as error:
            headers = {"WWW-Authenticate": "Bearer"}
            return web.Response(status=401, text=f"{error.message}\n", headers=headers)
        if claims.identity.role not in (Role.METRICS, *PEOPLE):
            return web.Response(status=403, text="use `ganger tokens issue --metrics`\n")
        async with one_at_a_time:
            try:
                body = await asyncio.to_thread(_exposition, await measure())
            except GangerError as error:
                return web.Response(status=503, text=f"{error.message}\n")
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    app = web.Application()
    app.router.add_get("/metrics", scrape)
    runner = web.AppRunner(app, access_log=None, logger=_log, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener.dup(), ssl_context=tls).start()
        while True:
            await asyncio.Event().wait()
    finally:
        await runner.cleanup()


def _exposition(samples: Samples) -> bytes:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Measured(samples))
    return generate_latest(registry)


class _Measured(Collector):
    def __init__(self, samples: Samples) -> None:
        self._samples = samples

    def collect(self) -> Iterator[_Family]:
        families: dict[Metric, _Family] = {}
        for (metric, labels), value in self._samples:
            if metric not in families:
                kind = CounterMetricFamily if metric.name.endswith("_total") else GaugeMetricFamily
                families[metric] = kind(metric.name, metric.meaning, labels=metric.labels)
            families[metric].add_metric(labels, value)
        return iter(families.values())
