"""Revocations on their way from the nodes service to the other two."""

import asyncio
from typing import NoReturn

import grpc

from ganger.config import ClientConfig
from ganger.transport import bearer, open_channel
from ganger.v1 import tokens_pb2, tokens_pb2_grpc
from ganger_common.access.interceptor import Context, allow
from ganger_common.access.token_checker import TokenChecker
from ganger_common.identity import Role

SERVICE_NAME = "ganger.v1.RevocationsService"
ANSWER_SECONDS = 5
RETRY_SECONDS = 1


class RevocationsServicer(tokens_pb2_grpc.RevocationsServiceServicer):
    def __init__(self, checker: TokenChecker) -> None:
        self._checker = checker

    @allow(Role.SERVICE)
    async def StoreRevocations(
        self, request: tokens_pb2.StoreRevocationsRequest, context: Context
    ) -> tokens_pb2.StoreRevocationsResponse:
        await self._checker.revoke({each.subject: each.revoke_time for each in request.revocations})
        return tokens_pb2.StoreRevocationsResponse()


class Herald:
    """Tells the other services of every revocation, until they have confirmed it."""

    def __init__(self, checker: TokenChecker, config: ClientConfig) -> None:
        self._checker = checker
        self._config = config
        self._addresses = {"scheduler": config.scheduler, "jobs": config.jobs}
        self._confirmed: dict[str, dict[str, float]] = {name: {} for name in self._addresses}
        self._owed = asyncio.Event()
        self._owed.set()

    async def announce(self) -> list[str]:
        """Try once, and return the services that are still owed the news."""
        told = await asyncio.gather(*map(self._tell, self._addresses))
        unreached = [name for name, done in zip(self._addresses, told, strict=True) if not done]
        if unreached:
            self._owed.set()
        return unreached

    async def run(self) -> NoReturn:
        while True:
            await self._owed.wait()
            self._owed.clear()
            if await self.announce():
                await asyncio.sleep(RETRY_SECONDS)

    async def _tell(self, name: str) -> bool:
        news = dict(self._checker.revocations)
        if news == self._confirmed[name]:
            return True
        request = tokens_pb2.StoreRevocationsRequest()
        for subject, revoke_time in news.items():
            request.revocations.add(subject=subject, revoke_time=revoke_time)
        try:
            async with open_channel(self._config, self._addresses[name]) as channel:
                store = tokens_pb2_grpc.RevocationsServiceStub(channel).StoreRevocations
                await store(request, metadata=bearer(self._config), timeout=ANSWER_SECONDS)
        except grpc.aio.AioRpcError:
            return False
        self._confirmed[name] = news
        return True
