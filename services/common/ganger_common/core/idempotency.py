"""The answers to recent writes, so that a client can repeat one whose answer it missed."""

import hashlib
from collections import Counter, OrderedDict
from collections.abc import Callable
from typing import NamedTuple, Protocol

from ganger.errors import GangerError, Reason
from ganger_common.core.interface import M, Outbox, Stored, Table
from ganger_common.identity import Identity

REPLIES = Table("replies", ("key", "create_time", "digest", "reply"))
KEPT_SECONDS = 3600
KEPT_BYTES = 8 * 2**20
"""Some 10,000 single submissions. A repeat comes within seconds of the service's return."""
MAX_REQUEST_ID = 128
_ROW_OVERHEAD_BYTES = 300


class Write(Protocol):
    @property
    def request_id(self) -> str: ...

    def SerializeToString(self, *, deterministic: bool) -> bytes: ...


class _Reply(NamedTuple):
    create_time: float
    digest: bytes
    reply: bytes

    @property
    def size(self) -> int:
        return len(self.reply) + _ROW_OVERHEAD_BYTES


class Replies:
    """Keeps the answer to each recent write by its `request_id`, and gives it to a repeat."""

    def __init__(self, stored: Stored, out: Outbox) -> None:
        self._out = out
        rows = sorted(stored.rows(REPLIES), key=lambda row: row[1])
        self._replies: OrderedDict[str, _Reply] = OrderedDict()
        self._keys: dict[str, OrderedDict[str, None]] = {}
        self._sizes: Counter[str] = Counter()
        """With `_keys`, by user."""
        self._size = 0
        for row in rows:
            self._keep(row[0], _Reply(*row[1:]))

    def recall(self, caller: Identity, method: str, request: Write, kind: type[M]) -> M | None:
        """The answer that this request already had, if it is a repeat."""
        if len(request.request_id) > MAX_REQUEST_ID:
            raise GangerError(Reason.TOO_LARGE, f"request_id is over {MAX_REQUEST_ID} characters")
        earlier = self._replies.get(_key(caller, request))
        if earlier is None:
            return None
        if earlier.digest != _digest(method, request):
            message = f"request_id {request.request_id!r} was used for another request"
            raise GangerError(Reason.INVALID_ARGUMENT, message)
        return kind.FromString(earlier.reply)

    def once(
        self,
        caller: Identity,
        method: str,
        request: Write,
        kind: type[M],
        now: float,
        act: Callable[[], M],
    ) -> M:
        """Act, unless the request is a repeat. The answer is stored in the same commit."""
        if (earlier := self.recall(caller, method, request, kind)) is not None:
            return earlier
        answer = act()
        if request.request_id:
            self._forget_old(now)
            key = _key(caller, request)
            reply = _Reply(now, _digest(method, request), answer.SerializeToString())
            self._keep(key, reply)
            self._out.put(REPLIES, key, *reply)
        return answer

    def _keep(self, key: str, reply: _Reply) -> None:
        self._replies[key] = reply
        self._keys.setdefault(user := _user(key), OrderedDict())[key] = None
        self._sizes[user] += reply.size
        self._size += reply.size

    def _forget_old(self, now: float) -> None:
        while self._replies:
            key, oldest = next(iter(self._replies.items()))
            if now - oldest.create_time < KEPT_SECONDS:
                break
            self._forget(key)
        # Whoever fills the room loses their own answers, and nobody else's.
        while self._size >= KEPT_BYTES:
            self._forget(next(iter(self._keys[max(self._sizes, key=self._sizes.__getitem__)])))

    def _forget(self, key: str) -> None:
        size, user = self._replies.pop(key).size, _user(key)
        self._size -= size
        self._sizes[user] -= size
        del self._keys[user][key]
        if not self._keys[user]:
            del self._keys[user], self._sizes[user]
        self._out.delete(REPLIES, key)


def _user(key: str) -> str:
    return key.partition("/")[0]


def _key(caller: Identity, request: Write) -> str:
    return caller.owner_name(request.request_id)


def _digest(method: str, request: Write) -> bytes:
    whole = method.encode() + request.SerializeToString(deterministic=True)
    return hashlib.blake2b(whole, digest_size=16).digest()
