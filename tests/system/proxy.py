"""A TCP proxy on loopback that can fall silent, as a broken network does."""

import asyncio
import contextlib
import threading


class Proxy:
    def __init__(self, target):
        self._host, _, self._port = target.rpartition(":")
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._passing = asyncio.Event()
        self._passing.set()

    def __enter__(self):
        self._server = self._loop.run_until_complete(
            asyncio.start_server(self._serve, "127.0.0.1", 0)
        )
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.close()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def cut(self):
        self._loop.call_soon_threadsafe(self._passing.clear)

    def mend(self):
        self._loop.call_soon_threadsafe(self._passing.set)

    def close(self):
        """Its port then refuses connections."""

        async def close():
            self._server.close()
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(close(), self._loop).result()

    async def _serve(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            await self._passing.wait()
            far_reader, far_writer = await asyncio.open_connection(self._host, self._port)
            await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))

    async def _copy(self, reader, writer):
        with contextlib.closing(writer):
            while data := await reader.read(65536):
                await self._passing.wait()
                writer.write(data)
            await self._passing.wait()
