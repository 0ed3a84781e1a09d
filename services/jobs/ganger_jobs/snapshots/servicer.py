"""The methods of `SnapshotsService`."""

from collections.abc import AsyncGenerator, AsyncIterator

from ganger.errors import invalid
from ganger.v1 import snapshot_pb2, snapshot_pb2_grpc
from ganger_common.access.interceptor import Context, allow, caller
from ganger_common.identity import PEOPLE, Role
from ganger_jobs.snapshots.stores import Stores


class SnapshotsServicer(snapshot_pb2_grpc.SnapshotsServiceServicer):
    def __init__(self, stores: Stores) -> None:
        self._stores = stores

    @allow(*PEOPLE)
    async def GetSnapshotLimits(
        self, request: snapshot_pb2.GetSnapshotLimitsRequest, context: Context
    ) -> snapshot_pb2.SnapshotLimits:
        return snapshot_pb2.SnapshotLimits(max_bytes=self._stores.max_bytes)

    @allow(*PEOPLE)
    async def UploadContent(
        self, request_iterator: AsyncIterator[snapshot_pb2.UploadContentRequest], context: Context
    ) -> AsyncGenerator[snapshot_pb2.UploadContentResponse, None]:
        requests = aiter(request_iterator)
        first = await anext(requests, None)
        if first is None or not first.HasField("wanted"):
            raise invalid("the first message must say which files follow")

        async def data() -> AsyncIterator[bytes]:
            yield first.data
            async for request in requests:
                yield request.data

        await self._stores.receive(caller().user, first.wanted, data())
        yield snapshot_pb2.UploadContentResponse()

    @allow(Role.SERVICE)
    async def ReadContent(
        self, request: snapshot_pb2.ReadContentRequest, context: Context
    ) -> AsyncGenerator[snapshot_pb2.ContentPiece, None]:
        async for data in self._stores.read(request.user, request.snapshot_id, request.entries):
            yield snapshot_pb2.ContentPiece(data=data)
