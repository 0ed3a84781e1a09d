"""The methods of `TokensService`."""

import asyncio
import hashlib
import time
from collections.abc import Callable
from contextlib import suppress

from ganger.errors import invalid
from ganger.v1 import tokens_pb2 as pb
from ganger.v1 import tokens_pb2_grpc
from ganger_common.access.interceptor import Context, allow, caller, caller_claims
from ganger_common.access.revocation_mark import mark_of, raise_mark
from ganger_common.access.tokens import LIFETIMES, LONGEST_LIFETIME, new_claims
from ganger_common.config.cluster_dir import ClusterDir
from ganger_common.core.revocations import Revocations
from ganger_common.identity import PEOPLE, Identity, Role, check_account
from ganger_common.shell.shell import Shell
from ganger_nodes.core.checks import check_name
from ganger_nodes.core.core import NodesCore
from ganger_nodes.core.tokens import Issued

MAX_GROUPS = 100
MAX_GROUP_BYTES = 4000
"""A token travels in a header, and gRPC refuses headers over 8 KiB."""
MIN_SECRET = 32
CONFIRM_SECONDS = 5
_PEERS = ("scheduler", "jobs")


class TokensServicer(tokens_pb2_grpc.TokensServiceServicer):
    """Issues, lists and revokes tokens, and lets hosts join."""

    def __init__(
        self, cluster: ClusterDir, shell: Shell[NodesCore], confirmation: asyncio.Event
    ) -> None:
        """`confirmation` is set whenever a peer has confirmed revocations."""
        self._cluster = cluster
        self._shell = shell
        self._confirmation = confirmation
        self._marking = asyncio.Lock()

    @allow(Role.ADMIN)
    async def IssueToken(self, request: pb.IssueTokenRequest, context: Context) -> pb.IssuedToken:
        holder, lifetime = _holder(request), request.lifetime_seconds
        if not request.HasField("lifetime_seconds"):
            lifetime = LIFETIMES[holder.role]
        if not 1 <= lifetime <= LONGEST_LIFETIME:
            raise invalid("a token lasts between a second and a hundred years")
        whole = caller().user.encode() + request.SerializeToString(deterministic=True)
        digest = _digest(whole) if request.request_id else ""
        new = Issued(new_claims(holder, lifetime), caller().user, digest)
        return await self._signed(lambda core: core.tokens.issue(new))

    @allow(*PEOPLE)
    async def GetOwnToken(self, request: pb.GetOwnTokenRequest, context: Context) -> pb.Token:
        own = caller_claims()
        return await self._shell.read(lambda core, _: core.tokens.own(own))

    @allow(*PEOPLE)
    async def ListTokens(
        self, request: pb.ListTokensRequest, context: Context
    ) -> pb.ListTokensResponse:
        asker, now = caller(), time.time()
        return await self._shell.read(lambda core, _: core.tokens.page(asker, request, now))

    @allow(*PEOPLE)
    async def RevokeTokens(
        self, request: pb.RevokeTokensRequest, context: Context
    ) -> pb.RevokeTokensResponse:
        # A caller who hangs up must not leave it stored and not marked.
        revocations, tokens = await asyncio.shield(self._revoke(caller(), request))
        unreached = await self._unconfirmed(revocations)
        return pb.RevokeTokensResponse(tokens=tokens, unreached_services=unreached)

    @allow(Role.JOIN)
    async def JoinNode(self, request: pb.JoinNodeRequest, context: Context) -> pb.IssuedToken:
        name, digest = request.node, _digest(request.host_secret.encode())
        check_name("node", name)
        if len(request.host_secret) < MIN_SECRET:
            raise invalid(f"the host's secret must have at least {MIN_SECRET} characters")
        claims = new_claims(Identity(name, Role.AGENT, scope=name), LIFETIMES[Role.AGENT])
        new = Issued(claims, f"join token {caller_claims().id}", digest)
        return await self._signed(lambda core: core.tokens.join(new, core.agents.holds))

    async def _signed(self, issue: Callable[[NodesCore], Issued]) -> pb.IssuedToken:
        def answer(core: NodesCore, _: float) -> pb.IssuedToken:
            issued = issue(core)
            text = self._cluster.tokens.sign(issued.claims)
            return pb.IssuedToken(token=core.tokens.describe(issued), text=text)

        return await self._shell.write(answer)

    async def _revoke(
        self, asker: Identity, request: pb.RevokeTokensRequest
    ) -> tuple[Revocations, list[pb.Token]]:
        def revoke(core: NodesCore, _: float) -> tuple[Revocations, list[pb.Token], int]:
            return *core.tokens.revoke(asker, request, time.time()), mark_of(core.revocations.times)

        revocations, tokens, mark = await self._shell.write(revoke)
        async with self._marking:
            await asyncio.to_thread(raise_mark, self._cluster.directory, mark)
        return revocations, tokens

    async def _unconfirmed(self, revocations: Revocations) -> list[str]:
        """The services that have not stored these, once they have had time to."""

        def lacking(core: NodesCore, _: float) -> list[str]:
            return [peer for peer in _PEERS if not core.revocations.is_confirmed(peer, revocations)]

        peers = [*_PEERS]
        with suppress(TimeoutError):
            async with asyncio.timeout(CONFIRM_SECONDS):
                while peers := await self._shell.read_uncommitted(lacking):
                    self._confirmation.clear()
                    await self._confirmation.wait()
        return peers


def _holder(request: pb.IssueTokenRequest) -> Identity:
    if request.role not in LIFETIMES:
        raise invalid(f"{request.role[:80]!r} is not a role: use {', '.join(LIFETIMES)}")
    role, groups = Role(request.role), tuple(dict.fromkeys(request.groups))
    if role in PEOPLE:
        if len(groups) > MAX_GROUPS or len(ascii(groups)) > MAX_GROUP_BYTES:
            raise invalid("a token cannot hold so many groups: name those that queues use")
        for group in groups:
            check_account("group", group)
        return Identity(request.user, role, groups)
    if groups:
        raise invalid("only a person's token has groups")
    if role in (Role.JOIN, Role.METRICS):
        if request.user:
            raise invalid(f"a {role} token is for whoever holds it, and takes no name")
        return Identity(role.value, role)
    check_name("node", request.user.replace("*", "x"))
    return Identity(request.user, role, scope=request.user)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
