"""The methods of `TokensService`."""

import asyncio
import hashlib
import time
from collections.abc import Sequence

import structlog

from ganger.errors import GangerError, Reason, invalid
from ganger.v1 import tokens_pb2 as pb
from ganger.v1 import tokens_pb2_grpc
from ganger_common.access.interceptor import Context, allow, caller, caller_claims
from ganger_common.access.token_store import Issued
from ganger_common.access.tokens import LIFETIMES, LONGEST_LIFETIME, Claims
from ganger_common.config.cluster_dir import ClusterDir
from ganger_common.identity import PEOPLE, Identity, Role, check_account
from ganger_common.paging import page, page_size
from ganger_common.rpc.revocations import Herald
from ganger_common.shell.shell import Shell
from ganger_nodes.core.checks import check_name, check_text
from ganger_nodes.core.core import MAX_PAGE, NodesCore

MAX_GROUPS = 100
MAX_GROUP_BYTES = 4000
"""A token travels in a header, and gRPC refuses headers over 8 KiB."""
MIN_SECRET = 32

log = structlog.get_logger()


class TokensServicer(tokens_pb2_grpc.TokensServiceServicer):
    def __init__(self, cluster: ClusterDir, shell: Shell[NodesCore], herald: Herald) -> None:
        self._cluster = cluster
        self._shell = shell
        self._herald = herald
        self._issuing = asyncio.Lock()

    @allow(Role.ADMIN)
    async def IssueToken(self, request: pb.IssueTokenRequest, context: Context) -> pb.IssuedToken:
        holder, lifetime = _holder(request), request.lifetime_seconds
        if not request.HasField("lifetime_seconds"):
            lifetime = LIFETIMES[holder.role]
        if not 1 <= lifetime <= LONGEST_LIFETIME:
            raise invalid("a token lasts between a second and a hundred years")
        whole = caller().user.encode() + request.SerializeToString(deterministic=True)
        digest = _digest(whole) if request.request_id else ""
        async with self._issuing:
            earlier = [each for each in await self._listed() if digest and each.request == digest]
            if earlier:
                return self._signed(earlier[0])
            return await self._issue(Issued(Claims.new(holder, lifetime), caller().user, digest))

    @allow(*PEOPLE)
    async def GetOwnToken(self, request: pb.GetOwnTokenRequest, context: Context) -> pb.Token:
        own = caller_claims()
        listed = (each for each in await self._listed() if each.claims.id == own.id)
        return self._describe(next(listed, Issued(own, "")))

    @allow(*PEOPLE)
    async def ListTokens(
        self, request: pb.ListTokensRequest, context: Context
    ) -> pb.ListTokensResponse:
        seen = {f"{t.claims.issue_time:020.6f}{t.claims.id}": t for t in await self._visible()}
        size = page_size(request.page_size, MAX_PAGE, MAX_PAGE)
        keys, token = page(sorted(seen), request.page_token, size)
        tokens = [self._describe(seen[key]) for key in keys]
        return pb.ListTokensResponse(tokens=tokens, next_page_token=token)

    @allow(*PEOPLE)
    async def RevokeTokens(
        self, request: pb.RevokeTokensRequest, context: Context
    ) -> pb.RevokeTokensResponse:
        visible = await self._visible()
        subjects = _subjects(request, visible)
        revocations = dict.fromkeys(subjects, time.time())

        async def revoke() -> list[str]:
            await self._cluster.token_checker.revoke(revocations)
            log.info("tokens revoked", subjects=subjects, by=caller().user)
            return await self._herald.announce()

        # A caller who hangs up must not leave it stored and not in force.
        unreached = await asyncio.shield(revoke())
        tokens = [self._describe(each) for each in visible if each.claims.revoked_by(revocations)]
        return pb.RevokeTokensResponse(tokens=tokens, unreached_services=unreached)

    @allow(Role.JOIN)
    async def JoinNode(self, request: pb.JoinNodeRequest, context: Context) -> pb.IssuedToken:
        name, digest = request.node, _digest(request.host_secret.encode())
        check_name("node", name)
        if len(request.host_secret) < MIN_SECRET:
            raise invalid(f"the host's secret must have at least {MIN_SECRET} characters")
        holder, revocations = (
            Identity(name, Role.AGENT, scope=name),
            self._cluster.token_checker.revocations,
        )
        async with self._issuing:
            held = [each for each in await self._listed() if each.claims.identity == holder]
            good = [each for each in held if not each.claims.revoked_by(revocations)]
            if own := [each for each in good if each.request == digest]:
                return self._signed(own[0])
            # A token that is not listed, or one for many nodes, may hold the name too.
            known, connected = await self._shell.write(lambda core, _: core.agents.holds(name))
            released = bool(held) or f"node:{name}" in revocations
            if good or connected or (known and not released):
                raise GangerError(
                    Reason.ALREADY_EXISTS,
                    f"another host has joined as {name}: give this one a --name, or have an admin "
                    f"free the name with `ganger tokens revoke --node {name}`",
                )
            claims = Claims.new(holder, LIFETIMES[Role.AGENT])
            return await self._issue(Issued(claims, f"join token {caller_claims().id}", digest))

    async def _listed(self) -> Sequence[Issued]:
        return await asyncio.to_thread(self._cluster.ledger.tokens)

    async def _visible(self) -> Sequence[Issued]:
        tokens, asker = await self._listed(), caller()
        if asker.role is Role.ADMIN:
            return tokens
        holders = ((each, each.claims.identity) for each in tokens)
        return [each for each, who in holders if who.role in PEOPLE and who.user == asker.user]

    async def _issue(self, issued: Issued) -> pb.IssuedToken:
        await asyncio.to_thread(self._cluster.ledger.add, issued)
        who = issued.claims.identity
        log.info("token issued", id=issued.claims.id, to=who.user, role=who.role, by=issued.issuer)
        return self._signed(issued)

    def _signed(self, issued: Issued) -> pb.IssuedToken:
        text = self._cluster.tokens.sign(issued.claims)
        return pb.IssuedToken(token=self._describe(issued), text=text)

    def _describe(self, issued: Issued) -> pb.Token:
        claims = issued.claims
        return pb.Token(
            id=claims.id,
            user=claims.identity.user,
            role=claims.identity.role,
            groups=claims.identity.groups,
            issue_time=claims.issue_time,
            expire_time=claims.expire_time,
            issuer=issued.issuer,
            revoked=claims.revoked_by(self._cluster.token_checker.revocations),
        )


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


def _subjects(request: pb.RevokeTokensRequest, visible: Sequence[Issued]) -> list[str]:
    asker = caller()
    if asker.role is not Role.ADMIN and (request.nodes or set(request.users) - {asker.user}):
        raise GangerError(Reason.FORBIDDEN, f"{asker.user} may revoke only their own tokens")
    if unknown := set(request.ids) - {each.claims.id for each in visible}:
        message = f"there is no token {min(unknown)[:80]!r}; `ganger tokens list` shows the ids"
        raise GangerError(Reason.NOT_FOUND, message)
    named = {"token": request.ids, "user": request.users, "node": request.nodes}
    subjects = [f"{kind}:{name}" for kind, names in named.items() for name in dict.fromkeys(names)]
    if not 0 < len(subjects) <= MAX_PAGE:
        raise invalid(f"name between one and {MAX_PAGE:,} tokens, users or nodes")
    for subject in subjects:
        check_text("a name", subject)
    return subjects


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
