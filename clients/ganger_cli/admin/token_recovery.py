"""A new list of tokens, for a cluster that cannot tell which of its tokens were revoked.

Any token may have been, up to the moment of the loss. So each role's are revoked together, unless
the admin vouches for them. Those of tasks stay good, since they end with their jobs.
"""

import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from ganger.config import ClientConfig
from ganger.errors import GangerError, Reason
from ganger_common.access.token_store import Entries, read_entries
from ganger_common.access.tokens import LIFETIMES
from ganger_common.config.cluster_dir import ClusterDir
from ganger_common.identity import Role

BACKUP_LEDGER_FILE = "tokens-from-backup.db"
"""A backup's list, until `recover` has added what it may lack."""
KEPT_ROLES = {
    "none": set(),
    "hosts": {Role.AGENT},
    "all": LIFETIMES.keys() - {Role.JOIN},
}
_ISSUER = "ganger tokens recover"


def has_joined_hosts(entries: Entries) -> bool:
    """`ganger up` gives its own agents new tokens."""
    return any(
        each.claims.identity.role is Role.AGENT
        and each.issuer != "ganger up"
        and not each.claims.revoked_by(entries.revocations)
        for each in entries.tokens
    )


def recover(cluster: ClusterDir, keep: str, revoked: Collection[str] = ()) -> None:
    """`revoked` names users, nodes and tokens that `keep` does not cover."""
    if not cluster.ledger.is_lost:
        message = f"{cluster.directory} has its list of tokens: use `ganger tokens revoke`"
        raise GangerError(Reason.WRONG_STATE, message)
    now, backed_up = time.time(), cluster.directory / BACKUP_LEDGER_FILE
    subjects = (f"{kind}:{name}" for name in revoked for kind in ("user", "node", "token"))
    known = (read_entries(backed_up) or Entries()) | Entries((), dict.fromkeys(subjects, now))
    roles = {f"role:{role}": now for role in LIFETIMES.keys() - KEPT_ROLES[keep]}
    cluster.ledger.write(known | Entries((), roles))
    backed_up.unlink(missing_ok=True)
    # Whoever can read the directory's own configuration can read the key too.
    with suppress(GangerError):
        config = ClientConfig.load(path := cluster.directory / "client.toml")
        old = cluster.tokens.read(config.token)
        if old.revoked_by(roles) and not old.revoked_by(known.revocations):
            [new] = cluster.ledger.standing([old.identity], old.expire_time - now, _ISSUER)
            replace(config, token=cluster.tokens.sign(new)).save(path)
