"""What a browser holds in place of a token."""

import secrets

from cryptography.fernet import Fernet, InvalidToken

from ganger.errors import GangerError, Reason
from ganger.invitations import PREFIX, read_invitation

MAX_TOKEN_CHARACTERS = 8000
"""gRPC drops a call whose headers are over 8 KiB."""


class Passes:
    """A pass is a token sealed with a key that only this process has.

    So what stays in a browser can only read, through this dashboard, for as long as it runs.
    """

    def __init__(self) -> None:
        self._seal = Fernet(Fernet.generate_key())
        self._links: dict[str, str] = {}

    def issue(self, token: str) -> str:
        return self._seal.encrypt(token.encode()).decode()

    def token_in(self, sealed: str) -> str:
        try:
            return self._seal.decrypt(sealed.encode()).decode()
        except InvalidToken:
            message = "the dashboard has restarted since you signed in"
            raise GangerError(Reason.BAD_TOKEN, message) from None

    def link_code(self, token: str) -> str:
        """A word that is short enough for a link, and that `redeem` exchanges for a pass."""
        code = secrets.token_urlsafe(24)
        self._links[code] = self.issue(token)
        return code

    def redeem(self, code: str) -> str:
        if code not in self._links:
            message = "this link is cut short, or from an earlier run of `ganger dashboard`"
            raise GangerError(Reason.BAD_TOKEN, message)
        return self._links[code]


def pasted_token(text: str) -> str:
    """The token in an invitation or in client.toml's line, or a bare one.

    An invitation's addresses are dropped: a visitor does not choose whom the dashboard calls.
    """
    word = "".join(text.split()).removeprefix("token=").strip("'\"")
    if PREFIX in word and "." not in word.partition(PREFIX)[2]:
        return read_invitation(word).token
    if not word:
        raise GangerError(Reason.BAD_TOKEN, "paste a token or an invitation")
    if len(word) > MAX_TOKEN_CHARACTERS:
        raise GangerError(Reason.BAD_TOKEN, "that is too long to be a token")
    return word
