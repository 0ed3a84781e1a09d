"""The web application: the page's files, signing in, and the feeds' sockets."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import WSCloseCode, WSMsgType, web
from aiohttp.typedefs import Handler

from ganger.client import AsyncClient
from ganger.config import ClientConfig
from ganger.errors import GangerError, Reason
from ganger.system.addresses import is_loopback, split_address
from ganger_dashboard.feeds import FEEDS, Feed
from ganger_dashboard.passes import Passes, pasted_token
from ganger_dashboard.viewer import Json, Viewer, text_field, together

STATIC = Path(__file__).parent / "static"
MAX_REQUEST_BYTES = 2**16
BEAT_SECONDS = 5
"""The page hears at least this often, so that it can tell a quiet cluster from a dead line."""
PATIENCE_SECONDS = 20
"""A browser that is silent for this long is pinged, and dropped after half as long again."""
_PAGES = ("/", "/jobs", "/jobs/{namespace}/{name}", "/nodes", "/nodes/{name}")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-cache",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_STATUSES = {Reason.BAD_TOKEN: 401, Reason.FORBIDDEN: 403, Reason.INVALID_ARGUMENT: 400}


class Dashboard:
    """The web application. It knows where the cluster is, and has no token of its own."""

    def __init__(self, cluster: ClientConfig) -> None:
        self.passes = Passes()
        # The feeds try again themselves, so that they can tell the page.
        self._cluster = replace(cluster, token="", retries=0)
        self._sockets: set[web.WebSocketResponse] = set()

    def application(self, *, loopback: bool) -> web.Application:
        guards = [_loopback_names_only] if loopback else []
        app = web.Application(middlewares=guards, client_max_size=MAX_REQUEST_BYTES)
        app.add_routes(web.get(path, _page) for path in _PAGES)
        app.router.add_static("/static", STATIC)
        app.router.add_post("/sign-in", self._sign_in)
        app.router.add_get(f"/feeds/{{name:{'|'.join(FEEDS)}}}", self._subscribe)
        app.on_response_prepare.append(_add_headers)
        app.on_shutdown.append(self._close_sockets)
        return app

    def _client(self, token: str) -> AsyncClient:
        return AsyncClient(replace(self._cluster, token=token))

    async def _sign_in(self, request: web.Request) -> web.Response:
        """Exchange a link's `code`, or a pasted `token`, for a pass."""
        try:
            asked = _parse(await request.read())
            if code := text_field(asked, "code"):
                return web.json_response({"pass": self.passes.redeem(code)})
            token = pasted_token(text_field(asked, "token"))
            async with self._client(token) as client:
                await client.own_token()
            return web.json_response({"pass": self.passes.issue(token)})
        except GangerError as error:
            return web.json_response(_refusal(error), status=_STATUSES.get(error.reason, 503))

    async def _subscribe(self, request: web.Request) -> web.WebSocketResponse:
        socket = web.WebSocketResponse(
            heartbeat=PATIENCE_SECONDS, max_msg_size=MAX_REQUEST_BYTES, compress=False, timeout=1
        )
        await socket.prepare(request)
        self._sockets.add(socket)
        try:
            with suppress(ConnectionError, TimeoutError):
                try:
                    await self._run(FEEDS[request.match_info["name"]], socket)
                except GangerError as error:
                    await socket.send_json(_refusal(error))
        finally:
            self._sockets.discard(socket)
        return socket

    async def _run(self, feed: Feed, socket: web.WebSocketResponse) -> None:
        """The browser's one message has its pass, which keeps that out of URLs and cookies."""
        async with asyncio.timeout(PATIENCE_SECONDS):
            first = await socket.receive()
        asked = _parse(first.data if first.type is WSMsgType.TEXT else "")
        if not (sealed := text_field(asked, "pass")):
            raise GangerError(Reason.BAD_TOKEN, "sign in first")
        async with self._client(self.passes.token_in(sealed)) as client:
            viewer = Viewer(socket, client)
            await together(feed(viewer, asked), _beat(viewer), _fail_when_gone(socket))

    async def _close_sockets(self, app: web.Application) -> None:
        await asyncio.gather(*(each.close(code=WSCloseCode.GOING_AWAY) for each in self._sockets))


def _parse(text: str | bytes) -> Any:
    """Unlike `json`, msgspec refuses half a surrogate pair, so all text in the result encodes."""
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, ValueError, RecursionError):
        raise GangerError(Reason.INVALID_ARGUMENT, "the request is not JSON") from None


def _refusal(error: GangerError) -> Json:
    return {"refused": {"reason": error.reason, "message": error.message}}


async def _beat(viewer: Viewer) -> None:
    while True:
        await viewer.send(time=await viewer.now())
        await asyncio.sleep(BEAT_SECONDS)


async def _fail_when_gone(socket: web.WebSocketResponse) -> None:
    await socket.receive()
    raise ConnectionResetError


async def _page(request: web.Request) -> web.FileResponse:
    return web.FileResponse(STATIC / "index.html")


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


@web.middleware
async def _loopback_names_only(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Another site can point its own name at loopback. Any port will do, for a tunnel's sake."""
    if not is_loopback(split_address(request.host.lower()).host):
        raise web.HTTPMisdirectedRequest(text="This dashboard answers only to localhost.\n")
    return await handler(request)
