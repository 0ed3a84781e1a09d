"""The caller's token, and the clocks that it depends on. Only the head's decides an expiry."""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

import jwt

from ganger.client import AsyncClient
from ganger.config import ClientConfig
from ganger.errors import GangerError, Reason
from ganger.units import format_duration
from ganger_cli.doctor.findings import Finding, ok, problem, warning
from ganger_cli.doctor.services import ANSWER_SECONDS, Survey
from ganger_common.access.token_checker import EXPIRED, REVOKED

SOON_SECONDS = 14 * 86400
SKEW_SECONDS = 30
_DAMAGED = (jwt.InvalidTokenError, KeyError, TypeError, ValueError, OverflowError)
_SET_CLOCKS = (
    "compare `date -u` here and on the head, and set the wrong one: `timedatectl set-ntp true`"
)


def check_token(token: str, survey: Survey, roles: Collection[str], replacement: str) -> Finding:
    """What a token says of itself is read without a key, so an expiry shows with nobody to ask."""
    try:
        claims = _claims(token)
        who, role, expiry = str(claims["sub"]), str(claims["role"]), float(claims["exp"])
        day = time.strftime("%Y-%m-%d %H:%M", time.localtime(expiry))
    except _DAMAGED:
        return problem("token", "it is damaged, perhaps cut short when it was copied", replacement)
    lapsed = expiry <= time.time()
    if lapsed and survey.nodes is not None:
        message = f"by this host's the token expired on {day}, but the head still takes it"
        return warning("clock", message, _SET_CLOCKS)
    if lapsed:
        return problem("token", f"the token of {who} expired on {day}", replacement)
    if refused := survey.refused(Reason.BAD_TOKEN):
        error = next(iter(refused.values()))
        if error.detail == EXPIRED:
            message = (
                f"by the head's the token has expired, and by this host's it lasts until {day}"
            )
            return problem(
                "clock", message, f"{_SET_CLOCKS}; if the head's is right, {replacement}"
            )
        cause = "the token has been revoked" if error.detail == REVOKED else error.message
        return problem("token", f"refused by {', '.join(refused)}: {cause}", replacement)
    if role not in roles:
        return problem("token", f"its role is {role}, not {' or '.join(roles)}", replacement)
    if expiry < time.time() + SOON_SECONDS:
        return warning("token", f"the token of {who} expires on {day}", replacement)
    return ok("token", f"{who} ({role}), until {day}")


async def check_clock(config: ClientConfig, up: Collection[str]) -> list[Finding]:
    """Asks the jobs service for the time if it is up. Failing that, a token may tell."""
    lead = None
    with suppress(GangerError, TimeoutError):
        if "jobs" in up:
            lead = await asyncio.wait_for(_heads_lead(config), ANSWER_SECONDS)
    if lead is not None and abs(lead) > SKEW_SECONDS:
        message = (
            f"the head's is {format_duration(abs(lead))} {'ahead of' if lead > 0 else 'behind'} "
            "this host's, so expiries, ages and periods are off by as much"
        )
        return [warning("clock", message, _SET_CLOCKS)]
    with suppress(*_DAMAGED):
        if (early := float(_claims(config.token)["iat"]) - time.time()) > SKEW_SECONDS:
            message = f"by this host's, the token will not be issued for {format_duration(early)}"
            return [warning("clock", message, _SET_CLOCKS)]
    return []


async def _heads_lead(config: ClientConfig) -> float:
    async with AsyncClient(replace(config, retries=0)) as client:
        return await client.head_time() - time.time()


def _claims(token: str) -> dict[str, Any]:
    return jwt.decode(token, options={"verify_signature": False})
