"""Where notifications may go: `notifications` in the site file.

A webhook's URL is a secret, so no message here has more of one than its scheme, host and port.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from urllib.parse import unquote, urlsplit

from ganger_jobs.documents.fields import Fields, suggestion

MAX_LENGTH = 2048
RETRY_SECONDS = 24 * 3600
_PORTS = {"http": 80, "https": 443}
_SMTP_PORTS = {"starttls": 587, "tls": 465, "none": 25}
_URL_CHARACTERS = re.compile(r"[-\w.~:/?\[\]@!$&'()*+,;=%]+", re.ASCII)
_HOST = re.compile(r"[-\w.]+|[0-9a-f:.]+", re.ASCII)
_ADDRESS = re.compile(r"\w[-\w.+']{0,63}@[a-z0-9][-a-z0-9.]{0,252}", re.ASCII | re.IGNORECASE)
"""Narrower than mail allows: `%`, `!` and quotes can route a message on to another domain."""
_NAME = re.compile(r"[a-z0-9][-a-z0-9_.]{0,62}")


class DestinationError(Exception):
    """A destination is malformed, or not allowed."""


@dataclass(frozen=True)
class Webhook:
    origin: str
    """The URL's scheme, host and port, in one spelling."""
    path: str = field(repr=False)
    query: str = field(repr=False)

    @property
    def url(self) -> str:
        return f"{self.origin}{self.path or '/'}{'?' if self.query else ''}{self.query}"

    def covers(self, other: "Webhook") -> bool:
        """Whether the other's path is this one's or below it. A query here has to be matched."""
        own, its = unquote(self.path).rstrip("/").split("/"), unquote(other.path).split("/")
        same_query = self.query in ("", other.query)
        return self.origin == other.origin and its[: len(own)] == own and same_query


Target = Webhook | str
"""Text is a mail address."""


@dataclass(frozen=True)
class Named:
    """A destination that users give by its name. With no users and no groups, anybody may."""

    target: Target
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()

    def allows(self, user: str, groups: Sequence[str]) -> bool:
        listed = {"*", user} & {*self.users} or {"*", *groups} & {*self.groups}
        return bool(listed) or not (self.users or self.groups)


@dataclass(frozen=True)
class MailServer:
    host: str
    port: int
    security: str
    sender: str
    user: str = ""
    password_file: str = ""


@dataclass(frozen=True)
class Destinations:
    """`Destinations()` allows none."""

    webhooks: tuple[Webhook, ...] = ()
    addresses: tuple[str, ...] = ()
    """Patterns, in lower case."""
    named: dict[str, Named] = field(default_factory=dict)
    smtp: MailServer | None = None
    retry_seconds: int = RETRY_SECONDS

    def resolve(self, destination: str, user: str, groups: Sequence[str]) -> Target:
        """Where this user's notification goes, or raise `DestinationError`."""
        if _NAME.fullmatch(name := destination.lower()):
            return self._by_name(name, user, groups)
        target = read_target(destination)
        if isinstance(target, Webhook):
            if not any(allowed.covers(target) for allowed in self.webhooks):
                line = f'webhooks: ["{target.origin}/"]'
                raise _not_allowed(f"the site does not allow this URL at {target.origin}", line)
        elif not any(fnmatchcase(target.lower(), pattern) for pattern in self.addresses):
            line = f'addresses: ["*@{target.partition("@")[2]}"]'
            smtp = "" if self.smtp else ", smtp: {host: HOST, from: ADDRESS}"
            raise _not_allowed(f"the site does not allow mail to {target}", line + smtp)
        return target

    def _by_name(self, name: str, user: str, groups: Sequence[str]) -> Target:
        if name not in self.named:
            known = tuple(key for key, each in self.named.items() if each.allows(user, groups))
            cause = f"the site has no destination named {name!r}{suggestion(name, known)}"
            raise _not_allowed(cause, f"destinations: {{{name}: {{to: URL}}}}")
        if not self.named[name].allows(user, groups):
            place = f"notifications.destinations.{name}.users in the site file"
            raise DestinationError(f"{user} may not notify {name}: an admin can add to {place}")
        return self.named[name].target


def _not_allowed(cause: str, line: str) -> DestinationError:
    return DestinationError(f"{cause}; an admin can add to site.yaml: notifications: {{{line}}}")


def shown(destination: str) -> str:
    """What others may see of a destination that has been accepted."""
    return f"a webhook at {_read_url(destination).origin}" if "://" in destination else destination


def read_target(text: str) -> Target:
    if len(text) > MAX_LENGTH:
        raise DestinationError(f"a destination is over the limit of {MAX_LENGTH:,} characters")
    if "://" in text:
        return _read_url(text)
    if not _ADDRESS.fullmatch(text):
        raise DestinationError("a destination is an http or https URL, a mail address or a name")
    return text


def _read_url(text: str) -> Webhook:
    """Refuse a URL that two parsers might read in two ways, since any other is sent as written."""
    if not _URL_CHARACTERS.fullmatch(text):
        raise DestinationError("a URL has a character that must be percent-encoded")
    try:
        parts = urlsplit(text)
        host, port = parts.hostname or "", parts.port
    except ValueError:
        raise DestinationError("a URL has no valid host and port") from None
    if parts.scheme not in _PORTS or not _HOST.fullmatch(host) or "@" in parts.netloc:
        raise DestinationError("a URL is http://HOST/PATH or https://HOST/PATH, with no user")
    for segment in map(unquote, parts.path.split("/")):
        if segment.partition(";")[0].strip() in (".", "..") or re.search(r"[/\\%\0-\x1f]", segment):
            raise DestinationError("a URL's path may not have '..', or an encoded slash or '%'")
    host = f"[{host}]" if ":" in host else host
    suffix = "" if port in (None, _PORTS[parts.scheme]) else f":{port}"
    return Webhook(f"{parts.scheme}://{host}{suffix}", parts.path, parts.query)


def read_destinations(section: Fields) -> Destinations:
    _refuse_misplaced_urls(section)
    smtp = _mail_server(section.child("smtp"))
    named = {}
    for key, entry in section.child("destinations").entries():
        if not _NAME.fullmatch(name := key.strip().lower()) or name in named:
            raise entry.error("needs a name of its own, of letters, digits and hyphens")
        users, groups = (tuple(map(str.strip, entry.texts(key))) for key in ("users", "groups"))
        named[name] = Named(_target(entry, "to", entry.word("to", required=True)), users, groups)
        if not (users or groups) and (entry.has("users") or entry.has("groups")):
            raise entry.error("allows nobody: list users or groups, or leave both out to allow all")
    webhooks = []
    for number, text in enumerate(section.texts("webhooks")):
        if not isinstance(url := _target(section, f"webhooks[{number}]", text.strip()), Webhook):
            raise section.error("must be a URL", f"webhooks[{number}]")
        webhooks.append(url)
    addresses = tuple(text.strip().lower() for text in section.texts("addresses"))
    if not all(pattern.partition("@")[0] and "@" in pattern for pattern in addresses):
        raise section.error('must be addresses, or patterns such as "*@example.org"', "addresses")
    if not smtp and (addresses or any(isinstance(each.target, str) for each in named.values())):
        raise section.error("is required for mail: {host: HOST, from: ADDRESS}", "smtp")
    seconds = section.integer("retrySeconds", most=7 * RETRY_SECONDS)
    return Destinations(
        tuple(webhooks), addresses, named, smtp, RETRY_SECONDS if seconds is None else seconds
    )


def _refuse_misplaced_urls(section: Fields) -> None:
    """The usual messages about a value's type quote it, and a submitter would read them."""
    if isinstance(section.data.get("webhooks"), str):
        raise section.error("must be a list: [URL]", "webhooks")
    if isinstance(section.data.get("destinations"), str):
        raise section.error("must be a mapping: {NAME: {to: URL}}", "destinations")
    for key, value in section.child("destinations").data.items():
        if isinstance(value, str):
            raise section.child("destinations").error("must be a mapping: {to: URL}", key)


def _target(fields: Fields, key: str, text: str) -> Target:
    try:
        return read_target(text)
    except DestinationError as error:
        raise fields.error(str(error), key) from None


def _mail_server(smtp: Fields) -> MailServer | None:
    if not smtp.data:
        return None
    security = smtp.choice("security", list(_SMTP_PORTS)) or "starttls"
    server = MailServer(
        host=smtp.word("host", required=True),
        port=smtp.integer("port", least=1, most=65535) or _SMTP_PORTS[security],
        security=security,
        sender=smtp.word("from", required=True),
        user=smtp.word("user"),
        password_file=smtp.word("passwordFile"),
    )
    if not _ADDRESS.fullmatch(server.sender):
        raise smtp.error("must be a plain address, such as ganger@example.org", "from")
    if bool(server.user) != bool(server.password_file):
        raise smtp.error("needs both user and passwordFile, or neither")
    if server.user and security == "none":
        raise smtp.error("must be starttls or tls, or the password is sent unencrypted", "security")
    return server
